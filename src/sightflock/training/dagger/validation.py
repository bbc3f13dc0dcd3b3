"""The validation split, and an end-to-end policy's velocity error on it."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from sightflock.datasets.format import Sample, Shard
from sightflock.flocking import control_laws
from sightflock.geometry.rotations import to_body
from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy.loading import create_policy
from sightflock.settings import DEFAULT_SPAN_M, AirframeSettings, Settings
from sightflock.sim.flight_log import FlightLog
from sightflock.training.data.loader import map_in_workers
from sightflock.training.data.randomization import SceneSampler
from sightflock.utils.workers import count_usable_cores

_VALIDATION_STRIDE = 5
_MIN_WALL_CLOCK_S = 1e9  # Larger timestamps are Unix time, not simulation time.

T = TypeVar("T")
Clip = tuple[Sequence[Sample], float]  # One drone's consecutive samples, and its span in meters.


def split_flights(flights: Sequence[T]) -> tuple[list[T], list[T]]:
    """Return (training, validation), 4 to 1. Appending flights never reassigns earlier ones."""
    training = [flight for index, flight in enumerate(flights) if index % _VALIDATION_STRIDE != 1]
    return training, list(flights[1::_VALIDATION_STRIDE])


def _group_by_flight(drones: Sequence[list[Shard]]) -> list[list[Shard]]:
    """Group real drones by overlapping timestamps, and simulated ones by `Shard.flight`."""
    flights: dict[Path | float, list[Shard]] = {}
    start_s = end_s = 0.0
    for first_s, index in sorted((group[0].time_s[0], index) for index, group in enumerate(drones)):
        group = drones[index]
        start_s = first_s if first_s > end_s else start_s
        end_s = max(end_s, group[-1].time_s[-1])
        key = start_s if first_s > _MIN_WALL_CLOCK_S else group[0].flight
        flights.setdefault(key, []).extend(group)
    return list(flights.values())


def split_shards(shards: Sequence[Shard]) -> tuple[list[Shard], list[Shard]]:
    """Split by flight. With fewer than five flights, validate on each drone's last shards."""
    drones = [list(group) for _, group in groupby(shards, lambda shard: shard.path.parent)]
    if len(flights := _group_by_flight(drones)) >= _VALIDATION_STRIDE:
        training, validation = (list(chain(*part)) for part in split_flights(flights))
        return training, validation
    validation = list(chain(*(group[1:][-len(group) // _VALIDATION_STRIDE :] for group in drones)))
    paths = {shard.path for shard in validation}
    return [shard for shard in shards if shard.path not in paths], validation


def render_clips(
    logs: Sequence[FlightLog], count: int, scenes: SceneSampler, rng: Generator
) -> list[Clip]:
    """Render `count` clips of one strip each."""
    clips: list[Clip] = []
    ticks = np.array([len(flight.position_enu_m) for flight in logs])
    for index in rng.choice(len(logs), count, p=ticks / ticks.sum()):
        flight, tick = logs[index], int(rng.integers(ticks[index]))
        position_m, attitude = flight.position_enu_m[tick], flight.attitude[tick]
        drone = int(rng.integers(len(position_m)))
        relative_m = control_laws.compute_relative_positions(position_m)[drone]
        others_m = to_body(attitude[drone], control_laws.drop_empty_slots(relative_m))
        [strip] = scenes.sample_renderer(rng).render(position_m, attitude, [drone])
        clips.append(([Sample(0.0, strip, attitude[drone], np.zeros(3), others_m)], DEFAULT_SPAN_M))
    return clips


def compute_velocity_error(file: PolicyFile, clips: Sequence[Clip]) -> float:
    """Return the mean velocity error against the expert in m/s."""
    workers = min(len(clips), count_usable_cores())
    jobs = [clips[first::workers] for first in range(workers)]  # Passed by index, to avoid a copy.
    parts = map_in_workers(lambda i: _compute_errors_m_s(file, jobs[i]), range(workers), workers)
    return fmean(chain(*parts))


def _compute_errors_m_s(file: PolicyFile, clips: Iterable[Clip]) -> list[float]:
    errors_m_s, expert = [], control_laws.CONTROL_LAWS[file.info.teacher].compute_velocity
    for samples, span_m in clips:
        policy = create_policy(file, settings := Settings(airframe=AirframeSettings(span_m=span_m)))
        for sample in samples:
            expected_m_s = expert(sample.neighbours_flu_m, settings)
            error_m_s = policy.step(sample.strip).velocity - expected_m_s
            errors_m_s.append(float(np.linalg.norm(error_m_s)))
    return errors_m_s
