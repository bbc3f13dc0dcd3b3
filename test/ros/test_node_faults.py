"""Real nodes with slow clocks, failing cameras and failing motion capture."""

import time
from collections import deque
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import UInt8MultiArray
from visualization_msgs.msg import MarkerArray

import sightflock.ros
from sightflock.control.radio_protocol import RadioReceiver
from sightflock.datasets.format import find_shards
from sightflock.geometry.cubemap import FACES
from sightflock.geometry.timeline import get_stamp_s
from sightflock.pilot.operator_commands import FlightState
from sightflock.pilot.state_machine import TICK_S
from sightflock.ros.interfaces.conversions import (
    SEND_QOS,
    make_bytes_message,
    make_image_message,
    make_stamp,
)

pytestmark = pytest.mark.ros


def get_state(harness):
    return harness.vehicle.pilot.status.state


def test_nodes_tolerate_slow_or_paused_simulator(harness):
    harness.add_drone()
    assert harness.launch_drones()
    statuses = harness.record_messages(DiagnosticArray, "/drone0/pilot/status")
    for tick in range(8):
        harness.run(TICK_S)
        harness.pause_simulator(5 if tick == 4 else TICK_S / 0.2)
    assert not any(message.status[0].message for message in statuses)
    assert not any(fault for fault, _ in harness.health.nodes.values())
    assert len(harness.health.nodes) == 3
    assert 0 <= harness.vehicle.sitl.now_s - get_stamp_s(statuses[-1]) < 2 * TICK_S


def test_pilot_rejects_and_reports_delayed_images(harness):
    harness.add_drone()
    assert harness.launch_drones()
    delay_queue = deque([None] * 4)

    def send_delayed_images(vehicle):
        if vehicle.sitl.backend.tick % 5 == 0:
            delay_queue.append((vehicle.sitl.now_s, vehicle.render_images()))
            if delayed := delay_queue.popleft():
                vehicle.sensors.publish_images(*delayed)

    harness.send_images = send_delayed_images
    assert harness.run(1, until=lambda: harness.reason) <= 0.3
    harness.run(4, until=lambda: not harness.reason)
    harness.pause_simulator()
    assert get_state(harness) is FlightState.FLOCKING and "stale policy output" in harness.reason
    assert np.linalg.norm(harness.vehicle.state[1]) < 0.3
    assert harness.vehicle.pilot.values["decisions"] == "4.0 Hz, 1.00 s old on arrival"
    assert harness.health.nodes["/drone0/stitcher"][1]["top"].startswith("4.0 Hz, 1.")
    for name in ("/drone0/stitcher", "/drone0/policy"):
        images = [s for s in harness.nodes[name].subscriptions if s.msg_type is Image]
        assert {subscription.qos_profile.depth for subscription in images} == {1}


def test_stitcher_reports_camera_timeout_and_recovers(harness):
    harness.add_drone()
    assert harness.launch_drones()
    strips = harness.record_messages(Image, "/drone0/strip")
    back = harness.vehicle.sensors.cameras["back"]
    back.publish, publish = lambda _: None, back.publish
    harness.run(0.6)
    harness.pause_simulator(0.45)
    assert harness.health.nodes["/drone0/stitcher"][0].startswith("camera back: no recent images")
    harness.run(1.4)
    assert not strips and harness.reason
    back.publish = publish
    harness.run(1.5)
    assert strips and get_state(harness) is FlightState.FLOCKING and not harness.reason


def test_stitcher_accepts_compressed_images_on_custom_topics(harness):
    cameras = {name: {"topic": f"/usb/{name}/compressed"} for name in FACES}
    harness.add_drone(settings={"rig": {"cameras": cameras}})
    publishers = [
        harness.node.create_publisher(CompressedImage, c["topic"], SEND_QOS)
        for c in cameras.values()
    ]

    def send_jpegs(vehicle):
        for publisher, image in zip(publishers, vehicle.render_images(), strict=True):
            header = make_image_message(make_stamp(vehicle.sitl.now_s), image).header
            data = cv2.imencode(".jpg", image)[1].tobytes()
            publisher.publish(CompressedImage(header=header, format="jpeg", data=data))

    harness.send_images = send_jpegs
    assert harness.launch_drones()
    harness.pause_simulator()
    assert int(harness.health.nodes["/drone0/policy"][1]["neighbours"]) >= 6


