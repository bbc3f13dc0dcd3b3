import csv

import numpy as np
import pytest

from sightflock.cli.main import main
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.detection_metrics import DetectionMetrics, compute_detection_metrics
from sightflock.evaluation.studies import SWEEPS
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.scenario.definition import Scenario, sample_spawn

NAN_PADDING = [np.nan] * 3


def test_detection_metrics_classify_misses_occlusions_and_false_positives():
    detected, missed, occluded = (2.2, 0, 0), (0, 4.2, 0), (4, 0.2, 0)
    true_m = np.array([[detected, missed, occluded, NAN_PADDING]])
    metrics = compute_detection_metrics(
        np.array([[(2.3, 0, 0), (0, -4.2, 0), (0, 2, 0), occluded, NAN_PADDING]]), true_m
    )
    assert (metrics.visible.sum(), metrics.false_positives, metrics.strip_count) == (2, 2, 1)
    assert metrics.summarize_range(0, 2.5) == pytest.approx((1, 0.1 / 2.2), abs=0.003)
    assert (metrics + metrics + DetectionMetrics()).summarize_range(0, 5)[0] == 0.5 and np.isnan(
        metrics.summarize_range(5, 7)
    ).all()


def test_sweeps_yield_valid_configs_including_nominal():
    nominal = ExperimentConfig("migrate", Scenario(), Settings(), parse_policy("sight"), ())
    for sweep in SWEEPS.values():
        configs = [sweep.apply_value(nominal, value) for value in sweep.values]
        assert configs.count(nominal) == 1
        for config in configs:
            sample_spawn(config.scenario, Settings.model_validate(config.settings.model_dump()), 0)


@pytest.mark.slow
def test_envelope_study_reports_lower_recall_in_low_light(tmp_path, capsys):
    command_line = "study envelope --sweep Light --drones 3 --runs 1 --duration 2 --seed 70000"
    assert main([*command_line.split(), "--out", str(tmp_path)]) == 0
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    detected = {row["value"]: float(row["found_percent"]) for row in rows}
    assert len(rows) == 8 and detected["-4"] < detected["0"] == detected[""] and detected["0"] > 90
    assert (tmp_path / "report.html").read_text().count("<figure") == 4
    assert "Exposure (stops)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("envelope --sweep fog", "choose range, light"),
        ("envelope --fail lost", "--fail is not for"),
        ("envelope --policy sight --policy dronet", "one policy"),
        ("envelope --set safety.fence_east_m=[-30,30]", "outside safety.fence_east_m"),
        ("vision --sweep light", "--sweep is not for"),
    ],
)
def test_study_rejects_invalid_options_before_writing(tmp_path, capsys, options, expected_error):
    assert main(["study", *options.split(), "--out", str(tmp_path / "out")]) == 2
    assert expected_error in capsys.readouterr().err and not (tmp_path / "out").exists()
