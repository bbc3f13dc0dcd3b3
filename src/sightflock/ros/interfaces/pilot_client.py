"""The operator's client of one pilot's topics."""

import time
from collections.abc import Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Point
from std_msgs.msg import String

from sightflock import topics
from sightflock.geometry.timeline import get_stamp_s
from sightflock.pilot.operator_commands import FlightState, OperatorCommand, PilotStatus
from sightflock.ros.interfaces.conversions import RECEIVE_QOS, SEND_QOS
from sightflock.ros.interfaces.diagnostics import parse_health

NO_RESPONSE = "its pilot does not respond: start its nodes, or check ROS_DOMAIN_ID and the network"


class PilotClient:
    def __init__(self, node: Any, drone: int) -> None:
        self.status = PilotStatus(FlightState.WAITING, NO_RESPONSE)
        self.values: Mapping[str, str] = {}
        self.stamp_s = 0.0  # The last status's stamp, on the pilot's clock.
        self.received_s = float("-inf")  # Its arrival, on the local monotonic clock.
        namespace = topics.get_namespace(drone)
        self._commands = node.create_publisher(String, f"{namespace}/{topics.COMMAND}", SEND_QOS)
        self._goals = node.create_publisher(Point, f"{namespace}/{topics.GOAL}", SEND_QOS)
        status_topic = f"{namespace}/{topics.STATUS}"
        node.create_subscription(DiagnosticArray, status_topic, self._on_status, RECEIVE_QOS)

    def _on_status(self, message: Any) -> None:
        reason, self.values = parse_health(message.status[0])
        self.status = PilotStatus(FlightState(self.values["phase"]), reason)
        self.stamp_s, self.received_s = get_stamp_s(message), time.monotonic()

    def get_floats(self, name: str) -> list[float]:
        return [float(part) for part in self.values.get(name, "").split()]

    def send_command(self, command: OperatorCommand) -> None:
        self._commands.publish(String(data=command.value))

    def set_goal(self, goal_enu_m: list[float]) -> None:
        self._goals.publish(Point(**dict(zip("xyz", goal_enu_m, strict=True))))
