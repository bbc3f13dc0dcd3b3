from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from closed_loop import ClosedLoopHarness, drop_signal
from sightflock import SightflockError
from sightflock.control.leader import Leader
from sightflock.control.waypoints import WaypointSchedule
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_run, fly_runs
from sightflock.evaluation.flight_metrics import compute_run_metrics, evaluate_runs
from sightflock.geometry.cubemap import compute_strip_rays
from sightflock.geometry.rotations import attitude_from_quaternion, to_world
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import SCENARIOS, Scenario, sample_spawn
from sightflock.sim.scenario.forest import Forest, compute_clearance_m, is_occluded
from sightflock.sim.scenario.launch_positions import create_launch_layout
from sightflock.sim.sitl.session import MissionStage

SETTINGS, FOREST = Settings(), SCENARIOS["forest"]
SHORT_FOREST = Scenario(
    drones=3, duration_s=22, forest=Forest(depth_m=8, m2_per_trunk=10), goal_offset_enu_m=(18, 0, 0)
)
BLACK_TRUNK = np.array([[3.0, 1, 0.3, 12, 0, 0]])


def make_config(policy, scenario, runs=1, settings=SETTINGS):
    scenes = tuple(find_scenes("hall"))
    return ExperimentConfig("", scenario, settings, parse_policy(policy), scenes, 70_000, runs)


def render_strip(position, attitude, trunks):
    skybox = Skybox.from_panorama(np.full((512, 1024), 200, np.uint8))
    renderer = Renderer(skybox, Settings(camera={"noise_levels": 0}), np.random.default_rng(0))
    return renderer.render(np.array(position, float), np.array(attitude), [0], trunks)[0]


@given(seed=st.integers(0, 2**31), drones=st.sampled_from([1, 9, 30]))
def test_forest_has_configured_density_and_takeoff_clearance(seed, drones):
    layout = create_launch_layout(FOREST.model_copy(update={"drones": drones}), SETTINGS, seed)
    starts = np.vstack([layout.launch_enu_m, layout.start.position_enu_m])
    trunks = layout.start.trunks
    assert len(trunks) == 30 * 40 / 25 and compute_clearance_m(starts, trunks).min() > 2.5


@given(seed=st.integers(0, 2**31))
def test_rendered_trunk_matches_ray_intersection(seed):
    attitude = attitude_from_quaternion(np.random.default_rng(seed).normal(size=4))
    image = render_strip([(0, 0, 4)], [attitude], BLACK_TRUNK)
    rays = to_world(attitude, compute_strip_rays())
    ray_length = rays[..., :2] @ (3, 1) / (rays[..., :2] ** 2).sum(axis=-1)
    nearest = rays * ray_length[..., None] + (0, 0, 4)
    gap = np.hypot(*(nearest[..., :2] - (3, 1)).transpose(2, 0, 1))
    above_ground = np.minimum(nearest[..., 2], 12 - nearest[..., 2])
    assert image[(ray_length > 0) & (gap < 0.22) & (above_ground > 0.8)].max() < 100
    assert image[(ray_length < 0) | (gap > 0.4) | (above_ground < -0.8)].min() > 150


def test_trunk_occludes_only_farther_drone():
    trunk, level = np.array([[3.0, 0, 0.35, 12, 150, 0]]), [np.eye(3)] * 2
    background = render_strip([(0, 0, 4)], level[:1], trunk)
    neighbors = np.array([(6, 0, 4.5), (2.4, 0, 4.5), (6, 2, 4.5)])
    differences = [
        np.abs(render_strip([(0, 0, 4), position], level, trunk) - background.astype(int)).max()
        for position in neighbors
    ]
    assert differences[0] < 3 and min(differences[1:]) > 30
    assert is_occluded(np.array([0, 0, 4]), neighbors, trunk).tolist() == [True, False, False]


@pytest.mark.slow
def test_expert_crosses_forest_only_with_avoidance_enabled():
    metrics = [
        compute_run_metrics(flight, SETTINGS)
        for flight in fly_runs(make_config("expert", FOREST, 6))
    ]
    assert all(run.through and not (run.collided or run.split) for run in metrics)
    no_avoidance = Settings(obstacles={"avoid": False})
    crashed = compute_run_metrics(
        fly_run(make_config("expert", FOREST, settings=no_avoidance), 0), no_avoidance
    )
    assert crashed.collided and crashed.trunk_gap_m < 0 < 1 < crashed.closest_m
    evaluation = evaluate_runs([replace(metrics[0], through=False)], metrics[:1])
    assert evaluation.failures == ("1 of 1 runs left a drone in the forest",)
    mixed = [metrics[0], replace(metrics[0], through=False), replace(crashed, through=True)]
    assert evaluate_runs(mixed, metrics).crossings == 1


