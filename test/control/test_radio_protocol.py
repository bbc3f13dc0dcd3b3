"""A graph controller on a drone: its messages, its correction, and the pilot."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from closed_loop import ClosedLoopHarness
from sightflock.control.graph_corrector import GraphVelocityCorrector
from sightflock.control.radio_protocol import MAX_MESSAGES, RadioReceiver, make_message_dtype
from sightflock.flocking.control_laws import (
    compute_expert_velocity,
    compute_relative_positions,
    drop_empty_slots,
)
from sightflock.flocking.environments import QUADROTOR
from sightflock.flocking.observation import Inbox, RaggedIndex, make_empty_inbox
from sightflock.policy.graph_loading import find_controller
from sightflock.settings import Settings
from sightflock.sim.sitl.session import MissionStage

SETTINGS, SHAPE = Settings(), (3, 3, 3)


def make_payload(time_s=5.0, value=1.0, version=1):
    return np.array((version, time_s, np.full(SHAPE, value)), make_message_dtype(SHAPE)).tobytes()


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"", "malformed"),
        (make_payload()[:-1], "malformed"),
        (make_payload() + b"\0", "malformed"),
        (make_payload(version=2), "malformed"),
        (make_payload(time_s=4.5), "stale"),
        (make_payload(time_s=6), "stale"),
        (make_payload(time_s=np.nan), "not_finite"),
        (make_payload(value=np.nan), "not_finite"),
        (make_payload(value=-np.inf), "not_finite"),
        (make_payload(value=1e38), "not_finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_receiver_drops_and_counts_only_invalid_messages(payload, reason):
    receiver = RadioReceiver(SHAPE, 0.35)
    receiver.enqueue_payload(payload)
    receiver.enqueue_payload(make_payload(value=2))
    assert receiver.drain_queue(5.1).messages.tolist() == [np.full(SHAPE, 2).tolist()]
    assert +receiver.counts == {"heard": 1, reason: 1}
    assert not len(receiver.drain_queue(5.2).messages)


def test_receiver_ignores_echo_and_bounds_queue():
    receiver = RadioReceiver(SHAPE, 0.35)
    receiver.enqueue_payload(receiver.pack_message(5.0, np.ones(SHAPE)))
    for _ in range(1000):
        receiver.enqueue_payload(make_payload(value=3))
    assert len(receiver.drain_queue(5.1).messages) == MAX_MESSAGES
    assert receiver.counts["surplus"] == 1000 - MAX_MESSAGES


def make_corrector(name):
    return GraphVelocityCorrector(find_controller(name, QUADROTOR)(), SETTINGS)


@given(st.binary(min_size=108, max_size=108), st.sampled_from([0.0, 1e6]))
def test_correction_respects_limit_for_arbitrary_payload(values, speed):
    receiver, corrector = RadioReceiver(SHAPE, 0.35), make_corrector("resilient")
    for step in range(12):
        receiver.enqueue_payload(make_payload(step / 10)[:9] + values)
        state = np.zeros((1, 3)), np.ones((1, 1, 3)), np.full((1, 3), speed)
        correction, _ = corrector.step(step / 10, *state, receiver.drain_queue(step / 10))
        assert np.linalg.norm(correction) <= 1 + 1e-9


@pytest.mark.parametrize("name", ["graph", "resilient", "rule", "boids"])
def test_distributed_correctors_match_batched_output(name):
    rng, batch, drones = (
        np.random.default_rng(0),
        make_corrector(name),
        [make_corrector(name) for _ in range(9)],
    )
    shape = batch.controller.message_shape
    radios = [RadioReceiver(shape, 0.35) for _ in drones]
    position, velocity = rng.uniform(0, 6, (9, 3)), rng.normal(0, 0.5, (9, 3))
    inbox, uses_radio = make_empty_inbox(9, shape), batch.controller.uses_radio
    for time_s in np.arange(12) / 10:
        position += velocity / 10
        offsets = compute_relative_positions(position)
        policy_velocity = compute_expert_velocity(offsets, SETTINGS)
        batched, messages = batch.step(time_s, policy_velocity, offsets, velocity, inbox)
        payloads = []
        for n, (drone, radio) in enumerate(zip(drones, radios, strict=True)):
            inputs = policy_velocity[n, None], drop_empty_slots(offsets[n])[None], velocity[n, None]
            [single], [outgoing] = drone.step(
                time_s, *inputs, radio.drain_queue(time_s) if uses_radio else make_empty_inbox(1)
            )
            np.testing.assert_allclose(single, batched[n], atol=1e-4)
            payloads.append(radio.pack_message(time_s, outgoing))
        connected = (np.linalg.norm(offsets, axis=-1) < 4) & (rng.random((9, 9)) < 0.7)
        inbox = Inbox(RaggedIndex(connected.sum(axis=1)), messages[connected.nonzero()[1]])
        for receiver_index, sender_index in np.argwhere(connected):
            radios[receiver_index].enqueue_payload(payloads[sender_index])
    assert abs(batched).max() > 0.01


@pytest.mark.parametrize("name", ["graph", "resilient"])
def test_correction_decays_after_radio_loss(name):
    corrector, magnitudes = make_corrector(name), []
    shape = corrector.controller.message_shape
    state = np.zeros((1, 3)), np.ones((1, 1, 3)), np.zeros((1, 3))
    for step in range(70):
        received = Inbox(RaggedIndex(np.array([1])), np.full((1, *shape), 0.3, np.float32))
        inbox = received if step < 10 else make_empty_inbox(1, shape)
        magnitudes.append(np.linalg.norm(corrector.step(step / 10, *state, inbox)[0]))
    assert magnitudes[9] > 0.05 and magnitudes[-1] < 0.005


def test_pilot_applies_only_recent_finite_correction():
    harness = ClosedLoopHarness(goal_offset_enu_m=(150, 0, 0), duration_s=60)
    harness.run_mission(until=MissionStage.FLOCKING)

    def measure_north_velocity(correction, age_s=0.0):
        for _ in range(10):
            harness.drone.inputs.correction = (
                harness.session.now_s - age_s,
                np.array(correction, float),
            )
            harness.step(supervised=True)
        assert not harness.drone.pilot.fault
        return harness.drone.output.velocity_enu_m_s[1]

    assert measure_north_velocity((0, 0.5, 0)) == pytest.approx(0.5, abs=0.05)
    assert measure_north_velocity((0, 0.5, 0), age_s=0.3) == pytest.approx(0, abs=0.05)
    assert measure_north_velocity((0, np.nan, 0)) == pytest.approx(0, abs=0.05)
    assert measure_north_velocity((0, 50, 0)) <= SETTINGS.flocking.max_speed_m_s
