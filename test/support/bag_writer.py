"""Bags of a simulated flight, written by `rosbags` in all of its storage formats."""

from functools import cache

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_runs
from sightflock.geometry.cubemap import FACES, split_faces
from sightflock.geometry.rotations import quaternion_from_attitude
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import Scenario

START_S = 1_700_000_000
CAMERA_TOPIC, POSE_TOPIC = "/drone{drone}/camera/{face}/image_raw", "/drone{drone}/mocap/pose"


@cache
def simulate_flight():
    scenario = Scenario(drones=3, duration_s=5.9)
    scenes = tuple(find_scenes("hall"))
    config = ExperimentConfig(
        "migrate", scenario, Settings(), parse_policy("expert"), scenes, 70_003
    )
    [flight], renderer = fly_runs(config), config.create_renderer(0)
    return flight, list(map(renderer.render, flight.position_enu_m, flight.attitude))


def generate_messages(
    ros1=False, cameras=(0, 1, 2), tracked=(0, 1, 2), camera=CAMERA_TOPIC, pose=POSE_TOPIC
):
    """Yield (topic, log time, message). Pose stamps are offset from image stamps."""
    types, (flight, strips) = load_typestore(ros1).types, simulate_flight()

    def make_header(time_s):
        stamp = types["builtin_interfaces/msg/Time"](*divmod(round(time_s * 1e9), 10**9))
        return types["std_msgs/msg/Header"](*[0] * ros1, stamp, "map")

    for tick, tick_strips in enumerate(strips):
        time_s = START_S + tick / 10
        for offset in (-0.3, 0.2) if 0 < tick < len(strips) - 1 else (0,):
            other, stamp_s = tick + int(np.sign(offset)), time_s + offset / 10
            for drone in tracked:
                start, end = flight.position_enu_m[[tick, other], drone]
                w, *xyz = quaternion_from_attitude(flight.attitude[tick, drone].astype(float))
                body_pose = types["geometry_msgs/msg/Pose"](
                    types["geometry_msgs/msg/Point"](
                        *start + abs(offset) * (end - start) + 1e-5 * offset
                    ),
                    types["geometry_msgs/msg/Quaternion"](*xyz, w),
                )
                stamped = types["geometry_msgs/msg/PoseStamped"](make_header(stamp_s), body_pose)
                yield pose.format(drone=drone), time_s, stamped
        for drone in cameras:
            for face, pixels in zip(FACES, split_faces(tick_strips[drone]), strict=True):
                if camera.endswith("compressed"):
                    png = cv2.imencode(".png", pixels)[1].ravel()
                    image = types["sensor_msgs/msg/CompressedImage"](
                        make_header(time_s), "png", png
                    )
                else:
                    layout = 128, 128, "mono8", 0, 128, pixels.ravel()
                    image = types["sensor_msgs/msg/Image"](make_header(time_s), *layout)
                yield camera.format(drone=drone, face=face), time_s, image


@cache
def load_typestore(ros1):
    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)


def write_bag(path, stream, kind="mcap", compression=None):
    store, connections = load_typestore(kind == "ros1"), {}
    if kind == "ros1":
        writer, serialize = rosbag1.Writer(path), store.serialize_ros1
        if compression:
            writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    else:
        storage = rosbag2.StoragePlugin[kind.upper()]
        writer = rosbag2.Writer(path, version=8, storage_plugin=storage)
        serialize = store.serialize_cdr
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    with writer:
        for topic, time_s, message in stream:
            name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=store)
            writer.write(connections[topic], round(time_s * 1e9), serialize(message, name))
    return path
