"""Policy outputs to PX4 setpoints. A timer steps it too, so a dead policy cannot stall it."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Point, TwistStamped
from std_msgs.msg import String
from visualization_msgs.msg import MarkerArray

from sightflock import topics
from sightflock.control.leader import Leader
from sightflock.control.waypoints import WaypointSchedule
from sightflock.geometry.timeline import get_stamp_s
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.inputs import PilotInputs, PolicyOutputMonitor
from sightflock.pilot.operator_commands import FlightState, Mission, OperatorCommand, PilotStatus
from sightflock.pilot.state_machine import TICK_S, FlightStateMachine
from sightflock.pilot.vehicle import PilotOutput, Pose, StampedPolicyOutput
from sightflock.policy.interface import Decision
from sightflock.ros.interfaces import diagnostics
from sightflock.ros.interfaces.conversions import (
    RECEIVE_QOS,
    SEND_QOS,
    create_steady_timer,
    get_clock_s,
    read_vector,
)
from sightflock.ros.interfaces.markers import make_drone_markers
from sightflock.ros.interfaces.mocap_client import subscribe_to_pose
from sightflock.ros.interfaces.parameters import PilotParameters, Spin, read_parameters
from sightflock.ros.interfaces.policy_output import PolicyOutputSubscriber
from sightflock.ros.interfaces.scheduling import Priority, set_realtime_priority
from sightflock.ros.px4 import client
from sightflock.settings import Settings
from sightflock.utils.errors import SightflockError


def _make_mission(params: PilotParameters, settings: Settings) -> Mission:
    launch_m = settings.site.pads_m.get(params.drone)
    points_m = launch_m and (*launch_m, 0.0), params.start_enu_m, params.goal_enu_m
    launch, start, goal = (np.array(point_m) if point_m else None for point_m in points_m)
    leader = Leader.model_validate_json(params.leader) if params.leader else None
    schedule = WaypointSchedule.model_validate_json(params.schedule or "{}")
    return Mission(launch, start, goal, leader, schedule)


class PilotNode:
    def __init__(self, node: Any) -> None:
        self._node = node
        self._params = params = read_parameters(node, PilotParameters)
        self._settings = settings = params.load_settings()
        drone, namespace = params.drone, params.px4_namespace
        self._inputs = inputs = PilotInputs(drone, settings, tracked=params.tracked)
        options = params.model_dump(include={"follow_expert", "safety_filter"})
        mission = _make_mission(params, settings)
        self.pilot = FlightStateMachine(inputs, mission, settings, **options)
        self._px4 = client.Px4StateSubscriber(node, namespace, self._get_time_s)
        self._commands = client.Px4CommandPublisher(node, namespace, drone + 1)
        self._motion = client.EgoMotionSubscriber(node, namespace)
        self._rc_monitor = None
        if params.requires_rc:
            self._rc_monitor = client.RcSignalMonitor(node, namespace, self._px4.topic_monitor)
        self._pose_filter = None
        if params.tracked:
            self._pose_filter = subscribe_to_pose(node, settings, drone, self._on_pose)
        for source in inputs.sources:
            on_output = partial(self._on_output, source)
            PolicyOutputSubscriber(node, on_output, expert=source is inputs.expert)
        self._status = node.create_publisher(DiagnosticArray, topics.STATUS, SEND_QOS)
        self._markers = node.create_publisher(MarkerArray, topics.MARKERS, SEND_QOS)
        self._logged: tuple[PilotStatus, bool] | None = None
        self._output_stamps_s = dict.fromkeys(inputs.sources, 0.0)
        self._goal_error, self._corrected_s = "", 0.0
        if params.graph_corrected:
            node.create_subscription(TwistStamped, topics.CORRECTION, self._on_twist, RECEIVE_QOS)
        node.create_subscription(String, topics.COMMAND, self._on_command, 5)
        node.create_subscription(Point, topics.GOAL, self._on_goal, 5)
        if params.use_sim_time:
            node.create_timer(TICK_S, self._on_timer)
        else:
            create_steady_timer(node, TICK_S, self._on_timer)
        diagnostics.start_health_publisher(node, self._get_health, log=False)

    def _get_time_s(self) -> float:
        """Use a monotonic clock for timeouts: the wall clock jumps when it finds a time server."""
        return get_clock_s(self._node) if self._params.use_sim_time else time.monotonic()

    def _to_local_time_s(self, stamp_s: float) -> float:
        return self._get_time_s() - (get_clock_s(self._node) - stamp_s)

    def _on_pose(self, pose: Pose) -> None:
        self._inputs.pose = replace(pose, time_s=self._to_local_time_s(pose.time_s))

    def _on_output(self, source: PolicyOutputMonitor, stamp_s: float, output: Decision) -> None:
        motion = self._motion.get_motion(stamp_s)
        attitude, capture_s = motion.attitude if motion else None, self._to_local_time_s(stamp_s)
        vectors = output.velocity, output.neighbours, output.obstacles
        fault = output.doubt or None
        stamped = StampedPolicyOutput(capture_s, attitude, *vectors, fault, output.tracks)
        source.add_output(stamped, self._get_time_s())
        self._output_stamps_s[source] = stamp_s
        self._publish_markers(self._step())

    def _on_twist(self, message: Any) -> None:
        self._corrected_s = get_stamp_s(message)
        capture_s = self._to_local_time_s(self._corrected_s)
        self._inputs.correction = capture_s, read_vector(message.twist.linear)
        self._step()

    def _on_command(self, message: Any) -> None:
        try:
            self.pilot.submit_command(OperatorCommand(message.data.strip().lower()))
        except ValueError:
            choices = ", ".join(command.value for command in OperatorCommand)
            self._node.get_logger().error(f"unknown command '{message.data}': choose {choices}")

    def _on_goal(self, message: Any) -> None:
        try:
            self.pilot.set_goal(read_vector(message))
            self._goal_error = ""
        except SightflockError as error:
            self._goal_error = str(error)

    def _on_timer(self) -> None:
        inputs = self._inputs
        inputs.px4_hint = self._px4.get_connection_hint()
        inputs.battery_hint = self._px4.get_battery_hint()
        if self.pilot.state is not FlightState.WAITING:  # Every topic has delivered.
            self._px4.topic_monitor.stop_polling()
        inputs.pose_hint = self._pose_filter.rejection_reason if self._pose_filter else None
        faults = [self._rc_monitor.fault if self._rc_monitor else None]
        if self._node.count_publishers(self._status.topic_name) > 1:
            faults.append(Fault(FaultCode.DUPLICATE_DRONE))
        elif self._px4.autopilot_count > 1:
            faults.append(Fault(FaultCode.DUPLICATE_PX4))
        elif self._commands.has_competing_publisher:
            faults.append(Fault(FaultCode.COMPETING_PUBLISHER))
        inputs.connection_faults = list(filter(None, faults))
        self._step()

    def _step(self) -> PilotOutput:
        pilot, now_s = self.pilot, self._get_time_s()
        self._inputs.status, self._inputs.estimate = self._px4.status, self._px4.estimate
        self._inputs.add_battery_reading(self._px4.battery)
        self._send_output(output := pilot.step(now_s))
        self._status.publish(diagnostics.make_health_message(self._node, self._get_health()))
        if (pilot.status, pilot.expert_active) != self._logged:
            self._logged = pilot.status, pilot.expert_active
            state = pilot.state.value + " on the expert" * pilot.expert_active
            self._node.get_logger().info(f"{now_s:.2f} s: {state} {pilot.fault or ''}")
        return output

    def _send_output(self, output: PilotOutput) -> None:
        """Check the heartbeat's age again: the process may have stalled since `output`'s time."""
        self._commands.send_output(self._inputs.watchdog.filter_output(output, self._get_time_s()))

    def _get_health(self) -> diagnostics.Health:
        pilot, goal_m, inputs = self.pilot, self.pilot.mission.goal_enu_m, self._inputs
        if pilot.mission.schedule != WaypointSchedule():  # A tour has no single goal.
            goal_m = None
        source = inputs.expert if self._params.follow_expert else inputs.policy
        graph_lag_s = self._output_stamps_s[source] - self._corrected_s
        return pilot.status.reason, {
            "fault": pilot.fault.code.name.lower() if pilot.fault else "",
            "phase": pilot.state.value,
            "flies_on": "expert" if pilot.expert_active else "policy",
            "position": " ".join(f"{part:.2f}" for part in pilot.position_enu_m),
            "goal": "" if goal_m is None else " ".join(map(repr, goal_m.tolist())),
            "refused_goal": self._goal_error,
            "decisions": self._inputs.policy.timing_summary,
            "decided_s": " ".join(map(repr, self._output_stamps_s.values())),
            "graph_lag_s": repr(graph_lag_s) if self._params.graph_corrected else "",
        }

    def _publish_markers(self, output: PilotOutput) -> None:
        position_m = self.pilot.position_enu_m
        if self._markers.get_subscription_count() and np.isfinite(position_m).all():
            source = self._inputs.select_neighbor_source(self._get_time_s())
            markers = make_drone_markers(
                self._params.drone,
                self.pilot.state.value,
                self._settings.airframe.span_m,
                position_m,
                source.neighbors_enu_m if source else np.empty((0, 3)),
                np.zeros(3) if output.velocity_enu_m_s is None else output.velocity_enu_m_s,
            )
            self._markers.publish(markers)

    def shut_down(self) -> None:
        self._send_output(self.pilot.shut_down())


def run(node: Any, spin: Spin) -> None:
    pilot = PilotNode(node)
    set_realtime_priority(node, Priority.PILOT)
    try:
        while True:
            spin()
    finally:
        pilot.shut_down()
