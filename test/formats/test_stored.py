"""Stored files stay readable. Each format version has an immutable fixture directory here."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from sightflock import load_policy
from sightflock.cli.main import main
from sightflock.datasets import format
from sightflock.perception import onnx_model
from sightflock.report import results
from sightflock.report.playback import read_report_strips
from sightflock.settings import Settings
from sightflock.sim.scenario.definition import Scenario
from sightflock.training.dagger import vision_task

VERSIONS = sorted(path for path in Path(__file__).parent.iterdir() if path.name.isdecimal())


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def archive(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("module", [format, onnx_model, results])
def test_archive_contains_current_format_version(module):
    assert str(module.FORMAT_VERSION) in {path.name for path in VERSIONS}


def test_stored_policy_detects_dataset_neighbors(archive):
    assert main(["dataset", "verify", str(archive / "dataset")]) == 0
    first, second = (
        s for shard in format.find_shards(archive / "dataset") for s in shard.read_samples()
    )
    assert (first.time_s, second.time_s) == (0, 0.1)
    detected_m = load_policy(archive / "policy.onnx").step(first.strip).neighbours
    np.testing.assert_allclose(detected_m, first.neighbours_flu_m, atol=0.25)


@pytest.mark.slow
def test_stored_policy_supports_fine_tuning(archive, monkeypatch):
    monkeypatch.setattr(vision_task, "_VALIDATION_STRIPS", 50)
    options = "--place white --steps 1 --rounds 1 --out more"
    assert main(["train", "--policy", str(archive / "policy.onnx"), *options.split()]) == 0
    training = onnx_model.PolicyFile(Path("more/policy.onnx")).info.training
    assert training["started_from"]["steps"] == 15000


def read_run(directory):
    summary = json.loads(Path(directory, "summary.json").read_text())
    return summary, np.genfromtxt(Path(directory, "trajectories.csv"), delimiter=",", names=True)


def test_stored_run_contains_expected_values(archive):
    summary, trajectories = read_run(archive / "run")
    expected = {"verdict": "pass", "policy": "sight", "runs": 1, "collisions": 0, "splits": 0}
    assert {key: summary[key] for key in expected} == expected
    assert summary["per_run"][0]["place"] == "field"
    assert Settings.model_validate(summary["settings"]).safety.keep_out_m == 1.4
    assert Scenario.model_validate(summary["scenario"]) == Scenario(drones=2, duration_s=0.1)

    assert trajectories[["t", "drone"]].tolist() == [(0, 0), (0, 1), (0.1, 0), (0.1, 1)]
    position_m = np.column_stack([trajectories[axis] for axis in "xyz"]).reshape(2, 2, 3)
    np.testing.assert_array_equal(position_m[0, 0], [0.5478, -0.9209, 3.1639])
    distance_m = np.linalg.norm(position_m[:, 0] - position_m[:, 1], axis=-1)
    assert distance_m.min() == pytest.approx(summary["closest_m"], abs=2e-4)
    assert summary["closest_m"] == pytest.approx(4.8003, abs=1e-4)


def test_fly_accepts_stored_policy_and_writes_stored_fields(archive):
    policy_spec = f"{archive / 'policy.onnx'}+{archive / 'gains.yaml'}"
    options = "--drones 2 --duration 0.3 --no-report --out new"
    assert main(["fly", "--policy", policy_spec, *options.split()]) == 0
    stored_summary, stored_trajectories = read_run(archive / "run")
    summary, trajectories = read_run("new")
    assert stored_summary.keys() <= summary.keys()
    assert stored_summary["per_run"][0].keys() <= summary["per_run"][0].keys()
    assert trajectories.dtype.names == stored_trajectories.dtype.names


def test_explain_renders_strips_of_stored_report(archive):
    strips = np.array(list(read_report_strips(archive / "run" / "report.html")))
    assert strips.shape == (2, 128, 768) and strips.std(axis=(1, 2)).min() > 10
    assert main(["explain", str(archive / "run"), "--out", "explanation"]) == 0
    image = cv2.imread("explanation/attribution.png")
    # Each strip is followed by its heatmap overlay, and both are upscaled by 2.
    assert image.shape == (2 * 2 * 256, 1536, 3)
    for strip, (gray, overlay) in zip(strips, image.reshape(2, 2, 256, 1536, 3), strict=True):
        expected = cv2.resize(strip, None, fx=2, fy=2)
        assert np.abs(gray - expected[..., None].astype(int)).mean() < 1
        # The JET colormap is blue at zero attribution and red at the maximum.
        red_minus_blue = overlay[..., 2].astype(int) - overlay[..., 0]
        assert np.median(red_minus_blue) < -30 and red_minus_blue.max() > 30
