import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightflock.control.pipeline import CommandPipeline, Constraints, PipelineInputs
from sightflock.control.prediction import NeighborPredictor
from sightflock.control.quadratic_program import solve_soft_projection
from sightflock.control.safety_filter import Barriers, compute_neighbor_barriers, filter_velocity
from sightflock.control.tracks import project_tracks
from sightflock.geometry.rotations import normalize_vectors
from sightflock.policy.interface import Tracks
from sightflock.settings import Settings
from sightflock.sim.dynamics import STEP_S, Quadrotors

SETTINGS = Settings()


def create_predictor(neighbors_m):
    predictor = NeighborPredictor(SETTINGS)
    predictor.add_neighbors(0.0, np.array(neighbors_m, float))
    return predictor


def filter_command(desired_m_s, neighbors_m, height_m=5.0, age_s=0.0, **constraints):
    inputs = PipelineInputs(age_s, np.array([0, 0, height_m]), create_predictor(neighbors_m), None)
    return CommandPipeline(SETTINGS).filter_command(
        inputs, np.array(desired_m_s, float), Constraints(**constraints)
    )


def test_vertical_climb_does_not_count_on_a_deflection():
    neighbor_m = np.array([1.0, 0, 1.2])
    command_m_s = filter_command((0, 0, 1.2), [neighbor_m], vertical_only=True)
    closing_m_s = command_m_s @ normalize_vectors(neighbor_m)
    assert not command_m_s[:2].any() and 0 <= closing_m_s < np.linalg.norm(neighbor_m) - 1.4


@given(st.integers(0, 2**32))
def test_solver_reaches_zero_gradient_with_conflicting_constraints(seed):
    rng = np.random.default_rng(seed)
    targets, limits = rng.normal(0, 2, (20, 3)), rng.normal(0.5, 1.5, (20, 16))
    normals, weights = normalize_vectors(rng.normal(size=(20, 16, 3))), rng.choice([1e2, 1e4], 16)
    limits[rng.random(limits.shape) < 0.3] = np.nan
    solutions = solve_soft_projection(targets, normals, limits, weights)
    slack = np.fmax((normals @ solutions[..., None])[..., 0] - limits, 0)
    gradient = solutions - targets + ((weights * slack)[..., None] * normals).sum(axis=1)
    np.testing.assert_allclose(gradient, 0, atol=1e-5)


@pytest.mark.parametrize(
    ("neighbor_m", "options"),
    [((0.8, 0, 0.8), {"height_m": 1.0}), ((0.8, 0, -0.8), {"climb": False})],
)
def test_vertical_bound_does_not_undo_avoidance(neighbor_m, options):
    command = filter_command([1, 0, 0], [neighbor_m], **options)
    assert command[2] == pytest.approx(0, abs=1e-9)
    assert (
        command @ normalize_vectors(np.array(neighbor_m)) < -0.77
    )  # 3 times the 0.27 m intrusion.


def test_speed_limit_does_not_slow_retreat():
    barriers = Barriers(np.array([[1.0, 0, 0]]), np.array([-1.8]))
    bounds_m_s = np.full(3, -9.0), np.full(3, 9.0)
    command = filter_velocity(np.array([0, 2.0, 0]), [barriers], bounds_m_s, 2)
    assert command[0] < -1.78 and np.linalg.norm(command) == pytest.approx(2)


def test_margin_grows_with_age_and_standard_deviation():
    latest, stale = (filter_command([2, 0, 0], [(2.5, 0, 0)], age_s=age_s) for age_s in (0, 1))
    assert (latest[0], stale[0]) == pytest.approx((0.95, 0.6), abs=0.02)
    estimates = create_predictor([(2.5, 0, 0)] * 2).estimate_neighbors(0.0)
    estimates = estimates._replace(std_m=np.array([0, 0.2]))
    barriers = compute_neighbor_barriers(estimates, np.zeros(3), SETTINGS)
    np.testing.assert_allclose(barriers.max_speeds_m_s, [1.1, 0.7])


def test_hold_on_ground_has_no_sideways_command():
    assert not filter_command([0, 0, 0], [(1, 0, 0)], height_m=0.0, hold=True).any()


def test_reset_discards_prediction():
    predictor = create_predictor([(2, 0, 0)])
    assert len(predictor.predicted_enu_m) == 1
    predictor.reset()
    assert not len(predictor.predicted_enu_m)


@pytest.mark.parametrize("speed_m_s", [1, 2])
def test_filter_avoids_neighbor_that_does_not_yield(speed_m_s):
    drone = Quadrotors(np.array([[[0, 0, 5.0]]]), np.zeros((1, 1)), [0], SETTINGS)
    pipeline, predictor, ranges_m = CommandPipeline(SETTINGS), NeighborPredictor(SETTINGS), []
    for time_s in np.arange(0, 12 / speed_m_s, 0.1):
        position_m = drone.position_enu_m[0, 0]
        offset_m = np.array([[7 - speed_m_s * time_s, 0.3, 5]]) - position_m
        predictor.add_neighbors(time_s, offset_m)
        inputs = PipelineInputs(time_s, position_m, predictor, None)
        command = pipeline.filter_command(inputs, np.zeros(3), Constraints())
        for _ in range(round(0.1 / STEP_S)):
            drone.step(command[None, None])
        ranges_m.append(np.linalg.norm(offset_m))
    assert min(ranges_m) > 1.2


