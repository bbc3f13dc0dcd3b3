"""Cohesion metrics of a flock's healthy drones, in any environment."""

from dataclasses import dataclass, replace

import numpy as np

from sightflock.evaluation.flight_metrics import COLLISION_M, SPLIT_M, compute_progress
from sightflock.geometry.rotations import dot, norm
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.neighbor_search import compute_pair_distances
from sightflock.utils.arrays import Floats, Mask


@dataclass(frozen=True)
class CohesionMetrics:
    cohesion: float  # The thesis's level of cohesion: the mean distance to the centroid, in meters.
    cost: float  # The benchmark's cost: the velocity variance, summed over the samples.
    disagreement_m_s: float  # The square root of that variance, averaged over the samples.
    speed_m_s: float  # The centroid's, at the last sample.
    progress_m: float  # The centroid's: toward the goal, or else from its initial position.
    closest_m: float
    closest_at_end_m: float
    too_close: float  # The fraction of samples with a pair under the collision distance.
    collided: bool
    split: bool  # At any time.
    ended_apart: bool


def compute_cohesion_metrics(
    position_m: Floats,
    velocity_m_s: Floats,
    healthy: Mask,
    present: Mask,
    collision_m: float,
    split_m: float,
) -> CohesionMetrics:
    """Score (samples, drones, axes) states. Collisions with a present failed drone count."""
    weight = healthy / healthy.sum(axis=1, keepdims=True)
    center_m, flock_m_s = (weight[:, None] @ state for state in (position_m, velocity_m_s))
    deviation_m_s = velocity_m_s - flock_m_s
    variance = dot(weight, dot(deviation_m_s, deviation_m_s)[..., 0])
    contiguous_m = np.ascontiguousarray(position_m)
    closest_m, _, max_edge_m = compute_pair_distances(contiguous_m, healthy, present)
    too_close, disconnected = closest_m < collision_m, max_edge_m >= split_m
    return CohesionMetrics(
        cohesion=float(dot(weight, norm(position_m - center_m)[..., 0]).mean()),
        cost=float(variance.sum()),
        disagreement_m_s=float(np.sqrt(variance).mean()),
        speed_m_s=float(np.linalg.norm(flock_m_s[-1])),
        progress_m=float(np.linalg.norm(center_m[-1] - center_m[0])),
        closest_m=float(np.fmin.reduce(closest_m)),
        closest_at_end_m=float(closest_m[-1]),
        too_close=float(too_close.mean()),
        collided=bool(too_close.any()),
        split=bool(disconnected.any()),
        ended_apart=bool(disconnected[-1]),
    )


def compute_flight_cohesion(flight: FlightLog, settings: Settings) -> CohesionMetrics:
    position_m, scale = flight.position_enu_m, settings.airframe.scale
    velocity_m_s = np.diff(position_m, axis=0, prepend=position_m[:1]) / POLICY_PERIOD_S
    limits_m = COLLISION_M * scale, SPLIT_M * scale
    metrics = compute_cohesion_metrics(position_m, velocity_m_s, *flight.health_masks, *limits_m)
    return replace(metrics, progress_m=compute_progress(flight, scale)[0])
