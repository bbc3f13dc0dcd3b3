"""Cohesion metrics of point-mass runs."""

from collections.abc import Sequence

import numpy as np

from sightflock.evaluation.cohesion_metrics import CohesionMetrics, compute_cohesion_metrics
from sightflock.evaluation.flight_metrics import COLLISION_M, SPLIT_M
from sightflock.sim.batch.point_mass import DISC_GAP_M, PointMassConfig
from sightflock.sim.scenario.fault_injection import compute_health_masks
from sightflock.utils.arrays import Floats


def compute_point_mass_metrics(
    config: PointMassConfig, states: Sequence[tuple[Floats, Floats]]
) -> list[CohesionMetrics]:
    env, (position_m, velocity_m_s) = config.env, np.transpose(states, (1, 2, 0, 3, 4))
    limits_m = (DISC_GAP_M, env.range_m) if env.is_relative else (COLLISION_M, SPLIT_M)
    time_s = np.arange(1, len(states) + 1) * env.step_s
    return [
        compute_cohesion_metrics(
            flock_m, flock_m_s, *compute_health_masks(faults, time_s, flock_m.shape[1]), *limits_m
        )
        for flock_m, flock_m_s, faults in zip(position_m, velocity_m_s, config.faults, strict=True)
    ]
