"""Dispersal and descent: on live tracks, or on odometry from the last good ones."""

from collections import deque
from statistics import median_high
from typing import NamedTuple

import numpy as np

from sightflock.control import maneuvers
from sightflock.control.contingency import plan_landing_position
from sightflock.pilot.operator_commands import FlightState
from sightflock.settings import POLICY_RATE_HZ, Settings
from sightflock.utils.arrays import Floats, make_empty_points

_HISTORY_LENGTH = 4 * POLICY_RATE_HZ  # Twice the time from the last good tracks to a fault.
_DWELL_S, _DISPERSAL_TIMEOUT_S, _DESCENT_TIMEOUT_S = 2.0, 20.0, 30.0
_MIN_DISPERSAL_HEIGHT_M = 0.8
_DISPERSAL_RADIUS_M = 4.0  # Bounds the retreat from a false positive of constant bearing.
_ANCHORED_RADIUS_M = 1.0
_HANDOVER_HEIGHT_M = 0.5  # PX4's Land mode has no avoidance, so it flies only the last part.


class _Tracks(NamedTuple):
    time_s: float
    neighbors_enu_m: Floats
    obstacles_enu_m: Floats  # In the site frame, as they do not move with the flock.


class _Plan(NamedTuple):
    start_s: float
    start_enu_m: Floats
    end_enu_m: Floats


class DescentController:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._history: deque[_Tracks] = deque(maxlen=_HISTORY_LENGTH)
        self._plan: _Plan | None = None
        self._end_enu_m: Floats | None = None  # Outlasts an operator's hold.
        self._start_enu_m: Floats = np.zeros(3)
        self._anchor_enu_m: Floats | None = None
        self._start_s = self._blocked_s = self.deadline_s = 0.0

    @property
    def follows_plan(self) -> bool:
        return self._plan is not None

    def add_tracks(
        self, time_s: float, position_enu_m: Floats, neighbors_m: Floats, obstacles_m: Floats | None
    ) -> None:
        """Record the tracks of a trusted output, once. They are relative, in world axes."""
        if not self._history or time_s != self._history[-1].time_s:
            site_m = make_empty_points() if obstacles_m is None else position_enu_m + obstacles_m
            self._history.append(_Tracks(time_s, neighbors_m, site_m))
            self._end_enu_m = None

    def recall_obstacles_enu_m(self, position_enu_m: Floats) -> Floats | None:
        """Return the obstacles of the last trusted output, relative to `position_enu_m`."""
        return (
            (self._history[-1].obstacles_enu_m - position_enu_m) * (1, 1, 0)
            if self._history
            else None
        )

    def set_anchor(self, position_enu_m: Floats) -> None:
        """Disperse only near the first `position_enu_m`, as a detection is known to be false."""
        if self._anchor_enu_m is None:
            self._anchor_enu_m = position_enu_m

    def start_descent(self, now_s: float, position_enu_m: Floats) -> None:
        self._start_s = self._blocked_s = now_s
        self._start_enu_m, self._plan = position_enu_m, None
        descent_s = position_enu_m[2] / maneuvers.DESCENT_M_S
        self.deadline_s = now_s + _DISPERSAL_TIMEOUT_S + _DESCENT_TIMEOUT_S + descent_s

    def shift_positions(self, jump_enu_m: Floats) -> None:
        """Follow a jump of the position estimate, which must not move the drone."""
        self._start_enu_m = self._start_enu_m + jump_enu_m
        if jump_enu_m.any():
            for index, tracks in enumerate(list(self._history)):
                obstacles_m = tracks.obstacles_enu_m + jump_enu_m
                self._history[index] = tracks._replace(obstacles_enu_m=obstacles_m)
        if self._anchor_enu_m is not None:
            self._anchor_enu_m = self._anchor_enu_m + jump_enu_m
        if self._end_enu_m is not None:
            self._end_enu_m = self._end_enu_m + jump_enu_m
        if plan := self._plan:
            self._plan = _Plan(plan.start_s, plan[1] + jump_enu_m, plan[2] + jump_enu_m)

    def start_contingency(self, now_s: float, position_enu_m: Floats) -> FlightState:
        """Fly the rest of this descent on odometry, and return the state to do so from."""
        self.start_descent(now_s, position_enu_m)
        neighbors_m, obstacles_m = self._select_tracks()
        # A drone that already descends must move too, as the others' plans assume it.
        if not len(neighbors_m) or position_enu_m[2] < _MIN_DISPERSAL_HEIGHT_M:
            self._plan = _Plan(now_s, position_enu_m, position_enu_m)
            return FlightState.DESCENDING
        if self._end_enu_m is None:
            points_m = neighbors_m, obstacles_m - position_enu_m
            self._end_enu_m = plan_landing_position(position_enu_m, *points_m, self._settings)
        end_m = np.array([*self._end_enu_m[:2], position_enu_m[2]])
        self._plan = _Plan(now_s, position_enu_m, end_m)
        return FlightState.DISPERSING

    def _select_tracks(self) -> tuple[Floats, Floats]:
        """Return the latest tracks with the usual count: they thin out before a fault is raised."""
        if not self._history:
            return make_empty_points(), make_empty_points()
        count = median_high(len(tracks.neighbors_enu_m) for tracks in self._history)
        tracks = next(t for t in reversed(self._history) if len(t.neighbors_enu_m) >= count)
        return tracks.neighbors_enu_m, tracks.obstacles_enu_m

    def compute_command(
        self, state: FlightState, now_s: float, position_enu_m: Floats, neighbors_enu_m: Floats
    ) -> tuple[Floats, FlightState]:
        """Return the desired velocity and the next state."""
        scale = self._settings.airframe.scale
        if plan := self._plan:
            elapsed_s = now_s - plan.start_s
            command = maneuvers.follow_line(position_enu_m, *plan[1:], elapsed_s)
            is_dispersed = elapsed_s > maneuvers.GATHER_S
            if state is FlightState.DESCENDING:
                command = maneuvers.approach_target(position_enu_m * (1, 1, 0), plan[2] * (1, 1, 0))
        else:
            drift_m, radius_m = position_enu_m - self._start_enu_m, _DISPERSAL_RADIUS_M
            if self._anchor_enu_m is not None:
                drift_m, radius_m = position_enu_m - self._anchor_enu_m, _ANCHORED_RADIUS_M
            command = maneuvers.compute_dispersal(neighbors_enu_m, drift_m, radius_m, scale)
            if not maneuvers.is_dispersed(neighbors_enu_m, scale):
                self._blocked_s = now_s
            has_timed_out = now_s - self._start_s > _DISPERSAL_TIMEOUT_S
            is_dispersed = now_s - self._blocked_s > _DWELL_S or has_timed_out
        if position_enu_m[2] < _HANDOVER_HEIGHT_M:
            return command, FlightState.LANDING
        if state is FlightState.DISPERSING:
            if is_dispersed:
                self._start_enu_m = position_enu_m
            return command, FlightState.DESCENDING if is_dispersed else state
        if plan or not maneuvers.is_blocked_below(neighbors_enu_m, scale):
            command[2] = -maneuvers.DESCENT_M_S
        return command, state