def test_pose_loss_triggers_hold_then_landing_without_labels(harness):
    settings = {"safety": {"fault_hold_s": 1.5}}
    harness.add_drone(0, settings, harness.directory / "dataset", tracked=True, follow_expert=True)
    assert harness.launch_drones()
    harness.run(1)
    lost_s, harness.send_pose = harness.vehicle.sitl.now_s, lambda _: None
    hold_delay_s = harness.run(1, until=lambda: harness.reason)
    assert hold_delay_s <= 0.3 and "motion capture" in harness.reason
    harness.run(2 - hold_delay_s)
    assert get_state(harness) is FlightState.DISPERSING
    del harness.send_pose
    harness.run(40, until=lambda: get_state(harness) is FlightState.LANDED)
    harness.instances["/drone0/expert"].close()
    after_s = (
        np.array([s.time_s for d in find_shards(harness.directory) for s in d.read_samples()])
        - lost_s
    )
    assert get_state(harness) is FlightState.LANDED and after_s.min() < 0 and after_s.max() > 2
    assert not np.any((after_s > -0.01) & (after_s < 1.99))


@pytest.mark.parametrize("jump_s", [-3600, 3600])
def test_hardware_clock_jump_triggers_landing(harness, px4, jump_s):
    """The system clock, which stamps the images, jumps while PX4's stamps do not."""
    px4_offset_s = time.time() - time.monotonic()

    def send_px4_state(vehicle):
        vehicle.endpoint.publish_state(time.monotonic() + px4_offset_s, *vehicle.state)

    def send_images(vehicle):
        if vehicle.sitl.is_image_tick:
            vehicle.sensors.publish_images(time.time(), vehicle.render_images())

    harness.send_px4_state, harness.send_images = send_px4_state, send_images
    harness.add_drone(use_sim_time=False, goal_enu_m=(50, 0, 1.5))
    assert harness.launch_drones()
    setpoints = harness.record_messages(px4.TrajectorySetpoint, "/fmu/in/trajectory_setpoint")
    harness.run(3, until=lambda: np.linalg.norm(harness.vehicle.state[1]) > 0.5)
    assert np.linalg.norm(setpoints[-1].velocity) > 0.5 and not harness.reason

    harness.clocks.shift_system_clock(jump_s)
    harness.run(0.3)
    assert "time sync" in harness.reason and np.linalg.norm(setpoints[-1].velocity) < 0.05
    harness.run(40, until=lambda: get_state(harness) is FlightState.LANDED)
    assert get_state(harness) is FlightState.LANDED and "time sync" in harness.reason


def test_killed_stitcher_triggers_landing(harness):
    harness.add_drone()
    assert harness.launch_drones()
    harness.kill_node("/drone0/stitcher")
    assert harness.run(1, until=lambda: harness.reason) <= 0.3
    harness.run(60, until=lambda: get_state(harness) is FlightState.LANDED)
    assert get_state(harness) is FlightState.LANDED and "stitcher" in harness.reason
    assert harness.vehicle.state[0][2] == 0


def test_rviz_layout_matches_published_topics(harness):
    layout = yaml.safe_load(Path(sightflock.ros.__file__).with_name("flock.rviz").read_text())
    _, markers, strip = layout["Visualization Manager"]["Displays"]
    received = harness.record_messages(MarkerArray, markers["Topic"]["Value"])
    strips = harness.record_messages(Image, strip["Topic"]["Value"])
    harness.add_drone()
    assert harness.launch_drones() and strips
    displayed = {marker.ns: marker for marker in received[-1].markers}
    frame = layout["Visualization Manager"]["Global Options"]["Fixed Frame"]
    assert {marker.header.frame_id for marker in displayed.values()} == {frame}
    assert abs(displayed["drones"].pose.position.z - harness.vehicle.state[0][2]) < 0.1
    assert len(displayed["detections"].points) >= 6 and len(displayed["commands"].points) == 2


def test_graph_node_counts_invalid_messages_and_pilot_tolerates_its_exit(harness):
    harness.add_drone(graph="resilient")
    radio = harness.node.create_publisher(UInt8MultiArray, "/sightflock/radio", 5)
    assert harness.launch_drones()
    sender, inputs = RadioReceiver((3, 3, 3), 0.35), harness.instances["/drone0/pilot"].pilot.inputs
    assert not inputs.correction[1].any()  # The drone's own packets are ignored.
    for _ in range(5):
        now_s, values = harness.vehicle.sitl.now_s, np.full((3, 3, 3), 0.1)
        invalid = (
            b"hello",
            sender.pack_message(now_s - 1, values),
            sender.pack_message(now_s, values * np.nan),
        )
        for payload in (*invalid, sender.pack_message(now_s, values)):
            radio.publish(make_bytes_message(payload))
        harness.run(0.1)
    harness.run(0.1)
    harness.pause_simulator()
    counts = dict.fromkeys(("heard", "malformed", "stale", "not_finite"), "5") | {"surplus": "0"}
    assert harness.health.nodes["/drone0/graph"] == (None, counts) and inputs.correction[1].any()
    harness.kill_node("/drone0/graph")
    harness.run(1)
    assert get_state(harness) is FlightState.FLOCKING and not harness.reason
