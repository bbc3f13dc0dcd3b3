"""Runs real nodes in the test's process, against simulated vehicles."""

from importlib import import_module

import yaml
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock

from sightflock import topics
from sightflock.pilot.operator_commands import FlightState, select_start_command
from sightflock.pilot.state_machine import TICK_S
from sightflock.ros.interfaces.conversions import RECEIVE_QOS, SEND_QOS, make_stamp
from sightflock.ros.interfaces.diagnostics import PERIOD_S, HealthSubscriber
from sightflock.ros.interfaces.parameters import PilotParameters
from sightflock.ros.launch.processes import make_drone_nodes
from sightflock.ros.runtime import create_node
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.sitl.mock_px4 import SITE_ORIGIN_DEG


class NodeTestHarness:
    """Each simulated tick lasts until the nodes are idle. Tests replace the `send_*` methods.

    With `clocks` no result depends on wall time, as within one process Fast DDS matches endpoints
    and delivers messages synchronously. Without them, the caller steps the simulation itself.
    """

    def __init__(self, node, executor, directory, clocks=None):
        self.node, self.executor, self.directory, self.clocks = node, executor, directory, clocks
        self.nodes, self.instances, self.vehicles = {}, {}, []
        self.health = HealthSubscriber(node)
        self.clock = node.create_publisher(Clock, "/clock", SEND_QOS)

    def add_drone(self, drone=0, settings=None, dataset=None, graph="", **pilot):
        from sightflock.bench.simulated_vehicle import SimulatedVehicle

        config, px4 = self.directory / f"drone{drone}.yaml", topics.get_sitl_namespace(drone)
        site = {"origin_deg": list(SITE_ORIGIN_DEG), "take_off_m": 1.5}
        config.write_text(yaml.safe_dump({"site": site} | (settings or {})))
        self.vehicles.append(SimulatedVehicle(self.node, generate_field(), drone, px4))
        self.vehicle = self.vehicles[0]
        params = {"use_sim_time": True, "config": str(config), "drone": drone, "px4_namespace": px4}
        pilot = PilotParameters(**params | pilot)
        for process in make_drone_nodes(pilot, "sight", dataset=dataset, graph=graph):
            process.parameters.pop("bridged", None)  # As on a real drone.
            self.start_node(process)

    def start_node(self, process):
        params = [Parameter(name, value=value) for name, value in process.parameters.items()]
        node = create_node(process.node, namespace=process.namespace, parameter_overrides=params)
        if not process.parameters["use_sim_time"]:
            node.get_clock = lambda: self.clocks.system_clock
        module = import_module(f"sightflock.ros.nodes.{process.node}")
        self.instances[process.name] = getattr(module, f"{process.node.title()}Node")(node)
        self.executor.add_node(node)
        self.nodes[process.name] = node

    def kill_node(self, name):
        self.executor.remove_node(self.nodes[name])
        self.nodes.pop(name).destroy_node()

    def record_messages(self, msg_type, topic):
        received = []
        self.node.create_subscription(msg_type, topic, received.append, RECEIVE_QOS)
        return received

    def spin_until_idle(self, timeout_s=0):
        """Only messages from another process need a nonzero `timeout_s`."""
        while self.executor.spin_once(timeout_s):
            pass

    def pause_simulator(self, wall_s=2 * PERIOD_S):
        """Advance the monotonic and system clocks by `wall_s`, but not the simulated clock."""
        for _ in range(round(wall_s / TICK_S)):
            self.clocks.advance_time(TICK_S)
            self.spin_until_idle()

    def send_px4_state(self, vehicle):
        vehicle.endpoint.publish_state(vehicle.sitl.now_s, *vehicle.state)

    def send_pose(self, vehicle):
        vehicle.sensors.publish_pose(vehicle.sitl.now_s, *vehicle.state[::2])

    def send_images(self, vehicle):
        if vehicle.sitl.is_image_tick:
            vehicle.sensors.publish_images(vehicle.sitl.now_s, vehicle.render_images())

    def run(self, duration_s, until=lambda: False):
        """Run for `duration_s` or until `until()` is true, and return the simulated time."""
        start_s = self.vehicle.sitl.now_s
        for _ in range(round(duration_s / TICK_S)):
            self.clocks.advance_time(TICK_S)
            self.clock.publish(Clock(clock=make_stamp(self.vehicle.sitl.now_s)))
            for vehicle in self.vehicles:
                self.send_px4_state(vehicle)
            self.spin_until_idle()
            for vehicle in self.vehicles:
                self.send_pose(vehicle)
                self.send_images(vehicle)
            self.spin_until_idle()
            if until():
                break
            for vehicle in self.vehicles:
                vehicle.sitl.step()
        return self.vehicle.sitl.now_s - start_s

    def launch_drones(self, timeout_s=20):
        def try_start_flocking():
            states = [vehicle.pilot.status.state for vehicle in self.vehicles]
            for vehicle in self.vehicles:
                if command := select_start_command(states):
                    vehicle.pilot.send_command(command)
            return set(states) == {FlightState.FLOCKING}

        self.run(timeout_s, until=try_start_flocking)
        return try_start_flocking()

    @property
    def reason(self):
        return self.vehicle.pilot.status.reason
