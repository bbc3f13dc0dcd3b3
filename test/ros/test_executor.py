"""`BatchExecutor` runs timers and subscriptions itself, and leaves other entities to rclpy."""

import pytest
from rclpy.event_handler import SubscriptionEventCallbacks
from std_msgs.msg import String

from sightflock.ros.interfaces.conversions import RECEIVE_QOS, SEND_QOS, create_steady_timer

pytestmark = pytest.mark.ros


def subscribe_to_topic(node, topic, callback):
    """Return a subscription, and a function that publishes a text on its topic."""
    publisher = node.create_publisher(String, topic, SEND_QOS)
    subscription = node.create_subscription(String, topic, callback, RECEIVE_QOS)
    return subscription, lambda text: publisher.publish(String(data=text))


def test_batch_runs_timers_first_then_one_message_per_subscription(harness):
    calls = []
    _, publish_first = subscribe_to_topic(harness.node, "a", lambda item: calls.append(item.data))
    _, publish_second = subscribe_to_topic(harness.node, "b", lambda item: calls.append(item.data))
    create_steady_timer(harness.node, 1, lambda: calls.append("timer"))
    assert harness.executor.spin_once(0) == 0
    publish_second("b1")
    publish_first("a1")
    publish_first("a2")
    harness.clocks.advance_time(1)
    assert [harness.executor.spin_once(0) for _ in range(3)] == [3, 1, 0]
    assert calls == ["timer", "a1", "b1", "a2"]


def test_callback_may_destroy_entities_of_its_batch(harness):
    calls, node = [], harness.node

    def destroy_entities():
        node.destroy_subscription(subscription)
        node.destroy_timer(list(node.timers)[-1])

    subscription, publish = subscribe_to_topic(node, "a", calls.append)
    create_steady_timer(node, 1, destroy_entities)
    create_steady_timer(node, 1, lambda: calls.append("timer"))
    publish("a1")
    harness.clocks.advance_time(1)
    assert [harness.executor.spin_once(0) for _ in range(2)] == [3, 0] and not calls


def test_callback_exception_propagates(harness):
    _, publish = subscribe_to_topic(harness.node, "a", lambda _: 1 / 0)
    publish("a1")
    with pytest.raises(ZeroDivisionError):
        harness.executor.spin_once(0)


def test_incompatible_qos_event_is_delivered(harness):
    events = []
    callbacks = SubscriptionEventCallbacks(incompatible_qos=events.append)
    harness.node.create_subscription(String, "a", print, SEND_QOS, event_callbacks=callbacks)
    harness.node.create_publisher(String, "a", RECEIVE_QOS)
    harness.pause_simulator(3)
    assert len(events) == 1
