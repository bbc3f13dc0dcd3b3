"""Fly the envelope study: the `migrate` scenario, with one condition varied at a time."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.detection_metrics import DetectionMetrics, compute_detection_metrics
from sightflock.evaluation.experiment import create_base_policy, fly_runs, simulate_runs
from sightflock.evaluation.flight_metrics import RunMetrics, compute_run_metrics, evaluate_runs
from sightflock.evaluation.studies import SWEEPS, SweepResult
from sightflock.flocking.control_laws import compute_relative_positions
from sightflock.geometry.rotations import to_body
from sightflock.policy.loading import parse_policy
from sightflock.sim.batch.loop import BatchPolicyOutput, Snapshot
from sightflock.sim.scenario.definition import sample_spawn
from sightflock.utils.errors import UnknownNameError
from sightflock.utils.progress import create_progress_bar
from sightflock.utils.resuming import load_or_compute
from sightflock.utils.workers import map_parallel

_RunResult = tuple[RunMetrics, DetectionMetrics]


def make_sweep_configs(name: str, nominal: ExperimentConfig) -> list[ExperimentConfig]:
    """Return one config per value of the sweep, each checked against the geofence."""
    if name not in SWEEPS:
        raise UnknownNameError("sweep", name, ["range", *SWEEPS], "omit --sweep to run all")
    configs = [SWEEPS[name].apply_value(nominal, value) for value in SWEEPS[name].values]
    for config in configs:
        sample_spawn(config.scenario, config.settings, config.seed)
    return configs


class _DetectionEvaluator:
    """One run's base policy, with its detections scored against the ground truth."""

    def __init__(self, config: ExperimentConfig, run: int) -> None:
        self._controller = create_base_policy(config, run, threads=1, recording=None)
        self._config, self.metrics = config, DetectionMetrics()

    def compute_output(self, snapshot: Snapshot) -> BatchPolicyOutput:
        output = self._controller.compute_output(snapshot)
        detected_m, scale = output.neighbors_flu_m, self._config.settings.airframe.scale
        # Skip end-to-end networks: no safety filter and, unlike `reynolds`, no neighbors.
        if self._config.policy.safety_filter or np.isfinite(detected_m).any():
            true_m = to_body(snapshot.attitude, compute_relative_positions(snapshot.position_enu_m))
            self.metrics += compute_detection_metrics(detected_m[0] / scale, true_m[0] / scale)
        return output


def _evaluate_run(config: ExperimentConfig, run: int) -> _RunResult:
    evaluator = _DetectionEvaluator(config, run)
    [flight] = simulate_runs(config, evaluator, [run], lambda _: None)
    return compute_run_metrics(flight, config.settings), evaluator.metrics


def _save_result(result: _RunResult, path: Path) -> None:
    path.write_text(json.dumps([asdict(result[0]), asdict(result[1])], default=np.ndarray.tolist))


def _load_result(path: Path) -> _RunResult:
    metrics, detection = json.loads(path.read_text())
    counts = {name: np.array(detection[name]) for name in ("visible", "detected")}
    return RunMetrics(**metrics), DetectionMetrics(**detection | counts)


def _load_or_evaluate_run(job: tuple[ExperimentConfig, int]) -> _RunResult:
    path = job[0].get_cache_path(job[1])
    return load_or_compute(path, partial(_evaluate_run, *job), _save_result, _load_result)


def _fly_conditions(
    configs: Sequence[ExperimentConfig], on_drones: Callable[[int], object]
) -> Iterator[SweepResult]:
    """Yield one result per config, evaluated against `expert` under the same condition."""
    jobs = [(config, run) for config in configs for run in range(config.run_count)]
    results = map_parallel(_load_or_evaluate_run, jobs, configs[0].cluster)
    for config in configs:
        metrics, detections = [], []
        for run_metrics, detection in islice(results, config.run_count):
            metrics.append(run_metrics)
            detections.append(detection)
            on_drones(config.scenario.drones)
        flights = fly_runs(replace(config, policy=parse_policy("expert")))
        expert_metrics = [compute_run_metrics(flight, config.settings) for flight in flights]
        yield SweepResult(metrics, detections, evaluate_runs(metrics, expert_metrics))


def fly_envelope_study(
    nominal: ExperimentConfig, sweeps: Mapping[str, list[ExperimentConfig]], cache_directory: Path
) -> Iterator[dict[str, list[SweepResult]]]:
    """Yield all results after each sweep. `nominal` is flown once, first, under the key `range`."""
    configs = [nominal, *(item for sweep in sweeps.values() for item in sweep if item != nominal)]
    configs = [replace(config, cache_directory=cache_directory) for config in configs]
    total = sum(config.run_count * config.scenario.drones for config in configs)
    with create_progress_bar("flying", total) as progress:
        points = _fly_conditions(configs, progress.update)
        results = {"range": [baseline := next(points)]}
        yield results
        for name, sweep in sweeps.items():
            results[name] = [baseline if config == nominal else next(points) for config in sweep]
            yield results
