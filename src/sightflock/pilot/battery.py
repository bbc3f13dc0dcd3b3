"""Decides when the battery requires a landing, ahead of PX4's failsafe, which has no avoidance."""

from collections import deque
from math import isfinite
from statistics import median

from sightflock.control.maneuvers import DESCENT_M_S
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.vehicle import BatteryReading

_TOUCHDOWN_CHARGE = 0.15  # The default BAT_LOW_THR. PX4 acts at BAT_CRIT_THR, by default 0.07.
_TAKEOFF_CHARGE_MARGIN = 0.1
_DISPERSAL_S = 25.0  # Includes the filter's delay.
_DEFAULT_ENDURANCE_S = 360.0  # PX4 estimates the flight time only if BAT1_CAPACITY is set.
_FILTER_WINDOW_S = 2.5  # At least three readings at the 1 Hz of PX4 v1.17.
_READING_TIMEOUT_S = 5.0  # PX4's own limit for a healthy battery.


def _compute_spare_charge(reading: BatteryReading, height_m: float) -> float:
    """Return the charge above `_TOUCHDOWN_CHARGE` that a landing from `height_m` would leave."""
    has_estimate = isfinite(reading.time_remaining_s) and reading.time_remaining_s > 0
    drain_per_s = 1 / _DEFAULT_ENDURANCE_S
    if has_estimate:
        drain_per_s = reading.charge / reading.time_remaining_s
    landing_s = _DISPERSAL_S + max(0.0, height_m) / DESCENT_M_S
    spare_charge = reading.charge - drain_per_s * landing_s - _TOUCHDOWN_CHARGE
    # The user's BAT_LOW_THR may be higher than the default.
    return -1.0 if reading.has_warning else spare_charge


class BatteryMonitor:
    """Filters the readings by their median, and latches a low battery until PX4 disarms."""

    def __init__(self, takeoff_height_m: float) -> None:
        self._takeoff_height_m = takeoff_height_m
        self._latest: BatteryReading | None = None
        self._spare_charges: deque[tuple[float, float]] = deque()  # With their arrival times.
        self._is_low = self._is_latched = False

    def add_reading(self, reading: BatteryReading, flight_height_m: float | None) -> None:
        """Add `reading`, unless it is invalid or a repeat. Disarmed, `flight_height_m` is None."""
        if not 0 <= reading.charge <= 1 or reading is self._latest:
            return
        self._latest, samples = reading, self._spare_charges
        if flight_height_m is None:
            spare = _compute_spare_charge(reading, self._takeoff_height_m) - _TAKEOFF_CHARGE_MARGIN
        else:
            spare = _compute_spare_charge(reading, flight_height_m)
        samples.append((reading.time_s, spare))
        while abs(reading.time_s - samples[0][0]) > _FILTER_WINDOW_S:
            samples.popleft()
        is_armed = flight_height_m is not None
        self._is_low = (is_armed and self._is_latched) or median(s for _, s in samples) < 0
        self._is_latched = is_armed and self._is_low

    def get_fault(self, now_s: float, hint: str | None = None) -> Fault | None:
        if self._latest is None or abs(now_s - self._latest.time_s) > _READING_TIMEOUT_S:
            return Fault(FaultCode.NO_BATTERY, hint=hint)
        return Fault(FaultCode.LOW_BATTERY, self._latest.charge) if self._is_low else None
