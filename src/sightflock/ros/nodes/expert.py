"""Motion capture to the expert's output, and to a label for each recorded strip."""

from collections import deque
from contextlib import closing
from functools import partial
from typing import Any

from sensor_msgs.msg import Image

from sightflock import topics
from sightflock.camera.images import decode_raw_image
from sightflock.datasets.async_writer import BackgroundWriter
from sightflock.datasets.format import DatasetWriter, Sample
from sightflock.flocking.control_laws import find_control_law
from sightflock.geometry.timeline import get_stamp_s
from sightflock.mocap.labeler import Labeler
from sightflock.pilot.vehicle import Pose
from sightflock.policy.interface import Decision
from sightflock.ros.interfaces.conversions import RECEIVE_QOS, make_stamp
from sightflock.ros.interfaces.diagnostics import Health, start_health_publisher
from sightflock.ros.interfaces.mocap_client import subscribe_to_pose
from sightflock.ros.interfaces.parameters import ExpertParameters, Spin, read_parameters
from sightflock.ros.interfaces.policy_output import PolicyOutputPublisher
from sightflock.ros.interfaces.scheduling import Priority, set_realtime_priority
from sightflock.utils.paths import parse_path

_STRIP_QUEUE_SIZE = 3
_MIN_PERIOD_S = 0.045


class ExpertNode:
    """Needs no images, so a drone whose cameras fail can land on its output."""

    def __init__(self, node: Any) -> None:
        params = read_parameters(node, ExpertParameters)
        settings = params.load_settings()
        drones = dict.fromkeys((params.drone, *settings.site.drones))
        self._labeler = Labeler(len(drones), find_control_law(params.control_law), settings)
        self._publisher, self._published_s = PolicyOutputPublisher(node, expert=True), float("-inf")
        self._filters = {
            drone: subscribe_to_pose(node, settings, drone, partial(self._on_pose, body))
            for body, drone in enumerate(drones)
        }
        self._strips: deque[Any] = deque(maxlen=_STRIP_QUEUE_SIZE)
        self._dataset, self._received_count, self._recorded_count = None, 0, 0
        if params.dataset:
            writer = DatasetWriter(parse_path(params.dataset), settings.airframe.span_m)
            self._dataset = BackgroundWriter(writer)
            node.create_subscription(Image, topics.STRIP, self._on_strip, RECEIVE_QOS)
        start_health_publisher(node, self._get_health)

    def _on_pose(self, body: int, pose: Pose) -> None:
        self._labeler.add_pose(body, pose)
        time_s = self._labeler.complete_until_s
        is_due = abs(time_s - self._published_s) >= _MIN_PERIOD_S
        if is_due and (label := self._labeler.get_label(time_s)):
            self._published_s = time_s
            self._publisher.publish_output(make_stamp(time_s), Decision(*label[1:]))
        self._record_strips()

    def _on_strip(self, message: Any) -> None:
        self._strips.append(message)
        self._received_count += 1
        self._record_strips()

    def _record_strips(self) -> None:
        labeled_until_s = self._labeler.complete_until_s + 1e-6
        while self._strips and (time_s := get_stamp_s(self._strips[0])) <= labeled_until_s:
            strip = self._strips.popleft()
            if self._dataset and (label := self._labeler.get_label(time_s)):
                sample = Sample(time_s, decode_raw_image(strip), *label)
                self._recorded_count += self._dataset.submit_sample(sample)

    def _get_health(self) -> Health:
        faults, no_pose = [], "no pose: check mocap.pose_topic, or remove it from site.drones"
        for body, (drone, pose_filter) in enumerate(self._filters.items()):
            if pose_filter.rejection_reason or self._labeler.timed_out[body]:
                faults.append(f"drone {drone}: {pose_filter.rejection_reason or no_pose}")
        if self._dataset and self._dataset.error:
            faults.append(f"recording has stopped: {self._dataset.error}")
        recorded = f"{self._recorded_count} of {self._received_count} strips"
        return "; ".join(faults) or None, {"recorded": recorded}

    def close(self) -> None:
        if self._dataset:
            self._dataset.close()


def run(node: Any, spin: Spin) -> None:
    with closing(ExpertNode(node)):
        set_realtime_priority(node, Priority.EXPERT)
        while True:
            spin()
