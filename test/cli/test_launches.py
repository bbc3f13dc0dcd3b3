"""Test the processes that each launch file starts for its arguments."""

import os
import re
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from fake_px4_build import write_fake_px4_build
from sightflock import SightflockError
from sightflock.cli import doctor
from sightflock.geometry.cubemap import FACES
from sightflock.ros.launch import descriptions
from sightflock.ros.launch.descriptions import ONBOARD, RECORD, REPLAY, SITL
from sightflock.settings import load_settings

pytestmark = pytest.mark.ros

ROOT = Path(__file__).parents[2]
LENS = {
    "camera_model": "pinhole",
    "intrinsics": [190, 190, 320, 240],
    "distortion_model": "equidistant",
    "distortion_coeffs": [0, 0, 0, 0],
    "resolution": [640, 480],
}


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """Use the default domains. No process starts, and no other file's tests reserve them."""
    monkeypatch.delenv("ROS_DOMAIN_ID")
    with ExitStack() as stack:

        def build_processes(file, **params):
            session = file.create_session({"out": str(tmp_path / "out"), **params}, stack)
            build_processes.environment = session.environment
            return {process.name: process for process in session.processes}

        yield build_processes


@pytest.fixture
def config(tmp_path):
    """Return a copy of the bundled onboard config, with a calibration file beside it."""
    (tmp_path / "camchain.yaml").write_text(yaml.safe_dump({f"cam{i}": LENS for i in range(6)}))
    (tmp_path / "onboard.yaml").write_text((ROOT / "config" / "onboard.yaml").read_text())
    return tmp_path / "onboard.yaml"


def list_node_names(drones, *names):
    return [
        f"/drone{drone}/{name}"
        for drone in drones
        for name in ("pilot", "stitcher", "policy", *names)
    ]


@pytest.mark.parametrize("name", ["sitl", "onboard", "record", "replay"])
def test_launch_file_uses_matching_description(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "launch", SimpleNamespace(LaunchDescription=object))
    monkeypatch.setitem(
        sys.modules, "sightflock.ros.launch.actions", SimpleNamespace(make_launch_description=id)
    )
    namespace = runpy.run_path(str(ROOT / "launch" / f"{name}.launch.py"))
    assert namespace["generate_launch_description"]() == id(getattr(descriptions, name.upper()))


def test_sitl_defaults_to_nine_drones_in_gazebo_hall(launcher):
    processes = launcher(SITL)
    assert list(processes) == ["/simulator", *list_node_names(range(9))]
    simulator = processes["/simulator"].parameters
    assert (simulator["scene"], simulator["window"], simulator["px4"]) == ("hall", False, False)
    assert Path(simulator["gazebo_world"], "world.sdf").read_text().count('type="camera"') == 54
    assert load_settings(Path(simulator["config"])).safety.fence_north_m == (-11, 11)
    assert all(processes[name].parameters["use_sim_time"] for name in list_node_names(range(9)))


@pytest.mark.parametrize(
    ("params", "records_dataset", "follows_expert"),
    [
        ({"expert": "true"}, False, False),
        ({"record": "true"}, True, False),
        ({"policy": "reynolds"}, False, True),
    ],
)
def test_sitl_adds_expert_nodes_for_override_recording_or_control(
    launcher, params, records_dataset, follows_expert
):
    processes = launcher(SITL, drones="2", world="white", headless="false", rviz="true", **params)
    assert list(processes) == ["/simulator", *list_node_names(range(2), "expert"), "rviz"]
    assert (
        processes["/simulator"].parameters["window"]
        and Path(processes["rviz"].command[-1]).is_file()
    )
    assert bool(processes["/drone1/expert"].parameters["dataset"]) == records_dataset
    pilot = processes["/drone1/pilot"].parameters
    assert (
        pilot["tracked"]
        and pilot["follow_expert"] == (not pilot["safety_filter"]) == follows_expert
    )


def test_sitl_starts_one_agent_and_px4_per_drone(launcher, tmp_path, monkeypatch):
    with pytest.raises(SightflockError, match="builtin autopilot"):
        launcher(SITL, autopilot="px4", px4=str(tmp_path))
    programs = write_fake_px4_build(tmp_path) / "bin"
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    processes = launcher(SITL, autopilot="px4", px4=str(tmp_path), drones="3")
    px4_names = [f"{name}_{drone}" for drone in range(3) for name in ("agent", "px4")]
    assert list(processes) == ["/simulator", *px4_names, *list_node_names(range(3))]
    for drone, namespace in enumerate(("", "/px4_1", "/px4_2")):
        px4, pilot = processes[f"px4_{drone}"], processes[f"/drone{drone}/pilot"].parameters
        assert px4.command[1:4] == ("-d", "-i", str(drone)) and pilot["px4_namespace"] == namespace
        assert px4.environment["PX4_GZ_MODEL_NAME"] == f"drone{drone}"
        assert px4.environment["PX4_PARAM_UXRCE_DDS_SYNCT"] == "0"
        assert "set NAV_DLL_ACT 0" in Path(px4.command[5], "startup.sh").read_text()


