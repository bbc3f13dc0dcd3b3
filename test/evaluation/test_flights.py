from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_run, fly_runs
from sightflock.evaluation.flight_metrics import compute_run_metrics, compute_spacing, evaluate_runs
from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.batch.loop import BatchPolicyOutput, GroundTruthController, simulate_flights
from sightflock.sim.rendering.renderer import Renderer
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import Scenario, sample_spawn
from sightflock.sim.scenario.launch_positions import create_launch_layout

SETTINGS = Settings()


def make_config(policy, scene="hall", runs=1, **scenario):
    scenes = tuple(find_scenes(str(scene)))
    return ExperimentConfig(
        "migrate",
        Scenario(**scenario),
        SETTINGS,
        parse_policy(policy),
        scenes,
        seed=70_000,
        run_count=runs,
    )


def collect_metrics(config):
    return [compute_run_metrics(flight, SETTINGS) for flight in fly_runs(config)]


def compute_mean_progress(results):
    return np.mean([result.progress_m for result in results])


@given(seed=st.integers(0, 2**31), drones=st.integers(2, 20))
def test_spawn_positions_and_takeoff_paths_maintain_separation(seed, drones):
    start = sample_spawn(Scenario(drones=drones), SETTINGS, seed).position_enu_m
    assert compute_spacing(start[None], SETTINGS).closest_m[0] >= 1.5 and start[:, 2].min() >= 3
    above_launch = create_launch_layout(Scenario(drones=drones), SETTINGS, seed).launch_enu_m
    above_launch[:, 2] = start[:, 2]
    assert compute_spacing(np.linspace(above_launch, start, 30), SETTINGS).closest_m.min() > 1.3


@pytest.mark.slow
@pytest.mark.parametrize(("drones", "runs"), [(9, 50), (30, 5), (100, 3)])
def test_expert_avoids_collisions_and_matches_reynolds_progress(drones, runs):
    filtered, published = (
        collect_metrics(make_config(control_law, runs=runs, drones=drones))
        for control_law in CONTROL_LAWS
    )
    assert not any(result.collided or result.split for result in filtered)
    assert any(result.collided for result in published)
    assert compute_mean_progress(filtered) >= 0.9 * compute_mean_progress(published)


def test_reynolds_pair_converges_to_equilibrium_distance():
    no_migration = Settings.model_validate({"flocking": {"migration_speed_m_s": 0}})
    [flight] = simulate_flights(
        GroundTruthController(CONTROL_LAWS["reynolds"], no_migration),
        Scenario(drones=2),
        no_migration,
        [0],
    )
    assert compute_spacing(flight.position_enu_m, no_migration).closest_m[
        100:
    ].mean() == pytest.approx(7**0.5, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["expert", "sight"])
def test_seed_reproduces_flight_batched_and_unbatched(policy, monkeypatch):
    monkeypatch.setattr("sightflock.utils.workers.count_usable_cores", lambda: 2)
    config = make_config(policy, runs=3, duration_s=2, drones=4)
    batched = list(fly_runs(config))
    unbatched = fly_run(config, 2, recorded_drone=1)
    np.testing.assert_array_equal(batched[2].position_enu_m, unbatched.position_enu_m)
    assert not np.allclose(batched[1].position_enu_m, unbatched.position_enu_m)
    other_policy = fly_run(replace(config, policy=parse_policy("reynolds")), 2)
    np.testing.assert_array_equal(other_policy.position_enu_m[0], unbatched.position_enu_m[0])


@pytest.mark.slow
def test_sight_policy_flocks_in_image_scenes(panorama_directory):
    sight_metrics = collect_metrics(make_config("sight", panorama_directory, runs=4))
    assert not any(result.collided or result.split for result in sight_metrics)
    assert compute_mean_progress(sight_metrics) >= 0.9 * compute_mean_progress(
        collect_metrics(make_config("reynolds", runs=4))
    )


@pytest.mark.slow
def test_sight_policy_collides_if_neighbors_are_not_rendered(monkeypatch):
    """The policy has no source of neighbor positions other than the images."""
    render = Renderer.render

    def render_without_neighbors(renderer, position, attitude, drones, trunks):
        strips = [render(renderer, position[[i]], attitude[[i]]) for i in drones]
        return np.concatenate(strips)

    monkeypatch.setattr(Renderer, "render", render_without_neighbors)
    flight = fly_run(make_config("sight"), 0)
    assert compute_run_metrics(flight, SETTINGS).closest_m < 0.7


class ConstantVelocityController:
    """Cancel the migration term and command a constant ENU velocity, ignoring neighbors."""

    def __init__(self, velocity_enu):
        self.velocity_enu = np.array(velocity_enu)

    def compute_output(self, snapshot):
        to_goal = (20, 0, 5) - snapshot.position_enu_m
        desired = self.velocity_enu - to_goal / np.linalg.norm(to_goal, axis=-1, keepdims=True)
        body = np.einsum("fdi,fdij->fdj", desired, snapshot.attitude)
        return BatchPolicyOutput(body, np.full((*body.shape[:2], 1, 3), np.nan))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("velocity", "expected_failures"),
    [((0, 0, 0), ["progress"]), ((0, 0, 1), ["progress", "height"]), ((1, 0, 0.15), ["height"])],
)
def test_evaluation_fails_collision_free_hover_or_climb(velocity, expected_failures):
    reference = make_config("expert", drones=2)
    [flight] = simulate_flights(
        ConstantVelocityController(velocity),
        reference.scenario,
        SETTINGS,
        [reference.seed],
        safety_filter=False,
    )
    evaluation = evaluate_runs([compute_run_metrics(flight, SETTINGS)], collect_metrics(reference))
    assert not (evaluation.passed or evaluation.collisions or evaluation.splits)
    assert all(failure in " ".join(evaluation.failures) for failure in expected_failures)
    assert evaluate_runs(collect_metrics(reference), collect_metrics(reference)).passed


def test_spacing_detects_disconnected_chain():
    chains = np.array([[(x, 0, 5) for x in xs] for xs in [(0, 12, 6, 18), (0, 6, 13.1, 19)]], float)
    assert compute_spacing(chains, SETTINGS).connected.tolist() == [True, False]


def test_ground_contact_and_takeoff_near_miss_count_as_collisions():
    flight = fly_run(make_config("expert", drones=2, duration_s=1), 0)
    assert not compute_run_metrics(flight, SETTINGS).collided
    near_miss = np.array([[[0, 0, 1], [0.9, 0, 1]]])
    assert compute_run_metrics(replace(flight, armed_position_enu_m=near_miss), SETTINGS).collided
    assert compute_run_metrics(
        replace(flight, position_enu_m=flight.position_enu_m - (0, 0, 9)), SETTINGS
    ).collided


@pytest.mark.slow
def test_range_prediction_reduces_pair_oscillation(monkeypatch):
    def measure_oscillation_m():
        flight = fly_run(make_config("sight", "field", drones=2, duration_s=15), 0)
        first, second = flight.position_enu_m[50:].swapaxes(0, 1)
        return np.linalg.norm(first - second, axis=1).std()

    damped_m = measure_oscillation_m()
    monkeypatch.setattr("sightflock.policy.controller._LEAD_S", 0)
    assert damped_m < 0.75 * measure_oscillation_m()
