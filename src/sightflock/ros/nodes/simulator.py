"""Publishes a simulator's cameras, motion capture, autopilots and `/clock`, and commands pilots.

The clock waits for the nodes, so a slow computer makes a flight longer but no less safe.
"""

import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rosgraph_msgs.msg import Clock

from sightflock import topics
from sightflock.flocking.environments import QUADROTOR
from sightflock.gazebo.simulation import Gazebo
from sightflock.geometry.cubemap import split_faces
from sightflock.pilot.operator_commands import FlightState, PilotStatus
from sightflock.pilot.state_machine import TICK_S
from sightflock.policy.graph_loading import find_controller
from sightflock.policy.interface import Decision
from sightflock.ros.interfaces.conversions import SEND_QOS, make_stamp
from sightflock.ros.interfaces.parameters import SimulatorParameters, Spin, read_parameters
from sightflock.ros.interfaces.pilot_client import PilotClient
from sightflock.ros.interfaces.policy_output import PolicyOutputSubscriber
from sightflock.ros.sim.bag_recorder import BagRecorder
from sightflock.ros.sim.px4_endpoint import Px4Endpoint
from sightflock.ros.sim.radio_bridge import RadioBridge
from sightflock.ros.sim.sensors import SimulatedSensors
from sightflock.sim.flight_log import CameraRecording, count_ticks, save_flight
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import RandomStream, load_scenario, select_recorded_drone
from sightflock.sim.scenario.launch_positions import create_launch_layout
from sightflock.sim.sitl.backend import TICKS_PER_IMAGE, BuiltinBackend, SimulatorBackend
from sightflock.sim.sitl.session import MissionStage, SitlSession
from sightflock.utils.arrays import Pixels
from sightflock.utils.errors import SightflockError

_DISCOVERY_TIMEOUT_S = 120.0
_RESPONSE_TIMEOUT_S = 10.0  # Wall time. The clock then ignores that node until it responds.
_PILOT_TIMEOUT_S, _EPSILON_S = 1.0, 1e-6

_NodeId = tuple[int, str]  # A drone number and a node name.


