"""The climb above the launch position, and the flight to the start position."""

import math

import numpy as np

from sightflock.control import maneuvers
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.operator_commands import FlightState
from sightflock.pilot.site_frame import SiteFrame
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

_ARRIVAL_M, _DWELL_S, _CLIMB_MARGIN_S = 0.3, 2.0, 15.0
_DETECTION_TIMEOUT_S = 10.0  # At the takeoff height.


class TakeoffController:
    def __init__(self, settings: Settings) -> None:
        self._min_speed_m_s = min(settings.flocking.max_speed_m_s, 1) / 2
        self._start_enu_m: Floats = np.zeros(3)
        self._start_s, self._arrived_s = 0.0, math.inf
        self.has_climbed = False  # Stays set if the drone returns to `CLIMBING` to wait.
        self.fault: Fault | None = None

    def start_phase(self, now_s: float, position_enu_m: Floats) -> None:
        self._start_s, self._start_enu_m = now_s, position_enu_m

    def has_timed_out(self, now_s: float) -> bool:
        """Return whether the drone has waited for its neighbors' detection for too long."""
        return now_s - self._arrived_s > _DETECTION_TIMEOUT_S

    def compute_command(
        self,
        state: FlightState,
        now_s: float,
        position_enu_m: Floats,
        site: SiteFrame,
        *,
        sees_neighbors: bool,
        must_gather: bool,
    ) -> tuple[Floats, FlightState]:
        """Return the desired velocity and the next state."""
        start_m, elapsed_s = site.start_enu_m, now_s - self._start_s
        if state is FlightState.GATHERED:
            return maneuvers.approach_target(position_enu_m, start_m), state
        if state is FlightState.GATHERING:
            command = maneuvers.follow_line(position_enu_m, self._start_enu_m, start_m, elapsed_s)
            has_arrived = elapsed_s >= maneuvers.GATHER_S + _DWELL_S
            return command, FlightState.GATHERED if has_arrived else state
        hover_m = np.array([*site.launch_enu_m[:2], start_m[2]])
        if state is FlightState.CLIMBED:
            state = state if sees_neighbors else FlightState.CLIMBING
        elif self.has_climbed or math.dist(hover_m, position_enu_m) < _ARRIVAL_M:
            self.has_climbed = True
            self._arrived_s = math.inf if sees_neighbors else min(self._arrived_s, now_s)
            if sees_neighbors:
                state = FlightState.CLIMBED if must_gather else FlightState.GATHERED
        elif elapsed_s > _CLIMB_MARGIN_S + start_m[2] / self._min_speed_m_s:
            self.fault = Fault(FaultCode.CLIMB_TIMEOUT)
        return maneuvers.approach_target(position_enu_m, hover_m), state
