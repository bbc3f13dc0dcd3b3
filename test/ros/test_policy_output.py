"""A policy output is delivered complete or not at all."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Header

from sightflock import topics
from sightflock.control.failsafe import RECOVERY_S
from sightflock.policy.interface import Decision, Tracks
from sightflock.ros.interfaces.conversions import make_stamp
from sightflock.ros.interfaces.policy_output import PolicyOutputPublisher, PolicyOutputSubscriber

pytestmark = pytest.mark.ros

PART_TOPICS = (topics.VELOCITY, topics.NEIGHBORS, topics.OBSTACLES, topics.QUALITY_FAULT)
OUTPUT = Decision(np.array([1.0, 2, 3]), np.eye(3), np.array([[4.0, 5, 6]]), "too dark")
TRACKS = Tracks(np.array([7, 0, 2**31]), np.eye(3)[::-1], np.tile(np.eye(3) + 0.25, (3, 1, 1)))


def find_publisher(node, topic):
    [publisher] = [item for item in node.publishers if item.topic_name.endswith(topic)]
    return publisher


class ManualTransport:
    """A publisher and a subscriber between which the test delivers each message itself."""

    def __init__(self, node, expert=False):
        self.outputs, self.sent = [], []
        self.publisher = PolicyOutputPublisher(node, expert=expert)
        PolicyOutputSubscriber(node, lambda *args: self.outputs.append(args), expert=expert)
        for subscription in node.subscriptions:
            if "/policy/" in (topic := subscription.topic_name) or "/expert/" in topic:
                self._intercept_messages(find_publisher(node, topic), subscription.callback)

    def _intercept_messages(self, publisher, callback):
        publisher.publish = lambda message: self.sent.append((callback, message))

    def publish_parts(self, time_s, output=OUTPUT):
        self.sent = []
        self.publisher.publish_output(make_stamp(time_s), output)
        return self.sent


def deliver_parts(parts):
    for callback, message in parts:
        callback(message)


@pytest.mark.parametrize(("expert", "part_count"), [(False, 4), (True, 2)])
def test_output_is_delivered_once_in_any_arrival_order(harness, expert, part_count):
    transport = ManualTransport(harness.node, expert)
    for time_s, order in enumerate(permutations(range(part_count))):
        parts = transport.publish_parts(time_s)
        assert len(parts) == part_count
        deliver_parts(parts[index] for index in order[:-1] * 2)
        assert not transport.outputs
        deliver_parts(parts * 2)
        stamp_s, output = transport.outputs.pop()
        assert stamp_s == time_s and not transport.outputs
        np.testing.assert_array_equal(output.velocity, OUTPUT.velocity)
        np.testing.assert_array_equal(output.neighbours, OUTPUT.neighbours)
        np.testing.assert_array_equal(output.obstacles, OUTPUT.obstacles[: 0 if expert else 1])
        assert output.doubt == ("" if expert else OUTPUT.doubt)


@pytest.mark.parametrize("index", range(4), ids=PART_TOPICS)
def test_part_of_another_strip_never_completes_an_output(harness, index):
    transport = ManualTransport(harness.node)
    deliver_parts(transport.publish_parts(1.0))
    parts = transport.publish_parts(1.1)
    delayed = parts.pop(index)
    deliver_parts(parts)
    deliver_parts(transport.publish_parts(1.2)[index : index + 1])
    assert len(transport.outputs) == 1
    deliver_parts([delayed])
    assert [stamp_s for stamp_s, _ in transport.outputs] == [1.0, 1.1]


def test_incomplete_outputs_are_evicted_and_clock_may_jump_backward(harness):
    transport = ManualTransport(harness.node)
    first, *remaining = transport.publish_parts(100)
    deliver_parts(remaining)
    for time_s in range(101, 120):
        deliver_parts(transport.publish_parts(time_s)[1:])
    deliver_parts([first])
    deliver_parts(transport.publish_parts(5))
    assert [stamp_s for stamp_s, _ in transport.outputs] == [5]


@pytest.mark.parametrize("level", ["OK", "WARN", "ERROR", "STALE"])
@pytest.mark.parametrize("text", ["", "text"])
def test_status_level_decides_image_quality_fault(harness, level, text):
    transport = ManualTransport(harness.node)
    parts = transport.publish_parts(1, Decision(np.zeros(3), np.empty((0, 3))))
    (_, obstacles), (_, quality) = parts[2:]
    [status] = quality.status
    assert not obstacles.poses and status.level == DiagnosticStatus.OK
    status.level, status.message = getattr(DiagnosticStatus, level), text
    deliver_parts(parts)
    [(_, output)] = transport.outputs
    assert bool(output.doubt) == (level != "OK")


@pytest.mark.parametrize("topic", PART_TOPICS)
def test_pilot_brakes_if_one_part_is_dropped(harness, px4, monkeypatch, topic):
    harness.add_drone(goal_enu_m=(50, 0, 1.5))
    assert harness.launch_drones()
    setpoints = harness.record_messages(px4.TrajectorySetpoint, "/fmu/in/trajectory_setpoint")
    harness.run(3, until=lambda: np.linalg.norm(harness.vehicle.state[1]) > 0.5)
    assert np.linalg.norm(harness.vehicle.state[1]) > 0.5 and not harness.reason
    cruise_ned_m_s = setpoints[-1].velocity
    assert np.linalg.norm(cruise_ned_m_s) > 0.5

    with monkeypatch.context() as patch:
        publisher = find_publisher(harness.nodes["/drone0/policy"], topic)
        patch.setattr(publisher, "publish", lambda _: None)
        assert harness.run(1, until=lambda: harness.reason) <= 0.3
        harness.run(0.5)
        assert np.linalg.norm(setpoints[-1].velocity) < 0.05
        harness.run(1)
        assert setpoints[-1].velocity @ cruise_ned_m_s <= 0  # The position hold opposes coasting.
        assert harness.vehicle.pilot.values["fault"] == "stale_output"
        assert "policy" in harness.reason
    assert harness.run(3, until=lambda: not harness.reason) <= RECOVERY_S + 0.3


@pytest.mark.parametrize("row_count", [3, 0])
def test_tracks_are_delivered_with_their_output(harness, row_count):
    outputs, publisher = [], PolicyOutputPublisher(harness.node)
    PolicyOutputSubscriber(harness.node, lambda _, output: outputs.append(output))
    tracks = Tracks(*(array[:row_count] for array in vars(TRACKS).values()))
    output = replace(OUTPUT, neighbours=OUTPUT.neighbours[:row_count], tracks=tracks)
    for time_s in range(3):
        publisher.publish_output(make_stamp(time_s), output)
        harness.spin_until_idle()
    assert len(outputs) == 3
    for output in outputs:
        np.testing.assert_equal(vars(output.tracks), vars(tracks))


TRACK_FAULTS = {
    "another stamp": lambda message: setattr(message, "header", Header(stamp=make_stamp(9))),
    "missing field": lambda message: setattr(message, "fields", message.fields[1:]),
    "truncated": lambda message: setattr(message, "data", message.data[:-1]),
    "missing row": lambda message: setattr(message, "data", message.data[message.point_step :]),
    "zero step": lambda message: setattr(message, "point_step", 0),
    "huge step": lambda message: setattr(message, "point_step", 2**32 - 1),
    "byte order": lambda message: setattr(message, "is_bigendian", True),
    "not finite": lambda message: np.frombuffer(message.data, "f4")[3:4].fill(np.nan),
    "other positions": lambda message: np.frombuffer(message.data, "f4")[:1].fill(5),
}


def test_output_is_delivered_without_invalid_tracks(harness):
    transport = ManualTransport(harness.node)
    for time_s, (name, inject_fault) in enumerate(TRACK_FAULTS.items(), 100):
        parts = transport.publish_parts(time_s, replace(OUTPUT, tracks=TRACKS))
        inject_fault(parts[0][1])
        deliver_parts(parts)
        _, output = transport.outputs.pop()
        assert output.tracks is None and len(output.neighbours) == 3, name
