"""The in-process simulation loop: policies at 10 Hz, the command pipeline, the dynamics."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from sightflock.control.leader import Leader, ScriptedReference
from sightflock.control.pipeline import CommandPipeline, Constraints, PipelineInputs
from sightflock.control.prediction import NeighborPredictor
from sightflock.flocking.control_laws import ControlLaw, compute_relative_positions, stack_neighbors
from sightflock.geometry.rotations import to_body, to_world
from sightflock.perception.obstacle_detector import OBSTACLE_OUTPUT_RANGE_M
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.sim.dynamics import STEP_S, Quadrotors
from sightflock.sim.flight_log import FlightLog, count_ticks
from sightflock.sim.scenario.definition import Scenario, sample_spawn
from sightflock.sim.scenario.fault_injection import CAMERA_FAULT_KINDS, FaultInjector, FaultKind
from sightflock.sim.scenario.forest import compute_surface_offsets_m
from sightflock.utils.arrays import Floats, Mask

_LOST_OFFSET_ENU_M = np.array([0.0, 0.0, 1e4])  # Moves a lost drone out of view and downwash.
_STEP_OFFSETS_S = STEP_S * np.arange(round(POLICY_PERIOD_S / STEP_S))


@dataclass(frozen=True)
class Snapshot:
    """The true state at one policy step, as (flocks, drones, ...)."""

    tick: int
    position_enu_m: Floats
    velocity_enu_m_s: Floats
    attitude: Floats
    injector: FaultInjector
    trunks: Sequence[Floats]  # One array for each flock.

    @property
    def time_s(self) -> float:
        return self.tick * POLICY_PERIOD_S

    def is_failed(self, *kinds: FaultKind) -> Mask:
        return self.injector.is_failed(self.time_s, *kinds)


@dataclass(frozen=True)
class BatchPolicyOutput:
    """Every drone's policy output, as (flocks, drones, ...). Lists are padded with NaN."""

    velocity_flu_m_s: Floats
    neighbors_flu_m: Floats
    obstacles_flu_m: Floats | None = None
    image_faults: Mapping[tuple[int, int], str] = field(default_factory=dict)  # By flock and drone.
    radial_tracks: Floats | None = None  # From `project_tracks`: one row for each neighbor.
    needs_parallax: bool = False  # Obstacles are detected only after some horizontal flight.


class Controller(Protocol):
    """The policies of all drones of all flocks."""

    def compute_output(self, snapshot: Snapshot) -> BatchPolicyOutput: ...


class GroundTruthController:
    """A control law on ground-truth positions."""

    def __init__(self, control_law: ControlLaw, settings: Settings) -> None:
        self._control_law, self._settings = control_law, settings

    def compute_output(self, snapshot: Snapshot) -> BatchPolicyOutput:
        position_m, attitude, settings = snapshot.position_enu_m, snapshot.attitude, self._settings
        neighbors_m = to_body(attitude, compute_relative_positions(position_m))
        is_blind = snapshot.is_failed(*CAMERA_FAULT_KINDS)
        neighbors_m[is_blind[..., None] | snapshot.is_failed("lost")[:, None]] = np.nan
        velocity_m_s = self._control_law.compute_velocity(neighbors_m, settings)
        if not (settings.obstacles.avoid and any(map(len, snapshot.trunks))):
            return BatchPolicyOutput(velocity_m_s, neighbors_m)
        surfaces_m: list[Floats] = []
        for flock in zip(position_m, snapshot.trunks, strict=True):
            surfaces_m.extend(compute_surface_offsets_m(*flock, OBSTACLE_OUTPUT_RANGE_M))
        obstacles_m = stack_neighbors(surfaces_m).reshape(*position_m.shape[:2], -1, 3)
        obstacles_m[is_blind] = np.nan
        return BatchPolicyOutput(velocity_m_s, neighbors_m, to_body(attitude, obstacles_m))


def _compute_references(leader: Leader, times_s: Floats, offset_enu_m: Floats) -> ScriptedReference:
    """Return the references of all (flocks, drones), given their offsets from the start."""
    free_axes, velocity_m_s = np.zeros((2, *offset_enu_m.shape))
    for index in np.ndindex(times_s.shape):
        reference = leader.compute_reference(index[1], times_s.item(index), offset_enu_m[index])
        free_axes[index], velocity_m_s[index] = reference.free_axes, reference.velocity_enu_m_s
    return ScriptedReference(free_axes, velocity_m_s)