class SimulatorNode:
    def __init__(self, node: Any, spin: Spin, stack: ExitStack) -> None:
        self._params = params = read_parameters(node, SimulatorParameters)
        settings, scenario = params.load_settings(), load_scenario(params.scenario)
        layout = create_launch_layout(scenario, settings, params.seed)
        self._spin, drones = spin, range(scenario.drones)
        backend: SimulatorBackend
        if params.gazebo_world:
            directory, rng = Path(params.gazebo_world), RandomStream.CAMERA.create_rng(params.seed)
            gazebo = Gazebo(directory, len(drones), settings.camera, rng, window=params.window)
            backend = stack.enter_context(closing(gazebo))
        else:
            backend = BuiltinBackend(layout, find_scenes(params.scene)[0].load_panorama(), settings)
        self._session = session = SitlSession(backend, layout, scenario.duration_s, params.px4)
        self._endpoints = [
            Px4Endpoint(node, topics.get_sitl_namespace(drone), autopilot)
            for drone, autopilot in enumerate(session.autopilots)
        ]
        mocap_rng = RandomStream.MOCAP.create_rng(params.seed)
        self._sensors = [SimulatedSensors(node, drone, settings, mocap_rng) for drone in drones]
        self._pilots = [PilotClient(node, drone) for drone in drones]
        self._clock = node.create_publisher(Clock, "/clock", SEND_QOS)
        recorded_drone = select_recorded_drone(scenario, params.seed)
        self._recording = CameraRecording(recorded_drone, count_ticks(scenario.duration_s))
        PolicyOutputSubscriber(node, self._record_output, topics.get_namespace(recorded_drone))
        self._delay_ticks = round(settings.camera.latency_s / TICK_S)
        self._delayed_images: deque[tuple[int, Pixels]] = deque()
        self._recorded_strips: dict[int, Pixels] = {}
        self._image_s = self._pose_s = 0.0
        self._timed_out: set[_NodeId] = set()
        self._recorder = self._bridge = None
        if params.graph:
            shape = find_controller(params.graph, QUADROTOR)().message_shape
            self._bridge = RadioBridge(node, session, settings.radio, shape, params.seed)
        if params.bag:
            recorder = BagRecorder(Path(params.bag), len(drones), settings, lambda: session.now_s)
            self._recorder = stack.enter_context(closing(recorder))

    def run_flight(self) -> None:
        session, logged_stage = self._session, MissionStage.CHECKING
        self._wait_for_nodes()
        while session.stage is not MissionStage.FINISHED:
            self._timed_out = self._publish_tick(_RESPONSE_TIMEOUT_S)
            commands = session.supervise_pilots(list(map(self._get_pilot_status, self._pilots)))
            for pilot, command in zip(self._pilots, commands, strict=True):
                if command:
                    pilot.send_command(command)
            if session.stage is not logged_stage:
                stage_name = (logged_stage := session.stage).name.lower().replace("_", " ")
                print(f"{session.now_s:6.1f} s  {stage_name}", flush=True)
            session.step()
        flight_log = replace(session.build_flight_log(), recording=self._recording)
        save_flight(flight_log, Path(self._params.result))

    def _get_pilot_status(self, pilot: PilotClient) -> PilotStatus:
        timed_out = self._session.now_s - pilot.stamp_s > _PILOT_TIMEOUT_S
        return PilotStatus(FlightState.RELEASED, "its pilot stopped") if timed_out else pilot.status

    def _wait_for_nodes(self) -> None:
        """Advance the clock slowly, sending no commands, until every drone's nodes respond."""
        deadline_s = time.monotonic() + _DISCOVERY_TIMEOUT_S
        while (lagging := self._publish_tick(0.25)) or not self._image_s:
            if time.monotonic() > deadline_s:
                drone, name = min(lagging)
                raise SightflockError(f"drone {drone}: no response from its {name}: see its logs")
            self._session.step()

    def _publish_tick(self, timeout_s: float) -> set[_NodeId]:
        """Publish one tick, wait for the responses, and return the nodes that timed out."""
        session, backend = self._session, self._session.backend
        positions_m, attitudes = backend.position_enu_m, backend.attitude
        states = zip(positions_m, backend.velocity_enu_m_s, attitudes, strict=True)
        for endpoint, state in zip(self._endpoints, states, strict=False):
            endpoint.publish_state(session.now_s, *state)
        if self._bridge:
            self._bridge.deliver_packets()
        self._clock.publish(Clock(clock=make_stamp(session.now_s)))
        # The pilots' clocks must reach this tick before any message with its stamp arrives.
        lagging = self._wait_for_responses(timeout_s, set())
        if session.is_image_tick:
            self._delayed_images.append((backend.tick, backend.capture_strips()))
            self._pose_s = session.now_s if self._params.tracked else 0.0
            if self._params.tracked or self._recorder:
                for drone, sensors in enumerate(self._sensors):
                    sensors.publish_pose(session.now_s, positions_m[drone], attitudes[drone])
        if self._delayed_images and self._delayed_images[0][0] + self._delay_ticks <= backend.tick:
            tick, strips = self._delayed_images.popleft()
            self._image_s, failed = tick * TICK_S, session.camera_failed
            self._recorded_strips = {tick: strips[self._recording.drone]}
            for drone, sensors in enumerate(self._sensors):
                if not failed[drone]:
                    sensors.publish_images(self._image_s, split_faces(strips[drone]))
        lagging = self._wait_for_responses(timeout_s, lagging)
        if self._recorder:
            self._recorder.drain_messages()
        return lagging

    def _find_lagging_nodes(self, drone: int) -> set[_NodeId]:
        pilot = self._pilots[drone]
        policy_s, expert_s = (*pilot.get_floats("decided_s"), 0.0, 0.0)[:2]
        lags_s = {
            "pilot": self._session.now_s - pilot.stamp_s,
            "policy": 0 if self._session.camera_failed[drone] else self._image_s - policy_s,
            "graph": sum(pilot.get_floats("graph_lag_s")),
            "expert": self._pose_s - expert_s,
        }
        return {(drone, name) for name, lag_s in lags_s.items() if lag_s > _EPSILON_S}

    def _wait_for_responses(self, timeout_s: float, lagging: set[_NodeId]) -> set[_NodeId]:
        deadline_s, ignored = time.monotonic() + timeout_s, self._timed_out | lagging
        drones = range(len(self._pilots))
        self._spin(0)
        for drone in drones:
            while self._find_lagging_nodes(drone) - ignored and time.monotonic() < deadline_s:
                self._spin(0.05)
        return set().union(*map(self._find_lagging_nodes, drones))

    def _record_output(self, time_s: float, output: Decision) -> None:
        start, tick = self._session.flocking_from_tick, round(time_s / TICK_S)
        if start is not None and (strip := self._recorded_strips.get(tick)) is not None:
            sample, recording = (tick - start) // TICKS_PER_IMAGE, self._recording
            if 0 <= sample < recording.tick_count and recording.should_record(sample):
                recording.add_frame(sample, strip, output.velocity, output.neighbours)


def run(node: Any, spin: Spin) -> None:
    with ExitStack() as stack:
        SimulatorNode(node, spin, stack).run_flight()
