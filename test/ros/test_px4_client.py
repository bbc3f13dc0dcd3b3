"""Real nodes against PX4's topics, names and conventions."""

import numpy as np
import pytest
import yaml
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock

from sightflock.pilot.operator_commands import FlightState, OperatorCommand
from sightflock.policy.interface import Decision
from sightflock.ros.interfaces.conversions import (
    SEND_QOS,
    make_pose_message,
    make_stamp,
)
from sightflock.ros.interfaces.parameters import DroneParameters, PilotParameters
from sightflock.ros.interfaces.policy_output import PolicyOutputPublisher
from sightflock.ros.launch.processes import make_node
from sightflock.ros.runtime import create_node
from sightflock.sim.sitl.mock_px4 import SITE_ORIGIN_DEG

pytestmark = pytest.mark.ros

STATUS = "/fmu/out/vehicle_status"


def remap_publisher(
    harness, msg_type, attribute, topic, durability="TRANSIENT_LOCAL", transform=lambda m: m
):
    """Replace one of the mock autopilot's publishers with one on `topic`."""
    qos = QoSProfile(
        depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy[durability]
    )
    harness.node.destroy_publisher(getattr(harness.vehicle.endpoint, attribute))
    publisher = harness.node.create_publisher(msg_type, topic, qos)
    publish = publisher.publish
    publisher.publish = lambda message: publish(transform(message))
    setattr(harness.vehicle.endpoint, attribute, publisher)


@pytest.mark.parametrize(
    ("status", "position", "durability"),
    [("", "", "VOLATILE"), ("_v1", "", "TRANSIENT_LOCAL"), ("_v1", "_v1", "TRANSIENT_LOCAL")],
    ids=["1.15, volatile", "1.16", "1.17"],
)
def test_client_supports_px4_topic_versions(harness, px4, status, position, durability):
    harness.add_drone()
    remap_publisher(harness, px4.VehicleStatus, "_status", STATUS + status, durability)
    topic = f"/fmu/out/vehicle_local_position{position}"
    remap_publisher(harness, px4.VehicleLocalPosition, "_position", topic, durability)
    assert harness.launch_drones()


@pytest.mark.parametrize(
    ("suffix", "transform"),
    [("_v4", lambda m: m), ("_v1", lambda m: serialize_message(m)[:40])],
    ids=["later release", "different layout"],
)
def test_unreadable_status_reports_mismatch_and_blocks_arming(harness, px4, suffix, transform):
    harness.add_drone()
    remap_publisher(harness, px4.VehicleStatus, "_status", STATUS + suffix, transform=transform)
    assert not harness.launch_drones(5) and not harness.vehicle.autopilot.armed
    for expected in (f"offers {STATUS}{suffix}", f"{STATUS} or {STATUS}_v1", "px4_msgs mismatch"):
        assert expected in harness.reason


def test_pilot_requires_rc_signal_to_arm(harness, px4):
    harness.add_drone(requires_rc=True)
    harness.vehicle.autopilot.has_rc_link = False
    assert not harness.launch_drones(3)
    assert not harness.vehicle.autopilot.armed
    assert "transmitter" in harness.reason
    harness.vehicle.autopilot.has_rc_link = True
    assert harness.launch_drones()


def test_px4_instances_use_separate_commands_and_status(harness, px4):
    received = []
    for drone, prefix in enumerate(("", "/px4_1", "/px4_2")):
        harness.add_drone(drone)
        received.append(
            harness.record_messages(px4.VehicleCommand, f"{prefix}/fmu/in/vehicle_command")
        )
    harness.vehicles[1].autopilot.drops_input = True
    harness.launch_drones(5)
    targets = [{message.target_system for message in messages} for messages in received]
    assert targets == [{1}, {2}, {3}]
    states = [vehicle.pilot.status.state for vehicle in harness.vehicles]
    assert states == [FlightState.CLIMBING, FlightState.ARMING, FlightState.CLIMBING]


def test_pilot_converts_flu_velocity_to_ned_setpoint(harness, px4):
    site = {"origin_deg": list(SITE_ORIGIN_DEG)}
    harness.add_drone(settings={"site": site, "flocking": {"migration_speed_m_s": 0}})
    assert harness.launch_drones()
    harness.kill_node("/drone0/policy")
    publisher = PolicyOutputPublisher(policy := create_node("policy", namespace="/drone0"))
    harness.executor.add_node(policy)
    setpoints = harness.record_messages(px4.TrajectorySetpoint, "/fmu/in/trajectory_setpoint")
    modes = harness.record_messages(px4.OffboardControlMode, "/fmu/in/offboard_control_mode")
    output = Decision(np.array([1, 0, 0.5]), np.empty((0, 3)))
    harness.send_px4_state = lambda vehicle: vehicle.endpoint.publish_state(
        vehicle.sitl.now_s, *vehicle.state[:2], np.eye(3)
    )
    harness.send_images = lambda vehicle: publisher.publish_output(
        make_stamp(vehicle.sitl.now_s), output
    )
    harness.run(2)
    setpoint, mode = setpoints[-1], modes[-1]
    np.testing.assert_allclose(setpoint.velocity, [0, 1, -0.5], atol=1e-6)
    assert np.isnan(
        [*setpoint.position, *setpoint.acceleration, *setpoint.jerk, setpoint.yaw]
    ).all()
    assert mode.velocity and not (mode.position or mode.acceleration)


