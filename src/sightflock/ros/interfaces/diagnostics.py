"""Node health on `/diagnostics`: its publisher and its subscriber."""

from collections.abc import Callable, Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from std_msgs.msg import Header

from sightflock import topics
from sightflock.ros.interfaces.conversions import create_steady_timer, make_best_effort_qos

PERIOD_S = 0.4

Health = tuple[str | None, Mapping[str, str]]  # The fault (None if healthy), and named metrics.


def make_health_message(node: Any, health: Health) -> Any:
    fault, values = health
    status = DiagnosticStatus(
        level=DiagnosticStatus.WARN if fault else DiagnosticStatus.OK,
        name=node.get_fully_qualified_name(),
        hardware_id=node.get_namespace(),
        message=fault or "",
        values=[KeyValue(key=key, value=value) for key, value in values.items()],
    )
    return DiagnosticArray(header=Header(stamp=node.get_clock().now().to_msg()), status=[status])


def parse_health(status: Any) -> Health:
    return status.message or None, {pair.key: pair.value for pair in status.values}


def start_health_publisher(node: Any, get_health: Callable[[], Health], log: bool = True) -> None:
    """Publish on the steady clock, so that a paused simulator is not taken for a dead node."""
    publisher, logged_fault = node.create_publisher(DiagnosticArray, topics.DIAGNOSTICS, 5), None

    def publish_status() -> None:
        nonlocal logged_fault
        fault, _ = health = get_health()
        publisher.publish(make_health_message(node, health))
        if log and fault != logged_fault:
            logged_fault = fault
            node.get_logger().info(fault or "fault cleared")

    create_steady_timer(node, PERIOD_S, publish_status)


class HealthSubscriber:
    def __init__(self, node: Any) -> None:
        self.nodes: dict[str, Health] = {}
        qos = make_best_effort_qos(200)
        node.create_subscription(DiagnosticArray, topics.DIAGNOSTICS, self._on_message, qos)

    def _on_message(self, message: Any) -> None:
        self.nodes.update({status.name: parse_health(status) for status in message.status})
