"""Relays simulated drones' radio packets between topics, with range, loss and delay."""

from collections import deque
from functools import partial
from typing import Any

import numpy as np
from std_msgs.msg import UInt8MultiArray

from sightflock import topics
from sightflock.control.radio_protocol import MAX_MESSAGES, make_message_dtype
from sightflock.flocking.observation import RaggedIndex
from sightflock.ros.interfaces import conversions
from sightflock.settings import RadioSettings
from sightflock.sim.neighbor_search import find_neighbors_in_range
from sightflock.sim.radio_channel import PacketLossModel
from sightflock.sim.sitl.session import SitlSession


class RadioBridge:
    def __init__(
        self, node: Any, sitl: SitlSession, radio: RadioSettings, shape: tuple[int, ...], seed: int
    ) -> None:
        self._session, self._radio, self._dtype = sitl, radio, make_message_dtype(shape)
        self._loss_model = PacketLossModel(radio.loss, [seed])
        self._in_transit: deque[tuple[float, int, bytes]] = deque()
        self._receivers, rx_qos = [], conversions.make_best_effort_qos(MAX_MESSAGES)
        for drone in range(len(sitl.backend.position_enu_m)):
            namespace, on_sent = topics.get_namespace(drone), partial(self._on_sent, drone)
            tx_topic, rx_topic = f"{namespace}/{topics.RADIO_OUT}", f"{namespace}/{topics.RADIO_IN}"
            node.create_subscription(UInt8MultiArray, tx_topic, on_sent, conversions.RECEIVE_QOS)
            self._receivers.append(node.create_publisher(UInt8MultiArray, rx_topic, rx_qos))

    def _on_sent(self, drone: int, message: Any) -> None:
        session, payload = self._session, bytearray(message.data)
        if len(payload) == self._dtype.itemsize:
            values, rows = np.frombuffer(payload, self._dtype)["values"], slice(drone, drone + 1)
            values[:] = session.injector.corrupt_messages(session.flocking_time_s, values, rows)
        self._in_transit.append((session.now_s + self._radio.delay_s, drone, bytes(payload)))

    def deliver_packets(self) -> None:
        """Deliver the packets that were due before this tick, in time for the next policy step."""
        session, due_packets = self._session, []
        while self._in_transit and self._in_transit[0][0] < session.now_s - 1e-6:
            due_packets.append(self._in_transit.popleft()[1:])
        if not due_packets:
            return
        active = ~session.injector.is_failed(session.flocking_time_s, "lost")
        positions_m = session.backend.position_enu_m[None]
        counts, senders = find_neighbors_in_range(positions_m, active, self._radio.range_m)
        received, senders = self._loss_model.filter_packets(RaggedIndex(counts), senders)
        senders_by_receiver = np.split(senders, np.cumsum(received.counts))
        for receiver, reachable in zip(self._receivers, senders_by_receiver, strict=False):
            for sender, payload in due_packets:
                if sender in reachable:
                    receiver.publish(conversions.make_bytes_message(payload))
