"""Test the scenarios of the vision paper's five experiments."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness
from sightflock import SightflockError
from sightflock.cli.main import main
from sightflock.control.leader import Leader
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_runs
from sightflock.evaluation.flight_metrics import compute_run_metrics, evaluate_runs
from sightflock.evaluation.studies import EXPERIMENTS
from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.batch.loop import GroundTruthController, simulate_flights
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import load_scenario, sample_spawn

SETTINGS, WHITE_SCENES = Settings(), tuple(find_scenes("white"))


def simulate_scenario(name, policy="expert", duration_s=None):
    scenario = load_scenario(name, duration_s=duration_s)
    [flight] = fly_runs(
        ExperimentConfig(
            name, scenario, SETTINGS, parse_policy(policy), tuple(find_scenes("hall")), 70_000
        )
    )
    return flight


def test_opposing_flock_moves_toward_majority_goal():
    goals = sample_spawn(load_scenario("opposing"), SETTINGS, 0).goals_enu_m
    assert goals[:, 0].tolist() == [20] * 5 + [-20] * 4
    flight = simulate_scenario("opposing", "reynolds", 90)
    result, east = compute_run_metrics(flight, SETTINGS), flight.position_enu_m[-1, :, 0]
    assert not result.split and 5 < result.progress_m < 12 and east[:5].mean() > east[5:].mean() + 1


def test_expert_maintains_separation_with_opposing_goals():
    controller = GroundTruthController(CONTROL_LAWS["expert"], SETTINGS)
    flights = simulate_flights(
        controller, load_scenario("opposing", duration_s=4), SETTINGS, range(200, 400)
    )
    assert min(compute_run_metrics(flight, SETTINGS).closest_m for flight in flights) > 1.2


def test_leader_tracks_carousel_reference():
    path = simulate_scenario("carousel", duration_s=36).position_enu_m[:, 0] - (-2.5, 0, 5)
    angle = np.radians(np.arange(361))
    expected = np.c_[2.5 * np.cos(angle), 2.5 * np.sin(angle), np.sin(angle)]
    np.testing.assert_allclose(path, expected, atol=0.3)


def test_shuttle_follower_moves_only_along_y():
    leader, follower = simulate_scenario("push-pull", duration_s=30).position_enu_m.swapaxes(0, 1)
    np.testing.assert_allclose(leader[[0, 75, 150, 300], 1], [0, 3, 6, 0], atol=0.3)
    assert (
        np.ptp(follower[:, 1]) > 5 and np.ptp(follower[:, [0, 2]], axis=0).max() < 1
    )  # Gusts move it.


@pytest.mark.slow
@pytest.mark.parametrize("name", ["carousel", "push-pull"])
def test_leader_evaluation_passes_sight_policy_and_fails_hover(name):
    flight, expert = (
        simulate_scenario(name, "sight", 36),
        [compute_run_metrics(simulate_scenario(name, "expert", 36), SETTINGS)],
    )
    assert evaluate_runs([compute_run_metrics(flight, SETTINGS)], expert).passed
    hovering = flight.position_enu_m.copy()
    hovering[:, 1] = hovering[0, 0] + (1.5, 0, 0)
    assert not evaluate_runs(
        [compute_run_metrics(replace(flight, position_enu_m=hovering), SETTINGS)], expert
    ).passed


@pytest.mark.slow
def test_dronet_follows_leader_in_white_scene():
    config = ExperimentConfig(
        "",
        load_scenario("push-pull", duration_s=30),
        SETTINGS,
        parse_policy("dronet"),
        WHITE_SCENES,
        70_000,
    )
    [flight] = fly_runs(config)
    assert evaluate_runs(
        [compute_run_metrics(flight, SETTINGS)],
        [compute_run_metrics(simulate_scenario("push-pull", "reynolds", 30), SETTINGS)],
    ).passed


@pytest.mark.slow
def test_pilots_complete_scripted_leader_mission():
    harness = ClosedLoopHarness(2, leader=Leader(path="shuttle"), duration_s=15)
    harness.run_mission()
    flight = harness.session.build_flight_log()
    np.testing.assert_allclose(flight.position_enu_m[-1, :, 1], [6, 8.6], atol=0.5)
    assert compute_run_metrics(flight, SETTINGS).progress_m > 5.5 and harness.closest_m > 2


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("leader: {radius: 3}", "unknown setting 'leader.radius': choose path, radius_m"),
        ("failures: [{count: 2}]", "unknown setting 'failures.0.count': choose kind, drones"),
        ("leader: {rise_m: 9}", "the leader's path"),
        ("leader: {path: shuttle}", "exactly one"),
    ],
)
def test_scenario_rejects_invalid_leader_or_failure_config(tmp_path, text, expected_error):
    (tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(SightflockError, match=expected_error):
        sample_spawn(load_scenario(str(tmp_path / "custom.yaml")), SETTINGS, 0)


@pytest.mark.slow
def test_vision_study_writes_run_rows_and_experiment_figures(tmp_path):
    assert main(["study", "vision", "--runs", "1", "--duration", "3", "--out", str(tmp_path)]) == 0
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert {row["scenario"] for row in rows} == set(EXPERIMENTS) and len(rows) == 20
    for row in rows:
        assert (float(row["velocity_error_m_s"]) > 0) == (row["policy"] in ("sight", "dronet"))
        assert row["place"] == ("white" if row["policy"] == "dronet" else "field")
    html = (tmp_path / "report.html").read_text()
    assert html.count("<figure") == 30 and "nan" not in html.split("</style>")[1]
