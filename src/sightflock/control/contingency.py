"""Where a drone that has lost its sight lands, from its last good tracks."""

import numpy as np

from sightflock.control.collision_avoidance import compute_free_distances_m
from sightflock.control.geofence import clip_to_geofence
from sightflock.control.safety_filter import compute_obstacle_clearance_m
from sightflock.geometry.rotations import norm, normalize_vectors
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

# Far above the required separation, since each drone plans from different, noisy tracks.
_SPACING_M = 3.4
_ITERATIONS, _STEP = 30, 0.15


def plan_landing_position(
    position_enu_m: Floats, neighbors_enu_m: Floats, obstacles_enu_m: Floats, settings: Settings
) -> Floats:
    """Return this drone's position, at its current height, once the flock has spread out.

    Every drone simulates the same horizontal repulsion on the flock that it last saw, and takes
    its own result. So the plans agree without communication, even if all drones are blind.
    """
    scale = settings.airframe.scale
    flock_m = position_enu_m + np.vstack([np.zeros(3), neighbors_enu_m])
    for _ in range(_ITERATIONS):
        offsets_m = (flock_m[:, None] - flock_m) * (1, 1, 0)
        overlap_m = np.maximum(_SPACING_M * scale - norm(offsets_m), 0)
        step_m = _STEP * (overlap_m * normalize_vectors(offsets_m)).sum(axis=1)
        flock_m[:, :2] = clip_to_geofence(flock_m + step_m, settings)[:, :2]
    clearance_m = compute_obstacle_clearance_m(settings)
    return position_enu_m + _shorten_path(flock_m[0] - position_enu_m, obstacles_enu_m, clearance_m)


def _shorten_path(path_m: Floats, obstacles_m: Floats, clearance_m: float) -> Floats:
    """Stop a horizontal path where it first comes within `clearance_m` of an obstacle point."""
    direction = normalize_vectors(path_m)
    [free_m] = compute_free_distances_m(direction[None, :2], obstacles_m, [clearance_m])
    return np.asarray(direction * np.minimum(free_m, norm(path_m)))
