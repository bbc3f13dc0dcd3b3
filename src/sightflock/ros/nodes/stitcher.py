"""Camera images to one cube-map strip."""

import time
from functools import partial
from typing import Any

from sensor_msgs.msg import CompressedImage, Image

from sightflock import topics
from sightflock.camera.driver_monitor import DriverMonitor
from sightflock.camera.images import decode_compressed_image, decode_raw_image
from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.timeline import get_stamp_s
from sightflock.ros.interfaces import conversions
from sightflock.ros.interfaces.conversions import RECEIVE_LATEST_QOS, SEND_QOS, make_image_message
from sightflock.ros.interfaces.diagnostics import Health, start_health_publisher
from sightflock.ros.interfaces.parameters import DroneParameters, Spin, read_parameters
from sightflock.ros.interfaces.scheduling import Priority, set_realtime_priority
from sightflock.utils.errors import SightflockError

_DRIVER_CHECK_PERIOD_S = 1.0


class StitcherNode:
    def __init__(self, node: Any) -> None:
        params = read_parameters(node, DroneParameters)
        settings = params.load_settings()
        self._node, self._stitcher = node, Stitcher(settings.rig)
        self._strips = node.create_publisher(Image, topics.STRIP, SEND_QOS)
        node.get_logger().info(self._stitcher.remap.coverage)
        camera_topics = topics.get_camera_topics(settings, params.drone, self._stitcher.cameras)
        for name, topic in camera_topics.items():
            cls = CompressedImage if topic.endswith("/compressed") else Image
            node.create_subscription(cls, topic, partial(self._on_image, name), RECEIVE_LATEST_QOS)
        self._monitors = {
            name: DriverMonitor(camera, camera_topics[name].rpartition("/")[0], time.monotonic())
            for name, camera in settings.rig.cameras.items()
            if camera.uses_v4l2 and not params.use_sim_time  # A replay has no drivers.
        }
        if self._monitors:
            conversions.create_steady_timer(node, _DRIVER_CHECK_PERIOD_S, self._check_drivers)
        start_health_publisher(node, self._get_health)

    def _check_drivers(self) -> None:
        for name, monitor in self._monitors.items():
            if fault := monitor.check_driver(time.monotonic()):
                self._stitcher.reject_image(name, fault)

    def _on_image(self, name: str, message: Any) -> None:
        decode = decode_raw_image if isinstance(message, Image) else decode_compressed_image
        try:
            if monitor := self._monitors.get(name):
                monitor.record_image(time.monotonic())
            stitched = self._stitcher.add_image(name, get_stamp_s(message), decode(message))
        except SightflockError as error:
            self._stitcher.reject_image(name, str(error))
            return
        if stitched:
            self._strips.publish(
                make_image_message(conversions.make_stamp(stitched[0]), stitched[1])
            )

    def _get_health(self) -> Health:
        now_s = conversions.get_clock_s(self._node)
        return self._stitcher.describe_faults(now_s) or None, self._stitcher.describe_rates(now_s)


def run(node: Any, spin: Spin) -> None:
    StitcherNode(node)
    set_realtime_priority(node, Priority.STITCHER)
    while True:
        spin()
