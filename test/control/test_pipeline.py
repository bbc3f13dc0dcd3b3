import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightflock.control.pipeline import CommandPipeline, Constraints, PipelineInputs
from sightflock.control.prediction import NeighborPredictor
from sightflock.flocking.control_laws import stack_neighbors
from sightflock.geometry.rotations import attitude_from_quaternion
from sightflock.settings import Settings

NO_NEIGHBORS, IDENTITY, POSITION = np.empty((0, 3)), np.eye(3), np.array([0, 0, 5.0])
GOAL = np.array([20, 0, 5.0])


def compute_flocking_command(
    velocity,
    neighbors,
    attitude,
    position,
    goal,
    settings,
    obstacles_enu_m=None,
    safety_filter=True,
):
    predictor = NeighborPredictor(settings)
    predictor.add_neighbors(0.0, neighbors)
    inputs = PipelineInputs(0.0, position, predictor, obstacles_enu_m)
    pipeline = CommandPipeline(settings, position.shape[:-1])
    return pipeline.compute_flocking_command(
        inputs, velocity, attitude, goal, Constraints(safety_filter)
    )


def compute_command(
    velocity,
    neighbors=NO_NEIGHBORS,
    attitude=IDENTITY,
    position=POSITION,
    goal=POSITION,
    safety_filter=True,
):
    velocity = np.array(velocity, float)
    return compute_flocking_command(
        velocity, neighbors, attitude, position, goal, Settings(), safety_filter=safety_filter
    )


def test_command_rotates_velocity_and_adds_migration_once():
    pitched = attitude_from_quaternion(np.array([np.cos(0.2), 0, np.sin(0.2), 0]))
    expected = [0.5 * np.cos(0.4) + 1, 0, -0.5 * np.sin(0.4)]
    np.testing.assert_allclose(compute_command([0.5, 0, 0], attitude=pitched, goal=GOAL), expected)


def test_avoidance_overrides_policy_unless_safety_filter_disabled():
    neighbors = np.array([[1.2, 0, 0]])
    assert compute_command([1, 0, 0], neighbors, goal=GOAL)[0] < 0
    assert compute_command([1, 0, 0], neighbors, goal=GOAL, safety_filter=False)[0] == 2


def test_altitude_limits_override_avoidance():
    low, high = np.array([0, 0, 0.9]), np.array([0, 0, 51.0])
    assert compute_command([0, 0, -2], np.array([[0, 0, 1.0]]), position=low, goal=low)[2] > 0
    assert compute_command([0, 0, 2], position=high, goal=high)[2] < 0


@given(st.integers(0, 2**32))
def test_command_respects_speed_limit(seed):
    rng = np.random.default_rng(seed)
    position = np.array([0, 0, rng.uniform(-1, 3)])
    actual = compute_command(
        rng.normal(0, 5, 3), rng.normal(0, 1.5, (8, 3)), position=position, goal=GOAL
    )
    assert np.linalg.norm(actual) <= 2 + 1e-9


def test_predictor_extrapolates_approaching_neighbor():
    single, batch = NeighborPredictor(Settings()), NeighborPredictor(Settings())
    for tick in range(5):
        neighbors = np.array([[0, 0, 2.4 - 0.1 * tick], [2.0, 0, 0]])[:: (-1) ** tick]
        single.add_neighbors(tick / 10, neighbors)
        batch.add_neighbors(
            tick / 10, stack_neighbors([neighbors, NO_NEIGHBORS, np.ones((tick, 3))])
        )
    np.testing.assert_allclose(single.predicted_enu_m, [[0, 0, 1.58], [2, 0, 0]], atol=1e-6)
    expected = stack_neighbors([single.predicted_enu_m, NO_NEIGHBORS, np.ones((4, 3))])
    np.testing.assert_allclose(batch.predicted_enu_m, expected)


@pytest.mark.parametrize("max_speed_m_s", [2, 0.5])
def test_avoidance_reverses_head_on_approach(max_speed_m_s):
    predictor = NeighborPredictor(Settings(flocking={"max_speed_m_s": max_speed_m_s}))
    for tick in range(4):
        predictor.add_neighbors(tick / 10, np.array([[3.6 - 0.4 * tick, 0, 0]]))
    assert compute_command([2, 0, 0], predictor.predicted_enu_m)[0] < 0


def compute_obstacle_command(obstacles, neighbors=NO_NEIGHBORS):
    """Return the command at 1 m/s, after the speed scale near obstacles."""
    points, settings = np.array(obstacles, float), Settings(flocking={"migration_speed_m_s": 1.25})
    args = np.zeros(3), neighbors, IDENTITY, POSITION, GOAL, settings
    return compute_flocking_command(*args, obstacles_enu_m=points)


def test_blocking_obstacle_rotates_command_and_preserves_speed():
    rotated = compute_obstacle_command([[2, 0.2, 0]])
    assert rotated[1] < -0.3 and np.linalg.norm(rotated) == pytest.approx(1)
    np.testing.assert_allclose(
        compute_obstacle_command([[1, 1.5, 0], [np.nan] * 3]), [1, 0, 0], atol=1e-9
    )


def test_command_avoids_narrow_gap_and_close_obstacle():
    assert abs(compute_obstacle_command([[1.2, 0.6, 0], [1.2, -0.6, 0]])[1]) > 0.8
    assert compute_obstacle_command([[0.6, 0, 0]])[0] < -0.5


def test_free_heading_respects_neighbor_constraint():
    assert compute_obstacle_command([[1.5, 0.1, 0]])[1] < -0.5
    assert compute_obstacle_command([[1.5, 0.1, 0]], np.array([[0, -1.4, 0]]))[1] > -0.05


@pytest.mark.parametrize(("distance_m", "speed_m_s"), [(2, 0.8), (2.7, 0.9), (np.nan, 1)])
def test_migration_speed_decreases_near_obstacle(distance_m, speed_m_s):
    inputs, obstacle = (np.zeros(3), np.empty((0, 3)), np.eye(3)), np.array([[-distance_m, 0, 0]])
    endpoints = np.array([0, 0, 5.0]), np.array([20, 0, 5.0])
    command = compute_flocking_command(*inputs, *endpoints, Settings(), obstacles_enu_m=obstacle)
    assert command == pytest.approx([speed_m_s, 0, 0])
