"""Write a run directory: `trajectories.csv`, `summary.json` and `report.html`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TextIO

import numpy as np

from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.flight_metrics import EvaluationResult, ExperimentResult
from sightflock.report.page import render_report
from sightflock.settings import REAL_DRONE_SECTIONS
from sightflock.sim.flight_log import FlightLog
from sightflock.utils.files import create_file_atomically, write_atomically

FORMAT_VERSION = 1
REPORT_NAME = "report.html"


def _write_rows(table: TextIO, run: int, flight: FlightLog) -> None:
    present = np.where(flight.health_masks[1], 1, np.nan)
    yaw_rad = np.arctan2(flight.attitude[..., 1, 0], flight.attitude[..., 0, 0])
    poses = np.dstack([flight.position_enu_m, yaw_rad]) * present[..., None]
    for time_s, drone_poses in zip(flight.time_s, poses, strict=True):
        prefix = f"{run},{time_s:.1f}"
        for drone, (x, y, z, yaw) in enumerate(drone_poses.tolist()):
            table.write(f"{prefix},{drone},{x:.4f},{y:.4f},{z:.4f},{yaw:.3f}\n")


@contextmanager
def open_trajectory_table(directory: Path) -> Iterator[Callable[[int, FlightLog], None]]:
    """Yield a function that appends one run's flight to `trajectories.csv`."""
    with create_file_atomically(directory / "trajectories.csv") as path, path.open("w") as table:
        table.write("run,t,drone,x,y,z,yaw\n")
        yield partial(_write_rows, table)


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _print_evaluation(config: ExperimentConfig, result: EvaluationResult) -> None:
    drones, runs = _format_count(config.scenario.drones, "drone"), _format_count(result.runs, "run")
    closest = "" if result.closest_m is None else f", closest pair {result.closest_m:.2f} m"
    counts = f"{result.collisions} collided, {result.splits} split"
    progress = f"progress {result.progress_m:.1f} m (expert {result.expert_progress_m:.1f} m)"
    print("PASS" if result.passed else f"FAIL: {'; '.join(result.failures)}")
    print(f"{config.policy}, {drones}, {runs}: {counts}{closest}")
    print(f"{progress}, height error {result.height_error_m:.2f} m")
    if result.crossings is not None:
        print(f"all through the forest without a collision in {result.crossings} of {runs}")


def report_results(
    directory: Path, config: ExperimentConfig, result: ExperimentResult, html: bool
) -> None:
    """Write `summary.json` and, if `html`, the report; then print the evaluation and the path."""
    evaluation, metrics, path = result.evaluation, result.run_metrics, directory.absolute()
    summary = {
        "format_version": FORMAT_VERSION,
        "sightflock": version("sightflock"),
        "verdict": "pass" if evaluation.passed else "fail",
        **asdict(evaluation),
        "policy": config.policy.name,
        "seed": config.seed,
        "scenario_name": config.scenario_name,
        "scenario": config.scenario.model_dump(),
        "settings": config.settings.model_dump(mode="json", exclude=REAL_DRONE_SECTIONS),
        "per_run": [{"run": run, **asdict(values)} for run, values in enumerate(metrics)],
    }
    write_atomically(path / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
    if html:
        page = render_report(config, evaluation, metrics, result.worst_flight, result.expert_flight)
        write_atomically(path / REPORT_NAME, page.encode())
    _print_evaluation(config, evaluation)
    print(f"report: {path / REPORT_NAME}" if html else f"results: {path}")
