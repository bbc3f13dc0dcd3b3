"""Landing positions that each drone plans alone."""

import numpy as np
import pytest

from sightflock.control.contingency import plan_landing_position
from sightflock.flocking.control_laws import compute_relative_positions, drop_empty_slots
from sightflock.settings import Settings
from sightflock.sim.scenario.definition import Scenario, sample_spawn

NO_OBSTACLES = np.empty((0, 3))


@pytest.mark.parametrize("half_width_m", [200, 5])
def test_independent_plans_separate_flock_inside_geofence(half_width_m):
    settings = Settings(safety={"fence_north_m": (-half_width_m, half_width_m)})
    for seed in range(20):
        flock_m = sample_spawn(Scenario(), settings, seed).position_enu_m
        noise = np.random.default_rng(seed).normal(1, 0.03, (9, 9, 1))
        tracks_m = map(drop_empty_slots, compute_relative_positions(flock_m) * noise)
        pairs = zip(flock_m, tracks_m, strict=True)
        end_m = np.array([plan_landing_position(*pair, NO_OBSTACLES, settings) for pair in pairs])
        assert np.nanmin(np.linalg.norm(compute_relative_positions(end_m[:, :2]), axis=-1)) > 1.5
        assert np.abs(end_m[:, 1]).max() < half_width_m and (end_m[:, 2] == flock_m[:, 2]).all()


def test_plan_stops_short_of_obstacle():
    position_m, neighbors_m = np.array([0, 0, 4.0]), np.array([[-0.1, 0, -2]])
    free_m = plan_landing_position(position_m, neighbors_m, NO_OBSTACLES, Settings())
    end_m = plan_landing_position(position_m, neighbors_m, np.array([[2.0, 0, 0]]), Settings())
    assert free_m[0] > 1.5 and 0.9 < end_m[0] < 1.1
