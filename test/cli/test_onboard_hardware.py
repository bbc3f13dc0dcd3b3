"""The serial link, camera drivers, recorder and PX4 parameters of a real drone."""

import time
from pathlib import Path
from unittest import mock

import pytest
import yaml

from sightflock import SightflockError
from sightflock.cli import doctor
from sightflock.cli.main import main
from sightflock.geometry.cubemap import FACES
from sightflock.policy.loading import parse_policy
from sightflock.ros.launch import onboard
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.runtime import open_node

ROOT = Path(__file__).parents[2]
LENS = {
    "camera_model": "pinhole",
    "intrinsics": [64, 64, 63.5, 63.5],
    "distortion_model": "radtan",
    "distortion_coeffs": [0, 0, 0, 0],
    "resolution": [128, 128],
}


@pytest.fixture
def write_config(tmp_path):
    def write_file(link=None, **top_camera):
        (tmp_path / "lens.yaml").write_text(yaml.safe_dump({"cam0": LENS}))
        values = yaml.safe_load((ROOT / "config" / "onboard.yaml").read_text())
        cameras = {f: {"device": str(tmp_path / f), "calibration": "lens.yaml"} for f in FACES}
        cameras["top"] |= top_camera
        values["rig"]["cameras"] = cameras
        values["onboard"] |= link or {}
        (tmp_path / "drone.yaml").write_text(yaml.safe_dump(values))
        return tmp_path / "drone.yaml"

    return write_file


@pytest.fixture
def run_doctor(monkeypatch, capsys):
    """Return a function that runs the checks that need neither ROS nor a policy."""
    for name in ("provide_px4_msgs", "parse_policy"):
        monkeypatch.setattr(doctor, name, mock.Mock(side_effect=SightflockError("skipped")))

    def run_checks(config):
        main(["doctor", "--config", str(config)])
        return capsys.readouterr().out

    return run_checks


def make_processes(config):
    drone = onboard.make_drone_parameters(config, 0)
    processes = onboard.make_onboard_processes(drone, parse_policy("sight"), expert=False)
    return {process.name: process for process in processes}


@pytest.mark.parametrize(
    ("options", "check", "cause"),
    [
        ({"link": {"px4_baud": 460800}}, "serial", "carries 46 kB/s, and PX4 sends up to 84"),
        ({"link": {"px4_load_kb_s": 95}}, "serial", "one of 1000000, 1500000"),
        ({"link": {"px4_baud": 9216000}}, "serial", "not a supported rate"),
        ({"latency_s": 0.15}, "calibration", "top.latency_s 0.15 is too high to arm"),
    ],
)
def test_launch_and_doctor_reject_unusable_hardware(
    write_config, run_doctor, options, check, cause
):
    with pytest.raises(SightflockError, match=cause) as error:
        make_processes(config := write_config(**options))
    assert f"FAIL  {check}: {error.value}" in run_doctor(config)


def test_doctor_reports_serial_budget(write_config, run_doctor):
    expected = "ok    serial: 921600 baud carries 92 kB/s, and PX4 sends up to 84 kB/s (91%)"
    assert expected in run_doctor(write_config())


def test_reduced_load_allows_lower_baud_rate(write_config):
    processes = make_processes(write_config({"px4_baud": 460800, "px4_load_kb_s": 30}))
    assert processes["agent"].command[-2:] == ("-b", "460800")


def test_controls_become_typed_driver_parameters(write_config):
    config = write_config(controls={"auto_exposure": 1, "white_balance_automatic": False})
    parameters = make_processes(config)["/drone0/camera/top/driver"].parameters
    assert (
        repr([parameters["auto_exposure"], parameters["white_balance_automatic"]]) == "[1, False]"
    )


@pytest.mark.parametrize(
    "camera", [{"controls": {"gain": 1.5}}, {"controls": {"gain": 1}, "topic": "image"}]
)
def test_invalid_controls_are_rejected(write_config, camera):
    with pytest.raises(SightflockError, match=r"rig\.cameras\.top.*controls"):
        make_processes(write_config(**camera))


def test_recorder_writes_mcap(write_config):
    drone = onboard.make_drone_parameters(write_config(), 0)
    assert "--storage mcap" in " ".join(onboard.make_bag_recorder(drone, Path("bag")).command)


def test_parameter_files_keep_default_battery_thresholds():
    lines = (ROOT / "config" / "px4" / "hardware.params").read_text().splitlines()
    rows = [line.split("\t")[2:] for line in lines if "\tBAT_" in line]
    assert rows == [
        ["BAT_LOW_THR", "0.15", "9"],
        ["BAT_CRIT_THR", "0.07", "9"],
        ["BAT_EMERGEN_THR", "0.05", "9"],
    ]


@pytest.mark.ros
def test_stitcher_node_reports_missing_device(write_config, tmp_path):
    from sightflock.ros.interfaces.diagnostics import HealthSubscriber
    from sightflock.ros.nodes.stitcher import StitcherNode

    arguments = ["--ros-args", "-p", f"config:={write_config()}"]
    expected = f"camera top: {tmp_path / 'top'} does not exist"
    with (
        mock.patch.dict("os.environ"),
        open_sim_network() as environment,
        open_node("stitcher", environment, arguments) as (node, executor),
    ):
        StitcherNode(node)
        health, deadline_s = HealthSubscriber(node), time.monotonic() + 120
        while expected not in str(health.nodes) and time.monotonic() < deadline_s:
            executor.spin_once(0.1)
        node.destroy_node()
    assert expected in str(health.nodes)
