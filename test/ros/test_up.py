"""`sightflock up`, with real nodes on loopback."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from process_search import find_processes
from sightflock.cli.main import main
from sightflock.datasets.format import find_shards
from sightflock.flocking.control_laws import compute_expert_velocity
from sightflock.settings import Settings

pytestmark = [pytest.mark.ros, pytest.mark.slow]


@pytest.fixture(scope="module")
def run_directory(cli_runner, tmp_path_factory):
    directory = tmp_path_factory.mktemp("up") / "a run: 'quoted' $HOME"
    options = "--expert", "--bag", "--set", "safety.takeover_m=0"
    result = cli_runner("up", "--drones", 3, "--place", "hall", *options, "--out", directory)
    assert result.returncode == 0, result.stderr
    return directory


def test_up_completes_vision_flight_from_arming_to_disarming(run_directory):
    summary = json.loads((run_directory / "summary.json").read_text())
    assert summary["verdict"] == "pass" and summary["progress_m"] > 17
    times = np.loadtxt(run_directory / "trajectories.csv", delimiter=",", skiprows=1)[::3, 1]
    np.testing.assert_allclose(times, np.arange(201) / 10)
    for log in (run_directory / "nodes" / "run0").glob("*-pilot.log"):
        armed_log = log.read_text().split("arming", 1)[1]
        assert "landed" in armed_log and "stale policy output" not in armed_log
    assert "arming to disarming" in (run_directory / "report.html").read_text()
    assert not find_processes(run_directory)


def test_expert_labels_every_strip(run_directory):
    samples = [
        s
        for shard in find_shards(run_directory / "dataset/run0/drone1")
        for s in shard.read_samples()
    ]
    assert len(samples) > 400
    np.testing.assert_allclose(np.diff([s.time_s for s in samples[-400:]]), 0.1, atol=1e-6)
    for sample in samples[::40]:
        assert sample.neighbours_flu_m.shape == (2, 3)
        np.testing.assert_allclose(
            sample.velocity_flu_m_s, compute_expert_velocity(sample.neighbours_flu_m, Settings())
        )


@pytest.mark.usefixtures("short_rollouts")
def test_training_on_recorded_dataset_reduces_loss(run_directory, tmp_path):
    options = ["--steps", "40", "--rounds", "2", "--out", str(tmp_path)]
    assert main(["train", "--dataset", str(run_directory), *options]) == 0
    history = json.loads((tmp_path / "training.json").read_text())["history"]
    assert history[-1]["loss"] < 0.75 * history[0]["loss"]


def test_bag_dataset_matches_expert_dataset(cli_runner, run_directory, tmp_path):
    assert cli_runner("dataset", "build", run_directory / "bags", "--out", tmp_path).returncode == 0
    live, built = (
        [sample for shard in find_shards(directory) for sample in shard.read_samples()][-400:]
        for directory in (run_directory / "dataset/run0/drone2", next(tmp_path.glob("*/drone2")))
    )
    for first, second in zip(live, built, strict=True):
        np.testing.assert_array_equal(first.strip, second.strip)
        np.testing.assert_allclose(first.velocity_flu_m_s, second.velocity_flu_m_s, atol=1e-6)


def test_replay_reproduces_recorded_commands(cli_runner, run_directory, tmp_path):
    result = cli_runner("replay", run_directory / "bags", "--drone", 1, "--out", tmp_path)
    assert result.returncode == 0
    table = np.loadtxt(tmp_path / "commands.csv", delimiter=",", skiprows=1)[-400:]
    np.testing.assert_allclose(table[:, 1:4], table[:, 7:10], atol=1e-3)


def test_control_law_runs_in_expert_nodes(cli_runner, tmp_path):
    command_line = "up --drones 2 --policy reynolds --duration 5 --seed 70217"  # A low spawn.
    result = cli_runner(*command_line.split(), "--out", tmp_path)
    assert result.returncode == 0 and result.stdout.startswith("PASS"), result.stderr


@pytest.fixture
def up_process(tmp_path):
    command = [sys.executable, "-m", "sightflock", "up", "--drones=1", "--duration=3000"]
    with subprocess.Popen(
        [*command, "--place=white", "--out", tmp_path],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as up:
        assert any("taking off" in line for line in up.stderr)
        assert len(find_processes(tmp_path)) == 4
        yield up
        up.kill()


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_terminates_all_child_processes(up_process, tmp_path, signum):
    up_process.send_signal(signum)
    assert "Traceback" not in up_process.communicate(timeout=60)[1]
    assert up_process.returncode != 0
    deadline = time.monotonic() + (60 if signum == signal.SIGKILL else 0)
    while find_processes(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not find_processes(tmp_path)


def test_up_reports_killed_node_and_exits(up_process, tmp_path):
    [policy_pid] = [
        pid for pid, command in find_processes(tmp_path).items() if "drone0-policy" in command
    ]
    os.kill(policy_pid, signal.SIGKILL)
    assert "/drone0/policy stopped" in up_process.communicate(timeout=60)[1]
    assert up_process.returncode == 2 and not find_processes(tmp_path)
