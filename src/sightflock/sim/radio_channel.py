"""The simulated inter-drone radio: packet loss and latency."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from sightflock.flocking.observation import Inbox, RaggedIndex, make_empty_inbox
from sightflock.settings import RadioSettings
from sightflock.sim.scenario.definition import RandomStream
from sightflock.utils.arrays import Floats, Ints, Mask


def drop_packets(edges: RaggedIndex, senders: Ints, mask: Mask) -> tuple[RaggedIndex, Ints]:
    """Return the edges, grouped by receiver, and their senders where `mask` is true."""
    receivers = np.repeat(np.arange(len(edges.counts)), edges.counts)
    return RaggedIndex(np.bincount(receivers[mask], minlength=len(edges.counts))), senders[mask]


class PacketLossModel:
    """Bernoulli loss with one RNG per flock, so that a flight is independent of its batch."""

    def __init__(self, loss: float, seeds: Sequence[int]) -> None:
        self._loss = loss
        self._rngs = [RandomStream.RADIO.create_rng(seed) for seed in seeds] if loss else []

    def filter_packets(self, edges: RaggedIndex, senders: Ints) -> tuple[RaggedIndex, Ints]:
        if not self._loss:
            return edges, senders
        counts = edges.counts.reshape(len(self._rngs), -1).sum(axis=1)
        samples = [rng.random(count) for rng, count in zip(self._rngs, counts, strict=True)]
        return drop_packets(edges, senders, np.concatenate(samples) >= self._loss)


class RadioChannel:
    """A lossy delay line for the messages of a batch of flocks."""

    def __init__(self, radio: RadioSettings, step_s: float, seeds: Sequence[int]) -> None:
        self._delay_steps = round(radio.delay_s / step_s)
        stale = (self._delay_steps + 1) * step_s > radio.max_age_s + 1e-6
        self._loss_model = PacketLossModel(1.0 if stale else radio.loss, seeds)
        self._in_transit: deque[Floats] = deque()

    def send_messages(self, messages: Floats) -> None:
        if messages.size:
            self._in_transit.append(messages)

    def receive_messages(
        self, edges: RaggedIndex, senders: Ints, message_shape: tuple[int, ...]
    ) -> Inbox:
        """Return the messages that are due. `edges` and `senders` are the pairs now in range."""
        if len(self._in_transit) <= self._delay_steps:
            return make_empty_inbox(len(edges.counts), message_shape)
        received, senders = self._loss_model.filter_packets(edges, senders)
        return Inbox(received, self._in_transit.popleft().take(senders, axis=0))
