"""The controller on constructed tracks, without images, a detector or a tracker."""

import numpy as np
import pytest

from sightflock.flocking.control_laws import compute_expert_velocity
from sightflock.policy.controller import compute_track_velocity
from sightflock.settings import Settings

SETTINGS = Settings()


def compute_east_m_s(range_m, velocity_m_s):
    return compute_track_velocity(np.array([[range_m, 0, 0, *velocity_m_s]]), SETTINGS)[0]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_velocity_matches_expert_law_without_relative_motion(count):
    offsets_m = np.array([(1.5, 0.2, 0.0), (-3.0, 2.0, 1.0), (0.0, 3.5, -1.0)])[:count]
    velocity_m_s = compute_track_velocity(np.pad(offsets_m, ((0, 0), (0, 3))), SETTINGS)
    np.testing.assert_allclose(velocity_m_s, compute_expert_velocity(offsets_m, SETTINGS))


def test_velocity_opposes_range_rate_and_ignores_lateral_motion():
    velocities_m_s = (-1, 0, 0), (0, 0, 0), (0, 1, 1), (1, 0, 0)
    closing, still, lateral, receding = (compute_east_m_s(2.7, v) for v in velocities_m_s)
    assert closing < still - 0.5 and lateral == still and receding > still + 0.5


@pytest.mark.parametrize(("range_m", "extra_m_s"), [(4, 0), (5, 2.5), (6.5, 6.5), (7.5, 0)])
def test_far_neighbor_in_range_attracts_up_to_twice_as_much(range_m, extra_m_s):
    expert_m_s = compute_expert_velocity(np.array([[range_m, 0, 0]]), SETTINGS)[0]
    assert compute_east_m_s(range_m, (0, 0, 0)) == pytest.approx(expert_m_s + extra_m_s)


def test_fast_neighbor_is_not_predicted_past_the_drone():
    assert compute_east_m_s(1.0, (-6, 0, 0)) < compute_east_m_s(1.0, (0, 0, 0)) < 0
