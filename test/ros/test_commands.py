"""`sightflock order` and `sightflock doctor` against real nodes."""

import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import yaml

from sightflock.cli import doctor, order
from sightflock.cli.main import main
from sightflock.geometry.cubemap import FACES
from sightflock.pilot.operator_commands import FlightState
from sightflock.pilot.state_machine import TICK_S
from sightflock.ros.runtime import create_node
from sightflock.sim.sitl.mock_px4 import SITE_ORIGIN_DEG

pytestmark = pytest.mark.ros


@pytest.fixture
def run_cli(harness, monkeypatch, capsys):
    """Return a function that runs a command whose node and timeouts use the harness's clocks."""

    @contextmanager
    def open_harness_node(name, _environment, _arguments):
        harness.executor.add_node(node := create_node(name))
        try:
            yield node, SimpleNamespace(spin_once=lambda _: harness.run(TICK_S))
        finally:
            harness.executor.remove_node(node)
            node.destroy_node()

    def run_command(*arguments):
        return main(list(map(str, arguments))), "".join(capsys.readouterr())

    for module in (doctor, order):
        monkeypatch.setattr(module, "open_node", open_harness_node)
    monkeypatch.setattr(time, "perf_counter", time.thread_time)  # For doctor's inference time.
    return run_command


def get_states(harness):
    return [vehicle.pilot.status.state for vehicle in harness.vehicles]


def test_order_discovers_drone_from_another_process(harness):
    def run_status_command():
        argv = [sys.executable, "-m", "sightflock", "order", "status"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as child:
            while child.poll() is None:
                harness.run(TICK_S)
                time.sleep(TICK_S)
            return child.returncode == 0 and "drone 0: waiting" in child.stdout.read()

    harness.add_drone()
    harness.send_images = lambda _: None
    # The command's own timeout is in wall time, and can expire on a loaded machine.
    deadline_s = time.perf_counter() + 300  # The harness replaces `time.monotonic`.
    while not run_status_command():
        assert time.perf_counter() < deadline_s


@pytest.mark.slow
def test_cli_sends_commands_to_one_or_all_drones(harness, run_cli):
    harness.add_drone(0)
    harness.add_drone(1)
    status, output = run_cli("order", "start")
    assert (status, get_states(harness)) == (0, [FlightState.FLOCKING] * 2), output
    assert run_cli("order", "hold", "--drone", 1)[0] == 0
    assert get_states(harness) == [FlightState.FLOCKING, FlightState.HOLDING]
    assert run_cli("order", "goal", 3, -2, 4)[0] == 0
    assert [vehicle.pilot.get_floats("goal") for vehicle in harness.vehicles] == [[3, -2, 4]] * 2
    status, output = run_cli("order", "goal", 3, -2, 400, "--drone", 0)
    assert status == 2 and "ceiling" in output
    assert run_cli("order", "start", "--drone", 1)[0] == 0
    assert get_states(harness)[1] is FlightState.FLOCKING
    status, output = run_cli("order", "land", "--drone", 0, "--drone", 1, "--drone", 7)
    assert status == 2 and "drone 7: its pilot does not respond" in output
    harness.run(60, until=lambda: set(get_states(harness)) == {FlightState.LANDED})
    assert not any(vehicle.autopilot.armed for vehicle in harness.vehicles)


def test_start_reports_missing_node_before_arming(harness, run_cli):
    harness.add_drone(0)
    harness.add_drone(1)
    harness.run(2)
    harness.kill_node("/drone1/policy")
    status, output = run_cli("order", "start")
    assert status == 2 and "drone 1: its policy node is not running" in output
    assert get_states(harness) == [FlightState.WAITING] * 2 and "Traceback" not in output


def test_doctor_passes_valid_drone_and_prints_fault_hints(harness, run_cli):
    settings = {
        "safety": {"fence_east_m": [-9, 9], "fence_north_m": [-9, 9], "ceiling_m": 6},
        "site": {"origin_deg": list(SITE_ORIGIN_DEG), "drones": [0]},
        "rig": {"cameras": {name: {"topic": f"camera/{name}/image_raw"} for name in FACES}},
    }
    harness.add_drone(settings=settings)
    status, output = run_cli("doctor", "--config", harness.directory / "drone0.yaml")
    assert status == 0 and output.count("ok  ") == 10, output

    harness.vehicle.sensors.cameras["top"].publish = lambda _: None
    harness.vehicle.autopilot.system_id = 5
    harness.kill_node("/drone0/policy")
    settings["rig"]["cameras"]["top"] = {"device": "/dev/video0", "calibration": "absent.yaml"}
    (harness.directory / "broken.yaml").write_text(yaml.safe_dump(settings | {"safety": {}}))
    config = harness.directory / "broken.yaml"
    status, output = run_cli("doctor", "--config", config, "--policy", "nope")
    assert status == 2 and output.count("FAIL") == 7
    for hint in ("set safety.fence", "absent.yaml", "MAV_SYS_ID", "camera top", "onboard.launch"):
        assert hint in output
