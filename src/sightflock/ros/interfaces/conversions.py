"""QoS profiles, and standard messages to and from arrays."""

import array
from collections.abc import Callable
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.clock import Clock, ClockType
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image
from std_msgs.msg import Header, UInt8MultiArray

from sightflock.geometry.rotations import quaternion_from_attitude
from sightflock.utils.arrays import Floats, Pixels

BODY_FRAME, SITE_FRAME = "base_link", "map"


def make_best_effort_qos(depth: int) -> Any:
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


# Reliable publishers and best-effort subscribers are compatible with any QoS at the other end.
# Only the radio also publishes best-effort: a lost packet is not worth retransmitting.
SEND_QOS = QoSProfile(depth=2)
RECEIVE_QOS = make_best_effort_qos(5)
RECEIVE_LATEST_QOS = make_best_effort_qos(1)  # A slow subscriber skips to the newest image.


def make_stamp(time_s: float) -> Any:
    seconds, nanoseconds = divmod(round(time_s * 1e9), 10**9)
    return Time(sec=seconds, nanosec=nanoseconds)


def get_clock_s(node: Any) -> float:
    """Return the time on the node's ROS clock, which message stamps use."""
    return float(node.get_clock().now().nanoseconds * 1e-9)


def create_steady_timer(node: Any, period_s: float, callback: Callable[[], None]) -> None:
    node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def read_vector(field: Any) -> Floats:
    return np.array([field.x, field.y, field.z])


def write_vector(field: Any, vector: Floats) -> None:
    field.x, field.y, field.z = vector.tolist()


def make_image_message(stamp: Any, pixels: Pixels, frame: str = BODY_FRAME) -> Any:
    (height, width), header = pixels.shape, Header(stamp=stamp, frame_id=frame)
    data = array.array("B", pixels.tobytes())  # rclpy validates any other type byte by byte.
    return Image(header=header, height=height, width=width, step=width, encoding="mono8", data=data)


def make_pose_message(stamp: Any, position_enu_m: Floats, attitude: Floats) -> Any:
    message = PoseStamped(header=Header(stamp=stamp, frame_id=SITE_FRAME))
    write_vector(message.pose.position, position_enu_m)
    rotation = message.pose.orientation
    rotation.w, rotation.x, rotation.y, rotation.z = quaternion_from_attitude(attitude).tolist()
    return message


def make_velocity_message(stamp: Any, velocity_m_s: Floats, frame: str = BODY_FRAME) -> Any:
    message = TwistStamped(header=Header(stamp=stamp, frame_id=frame))
    write_vector(message.twist.linear, velocity_m_s)
    return message


def make_bytes_message(payload: bytes) -> Any:
    return UInt8MultiArray(data=array.array("B", payload))