def test_onboard_starts_agent_and_camera_drivers_on_loopback(launcher, config):
    processes = launcher(ONBOARD, drone="2", config=str(config))
    drivers = [f"/drone2/camera/{face}/driver" for face in FACES]
    assert list(processes) == [*list_node_names([2], "expert", "mocap"), "agent", *drivers]
    assert processes["agent"].command[1:] == ("serial", "--dev", "/dev/ttyTHS2", "-b", "921600")
    assert processes[drivers[1]].parameters["image_size"] == [640, 480]
    pilot = processes["/drone2/pilot"]
    assert pilot.parameters["px4_namespace"] == "/uav_2" and not pilot.parameters["use_sim_time"]
    assert pilot.parameters["requires_rc"]
    assert pilot.respawn and processes["/drone2/mocap"].respawn and processes["agent"].respawn
    profile = Path(launcher.environment["FASTRTPS_DEFAULT_PROFILES_FILE"]).read_text()
    assert set(re.findall(r"<address>(.*?)<", profile)) == {"127.0.0.1"}


def test_sitl_domain_differs_from_onboard_domain(launcher, config, tmp_path):
    launcher(ONBOARD, drone="0", config=str(config))
    onboard_domain = launcher.environment["ROS_DOMAIN_ID"]
    assert onboard_domain == "0"
    launcher(SITL, drones="1", sim="builtin", out=str(tmp_path / "sim"))
    assert launcher.environment["ROS_DOMAIN_ID"] != onboard_domain


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  ceiling_m: 5\n", "", "safety.ceiling_m"),
        ("floor_m: 1", "keep_out_m: 0", "safety.keep_out_m is 0: .*touch at 0.84"),
        ("floor_m: 1", "keep_out_m: 0.84", "safety.keep_out_m is 0.84"),
        ("feed_px4: true", "feed_px4: false", "site has no frame"),
        ("drones: [0, 1, 2]", "drones: [1, 2]", "site.drones"),
        ("px4_device: /dev/ttyTHS2", "processor: cuda", "no CUDA GPU"),
        ("/uav_{drone}", "/drône", "a ROS name"),
        ("camchain.yaml", "~nobody-here/x.yaml", "no home directory"),
        ("device: /dev/video4, ", "", "camera 'top' needs a device"),
        ("device: /dev/video4", "devise: 4", "unknown setting 'rig.cameras.top.devise'"),
        ("# network:\n#   address: 10.8.0.10", "network:\n  address: 0.0.0.0", "every network"),
    ],
)
def test_onboard_rejects_invalid_config(launcher, config, old, new, cause):
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(SightflockError, match=cause):
        launcher(ONBOARD, drone="0", config=str(config))


@pytest.mark.parametrize("launch_file", [ONBOARD, RECORD, REPLAY])
def test_blind_cone_prevents_flight_but_not_replay(launcher, config, launch_file):
    pinhole = LENS | {"intrinsics": [280, 280, 320, 320], "resolution": [640, 640]}
    pinhole["distortion_model"] = "radtan"
    chain = {f"cam{index}": pinhole for index in range(6)}
    config.with_name("camchain.yaml").write_text(yaml.safe_dump(chain))
    config.write_text(config.read_text().replace("    bottom:", "    # bottom:"))
    message = r"blind cone of 8[23] degrees toward bottom .*elevation -(89|90).* 35 degrees"
    if launch_file is REPLAY:
        assert launcher(REPLAY, drone="0", config=str(config), bag=str(config.parent))
        return
    with pytest.raises(SightflockError, match=message):
        launcher(launch_file, drone="0", config=str(config))
    with pytest.raises(SightflockError, match=message):
        doctor._check_calibration(load_settings(config), 0)


def test_doctor_rejects_zero_keep_out(config):
    settings = load_settings(config, ["safety.keep_out_m=0"])
    with pytest.raises(SightflockError, match="keep_out_m is 0"):
        doctor._check_site_settings(settings, 0)
    assert "unseen" in doctor._check_calibration(settings, 0)


