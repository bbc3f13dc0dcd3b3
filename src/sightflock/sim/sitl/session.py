"""A flight from arming to landing: mock autopilots, a scripted operator and the flight log."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from sightflock.geometry.frames import get_yaw
from sightflock.pilot import operator_commands
from sightflock.pilot.operator_commands import FlightState, OperatorCommand, PilotStatus
from sightflock.pilot.state_machine import TICK_S
from sightflock.sim.flight_log import FlightLog, count_ticks
from sightflock.sim.scenario.definition import RandomStream
from sightflock.sim.scenario.fault_injection import CAMERA_FAULT_KINDS, FaultInjector
from sightflock.sim.scenario.launch_positions import LaunchLayout
from sightflock.sim.sitl.backend import TICKS_PER_IMAGE, Controls, SimulatorBackend
from sightflock.sim.sitl.mock_px4 import MockAutopilot
from sightflock.utils.arrays import Floats, Mask
from sightflock.utils.errors import SightflockError

_STAGE_TIMEOUT_S = 120.0


class MissionStage(Enum):
    CHECKING = auto()
    TAKING_OFF = auto()
    FLOCKING = auto()
    LANDING = auto()
    FINISHED = auto()


class SitlSession:
    """Advances in pilot ticks. With `px4` it has no mock autopilots."""

    def __init__(
        self, backend: SimulatorBackend, layout: LaunchLayout, duration_s: float, px4: bool = False
    ) -> None:
        self.backend, self._layout = backend, layout
        # Each estimator has a different origin, and none has the site frame's.
        launch_m, rng = layout.launch_enu_m, RandomStream.ORIGIN.create_rng(layout.seed)
        origins_m = launch_m + rng.uniform(-2, 2, launch_m.shape)
        self.autopilots = [] if px4 else [MockAutopilot(*args) for args in enumerate(origins_m, 1)]
        self.stage, self._stage_tick = MissionStage.CHECKING, backend.tick
        self.flocking_from_tick: int | None = None
        self._sample_count = count_ticks(duration_s)
        self._armed_enu_m: list[Floats] = []
        self._take_off_samples = 0
        self._flocking_poses: list[tuple[Floats, Floats]] = []
        self._abort_reasons: dict[int, str] = {}
        self.injector = FaultInjector([layout.start.faults], len(launch_m))

    @property
    def now_s(self) -> float:
        return self.backend.tick * TICK_S

    @property
    def flocking_time_s(self) -> float:
        """The time base of injected faults."""
        start_tick = self.flocking_from_tick
        return -np.inf if start_tick is None else (self.backend.tick - start_tick) * TICK_S

    @property
    def camera_failed(self) -> Mask:
        """A lost drone cannot vanish here: its cameras stop, and its pilot lands it."""
        return np.asarray(self.injector.is_failed(self.flocking_time_s, *CAMERA_FAULT_KINDS)[0])

    @property
    def is_image_tick(self) -> bool:
        return self.backend.tick % TICKS_PER_IMAGE == 0

    def step(self) -> None:
        backend, controls = self.backend, None
        if self.autopilots:
            states = zip(self.autopilots, backend.position_enu_m, backend.attitude, strict=True)
            desired = [px4.compute_controls(self.now_s, p, get_yaw(r)) for px4, p, r in states]
            velocity_m_s, yaw_rate_rad_s = map(np.array, zip(*desired, strict=True))
            if self.stage is MissionStage.FLOCKING:
                time_s = self.flocking_time_s
                [velocity_m_s] = self.injector.override_velocity(time_s, velocity_m_s[None])
            armed = np.array([autopilot.armed for autopilot in self.autopilots])
            controls = Controls(velocity_m_s, yaw_rate_rad_s, armed)
        backend.step(controls)
        if self.stage is not MissionStage.CHECKING:
            self._armed_enu_m.append(backend.position_enu_m)
            self._take_off_samples += self.stage is MissionStage.TAKING_OFF

    def supervise_pilots(self, statuses: Sequence[PilotStatus]) -> list[OperatorCommand | None]:
        """Advance the stage once all pilots have completed it, and return their commands."""
        for drone, autopilot in enumerate(self.autopilots):
            if autopilot.stray_setpoint_count:
                raise SightflockError(f"drone {drone} sent setpoints outside Offboard mode")
        for drone, status in enumerate(statuses):
            if status.reason and status.state.is_terminal and not self.camera_failed[drone]:
                self._abort_reasons.setdefault(drone, f"drone {drone} aborted: {status.reason}")
        if self._abort_reasons and self.flocking_from_tick is None:
            raise SightflockError(next(iter(self._abort_reasons.values())))
        if self.is_image_tick:
            self._update_stage(statuses)
        states = [status.state for status in statuses]
        command = OperatorCommand.LAND if self.stage is MissionStage.LANDING else None
        if self.stage is MissionStage.TAKING_OFF:
            command = operator_commands.select_start_command(states)
            if command is OperatorCommand.FLOCK:  # It waits for the flight log to start.
                command = None
        if self.stage is MissionStage.FLOCKING:  # A drone that a user told to hold stays holding.
            return [OperatorCommand.FLOCK if s is FlightState.GATHERED else None for s in states]
        return [command if command and command.get_next_state(state) else None for state in states]

    def _is_stage_complete(self, drone: int, status: PilotStatus) -> bool:
        if self.stage is MissionStage.CHECKING:
            return not status.reason
        if self.stage is MissionStage.TAKING_OFF:
            return status == PilotStatus(FlightState.GATHERED)
        armed = bool(self.autopilots) and self.autopilots[drone].armed
        return status.state.is_terminal and not armed and self.backend.position_enu_m[drone, 2] <= 0

    def _update_stage(self, statuses: Sequence[PilotStatus]) -> None:
        backend = self.backend
        if self.stage is not MissionStage.FLOCKING:
            pending = [pair for pair in enumerate(statuses) if not self._is_stage_complete(*pair)]
            if not pending:
                self._advance_stage()
            elif (backend.tick - self._stage_tick) * TICK_S > _STAGE_TIMEOUT_S:
                drone, status = pending[0]
                reason = status.reason or "see its log"
                raise SightflockError(f"drone {drone} is still {status.state.value}: {reason}")
        if self.stage is MissionStage.FLOCKING:
            self.flocking_from_tick = self._stage_tick
            self._flocking_poses.append((backend.position_enu_m, backend.attitude))
            if len(self._flocking_poses) == self._sample_count:
                self._advance_stage()

    def _advance_stage(self) -> None:
        self.stage, self._stage_tick = MissionStage(self.stage.value + 1), self.backend.tick

    def build_flight_log(self) -> FlightLog:
        position_enu_m, attitude = map(np.array, zip(*self._flocking_poses, strict=True))
        start = self._layout.start
        # A lost drone remains in the air here, so it is scored as blind: it can still be hit.
        faults = (replace(f, kind="blind") if f.kind == "lost" else f for f in start.faults)
        return FlightLog(
            self._layout.seed,
            start.goal_enu_m,
            position_enu_m,
            attitude,
            armed_position_enu_m=np.array(self._armed_enu_m),
            abort_reasons=tuple(self._abort_reasons.values()),
            take_off_samples=self._take_off_samples,
            schedule=start.schedule,
            trunks=start.trunks,
            faults=tuple(faults),
        )
