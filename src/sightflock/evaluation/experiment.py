"""Fly and score an experiment's runs in parallel. A run depends only on its seed and scene."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sightflock.evaluation import flight_metrics
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.flight_metrics import compute_run_metrics, compute_severity
from sightflock.flocking.control_laws import compute_relative_positions, find_control_law
from sightflock.flocking.environments import QUADROTOR
from sightflock.geometry.rotations import norm
from sightflock.policy.graph_loading import find_controller
from sightflock.policy.loading import create_policy, load_base_file, parse_policy
from sightflock.sim.batch.graph_policy import GraphCorrectedPolicy
from sightflock.sim.batch.loop import Controller, GroundTruthController, simulate_flights
from sightflock.sim.batch.vision_policy import RecordingController, VisionController
from sightflock.sim.flight_log import CameraRecording, FlightLog, load_flight, save_flight
from sightflock.sim.scenario.definition import select_recorded_drone
from sightflock.utils.progress import create_progress_bar
from sightflock.utils.resuming import load_or_compute
from sightflock.utils.workers import map_parallel

_BATCH_PAIRS, _BATCH_SAMPLES = 20_000, 500_000  # Keep a batch within the CPU cache and memory.
_OnTicks = Callable[[int], object]


def create_base_policy(
    config: ExperimentConfig, run: int, threads: int | None, recording: CameraRecording | None
) -> Controller:
    """Create the control law or vision policy that detects neighbors in one run."""
    settings, renderer = config.settings, config.create_renderer(run, threads)
    if config.policy.is_control_law:
        controller = GroundTruthController(find_control_law(config.policy.base), settings)
        return RecordingController(controller, renderer, recording) if recording else controller
    policy = create_policy(load_base_file(config.policy.base, settings.onboard.processor), settings)
    return VisionController(policy, renderer, config.scenario.drones, recording)


def simulate_runs(
    config: ExperimentConfig, controller: Controller, runs: Sequence[int], on_ticks: _OnTicks
) -> list[FlightLog]:
    """Simulate `runs` as one batch, with the config's graph controller on top of `controller`."""
    policy, settings, seeds = config.policy, config.settings, [config.seed + run for run in runs]
    if policy.graph_controller:
        graph = find_controller(policy.graph_controller, QUADROTOR)()
        controller = GraphCorrectedPolicy(controller, graph, settings, seeds)
    flights = simulate_flights(
        controller, config.scenario, settings, seeds, on_ticks, safety_filter=policy.safety_filter
    )
    names = (config.get_scene(run).name for run in runs)
    return [replace(flight, scene=name) for flight, name in zip(flights, names, strict=True)]


def fly_run(
    config: ExperimentConfig,
    run: int,
    recorded_drone: int | None = None,
    threads: int | None = None,
    on_ticks: _OnTicks = lambda _: None,
) -> FlightLog:
    """Fly one run, and record the cameras of `recorded_drone` if it is given."""
    ticks = config.tick_count
    recording = None if recorded_drone is None else CameraRecording(recorded_drone, ticks)
    controller = create_base_policy(config, run, threads, recording)
    return replace(simulate_runs(config, controller, [run], on_ticks)[0], recording=recording)


def make_batches(run_count: int, size: int) -> list[range]:
    return [range(run_count)[first : first + size] for first in range(0, run_count, size)]


def split_runs(config: ExperimentConfig) -> list[range]:
    drones = config.scenario.drones
    size = min(_BATCH_PAIRS // drones**2, _BATCH_SAMPLES // (drones * config.tick_count))
    return make_batches(config.run_count, max(1, size) if config.policy.is_control_law else 1)


def fly_batch(
    config: ExperimentConfig, runs: range, threads: int | None = 1, on_ticks: _OnTicks = lambda _: 0
) -> list[FlightLog]:
    """Fly `runs`. Vision runs are cached for resuming; a control law's are too fast to need it."""
    if config.policy.is_control_law:
        controller = GroundTruthController(find_control_law(config.policy.base), config.settings)
        return simulate_runs(config, controller, runs, on_ticks)
    fly = partial(fly_run, config, threads=threads, on_ticks=on_ticks)
    jobs = ((config.get_cache_path(run), partial(fly, run)) for run in runs)
    return [load_or_compute(path, job, save_flight, load_flight) for path, job in jobs]


def fly_runs(config: ExperimentConfig, on_ticks: _OnTicks = lambda _: None) -> Iterator[FlightLog]:
    """Yield all runs in order, without camera recordings."""
    if len(batches := split_runs(config)) == 1 and not config.cluster:
        yield from fly_batch(config, batches[0], None, on_ticks)
        return
    for flights in map_parallel(partial(fly_batch, config), batches, config.cluster):
        on_ticks(len(flights) * config.tick_count)
        yield from flights


def _record_flight(config: ExperimentConfig, flight: FlightLog) -> FlightLog:
    """Repeat `flight` from its seed, and record the cameras of a drone in its closest pair."""
    closest_m = flight_metrics.compute_flight_spacing(flight, config.settings).closest_m
    tick = np.nan_to_num(closest_m, nan=np.inf).argmin()
    (healthy, present), position_m = flight.health_masks, flight.position_enu_m[tick]
    distance_m = norm(compute_relative_positions(position_m))[:, present[tick], 0]
    nearest_m = np.where(healthy[-1], np.nan_to_num(distance_m, nan=np.inf).min(axis=1), np.inf)
    drone = int(nearest_m.argmin()) or select_recorded_drone(config.scenario, flight.seed)
    with create_progress_bar("recording the worst run", config.tick_count) as progress:
        return fly_run(config, flight.seed - config.seed, drone, on_ticks=progress.update)


def evaluate_flights(
    config: ExperimentConfig,
    flights: Iterable[FlightLog],
    on_flight: Callable[[int, FlightLog], object],
    record_worst: bool,
    baseline: ExperimentConfig | None = None,
) -> flight_metrics.ExperimentResult:
    """Score `flights` against the expert's on the same seeds, keeping only the worst in memory."""
    metrics, expert_metrics, worst_run = [], [], 0
    experts = fly_runs(replace(baseline or config, policy=parse_policy("expert"), cluster=""))
    for run, (flight, expert) in enumerate(zip(flights, experts, strict=True)):
        on_flight(run, flight)
        metrics.append(compute_run_metrics(flight, config.settings))
        expert_metrics.append(compute_run_metrics(expert, config.settings))
        if run == 0 or compute_severity(metrics[run]) > compute_severity(metrics[worst_run]):
            worst_run, worst, worst_expert = run, flight, expert
    if record_worst and not worst.recording:
        worst = _record_flight(config, worst)
    evaluation = flight_metrics.evaluate_runs(metrics, expert_metrics)
    return flight_metrics.ExperimentResult(evaluation, metrics, worst, worst_expert)
