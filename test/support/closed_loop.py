"""Complete drones without ROS: cameras, stitchers, policies, experts, pilots and mock PX4s."""

import copy
import gc
from dataclasses import replace
from functools import cache

import numpy as np

from sightflock import OwnMotion, load_policy
from sightflock.camera.stitcher import Stitcher
from sightflock.flocking.control_laws import (
    CONTROL_LAWS,
    compute_expert_velocity,
    compute_relative_positions,
    drop_empty_slots,
)
from sightflock.geometry.cubemap import FACES, split_faces
from sightflock.geometry.frames import get_yaw, swap_enu_ned
from sightflock.geometry.rotations import quaternion_from_attitude, to_body
from sightflock.mocap.labeler import Labeler
from sightflock.mocap.pose_filter import PoseFilter
from sightflock.perception.onnx_model import PolicyFile
from sightflock.pilot.inputs import PilotInputs
from sightflock.pilot.operator_commands import FlightState, Mission, PilotStatus
from sightflock.pilot.state_machine import TICK_S, FlightStateMachine
from sightflock.pilot.vehicle import StampedPolicyOutput
from sightflock.policy.interface import Decision
from sightflock.ros.launch.sitl import make_sitl_settings
from sightflock.settings import Settings
from sightflock.sim.rendering.procedural_scenes import generate_hall
from sightflock.sim.scenario.definition import Scenario
from sightflock.sim.scenario.launch_positions import create_launch_layout
from sightflock.sim.sitl.backend import BuiltinBackend
from sightflock.sim.sitl.mock_px4 import Setpoint
from sightflock.sim.sitl.session import MissionStage, SitlSession

create_stitcher = cache(Stitcher)  # Its remap tables take 0.3 s to build.


class HarnessDrone:
    """`signal_faults` maps a signal's name to a transform, which returns None to drop it."""

    def __init__(self, number, harness, policy, tracked):
        settings, start, drones = (
            harness.settings,
            harness.layout.start,
            len(harness.layout.launch_enu_m),
        )
        self.number, self.autopilot = number, harness.session.autopilots[number]
        self.inputs = PilotInputs(number, settings, tracked=tracked)
        goal = None if harness.leader else start.goals_enu_m[number]
        mission = Mission(
            harness.layout.launch_enu_m[number], start.position_enu_m[number], goal, harness.leader
        )
        self.pilot = FlightStateMachine(
            self.inputs, replace(mission, schedule=start.schedule), settings
        )
        self.policy, self.stitcher = (
            policy and policy.fresh(),
            policy and copy.deepcopy(create_stitcher()),
        )
        self.labeler = Labeler(drones, CONTROL_LAWS["expert"], settings)
        self.signal_faults, self.alive, self.output = {}, True, None

    def apply_fault(self, signal, value):
        return (
            self.signal_faults[signal](value)
            if signal in self.signal_faults and value is not None
            else value
        )

    def read_px4(self, now_s, position, attitude):
        px4, inputs = self.autopilot, self.inputs
        status = px4.read_status(now_s)
        estimate = px4.read_estimate(now_s, position, get_yaw(attitude))
        inputs.status = self.apply_fault("status", status) or inputs.status
        inputs.estimate = self.apply_fault("estimate", estimate) or inputs.estimate
        inputs.add_battery_reading(self.apply_fault("battery", px4.read_battery(now_s)))

    def process_strip(self, now_s, motion, strip):
        for name, face in zip(FACES, split_faces(strip), strict=True):
            image = self.apply_fault(name, self.apply_fault("images", (motion.time_s, face)))
            if stitched := self.apply_fault(
                "strip", image and self.stitcher.add_image(name, *image)
            ):
                self.compute_output(
                    now_s, stitched[0], motion, self.policy.step(stitched[1], motion)
                )

    def compute_output(self, now_s, capture_s, motion, decision):
        output = StampedPolicyOutput(capture_s, motion.attitude, *vars(decision).values())
        if output := self.apply_fault("decision", output):
            self.inputs.policy.add_output(output, now_s)

    def add_poses(self, now_s, attitude, poses):
        self.inputs.pose = poses[self.number] or self.inputs.pose
        for body, pose in enumerate([poses[self.number], *np.delete(poses, self.number)]):
            if pose:
                self.labeler.add_pose(body, pose)
        if label := self.apply_fault("label", self.labeler.get_label(now_s)):
            self.inputs.expert.add_output(StampedPolicyOutput(now_s, attitude, *label[1:]), now_s)

    def send_output(self, output):
        self.output, px4 = output, self.autopilot
        px4.on_heartbeat(0, output.heartbeat)
        if output.velocity_enu_m_s is not None:
            assert np.isfinite(output.velocity_enu_m_s).all()
            px4.on_setpoint(0, Setpoint(np.full(3, np.nan), swap_enu_ned(output.velocity_enu_m_s)))
        if output.request:
            px4.handle_command(px4.system_id, *output.request.value)


