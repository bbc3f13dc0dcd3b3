"""A base policy corrected by a graph controller over the simulated radio."""

from collections.abc import Sequence
from dataclasses import replace

from sightflock.control.graph_corrector import GraphVelocityCorrector
from sightflock.flocking.environments import QUADROTOR
from sightflock.flocking.observation import GraphController, RaggedIndex
from sightflock.geometry.rotations import to_body, to_world
from sightflock.settings import Settings
from sightflock.sim.batch.loop import BatchPolicyOutput, Controller, Snapshot
from sightflock.sim.neighbor_search import find_neighbors_in_range
from sightflock.sim.radio_channel import RadioChannel


class GraphCorrectedPolicy:
    def __init__(
        self, base: Controller, graph: GraphController, settings: Settings, seeds: Sequence[int]
    ) -> None:
        self._base_policy, self._corrector = base, GraphVelocityCorrector(graph, settings)
        self._range_m, self._message_shape = settings.radio.range_m, graph.message_shape
        self._channel = RadioChannel(settings.radio, QUADROTOR.step_s, seeds)

    def compute_output(self, snapshot: Snapshot) -> BatchPolicyOutput:
        output = self._base_policy.compute_output(snapshot)
        velocity_flu_m_s, attitude = output.velocity_flu_m_s, snapshot.attitude.reshape(-1, 3, 3)
        present, message_shape = ~snapshot.is_failed("lost"), self._message_shape
        counts, senders = find_neighbors_in_range(snapshot.position_enu_m, present, self._range_m)
        correction_enu_m_s, messages = self._corrector.step(
            snapshot.time_s,
            to_world(attitude, velocity_flu_m_s.reshape(-1, 1, 3))[:, 0],
            to_world(attitude, output.neighbors_flu_m.reshape(len(attitude), -1, 3)),
            snapshot.velocity_enu_m_s.reshape(-1, 3),
            self._channel.receive_messages(RaggedIndex(counts), senders, message_shape),
        )
        self._channel.send_messages(snapshot.injector.corrupt_messages(snapshot.time_s, messages))
        correction_flu_m_s = to_body(attitude, correction_enu_m_s[:, None])
        corrected_m_s = velocity_flu_m_s + correction_flu_m_s.reshape(velocity_flu_m_s.shape)
        return replace(output, velocity_flu_m_s=corrected_m_s)
