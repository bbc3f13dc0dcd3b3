"""The companion computer's side of PX4's topics. NED and FRD do not pass this module."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from px4_msgs import msg as px4

from sightflock.geometry.frames import convert_attitude, convert_heading, swap_enu_ned
from sightflock.geometry.rotations import quaternion_from_attitude
from sightflock.geometry.timeline import StampedBuffer
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.vehicle import (
    AutopilotStatus,
    BatteryReading,
    PilotOutput,
    Pose,
    PositionEstimate,
)
from sightflock.policy.interface import OwnMotion
from sightflock.policy.odometry import MOTION_TOLERANCE_S, to_ego_motion
from sightflock.ros.interfaces.conversions import RECEIVE_QOS, SEND_QOS
from sightflock.ros.px4.topic_monitor import MISMATCH_HINT, TopicMonitor
from sightflock.utils.arrays import Floats

_UNUSED = np.full(3, np.nan, np.float32)  # PX4 would fly to a position left at zero.
_MOTION_SAMPLES = 150  # Over a second at PX4's 100 Hz.
_AUTOPILOT_COMPONENT, _COMPANION_COMPONENT = 1, 191


def format_topic_name(base: str, version: int) -> str:
    """Append a nonzero message version, as PX4 does since v1.16."""
    return f"{base}_v{version}" if version else base


def get_message_version(msg_type: Any) -> int:
    return int(getattr(msg_type, "MESSAGE_VERSION", 0))


def _get_topic(base: str, msg_type: Any) -> str:
    return format_topic_name(base, get_message_version(msg_type))


def get_odometry_topic(namespace: str) -> str:
    return _get_topic(f"{namespace}/fmu/out/vehicle_odometry", px4.VehicleOdometry)


class EgoMotionSubscriber:
    """The drone's attitude and velocity at a recent time, such as that of an image."""

    def __init__(self, node: Any, namespace: str) -> None:
        self._odometry: StampedBuffer[Any] = StampedBuffer(_MOTION_SAMPLES)
        topic = get_odometry_topic(namespace)
        # PX4 writes best-effort, so a reliable subscriber would receive nothing.
        node.create_subscription(px4.VehicleOdometry, topic, self._on_odometry, RECEIVE_QOS)

    def _on_odometry(self, message: Any) -> None:
        self._odometry.add_sample(message.timestamp_sample * 1e-6, message)

    def get_motion(self, time_s: float) -> OwnMotion | None:
        odometry = self._odometry.find_nearest(time_s, MOTION_TOLERANCE_S)
        return None if odometry is None else to_ego_motion(odometry, time_s)


class Px4StateSubscriber:
    """Keeps PX4's latest state, under the topic names of any release since 1.15."""

    def __init__(self, node: Any, namespace: str, get_time_s: Callable[[], float]) -> None:
        self.status: AutopilotStatus | None = None
        self.estimate: PositionEstimate | None = None
        self.battery: BatteryReading | None = None
        self.topic_monitor = TopicMonitor(node, namespace, get_time_s)
        self._node, self._get_time_s = node, get_time_s
        self._resets: tuple[int, ...] | None = None
        self._reset_offset_ned_m: Floats = np.zeros(3)
        self._reset_yaw_rad = 0.0
        self._status_version: int | None = None
        self._candidate_topics: dict[str, list[str]] = {}
        for msg_type, name, callback in (
            (px4.VehicleStatus, "vehicle_status", self._on_status),
            (px4.VehicleLocalPosition, "vehicle_local_position", self._on_position),
        ):
            base = f"{namespace}/fmu/out/{name}"
            for version in sorted({0, 1, get_message_version(msg_type)}):
                topic = format_topic_name(base, version)
                self._candidate_topics.setdefault(base, []).append(topic)
                node.create_subscription(msg_type, topic, partial(callback, version), RECEIVE_QOS)
        # The layout differs between releases, so only the version of px4_msgs can be read.
        self._battery_topic = topic = _get_topic(
            f"{namespace}/fmu/out/battery_status", px4.BatteryStatus
        )
        node.create_subscription(px4.BatteryStatus, topic, self._on_battery, RECEIVE_QOS)

    def _on_battery(self, message: Any) -> None:
        charge = message.remaining if message.connected else -1.0
        self.battery = BatteryReading(
            self._get_time_s(), charge, bool(message.warning), message.time_remaining_s
        )

    def _on_status(self, version: int, message: Any) -> None:
        self._status_version = version
        self.status = AutopilotStatus(
            time_s=self._get_time_s(),
            armed=message.arming_state == px4.VehicleStatus.ARMING_STATE_ARMED,
            mode=message.nav_state,
            checks_pass=message.pre_flight_checks_pass,
            failsafe=message.failsafe,
            system_id=message.system_id,
        )

    def _on_position(self, _: int, message: Any) -> None:
        resets = message.xy_reset_counter, message.z_reset_counter, message.heading_reset_counter
        xy, z, heading = np.not_equal(resets, self._resets or resets)
        self._resets = resets
        self._reset_offset_ned_m += np.where([xy, xy, z], [*message.delta_xy, message.delta_z], 0)
        self._reset_yaw_rad -= message.delta_heading if heading else 0
        self.estimate = PositionEstimate(
            self._get_time_s(),
            swap_enu_ned(np.array([message.x, message.y, message.z])),
            convert_heading(message.heading),
            message.xy_valid and message.z_valid and message.v_xy_valid and message.v_z_valid,
            (message.ref_lat, message.ref_lon) if message.xy_global else None,
            swap_enu_ned(self._reset_offset_ned_m),
            self._reset_yaw_rad,
            message.dead_reckoning,
        )

    @property
    def autopilot_count(self) -> int:
        return sum(map(self._node.count_publishers, next(iter(self._candidate_topics.values()))))

    def get_connection_hint(self) -> str | None:
        """Diagnose the connection by comparing the advertised topics with those received."""
        received = self.status, self.estimate
        for candidates, data in zip(self._candidate_topics.values(), received, strict=True):
            if not data:
                return self.topic_monitor.explain_silence(candidates)
        if self._status_version != get_message_version(px4.VehicleStatus):
            return f"its VehicleStatus has version {self._status_version}: {MISMATCH_HINT}"
        return None

    def get_battery_hint(self) -> str | None:
        return None if self.battery else self.topic_monitor.explain_silence([self._battery_topic])