class ClosedLoopHarness:
    """Without `render_images` the policy is the expert on ground truth, which is faster."""

    def __init__(
        self,
        drones=1,
        seed=0,
        settings=None,
        render_images=False,
        tracked=False,
        panorama=None,
        **scenario,
    ):
        self._panorama = panorama
        scenario, settings = Scenario(drones=drones, **scenario), settings or Settings()
        self.layout, self.leader = create_launch_layout(scenario, settings, seed), scenario.leader
        self.settings, self.backend = self.create_backend(settings)
        self.session = SitlSession(self.backend, self.layout, scenario.duration_s)
        self._policy = load_policy() if render_images else None
        self.drones = [
            HarnessDrone(number, self, self._policy, tracked) for number in range(drones)
        ]
        self.drone, self._rng = self.drones[0], np.random.default_rng(seed)
        self._pose_filters = [PoseFilter(self.settings) for _ in range(drones)] if tracked else []
        self._last_capture, self.closest_m, self.render_images = None, np.inf, render_images

    def create_backend(self, settings):
        settings = make_sitl_settings(settings, self.layout)
        panorama = generate_hall() if self._panorama is None else self._panorama
        return settings, BuiltinBackend(self.layout, panorama, settings)

    def enable_sight(self, drone):
        """Fly one drone of a flock on ground truth by sight from now on."""
        drone.policy, drone.stitcher = load_policy(), copy.deepcopy(create_stitcher())
        motions, observations = self._last_capture  # The pending one has no strip yet.
        self._last_capture = motions, self._capture_observations(observations)

    def _capture_observations(self, offsets):
        """Return each drone's strip, or without a policy its neighbors' true offsets."""
        backend, observations = self.backend, list(offsets)
        if numbers := [drone.number for drone in self.drones if drone.policy]:
            pose = backend.position_enu_m, backend.attitude
            strips = backend._renderer.render(*pose, numbers, self.layout.start.trunks)
            for number, strip in zip(numbers, strips, strict=True):
                observations[number] = strip
        return observations

    def clone_state(self):
        """Return a deep copy that shares the ONNX sessions, which cannot be copied."""
        files = (item for item in gc.get_objects() if type(item) is PolicyFile)
        return copy.deepcopy(self, {id(file): file for file in files})

    def _sample_sensors(self):
        backend, now_s = self.backend, self.session.now_s
        offsets = to_body(backend.attitude, compute_relative_positions(backend.position_enu_m))
        motions = [
            OwnMotion(attitude, velocity + px4.estimator.velocity_error_enu_m_s, now_s)
            for px4, attitude, velocity in zip(
                self.session.autopilots, backend.attitude, backend.velocity_enu_m_s, strict=True
            )
        ]
        capture, self._last_capture = (
            self._last_capture,
            (motions, self._capture_observations(offsets)),
        )
        poses = []
        for drone, pose_filter, position, attitude in zip(
            self.drones, self._pose_filters, backend.position_enu_m, backend.attitude, strict=False
        ):
            sample = drone.apply_fault(
                "pose", (self._rng.normal(position, 2e-4), quaternion_from_attitude(attitude))
            )
            poses.append(sample and pose_filter.filter_pose(now_s, *sample))
        for drone in self.drones:
            if poses:
                drone.add_poses(now_s, backend.attitude[drone.number], poses)
            if capture:  # Captured 0.1 s ago.
                motion, observation = capture[0][drone.number], capture[1][drone.number]
                observation = drone.apply_fault("observation", observation)
                if drone.policy:
                    drone.process_strip(now_s, motion, observation)
                else:
                    decision = Decision(
                        compute_expert_velocity(observation, self.settings),
                        drop_empty_slots(observation),
                    )
                    drone.compute_output(now_s, motion.time_s, motion, decision)

    def step(self, command=None, supervised=False):
        backend, now_s = self.backend, self.session.now_s
        if self.session.is_image_tick:
            self._sample_sensors()
        statuses = [
            drone.pilot.status
            if drone.alive
            else PilotStatus(FlightState.RELEASED, "its pilot stopped")
            for drone in self.drones
        ]
        commands = (
            self.session.supervise_pilots(statuses) if supervised else [command] * len(statuses)
        )
        for drone, drone_command in zip(self.drones, commands, strict=True):
            drone.read_px4(
                now_s, backend.position_enu_m[drone.number], backend.attitude[drone.number]
            )
            if drone_command:
                drone.pilot.submit_command(drone_command)
            if drone.alive:
                drone.send_output(drone.pilot.step(now_s))
        self.session.step()
        distances = np.linalg.norm(compute_relative_positions(backend.position_enu_m), axis=-1)
        self.closest_m = np.fmin.reduce(distances, axis=None, initial=self.closest_m)

    def run_for(self, duration_s, command=None):
        for _ in range(round(duration_s / TICK_S)):
            self.step(command)

    def run_mission(self, until=MissionStage.FINISHED):
        while self.session.stage is not until:
            self.step(supervised=True)


def drop_signal(_):
    return None


def override_fields(**fields):
    return lambda value: replace(value, **fields)
