"""Flights of real node processes in which a node or a drone fails."""

import json
import re
import time

import numpy as np
import pytest

from sightflock.cli.parser import parse_arguments
from sightflock.evaluation.flight_metrics import compute_run_metrics
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.launch.processes import get_log_path
from sightflock.ros.launch.sitl_runner import SitlRunner
from sightflock.ros.launch.supervisor import start_session
from sightflock.settings import Settings

pytestmark = [pytest.mark.ros, pytest.mark.slow]


def test_killed_nodes_trigger_landing_without_collision(tmp_path):
    """Each drone loses a different node. The seed spawns them low, and none above another."""
    nodes = "policy", "expert", "pilot"
    argv = ["up", "--drones=3", "--duration=10", "--seed=70205", "--expert", f"--out={tmp_path}"]
    flights = SitlRunner.from_request(parse_arguments(argv), dataset=False)
    with open_sim_network() as environment:
        session = flights.create_session(tmp_path, 0, environment)
        names = [process.name for process in session.processes]
        log = get_log_path(session.logs, session.processes[names.index("/drone1/pilot")])
        with start_session(session) as children:
            while "flocking" not in log.read_text() and children[0].poll() is None:
                time.sleep(0.05)
            for drone, node in enumerate(nodes):
                children[names.index(f"/drone{drone}/{node}")].kill()
            assert children[0].wait(900) == 0
    flight_log = flights.collect_log(0, session)
    assert compute_run_metrics(flight_log, Settings()).closest_m > 1
    assert not flight_log.armed_position_enu_m[-1, :, 2].any()
    for drone, (node, reason) in enumerate(
        zip(nodes, sorted(flight_log.abort_reasons), strict=True)
    ):
        assert reason.startswith(f"drone {drone}") and node in reason


def test_resilient_policy_tolerates_drone_loss(cli_runner, tmp_path):
    command_line = "up --drones 3 --policy resilient --fail lost:1:3 --duration 10 --seed 70002"
    result = cli_runner(*command_line.split(), "--out", tmp_path)
    assert result.returncode == 0 and result.stdout.startswith("PASS"), result.stderr
    [run] = json.loads((tmp_path / "summary.json").read_text())["per_run"]
    # The failed drone hovers for 5 s, which slows the rest of the flock.
    assert run["closest_m"] > 1.2 and run["progress_m"] > 5
    received = []
    for drone in range(3):
        pilot, graph = (
            (tmp_path / f"nodes/run0/drone{drone}-{node}.log").read_text()
            for node in ("pilot", "graph")
        )
        lost = drone == run["casualties"][0]["drone"]
        assert "landed" in pilot and ("stale policy output" in pilot.split("arming")[1]) == lost
        assert "malformed=0" in graph and "not_finite=0" in graph
        received.append(int(re.search(r"heard=(\d+)", graph)[1]))
    assert np.argmin(received) == run["casualties"][0]["drone"] and min(received) > 200
