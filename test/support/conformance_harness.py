"""Runs a scripted operator or the real pilot against either conformance vehicle."""

from typing import NamedTuple

import numpy as np
import yaml
from rosgraph_msgs.msg import Clock

from sightflock.pilot.operator_commands import FlightState, OperatorCommand
from sightflock.pilot.vehicle import Mode, PilotOutput, Request
from sightflock.policy.interface import Decision
from sightflock.ros.interfaces.conversions import SEND_QOS, make_stamp
from sightflock.ros.interfaces.parameters import DroneParameters, PilotParameters
from sightflock.ros.interfaces.pilot_client import PilotClient
from sightflock.ros.interfaces.policy_output import PolicyOutputPublisher
from sightflock.ros.launch.processes import make_node
from sightflock.ros.runtime import create_node
from sightflock.ros.sim.sensors import SimulatedSensors
from sightflock.settings import POLICY_PERIOD_S, Settings

BOOT_TIMEOUT_S = 40
EMPTY_SKY = Decision(np.zeros(3), np.empty((0, 3)))


class Sample(NamedTuple):
    time_s: float
    position_enu_m: np.ndarray  # Ground truth.
    status: object
    estimate: object
    pilot_status: object
    pilot_position_enu_m: list


class ConformanceHarness:
    """The nodes run on the vehicle's clock. `samples` records every step."""

    def __init__(self, nodes, vehicle, indoors):
        from px4_msgs import msg as px4

        from sightflock.ros.px4.client import Px4StateSubscriber

        self.nodes, self.vehicle, self.has_mocap = nodes, vehicle, indoors
        self.samples, self.now_s, self._output_s, self._publishers = [], 0.0, 0.0, []
        self.px4 = Px4StateSubscriber(nodes.node, "", lambda: self.now_s)
        self.px4.topic_monitor.stop_polling()
        self.acks = nodes.record_messages(px4.VehicleCommandAck, "/fmu/out/vehicle_command_ack")
        self.pilot, self._commands, self.output = PilotClient(nodes.node, 0), None, PilotOutput()
        self._sensors = SimulatedSensors(nodes.node, 0, Settings(), np.random.default_rng(0))
        self._config = nodes.directory / "settings.yaml"
        self._config.write_text(yaml.safe_dump({"mocap": {"feed_px4": True}}))
        parameters = DroneParameters(config=str(self._config), use_sim_time=True)
        nodes.start_node(make_node("mocap", parameters))

    def step(self):
        vehicle, nodes = self.vehicle, self.nodes
        vehicle.step()
        self.now_s = vehicle.now_s
        nodes.clock.publish(Clock(clock=make_stamp(self.now_s)))
        nodes.spin_until_idle(0.001)
        if self.has_mocap:
            self._sensors.publish_pose(self.now_s, vehicle.position_enu_m, vehicle.attitude)
        if self.now_s - self._output_s > 0.9 * POLICY_PERIOD_S:
            self._output_s = self.now_s
            for publisher in self._publishers[: 1 + self.has_mocap]:  # The expert needs poses.
                publisher.publish_output(make_stamp(self.now_s), EMPTY_SKY)
        if self._commands:
            is_offboard = self.px4.status and self.px4.status.mode == Mode.OFFBOARD
            self._commands.send_output(
                self.output if is_offboard else PilotOutput(self.output.heartbeat)
            )
        nodes.spin_until_idle(0.001)
        pilot = self.pilot.status, self.pilot.get_floats("position")
        state = vehicle.position_enu_m, self.px4.status, self.px4.estimate
        self.samples.append(Sample(self.now_s, *state, *pilot))

    def run_for(self, duration_s):
        """Return the samples of the next `duration_s`."""
        start_index, start_s = len(self.samples), self.now_s
        while self.now_s - start_s < duration_s:
            self.step()
        return self.samples[start_index:]

    def wait_until(self, condition, timeout_s):
        """Run until `condition()` is true, and return the elapsed time."""
        start_s = self.now_s
        while not condition():
            assert self.now_s - start_s < timeout_s, f"timed out at {self.samples[-1]}"
            self.step()
        return self.now_s - start_s

    def wait_for_mode(self, mode, timeout_s):
        return self.wait_until(lambda: self.px4.status.mode == mode, timeout_s)

    def wait_for_disarming(self):
        """Return the time from touchdown to disarming."""
        self.wait_until(lambda: self.vehicle.position_enu_m[2] < 0.02, 20)
        return self.wait_until(lambda: not self.px4.status.armed, 15)

    def start_operator(self):
        """Command PX4 directly: every step then sends `output`, with setpoints only in Offboard."""
        from px4_msgs import msg as px4

        from sightflock.ros.px4.client import Px4CommandPublisher

        node, state = self.nodes.node, self.px4
        self._commands, self._command_type = Px4CommandPublisher(node, "", 1), px4.VehicleCommand
        self._requests = node.create_publisher(
            px4.VehicleCommand, "/fmu/in/vehicle_command", SEND_QOS
        )
        self.wait_until(lambda: state.status and state.estimate and state.battery, BOOT_TIMEOUT_S)
        self.wait_until(
            lambda: state.estimate.valid and not state.estimate.dead_reckoning, BOOT_TIMEOUT_S
        )
        self.run_for(1)

    def send_command(self, command, param1=0.0, param2=0.0, param3=0.0, target_system=1):
        """Return the acknowledgment's result, or None if there is none within 1 s."""
        parameters = {"param1": param1, "param2": param2, "param3": param3}
        address = {"target_system": target_system, "target_component": 1, "from_external": True}
        self.acks.clear()
        self._requests.publish(self._command_type(command=command, **parameters, **address))
        deadline_s = self.now_s + 1
        while self.now_s < deadline_s:
            self.step()
            for ack in self.acks:
                if ack.command == command:
                    return ack.result
        return None

    def send_request(self, request):
        return self.send_command(*request.value)

    def take_off(self, height_m):
        self.output = PilotOutput(True)
        self.run_for(0.5)
        self.send_request(Request.OFFBOARD)
        self.wait_for_mode(Mode.OFFBOARD, 1)
        self.wait_until(lambda: self.px4.status.checks_pass, BOOT_TIMEOUT_S)
        self.send_request(Request.ARM)
        self.output = PilotOutput(True, np.array([0, 0, 1.5]))
        self.wait_until(lambda: self.vehicle.position_enu_m[2] > height_m, 15)
        self.output = PilotOutput(True, np.zeros(3))

    def launch_pilot(self):
        """Start the real pilot, with no neighbor in sight, and let it take off and hold."""
        parameters = PilotParameters(config=str(self._config), use_sim_time=True, tracked=True)
        self.nodes.start_node(make_node("pilot", parameters))
        self.nodes.executor.add_node(node := create_node("policy", namespace="/drone0"))
        self._publishers = [PolicyOutputPublisher(node, expert) for expert in (False, True)]
        self.wait_until(lambda: not self.pilot.status.reason, BOOT_TIMEOUT_S)
        self.pilot.send_command(OperatorCommand.TAKE_OFF)
        self.wait_until(lambda: self.pilot.status.state is FlightState.GATHERED, 25)
        self.pilot.send_command(OperatorCommand.HOLD)
        self.run_for(1.5)
        assert self.pilot.status.state is FlightState.HOLDING and not self.pilot.status.reason
