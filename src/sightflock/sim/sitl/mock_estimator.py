"""The mock autopilot's estimator: exact while aided, and drifting as EKF2 does when it is not."""

import numpy as np

from sightflock.geometry import frames
from sightflock.utils.arrays import Floats

_AIDING_TIMEOUT_S = 0.4  # EKF2 stops fusing external vision after this.
_INVALID_AFTER_S = 4.4  # EKF2_NOAID_TOUT, which counts from 1 s before dead reckoning begins.
_DRIFT_M_S, _DRIFT_RISE_S = 0.6, 0.25  # PX4 v1.16 drifted 1.4 m in 2.5 s, and 2.9 m in 5 s.
_CONVERGENCE_RATE_PER_S = 0.55  # Its error was 0.4 m again within 2 s of the reset.


class MockEstimator:
    """Tests clear `has_aiding` to cut off GNSS or motion capture."""

    def __init__(self, origin_enu_m: Floats, drift_bearing_rad: float) -> None:
        self.has_aiding = True
        self.velocity_error_enu_m_s: Floats = np.zeros(3)
        self.reset_count, self.last_reset_rad, self.total_reset_rad = 0, 0.0, 0.0
        self.last_reset_ned_m: Floats = np.zeros(3)
        self.total_reset_ned_m: Floats = np.zeros(3)
        self._origin_enu_m = origin_enu_m
        self._error_enu_m: Floats = np.zeros(3)
        self._drift_direction = np.array([np.cos(drift_bearing_rad), np.sin(drift_bearing_rad), 0])
        self._unaided_s = 0.0
        self._vision_age_s: float | None = None  # None until the first pose: GNSS aids until then.

    @property
    def uses_vision(self) -> bool:
        return self._vision_age_s is not None

    @property
    def is_dead_reckoning(self) -> bool:
        return self._unaided_s >= _AIDING_TIMEOUT_S

    @property
    def has_timed_out(self) -> bool:
        return self._unaided_s >= _INVALID_AFTER_S

    def to_local_ned_m(self, position_enu_m: Floats) -> Floats:
        """Return the estimate for a true position."""
        return frames.swap_enu_ned(position_enu_m + self._error_enu_m - self._origin_enu_m)

    def on_visual_odometry(self) -> None:
        self._vision_age_s = 0.0

    def shift_frame(self, jump_ned_m: Floats, rotation_rad: float) -> None:
        """Reset the estimate away from the truth, which moves the local frame."""
        self._origin_enu_m = self._origin_enu_m - frames.swap_enu_ned(jump_ned_m)
        self._record_reset(jump_ned_m, rotation_rad)

    def _record_reset(self, jump_ned_m: Floats, rotation_rad: float = 0.0) -> None:
        self.reset_count = (self.reset_count + 1) % 256
        self.last_reset_ned_m, self.last_reset_rad = jump_ned_m, rotation_rad
        self.total_reset_ned_m = self.total_reset_ned_m + jump_ned_m
        self.total_reset_rad += rotation_rad

    def advance_time(self, step_s: float, is_airborne: bool) -> None:
        if self._vision_age_s is not None:
            self._vision_age_s += step_s
        if not self.has_aiding:
            self._unaided_s += step_s
        elif (vision_age_s := self._vision_age_s or 0.0) >= _AIDING_TIMEOUT_S:
            self._unaided_s = vision_age_s
        else:
            if self.is_dead_reckoning:  # EKF2 resets its position to the first new measurement.
                self._record_reset(frames.swap_enu_ned(-self._error_enu_m))
                self._error_enu_m = np.zeros(3)
            self._unaided_s = 0.0
        error_m_s, rate_per_s = self.velocity_error_enu_m_s, _CONVERGENCE_RATE_PER_S
        if self._unaided_s:
            error_m_s = _DRIFT_M_S * min(self._unaided_s / _DRIFT_RISE_S, 1) * self._drift_direction
        else:  # The velocity error outlasts the reset, and is critically damped.
            feedback_m_s2 = 2 * rate_per_s * error_m_s + rate_per_s**2 * self._error_enu_m
            error_m_s = error_m_s - feedback_m_s2 * step_s
        self.velocity_error_enu_m_s = error_m_s * is_airborne
        self._error_enu_m = self._error_enu_m + self.velocity_error_enu_m_s * step_s
