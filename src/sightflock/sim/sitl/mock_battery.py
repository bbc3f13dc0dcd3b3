"""The mock autopilot's battery, with PX4's default warning thresholds."""

from dataclasses import dataclass
from enum import IntEnum


class BatteryWarning(IntEnum):
    NONE = 0
    LOW = 1
    CRITICAL = 2
    EMERGENCY = 3


_THRESHOLDS = 0.15, 0.07, 0.05  # BAT_LOW_THR, BAT_CRIT_THR, BAT_EMERGEN_THR


@dataclass
class MockBattery:
    """Drains while armed. As in PX4 SITL it stops at half, unless a test lowers `min_charge`."""

    charge: float = 1.0
    endurance_s: float = 600.0  # SIM_BAT_DRAIN
    min_charge: float = 0.5  # SIM_BAT_MIN_PCT
    connected: bool = True

    @property
    def warning(self) -> BatteryWarning:
        return BatteryWarning(sum(self.charge < threshold for threshold in _THRESHOLDS))

    def drain_charge(self, duration_s: float) -> None:
        floor = min(self.charge, self.min_charge)
        self.charge = max(self.charge - duration_s / self.endurance_s, floor)
