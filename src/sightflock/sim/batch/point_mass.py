"""The planar point-mass simulator, for the thesis and benchmark environments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sightflock.flocking import observation
from sightflock.flocking.environments import BENCHMARK, EnvironmentSpec
from sightflock.settings import RadioSettings
from sightflock.sim.neighbor_search import find_neighbors_in_range
from sightflock.sim.radio_channel import RadioChannel, drop_packets
from sightflock.sim.scenario import fault_injection
from sightflock.sim.scenario.definition import RandomStream
from sightflock.sim.scenario.fault_injection import Failure, sample_faults
from sightflock.utils.arrays import Floats, Mask

_GRID_M, _START_M_S = 3.75, 5.0
DISC_GAP_M, _DISC_M_S, _DISC_COMMON_M_S = 0.1, 3.0, 5.0


@dataclass(frozen=True)
class Episode:
    seed: int
    failures: tuple[Failure, ...] = ()


def _sample_grid_state(drone_count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    rows, columns = np.divmod(np.arange(drone_count), int(np.ceil(drone_count**0.5)))
    bearing_rad = rng.uniform(-np.pi, np.pi, drone_count)
    heading = np.column_stack([np.cos(bearing_rad), np.sin(bearing_rad)])
    position_m = _GRID_M * np.column_stack([columns, rows])
    return position_m - position_m.mean(axis=0), _START_M_S * heading


def _sample_disc_state(drone_count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Rejection-sample until every drone has two neighbors and none within `DISC_GAP_M`.

    Beyond the benchmark's 100 drones a full draw is almost never accepted, so only the invalid
    drones are resampled. The density stays that of 100 drones.
    """
    position_m, all_true = np.empty((1, drone_count, 2)), np.ones((1, drone_count), bool)
    invalid, radius_m = all_true[0], (drone_count / BENCHMARK.drone_count**0.5) ** 0.5
    while invalid.any():
        invalid = invalid | (drone_count <= BENCHMARK.drone_count)
        area_fraction, revolutions = rng.random((2, np.count_nonzero(invalid)))
        bearing_rad = 2 * np.pi * revolutions
        heading = np.column_stack([np.cos(bearing_rad), np.sin(bearing_rad)])
        position_m[0, invalid] = radius_m * np.sqrt(area_fraction)[:, None] * heading
        too_close, _ = find_neighbors_in_range(position_m, all_true, DISC_GAP_M)
        neighbors, _ = find_neighbors_in_range(position_m, all_true, 1.0)
        invalid = (too_close > 0) | (neighbors < min(2, drone_count - 1))
    common_m_s = rng.uniform(-_DISC_COMMON_M_S, _DISC_COMMON_M_S, 2)
    return position_m[0], rng.uniform(-_DISC_M_S, _DISC_M_S, (drone_count, 2)) + common_m_s


@dataclass(frozen=True)
class PointMassConfig:
    """The initial state and the faults of a batch of flocks."""

    env: EnvironmentSpec
    step_count: int
    seeds: tuple[int, ...]
    faults: tuple[tuple[fault_injection.InjectedFault, ...], ...]
    position_m: Floats  # (flocks, drones, 2)
    velocity_m_s: Floats
    radio: RadioSettings

    @staticmethod
    def from_episodes(
        env: EnvironmentSpec,
        episodes: Sequence[Episode],
        radio: RadioSettings | None = None,
        drones: int | None = None,
        duration_s: float | None = None,
    ) -> "PointMassConfig":
        sample_state = _sample_disc_state if env.is_relative else _sample_grid_state
        drones, duration_s = drones or env.drone_count, duration_s or env.duration_s
        faults, states = [], []
        for episode in episodes:
            rng = RandomStream.FAILURE.create_rng(episode.seed)
            faults.append(sample_faults(episode.failures, range(drones), duration_s, rng))
            states.append(sample_state(drones, RandomStream.SPAWN.create_rng(episode.seed)))
        seeds, radio = tuple(episode.seed for episode in episodes), radio or RadioSettings()
        position_m, velocity_m_s = np.array(states).swapaxes(0, 1)
        steps = max(round(duration_s / env.step_s), 1)
        return PointMassConfig(env, steps, seeds, tuple(faults), position_m, velocity_m_s, radio)


def _compute_global_state(
    position_m: Floats, velocity_m_s: Floats, present: Floats, camera_ok: Mask
) -> observation.GlobalState:
    count = present.sum(axis=1, keepdims=True)
    offset_m, relative_m_s = (
        ((state * present).sum(axis=1, keepdims=True) / count - state).reshape(-1, 2)
        * camera_ok.reshape(-1, 1)
        for state in (position_m, velocity_m_s)
    )
    return observation.GlobalState((count * present).reshape(-1, 1), offset_m, relative_m_s)


def simulate_point_masses(
    controller: observation.GraphController, config: PointMassConfig
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the positions and velocities after each step. A lost drone keeps its position."""
    env, position_m, velocity_m_s = config.env, config.position_m, config.velocity_m_s
    injector, step_s = fault_injection.FaultInjector(config.faults, position_m.shape[1]), env.step_s
    channel = RadioChannel(config.radio, step_s, config.seeds)
    for step in range(config.step_count):
        time_s = step * step_s
        present = ~injector.is_failed(time_s, "lost")
        counts, indices = find_neighbors_in_range(position_m, present, env.range_m)
        visible = observation.RaggedIndex(counts)
        inbox = channel.receive_messages(visible, indices, controller.message_shape)
        if (blind := injector.is_failed(time_s, "blind")).any():
            visible, indices = drop_packets(visible, indices, np.repeat(~blind, counts))
        flat = position_m.reshape(-1, 2), velocity_m_s.reshape(-1, 2)
        relative = [state.take(indices, axis=0) - visible.repeat_rows(state) for state in flat]
        observed = observation.LocalObservation(flat[1], visible, relative[0], relative[1])
        presence = present[..., None].astype(float)
        if controller.central:
            global_state = _compute_global_state(position_m, velocity_m_s, presence, ~blind)
            observed = replace(observed, global_state=global_state)
        desired_m_s2, messages = controller.step(observed, inbox)
        channel.send_messages(injector.corrupt_messages(time_s, messages))
        target_m_s = velocity_m_s + desired_m_s2.reshape(position_m.shape) * step_s
        target_m_s2 = (injector.override_velocity(time_s, target_m_s) - velocity_m_s) / step_s
        delta_m_s = env.limit_acceleration(target_m_s2) * step_s
        position_m = position_m + (velocity_m_s + delta_m_s / 2) * (step_s * presence)
        velocity_m_s = velocity_m_s + delta_m_s
        yield position_m, velocity_m_s
