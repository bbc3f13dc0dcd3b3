"""Fault injection and radio loss, for quadrotors and point masses, and the robustness study."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness
from sightflock.cli.main import main
from sightflock.evaluation.cohesion_metrics import compute_flight_cohesion
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_batch
from sightflock.evaluation.flight_metrics import compute_run_metrics
from sightflock.evaluation.point_mass_metrics import compute_point_mass_metrics
from sightflock.flocking.environments import BENCHMARK, THESIS
from sightflock.policy.graph_loading import find_controller, split_policy_name
from sightflock.policy.loading import parse_policy
from sightflock.settings import RadioSettings, Settings
from sightflock.sim.batch.point_mass import Episode, PointMassConfig, simulate_point_masses
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import load_scenario
from sightflock.sim.scenario.fault_injection import InjectedFault, parse_failure
from sightflock.sim.sitl.session import MissionStage

SETTINGS, SEED = Settings(), 70_000


def simulate_migration(policy, *failures, runs=range(1), duration_s=10, drones=9, **radio):
    scenario = load_scenario("migrate", drones, duration_s, list(map(parse_failure, failures)))
    settings, scenes = Settings(radio=RadioSettings(**radio)), tuple(find_scenes("field"))
    return fly_batch(
        ExperimentConfig("migrate", scenario, settings, parse_policy(policy), scenes, SEED), runs
    )


def evaluate_point_masses(name, env, *failures, run_count=8, **options):
    episodes = [
        Episode(SEED + run, tuple(map(parse_failure, failures))) for run in range(run_count)
    ]
    config = PointMassConfig.from_episodes(env, episodes, **options)
    return compute_point_mass_metrics(
        config, list(simulate_point_masses(find_controller(name, env)(), config))
    )


def compute_mean(metrics, name):
    return np.mean([getattr(run, name) for run in metrics])


def test_flock_remains_connected_after_sequential_losses():
    [flight] = simulate_migration("expert", "lost:4:sequential")
    assert [fault.time_s for fault in flight.faults] == [2, 4, 6, 8]
    assert flight.health_masks[1].sum(axis=1)[[0, 19, 20, 100]].tolist() == [9, 9, 8, 5]
    result = compute_run_metrics(flight, SETTINGS)
    assert not (result.split or result.collided) and result.progress_m > 8


@pytest.mark.parametrize(("kind", "speed"), [("freeze", 0), ("drift", 0.5), ("blind", 1)])
def test_failed_airborne_drone_ignores_neighbors(kind, speed):
    [flight] = simulate_migration("expert", f"{kind}:1:2")
    path = flight.position_enu_m[:, flight.faults[0].drone]
    assert np.linalg.norm(path[100] - path[50]) / 5 == pytest.approx(speed, abs=0.1)


@pytest.mark.parametrize(
    ("kinds", "collided"), [(("lost",), False), (("freeze",), True), (("drift", "blind"), False)]
)
def test_collision_metric_excludes_lost_drones_and_failed_pairs(kinds, collided):
    position = np.tile([[0, 0, 5], [0.5, 0, 5], [3, 0, 5], [6, 0, 5.0]], (3, 1, 1))
    faults = tuple(InjectedFault(drone, kind, 0) for drone, kind in enumerate(kinds))
    flight = FlightLog(0, np.zeros(3), position, np.empty(0), faults=faults)
    assert (
        compute_run_metrics(flight, SETTINGS).collided
        == compute_flight_cohesion(flight, SETTINGS).collided
        == collided
    )


def test_takeoff_collision_counts_despite_later_faults():
    position = np.tile([[0, 0, 5], [0.5, 0, 5], [3, 0, 5], [6, 0, 5.0]], (3, 1, 1))
    faults = InjectedFault(0, "lie", 0), InjectedFault(1, "lie", 0)
    flight = FlightLog(0, np.zeros(3), position, np.empty(0), None, None, position, faults=faults)
    assert compute_run_metrics(replace(flight, take_off_samples=1), SETTINGS).collided
    assert not compute_run_metrics(flight, SETTINGS).collided


def test_local_file_does_not_shadow_builtin_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("sight", "resilient"):
        (tmp_path / name).touch()
    assert split_policy_name("sight") == ("sight", "")
    assert split_policy_name("resilient") == ("sight", "resilient")
    assert find_controller("resilient", THESIS)().uses_radio


def test_sight_policy_stops_detecting_lost_drone():
    [flight] = simulate_migration("sight", "lost:1:1", drones=2, duration_s=3)
    velocity = flight.policy_flu_m_s[:, 1 - flight.faults[0].drone]
    assert velocity[:10].any() and not velocity[-1].any()


@pytest.mark.parametrize("radio_outage", [{"loss": 1}, {"range_m": 0.1}, {"delay_s": 0.3}])
@pytest.mark.parametrize("graph", ["graph", "resilient"])
def test_graph_policy_matches_base_policy_without_radio(graph, radio_outage):
    [baseline], [corrected] = (
        simulate_migration(p, duration_s=1, **radio_outage) for p in ("expert", f"expert+{graph}")
    )
    np.testing.assert_array_equal(corrected.position_enu_m, baseline.position_enu_m)


@pytest.mark.slow
def test_radio_reduces_velocity_variance_despite_byzantine_agents():
    [on], [off] = (
        simulate_migration("resilient", "lie:2:0", duration_s=8, loss=loss) for loss in (0, 1)
    )
    on, off = (compute_flight_cohesion(flight, SETTINGS) for flight in (on, off))
    assert on.disagreement_m_s < 0.9 * off.disagreement_m_s and not (on.collided or on.split)


def test_resilient_flock_progresses_under_any_byzantine_bias():
    results = simulate_migration("expert+resilient", "lie:2:0", runs=range(12), duration_s=30)
    magnitudes = [np.linalg.norm(flight.faults[0].toward_enu) for flight in results]
    assert min(magnitudes) < 1 and max(magnitudes) > 10
    assert min(compute_run_metrics(flight, SETTINGS).progress_m for flight in results) > 18


def test_run_depends_on_faults_and_delay_but_not_batch():
    def simulate_second_run(*failures, runs=range(1, 2), **radio):
        results = simulate_migration(
            "expert+resilient", *failures, runs=runs, duration_s=2, loss=0.3, **radio
        )
        return results[-1].position_enu_m

    unbatched = simulate_second_run("lie:2:0")
    np.testing.assert_allclose(simulate_second_run("lie:2:0", runs=range(2)), unbatched, atol=1e-9)
    assert abs(simulate_second_run() - unbatched).max() > 1e-3
    assert abs(simulate_second_run("lie:2:0", delay_s=0.2) - unbatched).max() > 1e-3


def test_pilots_avoid_frozen_drone():
    harness = ClosedLoopHarness(3, seed=SEED, duration_s=8, failures=[parse_failure("freeze:1:3")])
    harness.run_mission(until=MissionStage.LANDING)
    flight = harness.session.build_flight_log()
    displacement = np.linalg.norm(flight.position_enu_m[-1] - flight.position_enu_m[-30], axis=-1)
    assert displacement.argmin() == flight.faults[0].drone and displacement.min() < 0.3
    assert harness.closest_m > 1.2


@pytest.mark.slow
def test_resilient_outperforms_centralized_in_thesis_environment():
    results = {
        name: evaluate_point_masses(name, THESIS, "lost:4", run_count=20)
        for name in ("centralized", "boids", "graph", "resilient")
    }
    cohesion = {name: compute_mean(metrics, "cohesion") for name, metrics in results.items()}
    assert cohesion["resilient"] < cohesion["centralized"] < cohesion["graph"] < cohesion["boids"]
    resilient, centralized = results["resilient"], results["centralized"]
    assert compute_mean(resilient, "too_close") < compute_mean(centralized, "too_close")
    assert compute_mean(resilient, "split") < compute_mean(centralized, "split")
    assert compute_mean(resilient, "ended_apart") == 0
    assert compute_mean(results["boids"], "ended_apart") > 0


@pytest.mark.slow
def test_benchmark_reproduces_published_costs():
    cost = {
        name: compute_mean(evaluate_point_masses(name, BENCHMARK, run_count=3), "cost")
        for name in ("centralized", "boids", "graph", "rule", "resilient")
    }
    assert 10 < cost["centralized"] < 20 and cost["boids"] > 3000 and cost["graph"] < 41
    assert cost["resilient"] < cost["rule"] < cost["centralized"]


@pytest.mark.slow
def test_byzantine_agents_bias_mean_but_not_resilient_aggregate():
    def compute_cost_ratio(name):
        nominal, byzantine = (
            evaluate_point_masses(name, BENCHMARK, *f, duration_s=1) for f in ([], ["lie:2:0"])
        )
        return compute_mean(byzantine, "cost") / compute_mean(nominal, "cost")

    assert compute_cost_ratio("resilient") < 2 < compute_cost_ratio("graph")


def test_benchmark_initial_state_satisfies_spacing_for_any_size():
    for drones in (100, 2000):
        position = PointMassConfig.from_episodes(
            replace(BENCHMARK, drone_count=drones), [Episode(1)]
        ).position_m[0]
        distance = np.sort(np.linalg.norm(position[:, None] - position, axis=-1), axis=1)
        assert distance[:, 1].min() >= 0.1 and distance[:, 2].max() < 1


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_robustness_study_writes_tables_intervals_and_figures(tmp_path):
    options = ["--runs", "4", "--duration", "0.3", "--out", str(tmp_path)]
    assert main(["study", "robustness", *options]) == 0
    rows, episodes = read_csv(tmp_path / "results.csv"), read_csv(tmp_path / "episodes.csv")
    assert len({(row["controller"], row["pattern"], row["failures"]) for row in rows}) == 5 * 2 * 5
    assert {row["pattern"] for row in rows} == {"sequential", "one-time"}
    for index, row in enumerate(rows):
        low, cohesion, high = (float(row[f"cohesion{end}"]) for end in ("_low", "", "_high"))
        values = [float(episode["cohesion"]) for episode in episodes[4 * index : 4 * index + 4]]
        assert low < cohesion < high and cohesion == pytest.approx(np.mean(values), abs=1e-3)
        centralized = float(rows[index - index % 5]["cohesion"])
        assert float(row["ratio"]) == pytest.approx(centralized / cohesion, abs=1e-3)
    html = (tmp_path / "report.html").read_text()
    assert html.count("<figure") == 17 and "nan" not in html.split("</style>")[1]


def test_robustness_study_simulates_quadrotors_with_custom_faults(tmp_path):
    options = "--world quadrotor --runs 2 --duration 1 --fail drift --policy Graph --policy expert"
    assert main(["study", "robustness", *options.split(), "--out", str(tmp_path)]) == 0
    rows = read_csv(tmp_path / "results.csv")
    assert [(row["controller"], row["kind"]) for row in rows] == [
        ("graph", "drift"),
        ("expert", "drift"),
    ]


def test_scenario_file_faults_appear_in_results(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text("drones: 2\nduration_s: 2\nFailures:\n- {kind: Lost, when: 1}")
    assert main(["fly", str(path), "--policy", "boids", "--out", f"{tmp_path}/out"]) == 0
    [fault] = json.loads((tmp_path / "out/summary.json").read_text())["per_run"][0]["casualties"]
    rows = np.loadtxt(tmp_path / "out/trajectories.csv", delimiter=",", skiprows=1)
    is_lost = (rows[:, 2] == fault["drone"]) & (rows[:, 1] >= 1)
    assert np.isnan(rows[:, 3]).tolist() == is_lost.tolist()
    html = (tmp_path / "out/report.html").read_text()
    assert "<b>lost</b>, at 1&nbsp;s" in html
    assert "nan" not in html.split("</style>")[1].split("<script")[0]


@pytest.mark.parametrize(
    ("command_line", "expected_error"),
    [
        ("fly --fail explode", "'lost', 'freeze', 'drift', 'blind' or 'lie'"),
        ("fly --fail lost:9", "leave one healthy"),
        ("fly --fail lost:1:soon", "one-time, sequential or a time in seconds"),
        ("fly --fail lost:1:21", "after the flight's 20 s"),
        ("fly --policy telepathy+graph", "unknown policy 'telepathy'"),
        ("study robustness --policy sight", "unknown controller 'sight'"),
        ("study robustness --fail blind:8", "two healthy drones"),
        ("train --network graph --policy /no/such.onnx", "unknown trained controller"),
        ("fly --policy graph+rule", "two graph controllers"),
        ("study robustness --duration 101", "100 s at most"),
        ("study robustness --drones 501", "500"),
        ("study vision --fail lost", "--fail is not for 'study vision'"),
    ],
)
def test_cli_rejects_invalid_input_before_writing(tmp_path, capsys, command_line, expected_error):
    assert main([*command_line.split(), "--out", str(tmp_path / "out")]) == 2
    assert expected_error in capsys.readouterr().err and not (tmp_path / "out").exists()
