"""The radio message format, and the validation of received messages."""

from collections import Counter, deque

import numpy as np

from sightflock.flocking.observation import Inbox, RaggedIndex
from sightflock.utils.arrays import Floats

MESSAGE_VERSION = 1
_HEADER_BYTES = 9  # The version and the timestamp.
MAX_MESSAGES = 32  # Distinct messages in one step, and copies of each.
MAX_MESSAGE_VALUE = 1e7  # Far above any aggregate, and far below overflow.
DROP_REASONS = ("malformed", "stale", "not_finite", "surplus")


def make_message_dtype(shape: tuple[int, ...]) -> "np.dtype[np.void]":
    """Return the wire layout, which has no sender id."""
    return np.dtype([("version", "u1"), ("time_s", "<f8"), ("values", "<f4", shape)])


class RadioReceiver:
    def __init__(self, shape: tuple[int, ...], max_age_s: float, has_echo: bool = True) -> None:
        self._dtype, self._max_age_s = make_message_dtype(shape), max_age_s
        self._queue: dict[bytes, list[bytes]] = {}  # Keyed by values, so repeats evict nothing.
        self._echoes: deque[bytes] = deque(maxlen=MAX_MESSAGES if has_echo else 0)
        self.counts = Counter(dict.fromkeys(("heard", *DROP_REASONS), 0))

    def pack_message(self, time_s: float, values: Floats) -> bytes:
        fields = MESSAGE_VERSION, time_s, values.clip(-MAX_MESSAGE_VALUE, MAX_MESSAGE_VALUE)
        self._echoes.append(payload := np.array(fields, self._dtype).tobytes())
        return payload

    def enqueue_payload(self, payload: bytes) -> None:
        if len(payload) != self._dtype.itemsize or payload[0] != MESSAGE_VERSION:
            self.counts["malformed"] += 1
        elif payload in self._echoes:  # Drop one copy only: a neighbor may send the same bytes.
            self._echoes.remove(payload)
        elif len(copies := self._queue.setdefault(payload[_HEADER_BYTES:], [])) == MAX_MESSAGES:
            self.counts["surplus"] += 1
        else:
            copies.append(payload)
            if len(self._queue) > MAX_MESSAGES:
                self.counts["surplus"] += len(self._queue.pop(next(iter(self._queue))))

    def drain_queue(self, time_s: float) -> Inbox:
        """Return the valid messages received since the last step."""
        messages = np.frombuffer(b"".join(map(b"".join, self._queue.values())), self._dtype)
        self._queue.clear()
        values, sent_s = messages["values"], messages["time_s"]
        valid = (abs(values) <= MAX_MESSAGE_VALUE).all(axis=(1, 2, 3)) & np.isfinite(sent_s)
        accepted = valid & (abs(time_s - sent_s) <= self._max_age_s + 1e-6)
        count = int(accepted.sum())
        self.counts.update(heard=count, stale=int(valid.sum()) - count, not_finite=int(sum(~valid)))
        return Inbox(RaggedIndex(np.array([count])), values[accepted])
