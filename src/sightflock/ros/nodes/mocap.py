"""Motion capture to PX4's estimator, in its own process so that PX4 can land without a pilot."""

from typing import Any

from sightflock.pilot.vehicle import Pose
from sightflock.ros.interfaces.conversions import get_clock_s
from sightflock.ros.interfaces.diagnostics import Health, start_health_publisher
from sightflock.ros.interfaces.mocap_client import subscribe_to_pose
from sightflock.ros.interfaces.parameters import DroneParameters, Spin, read_parameters
from sightflock.ros.interfaces.scheduling import Priority, set_realtime_priority
from sightflock.ros.px4.client import VisualOdometryPublisher

_MAX_AGE_S = 0.15  # PX4 treats every pose as current, so older ones are dropped.
_MIN_PERIOD_S = 0.019  # PX4 expects 30 to 50 Hz.
_STALE_FAULT = f"pose latency exceeds {_MAX_AGE_S} s: check the network and clock synchronization"


class MocapNode:
    def __init__(self, node: Any) -> None:
        params = read_parameters(node, DroneParameters)
        self._publisher = VisualOdometryPublisher(node, params.px4_namespace)
        self._node, self._sent_s, self._is_stale = node, float("-inf"), False
        self._filter = subscribe_to_pose(node, params.load_settings(), params.drone, self._on_pose)
        start_health_publisher(node, self._get_health)

    def _get_health(self) -> Health:
        return self._filter.rejection_reason or (_STALE_FAULT if self._is_stale else None), {}

    def _on_pose(self, pose: Pose) -> None:
        self._is_stale = abs(get_clock_s(self._node) - pose.time_s) > _MAX_AGE_S
        if not self._is_stale and abs(pose.time_s - self._sent_s) >= _MIN_PERIOD_S:
            self._sent_s = pose.time_s
            self._publisher.send_pose(pose)


def run(node: Any, spin: Spin) -> None:
    MocapNode(node)
    set_realtime_priority(node, Priority.MOCAP)
    while True:
        spin()
