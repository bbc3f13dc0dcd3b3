"""Records a simulated flight as a bag. The clock waits for it, so no message is lost."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from geometry_msgs.msg import PoseStamped, TwistStamped
from px4_msgs.msg import VehicleOdometry
from rclpy.executors import SingleThreadedExecutor
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from sensor_msgs.msg import Image

from sightflock import topics
from sightflock.geometry.cubemap import FACES
from sightflock.ros.interfaces.conversions import make_best_effort_qos
from sightflock.ros.px4.client import get_odometry_topic
from sightflock.ros.runtime import create_node
from sightflock.settings import Settings

_ODOMETRY = "px4_msgs/msg/VehicleOdometry"
_RECORDER_QOS = make_best_effort_qos(50)


def _make_message_definition(msg_type: Any) -> str:
    """Return the `.msg` text of a type without nested messages, so readers need no px4_msgs."""
    text = "".join(f"{cls} {name}\n" for name, cls in msg_type.get_fields_and_field_types().items())
    return re.sub(r"(?m)^double\b", "float64", re.sub(r"(?m)^float\b", "float32", text))


class BagRecorder:
    def __init__(
        self, path: Path, drone_count: int, settings: Settings, get_time_s: Callable[[], float]
    ) -> None:
        self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._get_time_s, self._written_count = get_time_s, 0
        self._node = create_node("recorder", use_global_arguments=False)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        store = get_typestore(Stores.ROS2_HUMBLE)
        store.register(get_types_from_msg(_make_message_definition(VehicleOdometry), _ODOMETRY))
        for drone in range(drone_count):
            image_topics = topics.get_camera_topics(settings, drone, list(FACES)).values()
            msg_types = dict.fromkeys(image_topics, Image) | {
                topics.get_pose_topic(settings, drone): PoseStamped,
                f"{topics.get_namespace(drone)}/{topics.VELOCITY}": TwistStamped,
                get_odometry_topic(topics.get_sitl_namespace(drone)): VehicleOdometry,
            }
            for topic, msg_type in msg_types.items():
                name = f"{msg_type.__module__.split('.')[0]}/msg/{msg_type.__name__}"
                connection = self._writer.add_connection(topic, name, typestore=store)
                write = partial(self._write_message, connection)
                self._node.create_subscription(msg_type, topic, write, _RECORDER_QOS, raw=True)

    def _write_message(self, connection: Any, data: bytes) -> None:
        self._writer.write(connection, round(self._get_time_s() * 1e9), data)
        self._written_count += 1

    def drain_messages(self) -> None:
        previous_count = None
        while previous_count != self._written_count:
            previous_count = self._written_count
            self._executor.spin_once(0)

    def close(self) -> None:
        self._writer.close()
