"""World-frame velocities for takeoff, holding and landing."""

import numpy as np

from sightflock.geometry.rotations import limit_norm, norm, normalize_vectors
from sightflock.utils.arrays import Floats

GATHER_S = 8.0
DESCENT_M_S = 0.6

_POSITION_GAIN_PER_S = 1.0
_APPROACH_M_S = 1.2

# Horizontal distances between drones, at the default span.
_DISPERSAL_SPACING_M, _CLEARANCE_M, _BLOCKING_M = 2.4, 1.8, 1.4
_DISPERSAL_GAIN_PER_S, _DISPERSAL_M_S = 0.7, 0.7
_YIELD_RANGE_M = 2.2  # Also the offset's limit, so a false positive cannot move a hold far.
_YIELD_GAIN = 3.0


def approach_target(position_enu_m: Floats, target_enu_m: Floats) -> Floats:
    """Return a saturated proportional velocity toward `target_enu_m`."""
    return limit_norm(_POSITION_GAIN_PER_S * (target_enu_m - position_enu_m), _APPROACH_M_S)


def follow_line(position_m: Floats, start_m: Floats, end_m: Floats, elapsed_s: float) -> Floats:
    """Follow a straight line in `GATHER_S`. Drones that start together then stay separated."""
    fraction, line_m = min(elapsed_s / GATHER_S, 1.0), end_m - start_m
    feedforward_m_s = line_m * 6 * fraction * (1 - fraction) / GATHER_S
    target_m = start_m + line_m * fraction**2 * (3 - 2 * fraction)
    return feedforward_m_s + approach_target(position_m, target_m)


def compute_dispersal(
    neighbors_enu_m: Floats, drift_enu_m: Floats, radius_m: float, scale: float
) -> Floats:
    """Separate horizontally from the neighbors, and return from a drift beyond `radius_m`."""
    planar_m, drift_m = neighbors_enu_m * (1, 1, 0), drift_enu_m * (1, 1, 0)
    overlap_m = np.maximum(_DISPERSAL_SPACING_M * scale - norm(planar_m), 0)
    repulsion_m_s = -_DISPERSAL_GAIN_PER_S * (overlap_m * normalize_vectors(planar_m)).sum(axis=0)
    excess_m = np.maximum(norm(drift_m) - radius_m * scale, 0)
    return_m_s: Floats = -normalize_vectors(drift_m) * excess_m
    return limit_norm(repulsion_m_s, _DISPERSAL_M_S) + return_m_s


def compute_hold_offset(neighbors_enu_m: Floats, scale: float) -> Floats:
    """Return how far a hold position yields to near neighbors.

    The offset is horizontal, as a retreat below a neighbor that lands would end at the floor.
    """
    range_m = _YIELD_RANGE_M * scale
    overlap_m = np.maximum(range_m - norm(neighbors_enu_m), 0)
    away = -normalize_vectors(neighbors_enu_m * (1, 1, 0))
    return limit_norm(_YIELD_GAIN * np.nansum(overlap_m * away, axis=-2), range_m)


def compute_yield_velocity(neighbors_enu_m: Floats, scale: float) -> Floats:
    """Return `compute_hold_offset` as a velocity, to add to that of `approach_target`."""
    return approach_target(np.zeros(3), compute_hold_offset(neighbors_enu_m, scale))


def is_dispersed(neighbors_enu_m: Floats, scale: float) -> bool:
    """Return whether no neighbor is above or below this drone."""
    return bool(np.all(norm(neighbors_enu_m[:, :2]) > _CLEARANCE_M * scale))


def is_blocked_below(neighbors_enu_m: Floats, scale: float) -> bool:
    near = norm(neighbors_enu_m[:, :2])[:, 0] < _BLOCKING_M * scale
    return bool(np.any(near & (neighbors_enu_m[:, 2] < 0)))