@pytest.mark.slow
def test_sight_policy_detects_trunks_from_images_only(monkeypatch):
    metrics = compute_run_metrics(fly_run(make_config("sight", SHORT_FOREST), 0), SETTINGS)
    assert metrics.through and not (metrics.collided or metrics.split)
    render = Renderer.render
    monkeypatch.setattr(Renderer, "render", lambda *args: render(*args[:4]))
    metrics = compute_run_metrics(fly_run(make_config("sight", SHORT_FOREST), 0), SETTINGS)
    assert metrics.trunk_gap_m < 0


@pytest.mark.slow
def test_pilot_crosses_forest_and_lands():
    harness = ClosedLoopHarness(
        1, 70_000, render_images=True, **SHORT_FOREST.model_dump(exclude={"drones"})
    )
    harness.run_mission()
    flight = harness.session.build_flight_log()
    straight = np.linspace(flight.position_enu_m[0], flight.position_enu_m[-1], 200)
    assert compute_clearance_m(straight, flight.trunks).min() < 0.4
    result = compute_run_metrics(flight, SETTINGS)
    assert result.through and not (result.collided or result.gave_up)


@pytest.mark.slow
def test_pilot_retains_obstacle_track_after_camera_dropout():
    harness = ClosedLoopHarness(
        1, 70_003, render_images=True, **SHORT_FOREST.model_dump(exclude={"drones"})
    )
    harness.run_mission(until=MissionStage.FLOCKING)
    trunks = harness.layout.start.trunks
    while compute_clearance_m(harness.backend.position_enu_m, trunks).min() > 1.7:
        harness.step(supervised=True)
    harness.drone.signal_faults["strip"] = drop_signal
    harness.run_for(1.5)
    harness.drone.signal_faults.clear()
    harness.run_for(0.2)
    assert np.linalg.norm(harness.drone.inputs.policy.latest.obstacles_flu_m, axis=1).min() < 1.7
    harness.run_mission(until=MissionStage.LANDING)
    assert compute_run_metrics(harness.session.build_flight_log(), SETTINGS).trunk_gap_m > 0.2


def test_hold_does_not_delay_waypoint_schedule():
    schedule = WaypointSchedule(waypoints_enu_m=[(0, 0, 0), (0, 20, 0)], leg_s=6)
    harness = ClosedLoopHarness(1, 70_000, duration_s=60, tour=schedule)
    harness.run_mission(until=MissionStage.FLOCKING)
    harness.step(supervised=True)
    harness.run_for(1)
    harness.drone.signal_faults["decision"] = drop_signal
    harness.run_for(3)
    harness.drone.signal_faults.clear()
    harness.run_for(3)
    assert harness.drone.output.velocity_enu_m_s[1] > 0.5


@pytest.mark.slow
def test_waypoint_schedule_moves_goal_for_simulator_and_pilots():
    schedule = WaypointSchedule(waypoints_enu_m=[(0, 0, 0), (0, 5, 1)], leg_s=10)
    scenario = {"duration_s": 20, "goal_offset_enu_m": (5, 0, 0), "tour": schedule}
    harness = ClosedLoopHarness(1, 70_000, **scenario)
    harness.run_mission()
    for flight in (
        harness.session.build_flight_log(),
        fly_run(make_config("expert", Scenario(drones=1, **scenario)), 0),
    ):
        corners = flight.position_enu_m[[100, 200], 0]
        np.testing.assert_allclose(corners, [(5, 0, 5), (5, 5, 6)], atol=0.4)
        first_leg_m = np.linalg.norm(flight.position_enu_m[0, 0] - (5, 0, 5))
        result = compute_run_metrics(flight, SETTINGS)
        assert result.progress_m == pytest.approx(first_leg_m + 5.1, abs=0.6)
        assert result.height_error_m < 0.2


@pytest.mark.parametrize(
    ("scenario", "expected_error"),
    [
        (Scenario(tour=WaypointSchedule(waypoints_enu_m=[(0, 0, 0), (0, 0, -9)])), "floor_m"),
        (Scenario(drones=2, leader=Leader(), forest=Forest()), "remove tour and forest"),
        (Scenario(forest=Forest(depth_m=0.1)), "too small for one trunk"),
    ],
)
def test_spawn_rejects_infeasible_scenario(scenario, expected_error):
    with pytest.raises(SightflockError, match=expected_error):
        sample_spawn(scenario, SETTINGS, 0)
