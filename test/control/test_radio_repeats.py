"""Repeated radio messages, from a faulty sender or from honest drones in the same state."""

import numpy as np
import pytest

from sightflock.control.graph_corrector import GraphVelocityCorrector
from sightflock.control.radio_protocol import MAX_MESSAGES, RadioReceiver
from sightflock.flocking.environments import QUADROTOR
from sightflock.flocking.observation import Inbox, RaggedIndex, make_empty_inbox
from sightflock.policy.graph_loading import find_controller
from sightflock.settings import Settings

SHAPE, MAX_AGE_S = (3, 3, 3), 0.35


def make_corrector(name):
    return GraphVelocityCorrector(find_controller(name, QUADROTOR)(), Settings())


def make_payload(time_s, value, shape=SHAPE):
    return RadioReceiver(shape, MAX_AGE_S).pack_message(time_s, np.full(shape, value))


def receive_payloads(payloads, shape=SHAPE):
    receiver = RadioReceiver(shape, MAX_AGE_S)
    for payload in payloads:
        receiver.enqueue_payload(payload)
    return receiver.drain_queue(5.1)


@pytest.mark.parametrize("name", ["graph", "resilient"])
@pytest.mark.parametrize("period_s", [0, 1e-4])
@pytest.mark.parametrize("repeat_count", [5, 32, 1000])
def test_repeats_have_the_effect_of_one_message(name, period_s, repeat_count):
    shape = make_corrector(name).controller.message_shape
    honest = [make_payload(5, index / 100, shape) for index in range(8)]
    repeats = [make_payload(5 + index * period_s, 0.3, shape) for index in range(repeat_count)]
    state = np.zeros((1, 3)), np.ones((1, 1, 3)), np.zeros((1, 3))
    expected, actual = (
        make_corrector(name).step(5.1, *state, receive_payloads(payloads, shape))
        for payloads in (honest + repeats[:1], honest + repeats)
    )
    np.testing.assert_equal(actual, expected)


def test_stale_copies_do_not_suppress_a_current_message():
    stale = [make_payload(time_s, 1) for time_s in (0, 99, np.nan)]
    assert len(receive_payloads([*stale, make_payload(5, 1), *stale * 100]).messages) == 1


def test_queue_is_bounded_under_a_flood_of_distinct_messages():
    inbox = receive_payloads(make_payload(5, value) for value in range(100) for _ in range(40))
    assert len(np.unique(inbox.messages)) == MAX_MESSAGES
    assert len(inbox.messages) <= MAX_MESSAGES**2


@pytest.mark.parametrize("name", ["graph", "resilient"])
@pytest.mark.parametrize("has_echo", [True, False])
def test_distributed_correctors_match_batch_with_identical_honest_messages(name, has_echo):
    batch, drones = make_corrector(name), [make_corrector(name) for _ in range(4)]
    shape = batch.controller.message_shape
    radios = [RadioReceiver(shape, MAX_AGE_S, has_echo) for _ in drones]
    velocity = np.array([[0, 0, 0]] * 3 + [[0.3, 0, 0]])  # Three drones hover.
    state = np.zeros((4, 3)), np.full((4, 1, 3), np.nan), velocity
    inbox, connected = make_empty_inbox(4, shape), ~np.eye(4, dtype=bool)
    for time_s in np.arange(6) / 10:
        batched, messages = batch.step(time_s, *state, inbox)
        inbox = Inbox(RaggedIndex(connected.sum(axis=1)), messages[connected.nonzero()[1]])
        payloads = []
        for index, (drone, radio) in enumerate(zip(drones, radios, strict=True)):
            inputs = (values[index, None] for values in state)
            [correction], [message] = drone.step(time_s, *inputs, radio.drain_queue(time_s))
            np.testing.assert_allclose(correction, batched[index], atol=1e-5)
            payloads.append(radio.pack_message(time_s, message))
        assert payloads[0] == payloads[1] == payloads[2]
        for receiver_index, sender_index in np.argwhere(connected | has_echo):
            radios[receiver_index].enqueue_payload(payloads[sender_index])
    assert abs(batched).max() > 1e-3
