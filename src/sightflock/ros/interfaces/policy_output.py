"""A policy's output on ROS: one message per part, all with the strip's stamp."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import Point, Pose, PoseArray, TwistStamped
from sensor_msgs.msg import PointCloud2

from sightflock import topics
from sightflock.geometry.timeline import get_stamp_s
from sightflock.policy.interface import Decision
from sightflock.ros.interfaces import conversions
from sightflock.ros.interfaces.conversions import RECEIVE_QOS, SEND_QOS, read_vector
from sightflock.ros.interfaces.track_cloud import make_tracks_message, read_tracks
from sightflock.utils.arrays import Floats

_MAX_STAMPS = 8  # Exceeds the depth of RECEIVE_QOS, by which one topic can lag behind another.


def _read_points(message: Any) -> Floats:
    return np.array([read_vector(pose.position) for pose in message.poses]).reshape(-1, 3)


def _read_quality_fault(message: Any) -> str:
    """Return `Decision.doubt`. The level decides, so a fault without text is still a fault."""
    faults = [status for status in message.status if status.level != DiagnosticStatus.OK]
    return "; ".join(status.message or "the policy gave no cause" for status in faults)


# Topic, message type and reader of each part, in the order of the fields of `Decision`.
_Parts = list[tuple[str, Any, Callable[[Any], Any]]]
_POLICY_PARTS: _Parts = [
    (topics.VELOCITY, TwistStamped, lambda message: read_vector(message.twist.linear)),
    (topics.NEIGHBORS, PoseArray, _read_points),
    (topics.OBSTACLES, PoseArray, _read_points),
    (topics.QUALITY_FAULT, DiagnosticArray, _read_quality_fault),
]
_EXPERT_PARTS: _Parts = [
    (topics.EXPERT_VELOCITY, TwistStamped, lambda message: read_vector(message.twist.linear)),
    (topics.EXPERT_NEIGHBORS, PoseArray, _read_points),
]


class PolicyOutputPublisher:
    """Publishes every part for every strip, so that a lost message never reads as "all clear"."""

    def __init__(self, node: Any, expert: bool = False) -> None:
        parts = _EXPERT_PARTS if expert else _POLICY_PARTS
        self._publishers = [node.create_publisher(cls, topic, SEND_QOS) for topic, cls, _ in parts]
        self._tracks = (
            None if expert else node.create_publisher(PointCloud2, topics.TRACKS, SEND_QOS)
        )

    def publish_output(self, stamp: Any, output: Decision) -> None:
        messages = [velocity := conversions.make_velocity_message(stamp, output.velocity)]
        if self._tracks and output.tracks:  # First, as a subscriber does not wait for it.
            self._tracks.publish(
                make_tracks_message(velocity.header, output.neighbours, output.tracks)
            )
        for points_m in (output.neighbours, output.obstacles):
            poses = [Pose(position=Point(x=x, y=y, z=z)) for x, y, z in points_m.tolist()]
            messages.append(PoseArray(header=velocity.header, poses=poses))
        level = DiagnosticStatus.ERROR if output.doubt else DiagnosticStatus.OK
        status = DiagnosticStatus(level=level, message=output.doubt)
        messages.append(DiagnosticArray(header=velocity.header, status=[status]))
        for publisher, message in zip(self._publishers, messages, strict=False):
            publisher.publish(message)


class PolicyOutputSubscriber:
    """Calls `on_output(stamp_s, output)` once per stamp, when all of its parts have arrived.

    The tracks are optional: an output has them if they arrived before its last part, and are valid.
    """

    def __init__(
        self,
        node: Any,
        on_output: Callable[[float, Decision], None],
        namespace: str = "",
        expert: bool = False,
    ) -> None:
        self._on_output, self._parts = on_output, _EXPERT_PARTS if expert else _POLICY_PARTS
        # Messages by stamp and part index. A complete entry stays, to reject duplicates.
        self._received: dict[float, dict[int, Any]] = {}
        self._track_messages: deque[Any] = deque(maxlen=_MAX_STAMPS)
        prefix = namespace and f"{namespace}/"
        if not expert:  # The executor calls subscriptions in the order of their creation.
            node.create_subscription(
                PointCloud2, prefix + topics.TRACKS, self._on_tracks, RECEIVE_QOS
            )
        for index, (topic, cls, _) in enumerate(self._parts):
            node.create_subscription(
                cls, prefix + topic, partial(self._on_part, index), RECEIVE_QOS
            )

    def _on_tracks(self, message: Any) -> None:
        self._track_messages.append(message)

    def _on_part(self, index: int, message: Any) -> None:
        messages = self._received.setdefault(stamp_s := get_stamp_s(message), {})
        if len(self._received) > _MAX_STAMPS:  # Evict by arrival, as a clock can jump backward.
            del self._received[next(iter(self._received))]
        if index not in messages:
            messages[index] = message
            if len(messages) == len(self._parts):
                output = Decision(*(read(messages[i]) for i, (*_, read) in enumerate(self._parts)))
                clouds = (m for m in reversed(self._track_messages) if get_stamp_s(m) == stamp_s)
                if cloud := next(clouds, None):
                    output = replace(output, tracks=read_tracks(cloud, output.neighbours))
                self._on_output(stamp_s, output)
