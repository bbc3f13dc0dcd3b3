"""The strip to a body-frame velocity, neighbors, obstacles and an image-quality status."""

import time
from typing import Any

from sensor_msgs.msg import Image

from sightflock import topics
from sightflock.camera.images import decode_raw_image
from sightflock.geometry.timeline import get_stamp_s
from sightflock.policy.loading import create_policy, load_policy_file
from sightflock.ros.interfaces.conversions import RECEIVE_LATEST_QOS
from sightflock.ros.interfaces.diagnostics import Health, start_health_publisher
from sightflock.ros.interfaces.parameters import PolicyParameters, Spin, read_parameters
from sightflock.ros.interfaces.policy_output import PolicyOutputPublisher
from sightflock.ros.interfaces.scheduling import Priority, set_realtime_priority
from sightflock.ros.px4.client import EgoMotionSubscriber

_CPU_YIELD_S = 0.003  # The pilot may be waiting for this core.


class PolicyNode:
    def __init__(self, node: Any) -> None:
        params = read_parameters(node, PolicyParameters)
        settings = params.load_settings()
        file = load_policy_file(params.policy, settings.onboard.processor)
        self._policy = create_policy(file, settings, for_pilot=True)
        self._motion = EgoMotionSubscriber(node, params.px4_namespace)
        self._publisher = PolicyOutputPublisher(node)
        self._health: Health = None, {}
        node.create_subscription(Image, topics.STRIP, self._on_strip, RECEIVE_LATEST_QOS)
        start_health_publisher(node, lambda: self._health)

    def _on_strip(self, message: Any) -> None:
        start_s = time.perf_counter()
        motion = self._motion.get_motion(get_stamp_s(message))
        output = self._policy.step(decode_raw_image(message), motion)
        self._publisher.publish_output(message.header.stamp, output)
        metrics = {"decision": f"{(time.perf_counter() - start_s) * 1e3:.1f} ms"}
        metrics |= {name: str(len(getattr(output, name))) for name in ("neighbours", "obstacles")}
        self._health = output.doubt or None, metrics
        time.sleep(_CPU_YIELD_S)
        self._policy.run_deferred_work()


def run(node: Any, spin: Spin) -> None:
    PolicyNode(node)
    set_realtime_priority(node, Priority.POLICY)
    while True:
        spin()
