"""Validation, sessions and results of SITL runs, for `sightflock up` and the `sitl` launch file."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sightflock.evaluation.config import ExperimentConfig, make_experiment
from sightflock.evaluation.experiment import evaluate_flights
from sightflock.gazebo.install import find_gazebo
from sightflock.gazebo.scenery import parse_scene
from sightflock.policy.loading import create_policy, load_base_file
from sightflock.report.results import open_trajectory_table, report_results
from sightflock.requests import UpRequest
from sightflock.ros.launch import sitl
from sightflock.ros.launch.processes import Session
from sightflock.ros.launch.px4_sitl import find_px4_build
from sightflock.ros.px4.message_build import provide_px4_msgs
from sightflock.settings import POLICY_PERIOD_S, AirframeSettings
from sightflock.sim.flight_log import FlightLog, load_flight
from sightflock.sim.rendering.scenes import Scene, find_scenes
from sightflock.sim.scenario.fault_injection import CAMERA_FAULT_KINDS
from sightflock.utils.errors import SightflockError

_MAX_DRONES = 20  # Up to five processes each, and a ROS domain supports about a hundred.
_MIN_NOISE_LEVELS = 0.5


def _validate_config(config: ExperimentConfig, options: sitl.SitlOptions) -> None:
    camera, safety = config.settings.camera, config.settings.safety
    if (drones := config.scenario.drones) > _MAX_DRONES:
        raise SightflockError(f"'up' flies at most {_MAX_DRONES} drones, not {drones}: use 'fly'")
    if camera.noise_levels < _MIN_NOISE_LEVELS:
        hint = f"set camera.noise_levels to {_MIN_NOISE_LEVELS} or more"
        raise SightflockError(f"the stitcher reports a noiseless camera as frozen: {hint}")
    if camera.latency_s + POLICY_PERIOD_S > safety.max_sight_age_s + 1e-6:
        hint = "lower it, or raise safety.max_sight_age_s to 0.1 s above it"
        raise SightflockError(f"camera.latency_s {camera.latency_s:g} is too high to arm: {hint}")
    if options.px4_build and not options.gazebo:
        raise SightflockError("PX4 SITL requires Gazebo: choose the gazebo simulator")
    if options.px4_build and any(f.kind in ("freeze", "drift") for f in config.scenario.failures):
        raise SightflockError("PX4 SITL cannot freeze or drift: choose the builtin autopilot")
    if options.gazebo and config.settings.airframe != AirframeSettings():
        raise SightflockError("the Gazebo airframe is always an X500: remove the airframe settings")


def _find_gazebo_scenes(name: str) -> list[Scene]:
    parse_scene(name)
    return [Scene(name.lower())]


@dataclass(frozen=True)
class SitlRunner:
    config: ExperimentConfig
    options: sitl.SitlOptions

    @staticmethod
    def from_request(request: UpRequest, *, dataset: bool) -> "SitlRunner":
        """Validate all input without writing output. With `dataset`, expert nodes record one."""
        if sys.platform != "linux":
            raise SightflockError(f"nodes need Linux, not {sys.platform}: use 'sightflock fly'")
        gazebo = request.simulator == "gazebo"
        px4 = find_px4_build(request.px4_directory) if request.autopilot == "px4" else None
        options = sitl.SitlOptions(
            gazebo, request.window, px4, request.expert, dataset, request.bag
        )
        scene_finder = _find_gazebo_scenes if gazebo else find_scenes
        config = make_experiment(request, request.scenario, request.policy, scene_finder)
        _validate_config(config, options)
        if gazebo:
            find_gazebo()
        provide_px4_msgs()
        if not config.policy.is_control_law:  # Compile once, and not in every node at once.
            create_policy(load_base_file(config.policy.base), config.settings, for_pilot=True)
        return SitlRunner(config, options)

    def create_session(self, directory: Path, run: int, environment: Mapping[str, str]) -> Session:
        return sitl.create_sitl_session(self.config, run, self.options, directory, environment)

    def collect_log(self, run: int, session: Session) -> FlightLog:
        if not (path := session.logs / sitl.RESULT_NAME).exists():
            raise SightflockError("the simulator was stopped before the drones had landed")
        flight = replace(load_flight(path), scene=self.config.get_scene(run).name)
        path.unlink()
        return flight

    def write_results(self, directory: Path, flights: Iterable[FlightLog], html: bool) -> None:
        # A pilot stops its drone on a camera fault, so the expert baseline freezes that drone too.
        config, freeze = self.config, {"kind": "freeze"}
        failures = tuple(
            failure.model_copy(update=freeze) if failure.kind in CAMERA_FAULT_KINDS else failure
            for failure in config.scenario.failures
        )
        baseline = config.override_scenario(failures=failures)
        with open_trajectory_table(directory) as write_rows:
            result = evaluate_flights(config, flights, write_rows, html, baseline)
        report_results(directory, config, result, html)
