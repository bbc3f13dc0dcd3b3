"""The mock autopilot's side of PX4's topics, with the names and QoS of v1.16."""

from typing import Any

import numpy as np
from px4_msgs import msg as px4
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from sightflock.geometry.frames import convert_attitude, get_yaw, swap_enu_ned
from sightflock.geometry.rotations import quaternion_from_attitude
from sightflock.ros.interfaces.conversions import RECEIVE_QOS
from sightflock.ros.px4.client import format_topic_name, get_message_version
from sightflock.sim.sitl.mock_px4 import MockAutopilot, Setpoint
from sightflock.utils.arrays import Floats

_PX4_OUTPUT_QOS = QoSProfile(
    depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy.TRANSIENT_LOCAL
)
_STATUS_PERIOD_S = 0.5
_RESET_COUNTERS = ("xy_reset_counter", "z_reset_counter", "heading_reset_counter")


class Px4Endpoint:
    def __init__(self, node: Any, namespace: str, autopilot: MockAutopilot) -> None:
        self._autopilot, self._now_us = autopilot, 0
        self._last_status_key: tuple[object, ...] = ()

        def create_publisher(msg_type: Any, base: str) -> Any:
            name = format_topic_name(f"{namespace}/fmu/out/{base}", get_message_version(msg_type))
            return node.create_publisher(msg_type, name, _PX4_OUTPUT_QOS)

        self._status = create_publisher(px4.VehicleStatus, "vehicle_status")
        self._position = create_publisher(px4.VehicleLocalPosition, "vehicle_local_position")
        self._odometry = create_publisher(px4.VehicleOdometry, "vehicle_odometry")
        self._landed = create_publisher(px4.VehicleLandDetected, "vehicle_land_detected")
        self._flags = create_publisher(px4.FailsafeFlags, "failsafe_flags")
        self._battery = create_publisher(px4.BatteryStatus, "battery_status")
        self._ack = create_publisher(px4.VehicleCommandAck, "vehicle_command_ack")
        for msg_type, base, callback in (
            (px4.OffboardControlMode, "offboard_control_mode", self._on_heartbeat),
            (px4.TrajectorySetpoint, "trajectory_setpoint", self._on_setpoint),
            (px4.VehicleCommand, "vehicle_command", self._on_command),
            (px4.VehicleOdometry, "vehicle_visual_odometry", self._on_visual_odometry),
        ):
            node.create_subscription(msg_type, f"{namespace}/fmu/in/{base}", callback, RECEIVE_QOS)

    def _on_heartbeat(self, message: Any) -> None:
        self._autopilot.on_heartbeat(message.timestamp, message.position or message.velocity)

    def _on_setpoint(self, message: Any) -> None:
        setpoint = Setpoint(message.position, message.velocity, message.yaw, message.yawspeed)
        self._autopilot.on_setpoint(message.timestamp, setpoint)

    def _on_visual_odometry(self, _: Any) -> None:
        self._autopilot.estimator.on_visual_odometry()

    def _on_command(self, message: Any) -> None:
        parameters = message.param1, message.param2, message.param3
        result = self._autopilot.handle_command(message.target_system, message.command, *parameters)
        if result is not None:
            ack = px4.VehicleCommandAck(timestamp=self._now_us, command=message.command)
            ack.result, ack.target_system = int(result), message.source_system
            ack.target_component = message.source_component
            self._ack.publish(ack)

    def publish_state(
        self, now_s: float, position_enu_m: Floats, velocity_enu_m_s: Floats, attitude: Floats
    ) -> None:
        autopilot, self._now_us = self._autopilot, round(now_s * 1e6)
        stamps = {"timestamp": self._now_us, "timestamp_sample": self._now_us}
        estimator = autopilot.estimator
        position_ned_m = estimator.to_local_ned_m(position_enu_m)
        velocity_ned_m_s = swap_enu_ned(velocity_enu_m_s + estimator.velocity_error_enu_m_s)
        attitude_frd, valid = convert_attitude(attitude), autopilot.has_position
        odometry = px4.VehicleOdometry(
            **stamps,
            pose_frame=px4.VehicleOdometry.POSE_FRAME_NED,
            position=position_ned_m.astype(np.float32),
            q=quaternion_from_attitude(attitude_frd).astype(np.float32),
            velocity_frame=px4.VehicleOdometry.VELOCITY_FRAME_NED,
            velocity=velocity_ned_m_s.astype(np.float32),
            reset_counter=estimator.reset_count,
        )
        local = px4.VehicleLocalPosition(
            **stamps,
            **dict.fromkeys(("xy_valid", "z_valid", "v_xy_valid", "v_z_valid"), valid),
            **dict.fromkeys(_RESET_COUNTERS, estimator.reset_count),
            xy_global=True,
            ref_lat=float(autopilot.origin_deg[0]),
            ref_lon=float(autopilot.origin_deg[1]),
            delta_heading=estimator.last_reset_rad,
            delta_xy=estimator.last_reset_ned_m[:2].astype(np.float32),
            delta_z=float(estimator.last_reset_ned_m[2]),
            heading=get_yaw(attitude_frd),
            heading_good_for_control=valid,
            dead_reckoning=estimator.is_dead_reckoning,
        )
        local.x, local.y, local.z = position_ned_m.tolist()
        local.vx, local.vy, local.vz = velocity_ned_m_s.tolist()
        self._odometry.publish(odometry)
        self._position.publish(local)
        self._publish_status(now_s)

    def _publish_status(self, now_s: float) -> None:
        """Publish the status at 2 Hz, and whenever it changes."""
        autopilot, msg_type = self._autopilot, px4.VehicleStatus
        status_key = now_s // _STATUS_PERIOD_S, autopilot.armed, autopilot.mode, autopilot.landed
        if status_key == self._last_status_key:
            return
        self._last_status_key = status_key
        arming = msg_type.ARMING_STATE_ARMED if autopilot.armed else msg_type.ARMING_STATE_DISARMED
        status = msg_type(
            timestamp=self._now_us,
            arming_state=arming,
            nav_state=int(autopilot.mode),
            nav_state_user_intention=int(autopilot.intended_mode),
            failsafe=autopilot.failsafe,
            system_id=autopilot.system_id,
            component_id=1,
            pre_flight_checks_pass=autopilot.checks_pass and autopilot.has_position,
        )
        self._status.publish(status)
        self._flags.publish(px4.FailsafeFlags(manual_control_signal_lost=not autopilot.has_rc_link))
        landed = px4.VehicleLandDetected(timestamp=self._now_us, landed=autopilot.landed)
        self._landed.publish(landed)
        battery = px4.BatteryStatus(
            timestamp=self._now_us,
            connected=autopilot.battery.connected,
            remaining=float(autopilot.battery.charge),
            time_remaining_s=float("nan"),
            warning=int(autopilot.battery.warning),
        )
        self._battery.publish(battery)