class RcSignalMonitor:
    """PX4 arms in Offboard with the transmitter off, when no safety pilot could take over."""

    def __init__(self, node: Any, namespace: str, topic_monitor: TopicMonitor) -> None:
        self._topic = _get_topic(f"{namespace}/fmu/out/failsafe_flags", px4.FailsafeFlags)
        self._topic_monitor = topic_monitor
        self._is_signal_lost: bool | None = None
        node.create_subscription(px4.FailsafeFlags, self._topic, self._on_flags, RECEIVE_QOS)

    def _on_flags(self, message: Any) -> None:
        self._is_signal_lost = message.manual_control_signal_lost

    @property
    def fault(self) -> Fault | None:
        if self._is_signal_lost is None:
            hint = self._topic_monitor.explain_silence([self._topic])
            return Fault(FaultCode.NO_RC_STATUS, self._topic, hint)
        return Fault(FaultCode.NO_RC_LINK) if self._is_signal_lost else None


class Px4CommandPublisher:
    """Timestamps stay zero, which PX4 reads as the time of arrival on its own clock."""

    def __init__(self, node: Any, namespace: str, system_id: int) -> None:
        self._node, self._system_id = node, system_id

        def create_publisher(msg_type: Any, name: str) -> Any:
            topic = _get_topic(f"{namespace}/fmu/in/{name}", msg_type)
            return node.create_publisher(msg_type, topic, SEND_QOS)

        self._heartbeat = create_publisher(px4.OffboardControlMode, "offboard_control_mode")
        self._setpoint = create_publisher(px4.TrajectorySetpoint, "trajectory_setpoint")
        self._command = create_publisher(px4.VehicleCommand, "vehicle_command")

    @property
    def has_competing_publisher(self) -> bool:
        return bool(self._node.count_publishers(self._setpoint.topic_name) > 1)

    def send_output(self, output: PilotOutput) -> None:
        if output.velocity_enu_m_s is not None:
            setpoint = px4.TrajectorySetpoint(
                position=_UNUSED,
                velocity=swap_enu_ned(output.velocity_enu_m_s).astype(np.float32),
                acceleration=_UNUSED,
                jerk=_UNUSED,
                yaw=float("nan"),
                yawspeed=0.0,
            )
            self._setpoint.publish(setpoint)
        if output.heartbeat:
            self._heartbeat.publish(px4.OffboardControlMode(velocity=True))
        if output.request:
            command, param1, param2, param3 = output.request.value
            request = px4.VehicleCommand(
                command=command,
                param1=param1,
                param2=param2,
                param3=param3,
                target_system=self._system_id,
                target_component=_AUTOPILOT_COMPONENT,
                source_system=self._system_id,
                source_component=_COMPANION_COMPONENT,
                from_external=True,
            )
            self._command.publish(request)


class VisualOdometryPublisher:
    """Feeds motion capture to PX4's estimator."""

    def __init__(self, node: Any, namespace: str) -> None:
        topic = _get_topic(f"{namespace}/fmu/in/vehicle_visual_odometry", px4.VehicleOdometry)
        self._odometry = node.create_publisher(px4.VehicleOdometry, topic, SEND_QOS)

    def send_pose(self, pose: Pose) -> None:
        """Publish `pose`. NaN means unknown; PX4 then takes variances from its parameters."""
        unset_fields = ("velocity", "angular_velocity", "position_variance", "orientation_variance")
        odometry = px4.VehicleOdometry(
            pose_frame=px4.VehicleOdometry.POSE_FRAME_NED,
            position=swap_enu_ned(pose.position_enu_m).astype(np.float32),
            q=quaternion_from_attitude(convert_attitude(pose.attitude)).astype(np.float32),
            velocity_variance=_UNUSED,
            **dict.fromkeys(unset_fields, _UNUSED),
        )
        self._odometry.publish(odometry)
