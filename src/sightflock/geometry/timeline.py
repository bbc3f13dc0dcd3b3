"""Association of messages by timestamp."""

from collections import deque
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def get_stamp_s(message: Any) -> float:
    """Return the header stamp in seconds of a live or bag-decoded ROS message."""
    return float(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9)


class StampedBuffer(Generic[T]):
    """A ring buffer of the last `length` stamped values of one source."""

    def __init__(self, length: int) -> None:
        self._entries: deque[tuple[float, T]] = deque(maxlen=length)

    @property
    def latest_s(self) -> float:
        return self._entries[-1][0] if self._entries else float("-inf")

    def add_sample(self, time_s: float, value: T) -> None:
        self._entries.append((time_s, value))

    def find_nearest(self, time_s: float, tolerance_s: float) -> T | None:
        """Return the value nearest to `time_s`, or None if none is within `tolerance_s`."""
        best = min(self._entries, key=lambda entry: abs(entry[0] - time_s), default=None)
        return best[1] if best and abs(best[0] - time_s) <= tolerance_s else None
