"""Trains `sight` from scratch, and evaluates its flights in held-out scenes."""

import tempfile
from dataclasses import replace
from pathlib import Path

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import time_command_s
from sightflock.evaluation import flight_metrics
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_runs
from sightflock.evaluation.flight_metrics import MIN_PROGRESS_FRACTION, compute_run_metrics
from sightflock.policy.loading import parse_policy
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.training.dagger.trainer import POLICY_NAME
from sightflock.utils.errors import SightflockError


def run_benchmark(config: ExperimentConfig, scene_directory: Path, steps: int) -> BenchmarkResult:
    train, test = (scene_directory.absolute() / split for split in ("train", "test"))
    if not (train.is_dir() and test.is_dir()):
        hint = "run 'sightflock places', or set --places"
        raise SightflockError(f"{scene_directory} needs the directories train and test: {hint}")
    scenes = tuple(find_scenes(str(test)))
    with tempfile.TemporaryDirectory() as directory:
        options = f"--place={train}", f"--steps={steps}", f"--out={directory}"
        minutes, policy = time_command_s("train", *options) / 60, str(Path(directory, POLICY_NAME))
        config = replace(config, policy=parse_policy(policy), scenes=scenes, run_count=len(scenes))
        trained, expert = (
            [compute_run_metrics(flight, config.settings) for flight in fly_runs(variant)]
            for variant in (config, replace(config, policy=parse_policy("expert")))
        )
    result = flight_metrics.evaluate_runs(trained, expert)
    failed = sum(run.collided or run.split for run in trained)
    progress_m = result.progress_m, "expert", result.expert_progress_m
    rows = [
        Row("learn", f"minutes for {steps} steps", minutes, target=Target("<=", 30)),
        Row("learn", f"of {len(scenes)} runs collide or split", failed, target=Target("<=", 0)),
        Row("learn", "m of progress", *progress_m, Target(">=", MIN_PROGRESS_FRACTION)),
    ]
    return BenchmarkResult(rows, baselines={})
