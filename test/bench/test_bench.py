import json
import math
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from sightflock.bench import crowd, stitch, timing
from sightflock.bench.baselines.mujoco_renderer import open_mujoco_renderer
from sightflock.bench.result import Row, Target
from sightflock.cli.main import main
from sightflock.geometry.cubemap import FACES, STRIP_SHAPE
from sightflock.settings import CameraSettings, Settings
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.rendering.scenes import Scene
from sightflock.sim.scenario.definition import SCENARIOS, Scenario, sample_spawn
from sightflock.training.networks.dronet import DroNet

pytestmark = pytest.mark.slow


@pytest.fixture
def short_flight(monkeypatch):
    monkeypatch.setitem(SCENARIOS, "migrate", Scenario(duration_s=0.3))


def render_with_both_backends(scene):
    """Return the built-in renderer's strips and MuJoCo's, for a flock at random attitudes."""
    settings, rng = Settings(camera=CameraSettings(noise_levels=0)), np.random.default_rng(0)
    position_enu_m = sample_spawn(Scenario(), settings, seed=0).position_enu_m
    attitude = np.array([cv2.Rodrigues(rng.normal(size=3))[0] for _ in position_enu_m])
    skybox = Skybox.from_panorama(Scene(scene).load_panorama())
    actual = Renderer(skybox, settings, rng).render(position_enu_m, attitude)
    with open_mujoco_renderer(skybox, len(attitude)) as baseline:
        return actual, baseline.render(position_enu_m, attitude)


def stack_faces(strips):
    return np.concatenate(np.split(strips, len(FACES), axis=2))


def test_dronet_matches_published_parameter_count():
    network = DroNet().eval()
    assert sum(weights.numel() for weights in network.parameters()) == 345_251
    assert network(torch.zeros(2, *STRIP_SHAPE, dtype=torch.uint8)).shape == (2, 3)


def test_mujoco_matches_builtin_drone_pixels():
    actual, expected = (stack_faces(strips) for strips in render_with_both_backends("white"))
    contrast = [1 - face / np.median(face, (1, 2), keepdims=True) for face in (actual, expected)]
    assert np.count_nonzero(contrast[0] > 0.2) > 1000
    for first, second in (contrast, contrast[::-1]):
        assert np.mean(second[first > 0.2] > 0.05) > 0.95


def test_mujoco_matches_builtin_background_on_all_faces():
    for actual, expected in zip(*map(stack_faces, render_with_both_backends("field")), strict=True):
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.9


@pytest.mark.usefixtures("short_flight")
def test_bench_reports_positive_values_and_consistent_ratios(monkeypatch, capsys):
    monkeypatch.setattr(timing, "ROUNDS", 1)
    assert main(["bench", "render", "policy", "flight", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert set(result["peers"]) == {"MuJoCo", "torch", "ONNX Runtime"}
    assert {row["name"] for row in result["rows"]} == {"render", "policy", "flight"}
    for row in result["rows"]:
        assert list(row) == ["name", "unit", "ours", "peer_name", "peer", "target", "ratio", "met"]
        assert 0 < row["ours"] < math.inf
        assert (row["met"] is None) == (row["target"] is None)
        if row["name"] != "flight":
            assert 0 < row["peer"] < math.inf
            assert row["ratio"] == pytest.approx(row["ours"] / row["peer"])


def test_stitcher_matches_opencv_baseline():
    scene = cv2.GaussianBlur(cv2.resize(Scene("hall").load_panorama(), stitch.SIZE_PX), (0, 0), 3)
    images = [np.roll(scene, 90 * face, 1) for face in range(6)]
    actual, expected = (
        factory()(images) for factory in (stitch.make_builtin_stitcher, stitch.make_opencv_stitcher)
    )
    assert np.abs(actual.astype(int) - expected).mean() < 2


@pytest.mark.gazebo
def test_bench_times_stitch_crowd_start_and_gazebo(monkeypatch, capsys):
    monkeypatch.setitem(SCENARIOS, "migrate", Scenario(drones=3, duration_s=0.1))
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(crowd, "_LARGE_FLOCK_SIZE", 12)
    monkeypatch.setenv("GZ_PARTITION", "")  # The benchmark sets it, and monkeypatch restores it.
    assert main(["bench", "stitch", "crowd", "start", "gazebo", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    expected = ["stitch", "stitch", "crowd", "start", "start", "gazebo", "gazebo"]
    assert [row["name"] for row in rows] == expected
    assert all(0 < row["ours"] < math.inf and (row["ratio"] or 1) > 0 for row in rows)


@pytest.mark.ros
@pytest.mark.exclusive
def test_onboard_memory_does_not_regress(cli_runner):
    process = cli_runner("bench", "onboard", "--duration", 3, "--json")
    assert process.returncode == 0, process.stderr
    median, tail, _, _, memory, _ = json.loads(process.stdout)["rows"]
    # Measured: 491 MB. That misses the benchmark's target of 400 MB, as numba takes 110 MB.
    assert 0 < median["ours"] <= tail["ours"] and memory["ours"] < 520


def test_dataset_benchmark_meets_memory_target(cli_runner):
    process = cli_runner("bench", "dataset", "--duration", 0.2, "--json")
    assert process.returncode == 0, process.stderr
    short, _, long, memory = json.loads(process.stdout)["rows"]
    assert short["ours"] > 0 and long["unit"].endswith("6 s") and memory["met"]


def test_target_applies_to_ratio_if_baseline_exists():
    assert Row("a", "ms", 2, "baseline", 20, Target("<=", 0.2)).meets_target
    assert not Row("a", "1 / s", 20, "baseline", 10, Target(">=", 5)).meets_target
    assert Row("a", "1 / s", 20, target=Target(">=", 5)).meets_target


@pytest.mark.usefixtures("short_flight")
def test_flight_benchmark_runs_without_baseline_packages(monkeypatch, capsys):
    for name in ("torch", "mujoco"):
        monkeypatch.setitem(sys.modules, name, None)
    for name in [name for name in sys.modules if name.startswith("sightflock.bench.")]:
        monkeypatch.delitem(sys.modules, name)
    assert main(["bench", "flight"]) == 0
    assert "times real time" in capsys.readouterr().out
    for name in ("render", "policy"):
        assert main(["bench", name]) == 2
        assert "pip install" in capsys.readouterr().err


@pytest.mark.usefixtures("short_flight", "short_rollouts")
def test_learn_benchmark_evaluates_on_test_scenes(tmp_path, capsys):
    argv = ["bench", "learn", "--places", str(tmp_path), "--steps", "1", "--json"]
    assert main(argv) == 2 and "sightflock places" in capsys.readouterr().err
    for split, name in (("train", "field"), ("test", "hall")):
        (tmp_path / split).mkdir()
        cv2.imwrite(str(tmp_path / split / f"{name}.png"), Scene(name).load_panorama())
    assert main(argv) == 0
    assert "of 1 runs collide or split" in capsys.readouterr().out


def test_unknown_benchmark_error_lists_valid_names(capsys):
    assert main(["bench", "warp"]) == 2
    assert "render, policy, flight" in capsys.readouterr().err


@pytest.mark.parametrize("backend", ["nonsense", "disable"])
def test_missing_opengl_error_includes_install_hint(backend):
    command = [sys.executable, "-m", "sightflock", "bench", "render"]
    environment = os.environ | {"MUJOCO_GL": backend}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 2
    assert "apt install" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