def make_tracks(track_id=0, velocity_m_s=(0, 0, 0), stds_m=(0.05, 0.02, 0.02)):
    covariance_m2 = np.diag(np.square(stds_m))
    return Tracks(np.array([track_id]), np.array([velocity_m_s], float), covariance_m2[None])


def list_east_commands(samples, ego_m_s=0.0, desired_m_s=2.0):
    """Fly east. A sample is the range of a neighbor to the east, or None, and its tracks."""
    pipeline, predictor, commands = CommandPipeline(SETTINGS), NeighborPredictor(SETTINGS), []
    for tick, (range_m, tracks) in enumerate(samples):
        neighbors_m = np.empty((0, 3)) if range_m is None else np.array([[range_m, 0, 0]])
        predictor.add_neighbors(tick / 10, neighbors_m, project_tracks(neighbors_m, tracks))
        inputs = PipelineInputs(tick / 10, np.array([ego_m_s * tick / 10, 0, 5]), predictor, None)
        desired = np.array([desired_m_s, 0, 0], float)
        commands.append(pipeline.filter_command(inputs, desired, Constraints())[0])
    return commands


@pytest.mark.parametrize("tracks", [None, make_tracks()], ids=["untracked", "tracked"])
def test_new_neighbor_is_static_in_world(tracks):
    assert list_east_commands([(None, None)] * 5 + [(2.2, tracks)], ego_m_s=2)[-1] < -1


def test_changed_id_is_new_neighbor():
    samples = [(2.2, make_tracks(track_id)) for track_id in [0] * 5 + [1] * 4]
    commands = list_east_commands(samples, ego_m_s=2)
    assert commands[4] > 1.9 and max(commands[5:8]) < -1 and commands[8] > 1.9


@pytest.mark.parametrize("range_m", [1.42, 1.45, 1.7])
@pytest.mark.parametrize("tracks", [None, make_tracks(stds_m=(1, 1, 1))], ids=["none", "coasting"])
def test_track_that_moves_with_drone_sustains_no_retreat(range_m, tracks):
    commands = list_east_commands([(range_m, tracks)] * 6, ego_m_s=-1, desired_m_s=0)
    assert commands[-1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("stds_m", "expected_m_s"),
    [((0.2, 0, 0), 0.7), ((0, 0.2, 0.2), 0.95), ((0, 0, 0), 0.95), ((1, 1, 1), 0.6)],
    ids=["radial", "lateral", "zero", "bounded"],
)
def test_margin_follows_covariance_along_line_of_sight(stds_m, expected_m_s):
    commands = list_east_commands([(2.5, make_tracks(stds_m=stds_m))] * 5)
    assert commands[-1] == pytest.approx(expected_m_s, abs=0.02)


def test_tracked_velocity_replaces_finite_difference():
    ranges_m = [2.2, 2.2, 2.2, 2.2, 1.8]
    untracked, tracked, approaching = (
        list_east_commands([(range_m, tracks) for range_m in ranges_m], desired_m_s=0)[-1]
        for tracks in (None, make_tracks(), make_tracks(velocity_m_s=(-1.5, 0, 0)))
    )
    assert untracked < -0.5 and tracked == 0 and approaching < -1


@pytest.mark.parametrize(
    "tracks",
    [
        make_tracks(velocity_m_s=(np.nan, 0, 0)),
        make_tracks(velocity_m_s=(1e30, 0, 0)),
        make_tracks(stds_m=(np.inf, 0, 0)),
        Tracks(np.array([0]), np.zeros((1, 3)), -np.eye(3)[None]),
        Tracks(np.arange(2), np.zeros((2, 3)), np.zeros((2, 3, 3))),
    ],
)
def test_invalid_track_falls_back_to_finite_difference(tracks):
    ranges_m = [2.6, 2.5, 2.4, 2.3, 2.2]
    actual, expected = (list_east_commands([(m, t) for m in ranges_m]) for t in (tracks, None))
    assert actual == expected


def test_tracks_stay_aligned_with_nearest_neighbors():
    predictor, ranges_m = NeighborPredictor(SETTINGS, 2), np.array([5.0, 2, 4, 3])
    predictor.add_neighbors(0, ranges_m[:, None] * (1, 0, 0), ranges_m[:, None] * (1, 0, 0.1))
    estimates = predictor.estimate_neighbors(0)
    np.testing.assert_allclose(estimates.std_m, 0.1 * estimates.range_m)


@pytest.mark.parametrize(("needs_parallax", "expected_m_s"), [(True, 0.97), (False, 2)])
def test_speed_is_limited_until_there_is_a_baseline(needs_parallax, expected_m_s):
    pipeline, speeds_m_s = CommandPipeline(SETTINGS), []
    for tick, east_m in enumerate([0, 0.3, 0.5, 0.6, 0]):
        inputs = PipelineInputs(tick, position_m := np.array([east_m, 0, 5.0]), None, None)
        arguments = np.array([2.0, 0, 0]), np.eye(3), position_m
        constraints = Constraints(needs_parallax=needs_parallax)
        speeds_m_s.append(pipeline.compute_flocking_command(inputs, *arguments, constraints)[0])
    assert speeds_m_s == pytest.approx([expected_m_s] * 3 + [2, 2])
