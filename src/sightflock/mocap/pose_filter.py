"""Converts one rigid body's poses to the site frame, and rejects implausible ones."""

import numpy as np

from sightflock.control.geofence import get_bounds_enu_m
from sightflock.geometry.rotations import attitude_from_degrees, attitude_from_quaternion
from sightflock.pilot.vehicle import Pose
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

_ARENA_MARGIN_M = 3.0
_TOLERANCE_M, _TOLERANCE_RAD, _MAX_RATE_RAD_S = 0.15, 0.3, 8.0
_SPEED_LIMIT_FACTOR = 2.5
_TIMEOUT_S = 0.5  # After so long without a pose the body may be anywhere.


class PoseFilter:
    def __init__(self, settings: Settings) -> None:
        self.rejection_reason: str | None = None  # Of the last pose.
        self._to_site = attitude_from_degrees(90 if settings.mocap.up == "y" else 0, 0, 0)
        self._unit_m = 1e-3 if settings.mocap.unit == "mm" else 1.0
        low_m, high_m = get_bounds_enu_m(settings)
        self._arena_m = low_m * (1, 1, 0) - _ARENA_MARGIN_M, high_m + _ARENA_MARGIN_M
        self._max_speed_m_s = _SPEED_LIMIT_FACTOR * max(settings.flocking.max_speed_m_s, 2)
        self._last_sample: list[float] = []
        self._accepted: Pose | None = None  # The last accepted pose.
        self._observed: Pose | None = None  # The last pose inside the arena.

    def filter_pose(self, time_s: float, position: Floats, wxyz: Floats) -> Pose | None:
        sample, previous = [*position, *wxyz], self._last_sample
        self._last_sample = sample
        if not (np.isfinite(sample).all() and position.any() and 0.9 < np.linalg.norm(wxyz) < 1.1):
            self.rejection_reason = "the tracker has lost the body"
        elif sample == previous:  # A live measurement always has noise.
            self.rejection_reason = "the pose is frozen: the tracker has probably lost the body"
        else:
            attitude = self._to_site @ attitude_from_quaternion(wxyz) @ self._to_site.T
            pose = Pose(time_s, self._to_site @ position * self._unit_m, attitude)
            self.rejection_reason = self._check_plausibility(pose)
            if not self.rejection_reason:
                self._accepted = pose
                return pose
        return None

    def _check_plausibility(self, pose: Pose) -> str | None:
        low_m, high_m = self._arena_m
        if np.any(pose.position_enu_m < low_m) or np.any(pose.position_enu_m > high_m):
            return (
                "the pose is outside the arena: if the tracker's unit is millimeters or its "
                "y axis is up, set mocap.unit and mocap.up"
            )
        observed, self._observed = self._observed, pose
        if not (observed and self._accepted and 0 <= pose.time_s - observed.time_s <= _TIMEOUT_S):
            return None
        # After a jump, poses are rejected until one jumps back to a reachable position.
        diverged = observed is not self._accepted and self._is_reachable(observed, pose)
        if diverged or not self._is_reachable(self._accepted, pose):
            return "the pose jumped: the tracker has swapped markers, so reacquire the rigid body"
        return None

    def _is_reachable(self, last: Pose, pose: Pose) -> bool:
        elapsed_s = pose.time_s - last.time_s
        distance_m = np.linalg.norm(pose.position_enu_m - last.position_enu_m)
        rotation_rad = np.arccos(np.clip((np.sum(pose.attitude * last.attitude) - 1) / 2, -1, 1))
        return bool(
            distance_m <= _TOLERANCE_M + self._max_speed_m_s * elapsed_s
            and rotation_rad <= _TOLERANCE_RAD + _MAX_RATE_RAD_S * elapsed_s
        )
