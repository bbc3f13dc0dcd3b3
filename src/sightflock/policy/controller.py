"""Tracks to a velocity: the expert law on predicted ranges."""

import numpy as np

from sightflock.flocking.control_laws import compute_expert_velocity, select_nearest
from sightflock.geometry.rotations import dot, norm
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

# The law is stiff at short range, and oscillates on the lag of the camera and the vehicle.
_LEAD_S = 0.4
_STARTUP_S = 2.0
_COHESION_RAMP_M = 4.0, 6.0  # From full recall to half recall.


def compute_track_velocity(states: Floats, settings: Settings) -> Floats:
    """Return the velocity for (n, 6) relative positions and velocities, in their frame."""
    offsets_m, velocities_m_s = states[:, :3], states[:, 3:]
    range_ratio = 1 + _LEAD_S * dot(offsets_m, velocities_m_s) / dot(offsets_m, offsets_m)
    predicted_m = offsets_m * np.maximum(range_ratio, 0.5)
    return compute_expert_velocity(predicted_m, settings) + _compute_far_cohesion(
        offsets_m, settings
    )


def _compute_far_cohesion(offsets_m: Floats, settings: Settings) -> Floats:
    """Count far tracks up to twice: far neighbors are often missed, just as a flock stretches."""
    gains, nearest_m = settings.flocking, select_nearest(offsets_m, settings.flocking.nearest)
    range_m = norm(nearest_m)[:, 0] / settings.airframe.scale
    is_in_range = range_m < gains.range_m
    weights = np.interp(range_m, _COHESION_RAMP_M, (0, gains.cohesion_gain)) * is_in_range
    return np.asarray(weights @ nearest_m / max(np.count_nonzero(is_in_range), 1))


def compute_startup_gain(tracked_s: float) -> float:
    """Return the gain after a reset, when a neighbor in clutter may be missed until it moves."""
    return min(tracked_s / _STARTUP_S, 1.0)
