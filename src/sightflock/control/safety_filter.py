"""The safety filter: the velocity nearest to a desired one that satisfies every barrier.

A barrier is a clearance h that must stay positive: the distance to a neighbor or an obstacle, less
its margins. Limiting its decay to dh/dt >= -gain * h is linear in the velocity command (a control
barrier function), so all barriers and the geofence form one quadratic program for each drone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sightflock.control.prediction import CONFIDENCE_STDS, VEHICLE_LAG_S, NeighborEstimates
from sightflock.control.quadratic_program import solve_soft_projection
from sightflock.geometry.rotations import dot, limit_norm, norm
from sightflock.settings import AIRFRAME_RADIUS_M, Settings
from sightflock.utils.arrays import Floats

# The cost of slack, relative to that of leaving the desired velocity, sets the priorities.
_BARRIER_WEIGHT, _BOUND_WEIGHT = 1e2, 1e7
MIN_OBSTACLE_MARGIN = 0.5  # The fraction of `obstacles.margin_m` that is enforced.
_RETREAT_FACTOR = 3.0  # On the gain: a violated barrier is restored faster than it may decay.
_BOUND_NORMALS = np.vstack([np.eye(3), -np.eye(3)])


class Barriers(NamedTuple):
    """The constraints `directions . velocity <= max_speeds_m_s`. An empty slot's limit is NaN."""

    directions: Floats  # (..., k, 3) unit vectors.
    max_speeds_m_s: Floats  # (..., k)


def compute_obstacle_clearance_m(settings: Settings, margin_fraction: float = 1.0) -> float:
    """Return the distance from the drone's center that leaves this fraction of the margin."""
    margin_m = margin_fraction * settings.obstacles.margin_m
    return AIRFRAME_RADIUS_M * settings.airframe.scale + margin_m


def compute_neighbor_barriers(
    neighbors: NeighborEstimates, ego_enu_m_s: Floats, settings: Settings
) -> Barriers:
    """Assume that each neighbor keeps its velocity, so that this drone alone avoids it.

    With a first-order lag, h = range - margins - lag * closing speed decays at exactly the
    commanded closing speed.
    """
    gain_per_s, airframe = settings.safety.approach_gain, settings.airframe
    ego_m_s = (neighbors.directions @ ego_enu_m_s[..., None])[..., 0]
    # A new neighbor closes at least as fast as one that is static in the world.
    closing_m_s = neighbors.closing_m_s
    closing_m_s = np.where(neighbors.is_new, np.maximum(closing_m_s, ego_m_s), closing_m_s)
    approach_m_s = np.maximum(closing_m_s, 0)
    gap_m = neighbors.range_m - settings.safety.keep_out_m * airframe.scale
    barrier_m = gap_m - approach_m_s * (VEHICLE_LAG_S + neighbors.age_s)
    # Uncertainty stops an approach but causes no retreat, or a false track would repel the drone.
    uncertainty_m = np.minimum(CONFIDENCE_STDS * neighbors.std_m, airframe.span_m)
    allowed_m_s = gain_per_s * np.maximum(barrier_m - uncertainty_m, np.minimum(barrier_m, 0))
    # A false track moves with the drone, so a retreat from it would sustain itself. Within the
    # keep-out distance it must, to outrun a real pursuer; the pilot's retreat monitor bounds that.
    receding_m_s = ego_m_s - closing_m_s
    receding_m_s = np.where(gap_m < 0, receding_m_s, np.maximum(receding_m_s, -approach_m_s))
    # The second limit holds if a receding neighbor stops, or if `ego_enu_m_s` is wrong.
    max_speeds_m_s = np.minimum(allowed_m_s + receding_m_s, _RETREAT_FACTOR * allowed_m_s)
    return Barriers(neighbors.directions, max_speeds_m_s)


def compute_obstacle_barriers(
    obstacles_enu_m: Floats, ego_enu_m_s: Floats, settings: Settings
) -> Barriers:
    """Limit the speed toward each obstacle. Its tracker already subtracts the range's error."""
    range_m = np.maximum(norm(obstacles_enu_m), 1e-6)
    directions = np.where(range_m > 0, obstacles_enu_m / range_m, 0)
    braking_m = VEHICLE_LAG_S * np.maximum(directions @ ego_enu_m_s[..., None], 0)
    clearance_m = compute_obstacle_clearance_m(settings, MIN_OBSTACLE_MARGIN)
    barrier_m = (gap_m := range_m - clearance_m) - braking_m
    # Inside the clearance, the retreat speeds up over only that fraction of the margin.
    retreat_m = _RETREAT_FACTOR * np.minimum(barrier_m, gap_m / MIN_OBSTACLE_MARGIN)
    max_speeds_m_s = settings.safety.approach_gain * np.minimum(barrier_m, retreat_m)[..., 0]
    return Barriers(directions, max_speeds_m_s)


def filter_velocity(
    desired_m_s: Floats,
    barriers: Sequence[Barriers],
    bounds_m_s: tuple[Floats, Floats],
    max_speed_m_s: float,
) -> Floats:
    """Return the safe velocity nearest to `desired_m_s`, within the lower and upper `bounds_m_s`.

    Barriers that conflict share the violation, so there is always a solution.
    """
    (lower_m_s, upper_m_s), targets_m_s = bounds_m_s, desired_m_s.reshape(-1, 3)
    limits_m_s = np.concatenate([upper_m_s, -lower_m_s, *(b.max_speeds_m_s for b in barriers)], -1)
    bound_normals = np.broadcast_to(_BOUND_NORMALS, (*desired_m_s.shape[:-1], 6, 3))
    normals = np.concatenate([bound_normals, *(b.directions for b in barriers)], -2)
    weights = np.full(row_count := limits_m_s.shape[-1], _BARRIER_WEIGHT)
    weights[:6] = _BOUND_WEIGHT
    normals, limits_m_s = normals.reshape(-1, row_count, 3), limits_m_s.reshape(-1, row_count)
    safe_m_s = solve_soft_projection(targets_m_s, normals, limits_m_s, weights)
    [too_fast] = (dot(safe_m_s, safe_m_s)[:, 0] > max_speed_m_s**2 + 1e-9).nonzero()
    if len(too_fast):
        program = normals[too_fast], limits_m_s[too_fast], weights
        slowest_m_s = solve_soft_projection(np.zeros((len(too_fast), 3)), *program)
        safe_m_s[too_fast] = _interpolate_to_speed(slowest_m_s, safe_m_s[too_fast], max_speed_m_s)
    # Remove the bounds' residual slack, of about 1e-4 m/s at most.
    safe_m_s = np.minimum(np.maximum(safe_m_s.reshape(desired_m_s.shape), lower_m_s), upper_m_s)
    return limit_norm(safe_m_s, max_speed_m_s)


def _interpolate_to_speed(slow_m_s: Floats, fast_m_s: Floats, speed_m_s: float) -> Floats:
    """Return the point at `speed_m_s` between two safe velocities, which is safe by convexity.

    Scaling `fast_m_s` down would also slow a retreat. If both are too fast, return `slow_m_s`.
    """
    change_m_s = fast_m_s - slow_m_s
    squared, along = dot(change_m_s, change_m_s) + 1e-12, dot(slow_m_s, change_m_s)
    reserve = np.maximum(speed_m_s**2 - dot(slow_m_s, slow_m_s), 0)
    fraction = (np.sqrt(along**2 + squared * reserve) - along) / squared
    return np.asarray(slow_m_s + np.minimum(fraction, 1) * change_m_s)
