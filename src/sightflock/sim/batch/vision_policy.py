"""Vision policies in the simulation loop: a drone's only inputs are its strip and ego motion."""

import numpy as np

from sightflock.control.tracks import project_tracks
from sightflock.flocking.control_laws import stack_neighbors
from sightflock.policy.batching import step_policies
from sightflock.policy.interface import Decision, OwnMotion, Policy
from sightflock.sim.batch.loop import BatchPolicyOutput, Controller, Snapshot
from sightflock.sim.flight_log import CameraRecording
from sightflock.sim.rendering.renderer import Renderer
from sightflock.sim.scenario.fault_injection import CAMERA_FAULT_KINDS

_EMPTY_OUTPUT = Decision(np.zeros(3), np.empty((0, 3)))


class VisionController:
    """One flock, with a copy of the policy for each drone."""

    def __init__(
        self,
        policy: Policy,
        renderer: Renderer,
        drone_count: int,
        recording: CameraRecording | None = None,
    ) -> None:
        self._renderer, self._recording = renderer, recording
        self._policies = [policy.fresh() for _ in range(drone_count)]

    def compute_output(self, snapshot: Snapshot) -> BatchPolicyOutput:
        [position_m], [attitude] = snapshot.position_enu_m, snapshot.attitude
        [velocity_m_s], tick, recording = snapshot.velocity_enu_m_s, snapshot.tick, self._recording
        drones = np.flatnonzero(~snapshot.is_failed(*CAMERA_FAULT_KINDS)[0]).tolist()
        strips = self._renderer.render(position_m, attitude, drones, snapshot.trunks[0])
        motions = [OwnMotion(attitude[n], velocity_m_s[n], snapshot.time_s) for n in drones]
        policies = [self._policies[drone] for drone in drones]
        results = step_policies(policies, strips, motions, self._renderer.threads)
        if recording and recording.should_record(tick) and recording.drone in drones:
            i = drones.index(recording.drone)
            recording.add_frame(tick, strips[i], results[i].velocity, results[i].neighbours)
        by_drone = dict(zip(drones, results, strict=True))
        outputs = [by_drone.get(drone, _EMPTY_OUTPUT) for drone in range(len(attitude))]
        obstacles_m = [output.obstacles for output in outputs]
        return BatchPolicyOutput(
            np.array([[output.velocity for output in outputs]]),
            stack_neighbors([output.neighbours for output in outputs])[None],
            stack_neighbors(obstacles_m)[None] if any(map(len, obstacles_m)) else None,
            {(0, drone): output.doubt for drone, output in by_drone.items() if output.doubt},
            stack_neighbors([project_tracks(o.neighbours, o.tracks) for o in outputs])[None],
            needs_parallax=True,
        )


class RecordingController:
    """Records one drone's strips in the first flock, for a controller that uses no images."""

    def __init__(
        self, controller: Controller, renderer: Renderer, recording: CameraRecording
    ) -> None:
        self._controller, self._renderer, self._recording = controller, renderer, recording

    def compute_output(self, snapshot: Snapshot) -> BatchPolicyOutput:
        output, drone = self._controller.compute_output(snapshot), self._recording.drone
        is_blind = snapshot.is_failed(*CAMERA_FAULT_KINDS)[0, drone]
        if self._recording.should_record(snapshot.tick) and not is_blind:
            poses = snapshot.position_enu_m[0], snapshot.attitude[0]
            [strip] = self._renderer.render(*poses, [drone], snapshot.trunks[0])
            ego_output = output.velocity_flu_m_s[0, drone], output.neighbors_flu_m[0, drone]
            self._recording.add_frame(snapshot.tick, strip, *ego_output)
        return output
