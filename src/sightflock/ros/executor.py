"""A single-threaded executor with a low cost per message.

rclpy's own rebuilds a wait set of all entities, including one QoS event per publisher and
subscription, for each message. In a node that costs more CPU time than the callbacks do.
"""

import time
from contextlib import suppress
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.subscription import Subscription
from rclpy.timer import Timer

_EVENT_POLL_PERIOD_S = 0.5


def _restart_timer(timer: Any) -> bool:
    """Start the next period. Return False if an earlier callback destroyed `timer`."""
    with suppress(InvalidHandle), timer.handle:
        timer.handle.call_timer()
        return True
    return False


def _take_message(subscription: Any) -> Any:
    """Return the oldest message, or None if there is none or `subscription` was destroyed."""
    with suppress(InvalidHandle), subscription.handle:
        taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        return None if taken is None else taken[0]


class BatchExecutor(SingleThreadedExecutor):  # type: ignore[misc]  # rclpy has no type stubs.
    """Waits on timers and subscriptions only. The base class polls QoS events and services."""

    def __init__(self) -> None:
        super().__init__()
        self._wait_set: Any = None
        self._wait_set_size, self._next_poll_s = (0, 0), 0.0

    def can_execute(self, entity: Any) -> bool:
        """Hide timers and subscriptions from the base class."""
        return not isinstance(entity, Subscription | Timer) and super().can_execute(entity)

    def spin_once(self, timeout_sec: float) -> int:
        """Wait up to `timeout_sec`, call each ready timer and subscription, and return their count.

        Timers run first. A subscription takes one message per call, so none can starve another.
        """
        if (now_s := time.monotonic()) >= self._next_poll_s:
            self._next_poll_s = now_s + _EVENT_POLL_PERIOD_S
            super().spin_once(0)
        timers, subscriptions = self._wait_until_ready(max(timeout_sec, 0))
        for timer in timers:
            if _restart_timer(timer):
                timer.callback()
        for subscription in subscriptions:
            if (message := _take_message(subscription)) is not None:
                subscription.callback(message)
        return len(timers) + len(subscriptions)

    def _wait_until_ready(self, timeout_s: float) -> tuple[list[Any], list[Any]]:
        """Return the ready timers and subscriptions, in the order of their creation."""
        nodes = self.get_nodes()
        timers = [timer for node in nodes for timer in node.timers]
        subscriptions = [subscription for node in nodes for subscription in node.subscriptions]
        if not (timers or subscriptions):  # rcl rejects an empty wait set.
            time.sleep(timeout_s)
            return [], []
        if (size := (len(timers), len(subscriptions))) != self._wait_set_size:
            # The counts of subscriptions, guard conditions, timers, clients, services and events.
            counts = len(subscriptions), 0, len(timers), 0, 0, 0
            self._wait_set = rclpy_implementation.WaitSet(*counts, self.context.handle)
            self._wait_set_size = size
        wait_set = self._wait_set
        wait_set.clear_entities()
        for timer in timers:
            wait_set.add_timer(timer.handle)
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        wait_set.wait(round(timeout_s * 1e9))
        return (
            [timer for timer in timers if timer.is_ready()],
            [item for i, item in enumerate(subscriptions) if wait_set.is_ready("subscription", i)],
        )
