"""A monotonic clock and a system clock that advance only when the test says so."""

from rclpy.clock import ROSClock
from rclpy.time import Time

_START_NS = 1000 * 10**9
_SYSTEM_OFFSET_NS = 1_800_000_000 * 10**9


class ManualClocks:
    """Replaces `time.monotonic`, `time.time` and the clock of the nodes' steady timers."""

    def __init__(self, monkeypatch):
        self._monotonic_ns, self._system_offset_ns = _START_NS, _SYSTEM_OFFSET_NS
        self.steady_clock, self.system_clock = ROSClock(), ROSClock()
        for clock in (self.steady_clock, self.system_clock):
            clock._set_ros_time_is_active(True)
        self.advance_time(0)
        monkeypatch.setattr("time.monotonic", lambda: self._monotonic_ns * 1e-9)
        monkeypatch.setattr("time.time", lambda: self.system_clock.now().nanoseconds * 1e-9)
        monkeypatch.setattr(
            "sightflock.ros.interfaces.conversions.Clock", lambda clock_type: self.steady_clock
        )

    def advance_time(self, duration_s):
        self._monotonic_ns += round(duration_s * 1e9)
        system_ns = self._monotonic_ns + self._system_offset_ns
        self.steady_clock.set_ros_time_override(Time(nanoseconds=self._monotonic_ns))
        self.system_clock.set_ros_time_override(Time(nanoseconds=system_ns))

    def shift_system_clock(self, offset_s):
        """Step the system clock alone, as a time server does."""
        self._system_offset_ns += round(offset_s * 1e9)
        self.advance_time(0)
