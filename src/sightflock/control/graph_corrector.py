"""Integrates a graph controller's accelerations into a correction of the policy's velocity."""

import numpy as np

from sightflock.control.prediction import NeighborPredictor
from sightflock.flocking import observation
from sightflock.flocking.environments import QUADROTOR
from sightflock.flocking.observation import GraphController, Inbox, LocalObservation
from sightflock.geometry.rotations import limit_norm, norm
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

_MAX_NEIGHBORS = 24
# The decay removes drift common to all drones, and windup during a hold.
_DECAY_S = 1.0
_RADIO_TIMEOUT_STEPS = 5  # After the last message.
_MAX_CORRECTION_M_S = 1.0  # For a controller that adds to the control law.


def _deduplicate_messages(inbox: Inbox) -> Inbox:
    """Keep one of each drone's equal messages: without a sender id, they may be repeats."""
    receivers = np.repeat(np.arange(len(inbox.received.counts)), inbox.received.counts)
    values = inbox.messages.astype(np.float32) + 0.0  # The wire precision; -0.0 becomes 0.0.
    rows = sorted({(receivers[row], bytes(item)): row for row, item in enumerate(values)}.values())
    counts = np.bincount(receivers[rows], minlength=len(inbox.received.counts))
    return Inbox(observation.RaggedIndex(counts), inbox.messages[rows])


class GraphVelocityCorrector:
    """For a batch of independent drones, with one step for each policy output."""

    def __init__(self, controller: GraphController, settings: Settings) -> None:
        self.controller, self._settings = controller, settings
        self._predictor = NeighborPredictor(settings, _MAX_NEIGHBORS)
        self._state_enu_m_s: Floats = np.zeros(3)
        self._idle_steps: Floats = np.full(1, np.inf)

    def step(
        self,
        time_s: float,
        policy_enu_m_s: Floats,
        neighbors_enu_m: Floats,
        velocity_enu_m_s: Floats,
        inbox: Inbox,
    ) -> tuple[Floats, Floats]:
        """Return the (drones, 3) corrections, zero without a radio, and the messages to send."""
        controller, scale = self.controller, self._settings.airframe.scale
        self._predictor.add_neighbors(time_s, neighbors_enu_m)
        inbox = _deduplicate_messages(inbox)
        desired_m_s2, messages = controller.step(self._build_observation(velocity_enu_m_s), inbox)
        received = (inbox.received.counts[:, None] > 0) | (not controller.uses_radio)
        self._idle_steps = np.where(received, 0, self._idle_steps + 1)
        connected, step_s = self._idle_steps < _RADIO_TIMEOUT_STEPS, QUADROTOR.step_s
        state_m_s = self._state_enu_m_s * (1 - step_s / _DECAY_S)
        gain_s = connected * step_s * scale
        state_m_s = state_m_s + QUADROTOR.limit_acceleration(desired_m_s2) * gain_s
        if controller.is_corrective:
            self._state_enu_m_s = limit_norm(state_m_s, _MAX_CORRECTION_M_S * scale)
            return self._state_enu_m_s, messages
        state_m_s = limit_norm(state_m_s, self._settings.flocking.max_speed_m_s)
        self._state_enu_m_s = np.where(connected, state_m_s, policy_enu_m_s)
        return self._state_enu_m_s - policy_enu_m_s, messages

    def _build_observation(self, velocity_enu_m_s: Floats) -> LocalObservation:
        """Scale the observation to the default span, which the controllers are tuned for."""
        scale = self._settings.airframe.scale
        offset_m, relative_m_s = (values / scale for values in self._predictor.motion_enu)
        range_m, global_state = norm(offset_m)[..., 0], None
        if self.controller.central:
            valid = np.isfinite(range_m)
            count = valid.sum(axis=1, keepdims=True) + 1.0
            totals = (np.nansum(values, axis=1) for values in (offset_m, relative_m_s))
            global_state = observation.GlobalState(count, *(total / count for total in totals))
        in_range = range_m < QUADROTOR.range_m
        index = observation.RaggedIndex(in_range.sum(axis=1))
        neighbors = index, offset_m[in_range], relative_m_s[in_range]
        return LocalObservation(velocity_enu_m_s / scale, *neighbors, global_state)
