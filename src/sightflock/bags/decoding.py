"""Message deserialization, using the type definitions embedded in the bag."""

import struct
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from typing import Any

import zstandard
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.base import TypesysError

from sightflock.bags.storage import Channel, decompress_message
from sightflock.geometry.timeline import get_stamp_s
from sightflock.utils.errors import SightflockError

_IDL_SEPARATOR = "=" * 80 + "\nIDL: "
_LITTLE_ENDIAN_CDR, _STAMP = b"\x00\x01", struct.Struct("<4xiI")
_POSE_FIELDS = {
    "geometry_msgs/msg/PoseStamped": lambda message: message.pose,
    "geometry_msgs/msg/PoseWithCovarianceStamped": lambda message: message.pose.pose,
    "nav_msgs/msg/Odometry": lambda message: message.pose.pose,
}
_TRANSFORM, _TRANSFORMS = "geometry_msgs/msg/TransformStamped", "tf2_msgs/msg/TFMessage"
POSE_TYPES = (*_POSE_FIELDS, _TRANSFORM, _TRANSFORMS)
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = ("sensor_msgs/msg/Image", COMPRESSED_IMAGE)
PX4_ODOMETRY = "px4_msgs/msg/VehicleOdometry"


def get_type_name(channel: Channel) -> str:
    """Return the message type in ROS 2 form, `package/msg/Type`."""
    return channel.type.replace("/", "/msg/") if channel.type.count("/") == 1 else channel.type


@cache
def _create_decoder(name: str, definition: str, ros1: bool) -> Callable[[bytes], Any] | None:
    store = get_typestore(Stores.EMPTY if definition else Stores.ROS2_HUMBLE)
    try:
        if definition.startswith(_IDL_SEPARATOR):
            for part in definition.split(_IDL_SEPARATOR)[1:]:
                store.register(get_types_from_idl(part.split("\n", 1)[1]))
        elif definition:
            store.register(get_types_from_msg(definition, name))
        store.get_msgdef(name)
    except (TypesysError, KeyError):
        return None
    return partial(store.deserialize_ros1 if ros1 else store.deserialize_cdr, typename=name)


@cache
def _read_odometry_definition() -> str:
    path = files("sightflock") / "ros/px4/px4_subset/msg/VehicleOdometry.msg"
    return path.read_text("utf-8")


def _get_decoder(channel: Channel) -> Callable[[bytes], Any] | None:
    """Use the bundled definition for PX4's odometry if the bag has none, as in Humble's sqlite3.

    On the unversioned topic its layout is the same from PX4 1.14 to 1.18, and PX4 gives a changed
    layout a `_vN` suffix. The decoder rejects the older layout by its size.
    """
    name, definition = get_type_name(channel), channel.definition
    if not definition and name == PX4_ODOMETRY and channel.topic.endswith("/vehicle_odometry"):
        definition = _read_odometry_definition()
    return _create_decoder(name, definition, channel.ros1)


def is_decodable(channel: Channel) -> bool:
    return _get_decoder(channel) is not None


def decode_message(channel: Channel, data: bytes) -> Any:
    decoder = _get_decoder(channel)
    try:
        if decoder:
            return decoder(decompress_message(channel, data))
    except (SerdeError, AssertionError, zstandard.ZstdError):
        pass
    raise SightflockError(f"a message on {channel.topic} is damaged, or its type is undefined")


def peek_stamp_s(channel: Channel, data: bytes) -> float:
    """Return a leading header's stamp without deserializing; NaN if the encoding prevents it."""
    if len(data) < _STAMP.size or not (channel.ros1 or data.startswith(_LITTLE_ENDIAN_CDR)):
        return float("nan")
    seconds, nanoseconds = _STAMP.unpack_from(data)  # After ROS 1's seq, or CDR's preamble.
    return float(seconds + nanoseconds * 1e-9)


def decode_poses(channel: Channel, data: bytes) -> Iterator[tuple[str, str, tuple[float, ...]]]:
    """Yield (body, frame id, (t, x, y, z, qw, qx, qy, qz)). A /tf body is /tf/CHILD_FRAME."""
    name, message = get_type_name(channel), decode_message(channel, data)
    for stamped in message.transforms if name == _TRANSFORMS else [message]:
        if name in _POSE_FIELDS:
            pose = _POSE_FIELDS[name](stamped)
            xyz, quat = pose.position, pose.orientation
        else:
            xyz, quat = stamped.transform.translation, stamped.transform.rotation
        child = f"/{stamped.child_frame_id.strip('/')}" if name == _TRANSFORMS else ""
        row = get_stamp_s(stamped), xyz.x, xyz.y, xyz.z, quat.w, quat.x, quat.y, quat.z
        yield channel.topic + child, stamped.header.frame_id.strip("/"), row