@pytest.mark.parametrize(
    ("competitor", "reason"),
    [
        ("TrajectorySetpoint /fmu/in/trajectory_setpoint", "another node publishes"),
        (f"VehicleStatus {STATUS}_v1", "two autopilots share a namespace"),
        (None, "two drones have this number"),
    ],
)
def test_competing_publisher_blocks_arming(harness, px4, competitor, reason):
    harness.add_drone()
    if competitor:
        msg_type, topic = competitor.split()
        harness.node.create_publisher(getattr(px4, msg_type), topic, SEND_QOS)
    else:
        harness.start_node(
            make_node("pilot", PilotParameters(use_sim_time=True, px4_namespace="/other"))
        )
    assert not harness.launch_drones(4)
    assert not harness.vehicle.autopilot.armed
    assert reason in harness.reason


def test_pilot_compensates_small_estimator_reset_and_lands_after_large_reset(harness):
    harness.add_drone()
    assert harness.launch_drones()
    harness.vehicle.autopilot.reset_estimate(np.array([0.4, -0.3, 0.2]))
    harness.run(0.5)
    np.testing.assert_allclose(
        harness.vehicle.pilot.get_floats("position"), harness.vehicle.state[0], atol=0.1
    )
    harness.vehicle.autopilot.reset_estimate(np.zeros(3), 1.0)
    assert harness.run(1, until=lambda: "reset" in (harness.reason or "")) <= 0.3
    harness.vehicle.pilot.send_command(OperatorCommand.LAND)
    harness.run(40, until=lambda: harness.vehicle.pilot.status.state is FlightState.LANDED)
    assert not harness.vehicle.autopilot.armed


def test_mocap_node_publishes_ned_odometry_with_50_hz_limit(harness, px4):
    config = harness.directory / "mocap.yaml"
    config.write_text(yaml.safe_dump({"mocap": {"unit": "mm", "pose_topic": "/vrpn/d{drone}"}}))
    harness.start_node(
        make_node("mocap", DroneParameters(config=str(config), drone=4, use_sim_time=True))
    )
    odometry = harness.record_messages(px4.VehicleOdometry, "/fmu/in/vehicle_visual_odometry")
    pose = make_pose_message(make_stamp(0), np.zeros(3), np.eye(3))
    tracker = harness.node.create_publisher(type(pose), "/vrpn/d4", SEND_QOS)
    harness.pause_simulator(0.3)
    for frame in range(100):
        shift = min(frame, 59) * 1e-3  # The last 40 poses are frozen.
        delay_s = 1 if 40 <= frame < 50 else 0  # These 10 arrive 1 s late.
        harness.clock.publish(Clock(clock=make_stamp(frame / 100 + delay_s)))
        harness.spin_until_idle()
        tracker.publish(
            make_pose_message(make_stamp(frame / 100), np.array([1e3, 2e3, 3e3 + shift]), np.eye(3))
        )
        harness.spin_until_idle()
    assert len(odometry) == 25 and np.isnan(odometry[0].velocity).all()
    np.testing.assert_allclose(odometry[0].position, [2, 1, -3])
    np.testing.assert_allclose(odometry[0].q, [0.5**0.5, 0, 0, 0.5**0.5], atol=1e-6)


def test_pilot_reads_battery_status(harness):
    harness.add_drone()
    battery = harness.vehicle.autopilot.battery
    battery.connected = False
    assert not harness.launch_drones(2) and "no battery level" in harness.reason
    battery.connected, battery.charge = True, 0.25
    assert not harness.launch_drones(1) and "battery is at 25%" in harness.reason


def test_topics_that_appear_before_their_data_are_no_mismatch(harness):
    harness.add_drone(requires_rc=True)
    endpoint, reasons = harness.vehicle.endpoint, set()
    publishers = [endpoint._status, endpoint._position, endpoint._battery, endpoint._flags]
    for publisher in publishers:
        publisher.publish = lambda _: None
    for publisher in publishers:
        harness.run(0.55, until=lambda: reasons.add(harness.reason))
        del publisher.publish
    assert not any("px4_msgs" in reason for reason in reasons if reason)
    assert any("wait for PX4 to connect" in reason for reason in reasons if reason)
