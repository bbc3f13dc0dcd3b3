"""Steers the desired velocity around obstacles, for one drone or a batch.

Obstacle surface points are (..., k, 3), relative to the drone, padded with NaN rows.
"""

from collections.abc import Sequence

import numpy as np

from sightflock.control.safety_filter import MIN_OBSTACLE_MARGIN, compute_obstacle_clearance_m
from sightflock.geometry.rotations import dot, norm
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

_DEVIATIONS_RAD = np.radians(np.r_[-165:-60:15, -60:60:7.5, 60:166:15])
_COSINES, _SINES = np.cos(_DEVIATIONS_RAD), np.sin(_DEVIATIONS_RAD)
_ROTATIONS = np.array([np.c_[_COSINES, _SINES].ravel(), np.c_[-_SINES, _COSINES].ravel()])
_HORIZON_S, _MAX_HORIZON_M = 2.5, 3.0
# The cost, as a deviation, of a heading with no free distance at the full margin, and again at the
# enforced one. A narrow gap is thus preferred to a long detour, which would split the flock.
_BLOCKED_COST_RAD = 1.6
_HYSTERESIS = 0.8  # Below 1, so that a free heading always ends a detour.
_MIN_SPEED_SCALE = 0.8


def compute_speed_scale(obstacles_enu_m: Floats) -> Floats:
    """Return the factor on migration speed: lower near obstacles, which occlude others."""
    nearest_m = np.fmin.reduce(norm(obstacles_enu_m), axis=-2, initial=np.inf)
    return np.asarray(np.clip(nearest_m / _MAX_HORIZON_M, _MIN_SPEED_SCALE, 1))


def compute_free_distances_m(
    rays: Floats, obstacles_m: Floats, clearances_m: Sequence[float]
) -> list[Floats]:
    """Return for each clearance how far the (..., n, 2) unit `rays` keep it from all obstacles."""
    points_m = obstacles_m[..., :2]
    along_m = points_m @ rays.swapaxes(-1, -2)  # (..., k, n)
    along_m[along_m <= 0] = np.nan  # NaN marks an obstacle that does not block the ray.
    lateral_m2 = dot(points_m, points_m) - along_m**2
    with np.errstate(invalid="ignore"):
        entries_m = (along_m - np.sqrt(radius_m**2 - lateral_m2) for radius_m in clearances_m)
        return [np.maximum(np.fmin.reduce(m, axis=-2, initial=np.inf), 0) for m in entries_m]


def select_free_heading(
    command_m_s: Floats, obstacles_m: Floats, settings: Settings, previous_deviation_rad: Floats
) -> tuple[Floats, Floats]:
    """Rotate to the nearest free heading; return the command and its deviation.

    Braking alone deadlocks between trunks. So does alternating between the sides of a concave row,
    so turning back from the (..., 1) `previous_deviation_rad` has a cost.
    """
    speed_m_s = norm(command_m_s[..., :2])
    ray = command_m_s[..., :2] / np.maximum(speed_m_s, 1e-9)
    horizon_m = np.minimum(speed_m_s * _HORIZON_S, _MAX_HORIZON_M)
    clearances_m = [compute_obstacle_clearance_m(settings, f) for f in (1, MIN_OBSTACLE_MARGIN)]
    [ahead_m] = compute_free_distances_m(ray[..., None, :], obstacles_m, clearances_m[:1])
    steered_m_s, deviation_rad = command_m_s.copy(), np.zeros_like(previous_deviation_rad)
    if not (is_blocked := (ahead_m < horizon_m)[..., 0]).any():
        return steered_m_s, deviation_rad
    rays = (ray[is_blocked] @ _ROTATIONS).reshape(-1, len(_DEVIATIONS_RAD), 2)
    previous_rad, horizon_m = previous_deviation_rad[is_blocked], horizon_m[is_blocked]
    reversal_rad = np.maximum((previous_rad - _DEVIATIONS_RAD) * np.sign(previous_rad), 0)
    cost_rad = np.abs(_DEVIATIONS_RAD) + _HYSTERESIS * reversal_rad
    for free_m in compute_free_distances_m(rays, obstacles_m[is_blocked], clearances_m):
        cost_rad -= _BLOCKED_COST_RAD * np.minimum(free_m / horizon_m, 1)
    best = cost_rad.argmin(axis=-1)
    steered_m_s[is_blocked, :2] = rays[np.arange(len(best)), best] * speed_m_s[is_blocked]
    deviation_rad[is_blocked] = _DEVIATIONS_RAD[best, None]
    return steered_m_s, deviation_rad
