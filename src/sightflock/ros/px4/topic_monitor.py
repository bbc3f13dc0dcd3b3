"""Explains why one of PX4's topics delivers nothing, from what the ROS graph advertises."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from sightflock.pilot.faults import REBUILD_HINT

MISMATCH_HINT = f"a px4_msgs mismatch, so {REBUILD_HINT}"

_POLL_PERIOD_S = 0.25
_STARTUP_S = 3.0  # PX4 advertises its topics one by one, and sends data only after the last.


class TopicMonitor:
    def __init__(self, node: Any, namespace: str, get_time_s: Callable[[], float]) -> None:
        self._node, self._get_time_s = node, get_time_s
        self._prefix = f"{namespace}/fmu/"
        self._topics: set[str] = set()
        self._changed_s = get_time_s()
        self._timer = node.create_timer(_POLL_PERIOD_S, self._poll_graph)

    def stop_polling(self) -> None:
        self._timer.cancel()

    def _poll_graph(self) -> None:
        names = (name for name, _ in self._node.get_topic_names_and_types())
        topics = {n for n in names if n.startswith(self._prefix) and self._node.count_publishers(n)}
        if topics != self._topics:
            self._topics, self._changed_s = topics, self._get_time_s()

    def explain_silence(self, candidates: Sequence[str]) -> str:
        """Return a hint for a message that has arrived under none of its names, `candidates`."""
        missing = f"nothing on {' or '.join(candidates)}"
        if not any(topic.startswith(f"{self._prefix}out/") for topic in self._topics):
            return f"{missing}: check the XRCE agent, and PX4's namespace and domain"
        if abs(self._get_time_s() - self._changed_s) < _STARTUP_S:
            return f"{missing} yet: wait for PX4 to connect"
        base = re.sub(r"_v\d+$", "", candidates[0])
        for topic in sorted(self._topics):
            if re.fullmatch(rf"{base}(_v\d+)?", topic):
                return f"it offers {topic}, but {missing} can be read: {MISMATCH_HINT}"
        return f"{missing}: add it to dds_topics.yaml in PX4's firmware"
