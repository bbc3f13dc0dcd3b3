"""A mock autopilot with the command handling and failsafes of PX4 v1.16, in the NED frame."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sightflock.geometry import frames
from sightflock.pilot.vehicle import (
    AutopilotStatus,
    BatteryReading,
    Mode,
    PositionEstimate,
    Request,
)
from sightflock.sim.sitl.mock_battery import BatteryWarning, MockBattery
from sightflock.sim.sitl.mock_estimator import MockEstimator
from sightflock.utils.arrays import Floats

SITE_ORIGIN_DEG = (47.397971, 8.546164)  # The origin of PX4's Gazebo worlds.

_OFFBOARD_LOSS_S, _GROUND_STATION_LOSS_S = 1.0, 10.0  # COM_OF_LOSS_T, COM_DL_LOSS_T
_DISARM_PREFLIGHT_S, _DISARM_LANDED_S = (
    11.0,
    2.0,
)  # COM_DISARM_PRFLT + 1 s, COM_DISARM_LAND
_LAND_DETECTION_RANGE_S = 2.0, 8.0  # PX4 v1.16 disarmed 4 to 10 s after touchdown.
_GOLDEN_FRACTION = 0.618  # Its multiples spread per-vehicle traits evenly, without a seed.
_TAKEOFF_RAMP_S, _TAKEOFF_SETPOINT_AGE_S, _MAX_UP_M_S = 3.0, 1.0, 3.0
_LAND_M_S = 0.7
_FAILSAFE_DELAY_S = 5.0  # COM_FAIL_ACT_T
_POSITION_GAIN_PER_S, _YAW_GAIN_PER_S = 0.95, 2.8
_FORCE_DISARM_CODE = 21196
_STATUS_LATENCY_S = 0.6  # A sender learns of a mode change only from the next status message.


class CommandResult(IntEnum):
    ACCEPTED = 0
    REJECTED = 1
    UNSUPPORTED = 3


@dataclass(frozen=True)
class Setpoint:
    """A trajectory setpoint. NaN marks an uncontrolled field."""

    position_ned_m: Floats
    velocity_ned_m_s: Floats
    heading_rad: float = float("nan")
    heading_rate_rad_s: float = float("nan")


_ZERO_SETPOINT = Setpoint(np.full(3, np.nan), np.zeros(3))


class MockAutopilot:
    """One vehicle. Tests inject faults through its public flags, such as `drops_input`."""

    def __init__(self, system_id: int, origin_enu_m: Floats) -> None:
        self.system_id = system_id
        self.armed, self.landed = False, True
        self.intended_mode = self._mode_after_disarming = Mode.HOLD
        self.checks_pass = self.estimate_valid = self.has_rc_link = self.has_ground_station = True
        self.drops_input = False  # Discards all heartbeats, setpoints and commands.
        self.stray_setpoint_count = 0  # Outside Offboard, they would conflict with the active mode.
        east_deg, north_deg = origin_enu_m[:2] / frames.get_meters_per_degree(SITE_ORIGIN_DEG[0])
        self.origin_deg = SITE_ORIGIN_DEG[0] + north_deg, SITE_ORIGIN_DEG[1] + east_deg
        trait = (system_id - 1) * _GOLDEN_FRACTION % 1
        self.battery, self.estimator = MockBattery(), MockEstimator(origin_enu_m, 2 * np.pi * trait)
        self._land_detection_s = float(np.interp(trait, (0, 1), _LAND_DETECTION_RANGE_S))
        self._now_s = self._grounded_s = self._ground_station_s = 0.0
        self._heartbeat_s = self._setpoint_s = self._offboard_s = float("-inf")
        self._takeoff_s: float | None = None
        self._delayed_failsafe_s: float | None = None
        self._was_airborne = False
        self._setpoint = _ZERO_SETPOINT

    @property
    def has_position(self) -> bool:
        return self.estimate_valid and not self.estimator.has_timed_out

    @property
    def failsafe(self) -> bool:
        has_delayed_action = self._delayed_failsafe_s is not None
        return self.armed and (has_delayed_action or not self._can_run_mode(self.intended_mode))

    @property
    def mode(self) -> Mode:
        """The active mode. As in `config/px4/hardware.params`, every failsafe action is Land."""
        if not self.failsafe:
            return self.intended_mode
        onset_s = self._delayed_failsafe_s
        is_delayed = onset_s is not None and self._now_s - onset_s < _FAILSAFE_DELAY_S
        if is_delayed and self._can_run_mode(Mode.HOLD):
            return Mode.HOLD
        return Mode.LAND if self.has_position else Mode.DESCEND

    def _can_run_mode(self, mode: Mode) -> bool:
        if mode is Mode.OFFBOARD:
            return self.has_position and self._now_s - self._heartbeat_s < _OFFBOARD_LOSS_S
        if mode is Mode.HOLD:  # It needs a global position, which motion capture does not give.
            return self.has_position and not self.estimator.uses_vision
        return self.has_position or mode is Mode.POSITION  # The sticks need no position.

    def _convert_stamp_s(self, stamp_us: int) -> float:
        return min(stamp_us * 1e-6, self._now_s) if stamp_us else self._now_s

    def read_status(self, now_s: float) -> AutopilotStatus:
        return AutopilotStatus(
            now_s, self.armed, self.mode, self.checks_pass, self.failsafe, self.system_id
        )

    def read_estimate(
        self, now_s: float, position_enu_m: Floats, yaw_rad: float
    ) -> PositionEstimate:
        """Return the estimate for a true pose, as the PX4 client would report it."""
        estimator = self.estimator
        return PositionEstimate(
            now_s,
            frames.swap_enu_ned(estimator.to_local_ned_m(position_enu_m)),
            yaw_rad,
            self.has_position,
            self.origin_deg,
            frames.swap_enu_ned(estimator.total_reset_ned_m),
            -estimator.total_reset_rad,
            estimator.is_dead_reckoning,
        )

    def read_battery(self, now_s: float) -> BatteryReading:
        battery = self.battery
        charge = battery.charge if battery.connected else -1.0
        return BatteryReading(now_s, charge, bool(battery.warning))

    def trigger_rc_override(self) -> None:
        """Simulate the safety pilot switching to Position mode."""
        self._switch_mode(Mode.POSITION)

    def reset_estimate(self, jump_ned_m: Floats, rotation_rad: float = 0.0) -> None:
        """Simulate a reset that shifts the local frame."""
        self.estimator.shift_frame(jump_ned_m, rotation_rad)

    def on_heartbeat(self, stamp_us: int, control_enabled: bool) -> None:
        if control_enabled and not self.drops_input:
            self._heartbeat_s = self._convert_stamp_s(stamp_us)

    def on_setpoint(self, stamp_us: int, setpoint: Setpoint) -> None:
        if self.drops_input:
            return
        if self.mode is not Mode.OFFBOARD and self._now_s - self._offboard_s > _STATUS_LATENCY_S:
            self.stray_setpoint_count += 1
        self._setpoint, self._setpoint_s = setpoint, self._convert_stamp_s(stamp_us)

    def handle_command(
        self, target_system: int, command: int, *parameters: float
    ) -> CommandResult | None:
        """Return the acknowledgment, or None if the command is dropped or for another system."""
        if self.drops_input or target_system not in (0, self.system_id):
            return None
        request = (command, *parameters[:3])
        if request[:3] == Request.OFFBOARD.value[:3]:
            return self._switch_mode(Mode.OFFBOARD)
        if request == Request.HOLD.value:
            return self._switch_mode(Mode.HOLD)
        if command == Request.LAND.value[0]:
            return self._switch_mode(Mode.LAND)
        if request[:2] == Request.ARM.value[:2]:
            return self._arm_vehicle()
        if request[:2] == Request.DISARM.value[:2]:
            if not self.landed and parameters[1] != _FORCE_DISARM_CODE:
                return CommandResult.REJECTED
            self._disarm_vehicle()
            return CommandResult.ACCEPTED
        return CommandResult.UNSUPPORTED

    def _switch_mode(self, mode: Mode) -> CommandResult:
        if mode is not Mode.LAND:  # Land is always accepted, and lasts only until disarming.
            if self.armed and not self._can_run_mode(mode):
                return CommandResult.REJECTED
            self._mode_after_disarming = mode
        self.intended_mode = mode
        return CommandResult.ACCEPTED

    def _disarm_vehicle(self) -> None:
        if self.armed:
            self.armed, self.intended_mode = False, self._mode_after_disarming

    def _arm_vehicle(self) -> CommandResult:
        if self.armed:
            return CommandResult.ACCEPTED
        is_healthy = self.checks_pass and self.battery.warning < BatteryWarning.CRITICAL
        if self.mode is Mode.LAND or not (is_healthy and self._can_run_mode(self.mode)):
            return CommandResult.REJECTED
        self.armed, self._was_airborne = True, False
        self._grounded_s, self._takeoff_s = self._now_s, None
        return CommandResult.ACCEPTED

    def compute_controls(
        self, now_s: float, position_enu_m: Floats, yaw_rad: float
    ) -> tuple[Floats, float]:
        """Advance to `now_s`, and return the commanded ENU velocity and yaw rate."""
        step_s, self._now_s = now_s - self._now_s, now_s
        self.battery.drain_charge(step_s * self.armed)
        self.estimator.advance_time(step_s, is_airborne=bool(position_enu_m[2] > 0))
        self._update_delayed_failsafe()
        self._update_land_detector(position_enu_m[2] <= 0)
        command_enu_m_s, yaw_rate_rad_s = self._run_mode(position_enu_m, yaw_rad)
        # The controller makes the estimated velocity follow the command, not the true one.
        return command_enu_m_s - self.estimator.velocity_error_enu_m_s, yaw_rate_rad_s

    def _run_mode(self, position_enu_m: Floats, yaw_rad: float) -> tuple[Floats, float]:
        now_s, mode = self._now_s, self.mode
        if mode is not Mode.OFFBOARD:
            return np.array([0, 0, -_LAND_M_S if mode in (Mode.LAND, Mode.DESCEND) else 0]), 0.0
        self._offboard_s, desired = now_s, self._setpoint  # The last setpoint has no timeout.
        error_m = desired.position_ned_m - self.estimator.to_local_ned_m(position_enu_m)
        feedback_m_s = np.nan_to_num(_POSITION_GAIN_PER_S * error_m)
        feedforward_m_s = np.nan_to_num(desired.velocity_ned_m_s)
        command_enu_m_s = frames.swap_enu_ned(feedback_m_s + feedforward_m_s)
        climb = command_enu_m_s[2] > 0 and now_s - self._setpoint_s < _TAKEOFF_SETPOINT_AGE_S
        if self._takeoff_s is None and self.armed and climb:
            self._takeoff_s = now_s
        elapsed_s = 0.0 if self._takeoff_s is None else now_s - self._takeoff_s
        ramp = min(elapsed_s / _TAKEOFF_RAMP_S, 1.0)
        command_enu_m_s[2] = min(command_enu_m_s[2], ramp**2 * _MAX_UP_M_S)
        yaw_error_rad = frames.wrap_angle(frames.convert_heading(desired.heading_rad) - yaw_rad)
        yaw_rate_rad_s = _YAW_GAIN_PER_S * yaw_error_rad
        return command_enu_m_s, float(np.nansum([yaw_rate_rad_s, -desired.heading_rate_rad_s]))

    def _update_delayed_failsafe(self) -> None:
        """Latch the failsafes that hover for `COM_FAIL_ACT_T` before they land."""
        if self.has_ground_station:
            self._ground_station_s = self._now_s
        is_link_lost = self._now_s - self._ground_station_s >= _GROUND_STATION_LOSS_S
        is_critical = self.battery.warning >= BatteryWarning.CRITICAL or not self.battery.connected
        if not self.armed:
            self._delayed_failsafe_s = None
        elif (is_critical or is_link_lost) and self._delayed_failsafe_s is None:
            self._delayed_failsafe_s = self._now_s

    def _update_land_detector(self, on_ground: bool) -> None:
        if not on_ground:
            self.landed, self._was_airborne, self._grounded_s = False, True, self._now_s
            return
        grounded_s, timeout_s = self._now_s - self._grounded_s, _DISARM_PREFLIGHT_S
        if self._was_airborne:
            timeout_s = self._land_detection_s + _DISARM_LANDED_S
        if not self.landed and grounded_s >= self._land_detection_s:
            self.landed, self._takeoff_s = True, None
        if grounded_s >= timeout_s:
            self._disarm_vehicle()