@pytest.mark.parametrize(
    ("launch_file", "name", "value", "expected_error"),
    [
        (SITL, "seed", "-1", "seed is '-1': expected an integer from 0 to 2147483647"),
        (SITL, "drones", "two", "drones is 'two': expected an integer"),
        (SITL, "drones", "21", "at most 20"),
        (SITL, "duration", "1,5", "duration is '1,5': expected a number"),
        (SITL, "sim", "isaac", "sim is 'isaac': expected one of builtin, gazebo"),
        (SITL, "world", "moon", "moon"),
        (ONBOARD, "drone", "250", "drone is '250': expected an integer from 0 to 249"),
        (ONBOARD, "drone", "", "drone is '': expected an integer"),
        (ONBOARD, "policy", "expert", "true positions"),
        (REPLAY, "bag", "missing", "missing does not exist"),
    ],
)
def test_launch_file_rejects_invalid_value_before_writing(
    launcher, config, tmp_path, launch_file, name, value, expected_error
):
    required = {} if launch_file is SITL else {"drone": "0", "config": str(config)}
    with pytest.raises(SightflockError, match=expected_error):
        launcher(launch_file, **required | {name: value})
    assert not (tmp_path / "out").exists()


def test_onboard_launch_imports_no_desktop_modules(config, tmp_path):
    values = {"drone": "0", "config": str(config), "out": str(tmp_path / "out")}
    source = (
        "import contextlib, sys\n"
        "sys.modules.update(torch=None, jinja2=None, tqdm=None)\n"
        "from sightflock.ros.launch.descriptions import ONBOARD\n"
        f"with contextlib.ExitStack() as stack: ONBOARD.create_session({values}, stack)"
    )
    subprocess.run([sys.executable, "-c", source], check=True)


def test_bundled_dronet_requires_white_scene(launcher, config, tmp_path):
    with pytest.raises(SightflockError, match="only in the white scene"):
        launcher(ONBOARD, drone="0", config=str(config), policy="dronet")
    processes = launcher(
        SITL, drones="2", sim="builtin", policy="dronet", out=str(tmp_path / "sim")
    )
    assert processes["/simulator"].parameters["scene"] == "white"
    assert processes["/drone1/policy"].parameters["policy"].endswith("dronet.onnx")


def test_record_adds_dataset_and_input_bag(launcher, config):
    processes = launcher(RECORD, drone="1", config=str(config))
    assert processes["/drone1/expert"].parameters["dataset"].endswith("out/dataset")
    expected = (
        "/drone1/camera/top/image_raw",
        "/uav_1/fmu/out/vehicle_odometry",
        "/vrpn_mocap/drone2/pose",
    )
    assert set(expected) < set(processes["recorder"].command)


def test_replay_excludes_pilot_and_command_topics(launcher, config):
    processes = launcher(REPLAY, drone="1", config=str(config), bag=str(config.parent))
    assert list(processes) == ["player", "/drone1/stitcher", "/drone1/policy"]
    command = processes["player"].command
    assert len(command[command.index("--topics") + 1 :]) == 7 and "/fmu/in" not in str(command)
    assert processes["/drone1/stitcher"].parameters["use_sim_time"]


def test_hardware_parameters_enable_failsafes():
    rows = (ROOT / "config" / "px4" / "hardware.params").read_text().splitlines()
    values = {name: float(v) for _, _, name, v, _ in (r.split("\t") for r in rows if r[0] != "#")}
    assert values["COM_RC_IN_MODE"] == values["COM_RCL_EXCEPT"] == 0
    assert all(
        values[f"{name}_ACT"] for name in ("NAV_RCL", "NAV_DLL", "COM_LOW_BAT", "COM_OBL_RC")
    )


def test_graph_controller_adds_node_onboard_and_in_sitl(launcher, config, tmp_path):
    processes = launcher(ONBOARD, drone="1", config=str(config), policy="resilient")
    assert processes["/drone1/policy"].parameters["policy"] == "sight"
    assert (
        processes["/drone1/pilot"].parameters["graph_corrected"]
        and processes["/drone1/graph"].respawn
    )
    assert not processes["/drone1/graph"].parameters["bridged"]
    processes = launcher(
        SITL, drones="2", sim="builtin", policy="graph", fail="lie", out=f"{tmp_path}/2"
    )
    assert list(processes) == ["/simulator", *list_node_names(range(2), "graph")]
    assert "kind: lie" in Path(processes["/simulator"].parameters["scenario"]).read_text()
