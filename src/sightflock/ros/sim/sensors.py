"""Publishes a simulated drone's camera images and motion-capture pose."""

import time
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image

from sightflock import topics
from sightflock.geometry.cubemap import FACES
from sightflock.ros.interfaces import conversions
from sightflock.ros.interfaces.conversions import SEND_QOS, make_stamp
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats, Pixels

_MOCAP_NOISE_M = 2e-4


class SimulatedSensors:
    def __init__(self, node: Any, drone: int, settings: Settings, rng: np.random.Generator) -> None:
        self.cameras = {
            face: node.create_publisher(Image, topic, SEND_QOS)
            for face, topic in topics.get_camera_topics(settings, drone, list(FACES)).items()
        }
        pose_topic = topics.get_pose_topic(settings, drone)
        self._pose, self._rng = node.create_publisher(PoseStamped, pose_topic, SEND_QOS), rng

    def publish_images(self, time_s: float, faces: Pixels) -> float:
        """Publish the faces, and return the wall time just before the last one's `publish`."""
        for (name, camera), face in zip(self.cameras.items(), faces, strict=True):
            message = conversions.make_image_message(make_stamp(time_s), face, name)
            sent_s = time.time()
            camera.publish(message)
        return sent_s

    def publish_pose(self, time_s: float, position_enu_m: Floats, attitude: Floats) -> None:
        measured_m = self._rng.normal(position_enu_m, _MOCAP_NOISE_M)
        self._pose.publish(conversions.make_pose_message(make_stamp(time_s), measured_m, attitude))
