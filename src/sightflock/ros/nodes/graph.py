"""Detected neighbors and radio messages to a correction of the policy's velocity."""

from typing import Any

import numpy as np
from geometry_msgs.msg import TwistStamped
from std_msgs.msg import UInt8MultiArray

from sightflock import topics
from sightflock.control.graph_corrector import GraphVelocityCorrector
from sightflock.control.radio_protocol import MAX_MESSAGES, RadioReceiver
from sightflock.flocking.environments import QUADROTOR
from sightflock.flocking.observation import make_empty_inbox
from sightflock.geometry.rotations import to_world
from sightflock.policy.graph_loading import find_controller
from sightflock.policy.interface import Decision
from sightflock.ros.interfaces import conversions
from sightflock.ros.interfaces.conversions import SEND_QOS, SITE_FRAME, make_best_effort_qos
from sightflock.ros.interfaces.diagnostics import start_health_publisher
from sightflock.ros.interfaces.parameters import GraphParameters, Spin, read_parameters
from sightflock.ros.interfaces.policy_output import PolicyOutputSubscriber
from sightflock.ros.px4.client import EgoMotionSubscriber
from sightflock.utils.arrays import Floats

_MIN_PERIOD_S = 0.75 * QUADROTOR.step_s  # The expert publishes at twice this step rate.


class GraphNode:
    """Optional for the pilot. It has no real-time priority, as radio traffic can flood it."""

    def __init__(self, node: Any) -> None:
        params = read_parameters(node, GraphParameters)
        settings, controller = params.load_settings(), find_controller(params.graph, QUADROTOR)()
        self._corrector, self._stepped_s = GraphVelocityCorrector(controller, settings), -np.inf
        shape, max_age_s = controller.message_shape, settings.radio.max_age_s
        self._receiver = RadioReceiver(shape, max_age_s, has_echo=not params.bridged)
        self._motion = EgoMotionSubscriber(node, params.px4_namespace)
        self._correction = node.create_publisher(TwistStamped, topics.CORRECTION, SEND_QOS)
        tx_topic = topics.RADIO_OUT if params.bridged else topics.RADIO
        rx_topic = topics.RADIO_IN if params.bridged else topics.RADIO
        self._radio = node.create_publisher(UInt8MultiArray, tx_topic, make_best_effort_qos(1))
        rx_qos = make_best_effort_qos(MAX_MESSAGES)
        node.create_subscription(UInt8MultiArray, rx_topic, self._on_packet, rx_qos)
        PolicyOutputSubscriber(node, self._on_policy_output, expert=params.follow_expert)
        start_health_publisher(node, lambda: (None, self.get_message_counts()))

    def get_message_counts(self) -> dict[str, str]:
        return {name: str(count) for name, count in self._receiver.counts.items()}

    def _on_packet(self, message: Any) -> None:
        self._receiver.enqueue_payload(bytes(message.data))

    def _on_policy_output(self, time_s: float, output: Decision) -> None:
        if abs(time_s - self._stepped_s) >= _MIN_PERIOD_S:
            self._stepped_s, correction_enu_m_s = time_s, self._compute_correction(time_s, output)
            stamp = conversions.make_stamp(time_s)
            message = conversions.make_velocity_message(stamp, correction_enu_m_s, SITE_FRAME)
            self._correction.publish(message)

    def _compute_correction(self, time_s: float, output: Decision) -> Floats:
        motion, uses_radio = self._motion.get_motion(time_s), self._corrector.controller.uses_radio
        vectors_flu = np.vstack([output.velocity, output.neighbours])
        if motion is None or not np.isfinite(vectors_flu).all():  # The pilot brakes on these.
            return np.zeros(3)
        vectors_enu = to_world(motion.attitude, vectors_flu)[None]
        received = self._receiver.drain_queue(time_s) if uses_radio else make_empty_inbox(1)
        [correction_enu_m_s], [message] = self._corrector.step(
            time_s, vectors_enu[:, 0], vectors_enu[:, 1:], motion.velocity_enu_m_s[None], received
        )
        if uses_radio:
            payload = self._receiver.pack_message(time_s, message)
            self._radio.publish(conversions.make_bytes_message(payload))
        return np.asarray(correction_enu_m_s)


def run(node: Any, spin: Spin) -> None:
    graph = GraphNode(node)
    try:
        while True:
            spin()
    finally:
        counts = (f"{name}={count}" for name, count in graph.get_message_counts().items())
        node.get_logger().info(f"messages: {' '.join(counts)}")