def simulate_flights(
    controller: Controller,
    scenario: Scenario,
    settings: Settings,
    seeds: Sequence[int],
    on_ticks: Callable[[int], object] = lambda _: None,
    should_stop: Callable[[Snapshot], bool] = lambda _: False,
    safety_filter: bool = True,
) -> list[FlightLog]:
    """Fly one flock for each seed in one batch, until the scenario ends or `should_stop`."""
    spawns = [sample_spawn(scenario, settings, seed) for seed in seeds]
    goals_enu_m = np.stack([start.goals_enu_m for start in spawns])
    trunks = [start.trunks for start in spawns]
    start_enu_m = np.stack([start.position_enu_m for start in spawns])
    drones = Quadrotors(start_enu_m, np.stack([start.yaw_rad for start in spawns]), seeds, settings)
    sample_count, shape = count_ticks(scenario.duration_s), start_enu_m.shape[:2]
    position_enu_m = np.empty((len(seeds), sample_count, scenario.drones, 3))
    attitude = np.empty((len(seeds), sample_count, scenario.drones, 3, 3), np.float32)
    policy_m_s = np.empty(position_enu_m.shape, np.float32)
    delay_queue = deque([np.zeros_like(start_enu_m)] * round(settings.camera.latency_s / STEP_S))
    injector = FaultInjector([start.faults for start in spawns], scenario.drones)
    pipeline, predictor = CommandPipeline(settings, shape), NeighborPredictor(settings)
    has_aborted, paused_s = np.zeros(shape, bool), np.zeros(shape)
    image_faults: dict[tuple[int, int], str] = {}  # The latest one of each drone.
    abort_reasons: list[list[str]] = [[] for _ in seeds]
    for tick in range(sample_count):
        time_s = tick * POLICY_PERIOD_S
        lost = injector.is_failed(time_s, "lost")[..., None]
        previous_m = position_enu_m[:, tick - 1] if tick else start_enu_m
        position_enu_m[:, tick] = np.where(lost, previous_m, drones.position_enu_m)
        drones.position_enu_m = current_m = position_enu_m[:, tick] + lost * _LOST_OFFSET_ENU_M
        attitude[:, tick] = rotations = drones.attitude
        state = Snapshot(tick, current_m, drones.velocity_enu_m_s, rotations, injector, trunks)
        output = controller.compute_output(state)
        policy_m_s[:, tick] = output.velocity_flu_m_s
        if image_faults := image_faults | dict(output.image_faults):
            is_faulty = np.zeros(shape, bool)
            for index in output.image_faults:
                is_faulty[index] = not has_aborted[index]
            _, aborted = pipeline.fault_timer.update(time_s, is_faulty)
            has_aborted |= aborted
            for flock, drone in np.argwhere(aborted).tolist():
                reason = f"drone {drone} would have landed: {image_faults[flock, drone]}"
                abort_reasons[flock].append(reason)
        if should_stop(state):
            sample_count = tick + 1
            break
        # `delay_queue` applies the command this much later, when the neighbors are that old.
        measured_s = time_s - settings.camera.latency_s
        neighbors_m = to_world(state.attitude, output.neighbors_flu_m)
        predictor.add_neighbors(measured_s, neighbors_m, output.radial_tracks)
        if (obstacles_m := output.obstacles_flu_m) is not None:
            obstacles_m = to_world(state.attitude, obstacles_m)
        reference: Floats | ScriptedReference
        reference = goals_enu_m + spawns[0].schedule.get_offset_enu_m(time_s)
        if leader := scenario.leader:
            reference = _compute_references(leader, time_s - paused_s, current_m - start_enu_m)
            paused_s += POLICY_PERIOD_S * (pipeline.fault_timer.is_holding | has_aborted)
        inputs = PipelineInputs(time_s, current_m, predictor, obstacles_m)
        # The pilot would land the drones that have aborted.
        constraints = Constraints(safety_filter, has_aborted, needs_parallax=output.needs_parallax)
        command_m_s = pipeline.compute_flocking_command(
            inputs, output.velocity_flu_m_s, state.attitude, reference, constraints
        )
        command_m_s = injector.override_velocity(time_s, command_m_s)
        for step_time_s in time_s + _STEP_OFFSETS_S:
            delay_queue.append(pipeline.limit_acceleration(command_m_s, step_time_s, STEP_S))
            drones.step(delay_queue.popleft())
        on_ticks(len(seeds))
    return [
        FlightLog(
            seed,
            spawns[index].goal_enu_m,
            position_enu_m[index, :sample_count],
            attitude[index, :sample_count],
            abort_reasons=tuple(abort_reasons[index]),
            policy_flu_m_s=policy_m_s[index, :sample_count],
            faults=spawns[index].faults,
            schedule=spawns[index].schedule,
            trunks=trunks[index],
        )
        for index, seed in enumerate(seeds)
    ]
