"""The arguments and sessions of the launch files. Nothing here imports the `launch` package."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sightflock.policy.loading import PolicySpec, parse_policy
from sightflock.requests import DroneRequest, UpRequest
from sightflock.ros.interfaces.parameters import DroneParameters
from sightflock.ros.launch import onboard
from sightflock.ros.launch.dds_config import open_onboard_network, open_sim_network
from sightflock.ros.launch.processes import Argument, LaunchFile, Program, Session
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import create_output_directory
from sightflock.utils.paths import parse_path

_Values = Mapping[str, str]

_BOOL = ["true", "false"]
_OUT = Argument("out", "A new or empty directory for logs and results; default: under runs/.", "")
_DRONE_ARGUMENTS = (
    Argument("drone", "This drone's number. PX4's MAV_SYS_ID must be this number plus one."),
    Argument("config", "The drone's settings, as in config/onboard.yaml."),
    Argument("policy", "sight or a file; with a radio, resilient or FILE+resilient.", "sight"),
    _OUT,
)


def _parse_drone_values(values: _Values) -> tuple[DroneParameters, PolicySpec]:
    request = DroneRequest(**DroneRequest.parse_options(values))
    drone = onboard.make_drone_parameters(request.config, request.drone)
    return drone, parse_policy(request.policy)


def _create_directory(out: str, label: str) -> Path:
    return create_output_directory(parse_path(out) if out else None, label).absolute()


def _create_sitl_session(values: _Values, stack: ExitStack) -> Session:
    from sightflock.ros.launch.sitl_runner import SitlRunner  # Needs desktop-only packages.

    names = ("drones", "policy", "sim", "autopilot", "px4", "seed", "duration", "config")
    request = UpRequest(
        **UpRequest.parse_options({name: values[name] for name in names if values[name]}),
        scenario=values["scenario"],
        failures=tuple(filter(None, values["fail"].split(","))),
        scene=values["world"] or None,
        default_scene="hall",
        window=values["headless"] != "true",
        expert=values["expert"] == "true",
        bag=values["record"] == "true",
    )
    environment = stack.enter_context(open_sim_network())
    runner = SitlRunner.from_request(request, dataset=request.bag)
    directory = _create_directory(values["out"], runner.config.scenario_name)
    session = runner.create_session(directory, 0, environment)
    if values["rviz"] == "true":
        layout = Path(__file__).parents[1] / "flock.rviz"
        session.processes.append(Program("rviz", ("rviz2", "-d", str(layout))))

    def write_results() -> None:
        runner.write_results(directory, [runner.collect_log(0, session)], html=True)

    return replace(session, write_results=write_results)


def _create_onboard_session(values: _Values, stack: ExitStack) -> Session:
    drone, policy = _parse_drone_values(values)
    environment = stack.enter_context(open_onboard_network(drone.load_settings().network))
    processes = onboard.make_onboard_processes(drone, policy, expert=values["expert"] == "true")
    return Session(processes, environment, _create_directory(values["out"], "onboard"))


def _create_record_session(values: _Values, stack: ExitStack) -> Session:
    drone, policy = _parse_drone_values(values)
    environment = stack.enter_context(open_onboard_network(drone.load_settings().network))
    logs = _create_directory(values["out"], "record")
    processes = onboard.make_onboard_processes(drone, policy, expert=True, dataset=logs / "dataset")
    if values["bag"] == "true":
        processes.append(onboard.make_bag_recorder(drone, logs / "bag"))
    return Session(processes, environment, logs)


def _create_replay_session(values: _Values, stack: ExitStack) -> Session:
    drone, policy = _parse_drone_values(values)
    if not (bag := parse_path(values["bag"]).absolute()).exists():
        raise SightflockError(f"{bag} does not exist: give the directory or file of a ROS 2 bag")
    environment = stack.enter_context(open_sim_network(shared_memory=True))
    processes = onboard.make_replay_processes(drone, policy, bag)
    return Session(processes, environment, _create_directory(values["out"], "replay"))


SITL = LaunchFile(
    _create_sitl_session,
    Argument("drones", "The drone count; default: the scenario's.", ""),
    Argument("world", "hall (default), field, white (dronet's default), or hall-1 and so on.", ""),
    Argument("policy", "sight, dronet, expert, reynolds, resilient, graph, or a file.", "sight"),
    Argument("scenario", "A scenario that 'sightflock fly --help' lists, or a file.", "migrate"),
    Argument("autopilot", "The mock autopilot, or PX4 SITL.", "builtin", ["builtin", "px4"]),
    Argument("expert", "Let expert nodes override a pair that is too close.", "false", _BOOL),
    Argument("record", "Record a bag, and a dataset from expert nodes.", "false", _BOOL),
    Argument("headless", "Hide the Gazebo window.", "true", _BOOL),
    Argument("sim", "The simulator.", "gazebo", ["gazebo", "builtin"]),
    Argument("px4", "The PX4 checkout; default: $PX4_DIR.", ""),
    Argument("seed", "The random seed.", "0"),
    Argument("duration", "Seconds of flocking; default: the scenario's.", ""),
    Argument("fail", "Faults to inject, such as lost:2 or lie:1:0,freeze.", ""),
    Argument("config", "Settings in YAML.", ""),
    Argument("rviz", "Show the drones, detections and commands in RViz.", "false", _BOOL),
    _OUT,
)
_EXPERT = Argument("expert", "Enable the motion-capture safety override.", "false", _BOOL)
ONBOARD = LaunchFile(_create_onboard_session, *_DRONE_ARGUMENTS, _EXPERT)
_RECORD_BAG = Argument("bag", "Record a bag of the raw inputs beside the dataset.", "true", _BOOL)
RECORD = LaunchFile(_create_record_session, *_DRONE_ARGUMENTS, _RECORD_BAG)
_INPUT_BAG = Argument("bag", "A ROS 2 bag of the drone's cameras.")
REPLAY = LaunchFile(_create_replay_session, _INPUT_BAG, *_DRONE_ARGUMENTS)
