"""Subscribes to motion capture, and passes on the poses that `PoseFilter` accepts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped

from sightflock import topics
from sightflock.geometry.timeline import get_stamp_s
from sightflock.mocap.pose_filter import PoseFilter
from sightflock.pilot.vehicle import Pose
from sightflock.ros.interfaces.conversions import RECEIVE_QOS, read_vector
from sightflock.settings import Settings


def subscribe_to_pose(
    node: Any, settings: Settings, drone: int, on_pose: Callable[[Pose], None]
) -> PoseFilter:
    pose_filter, topic = PoseFilter(settings), topics.get_pose_topic(settings, drone)

    def on_message(message: Any) -> None:
        position, rotation = read_vector(message.pose.position), message.pose.orientation
        wxyz = np.array([rotation.w, rotation.x, rotation.y, rotation.z])
        if pose := pose_filter.filter_pose(get_stamp_s(message), position, wxyz):
            on_pose(pose)

    node.create_subscription(PoseStamped, topic, on_message, RECEIVE_QOS)
    return pose_filter
