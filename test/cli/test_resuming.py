"""Commands interrupted by a signal or a full disk resume without losing completed work."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from bag_writer import generate_messages, write_bag
from sightflock.bags import convert
from sightflock.cli import up
from sightflock.cli.main import main
from sightflock.datasets import validation
from sightflock.datasets.format import find_shards
from sightflock.evaluation import envelope, experiment
from sightflock.evaluation.config import ExperimentConfig
from sightflock.policy.loading import parse_policy
from sightflock.ros.launch.sitl import RESULT_NAME
from sightflock.settings import Settings
from sightflock.sim.flight_log import save_flight
from sightflock.sim.rendering.scenes import Scene
from sightflock.sim.scenario.definition import Scenario

FLY_COMMAND = "fly --drones 2 --duration 1 --runs 3 --fail lost:1:0.5 --no-report"
# Runs the CLI with two worker processes, and suspends it once the first run is complete.
SUSPENDING_SCRIPT = """
import os, signal, sys
from sightflock.cli.main import main
from sightflock.evaluation import experiment
from sightflock.utils import workers

def map_and_suspend(*arguments):
    for result in workers.map_parallel(*arguments):
        os.kill(os.getpid(), signal.SIGSTOP)
        yield result

workers.count_usable_cores, experiment.map_parallel = lambda: 2, map_and_suspend
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def use_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def read_contents(root):
    """Return file contents by path. A shard embeds a timestamp, so compare its samples instead."""
    files = [path for path in Path(root).rglob("*") if path.is_file() and path.suffix != ".npz"]
    data = {path.relative_to(root): path.read_bytes() for path in files}
    for shard in find_shards(Path(root)) if any(Path(root).rglob("*.npz")) else ():
        data[shard.path.relative_to(root)] = [
            sample.strip.tobytes() for sample in shard.read_samples()
        ]
    return data


def interrupt_call(monkeypatch, module, name, call_number):
    """Raise KeyboardInterrupt in call `call_number` of a function; return the list of calls."""
    calls, original = [], getattr(module, name)

    def record_call(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) == call_number:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    monkeypatch.setattr(module, name, record_call)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "module", "name"),
    [
        (FLY_COMMAND, experiment, "fly_run"),
        ("study vision --scenario circle --policy sight --duration 1", experiment, "fly_run"),
        ("study envelope --sweep range --drones 2 --duration 1", envelope, "_evaluate_run"),
        (
            "study robustness --world quadrotor --policy sight+rule --drones 3 --fail lost "
            "--duration 1 --runs 3",
            experiment,
            "fly_run",
        ),
        ("dataset build bag", convert, "_build_dataset"),
    ],
)
def test_resumed_command_skips_completed_work(command, module, name, monkeypatch, capsys):
    if "bag" in command:
        write_bag(Path("bag"), generate_messages())
    assert main([*command.split(), "--out", "complete"]) == 0
    calls = interrupt_call(monkeypatch, module, name, call_number=3)
    assert main([*command.split(), "--out", "resumed"]) == 130
    assert "same command with --out resumed" in capsys.readouterr().err
    if "bag" in command:
        assert (
            main(["dataset", "verify", "resumed"]) == 2 and "unfinished" in capsys.readouterr().err
        )
    assert main([*command.split(), "--out", "resumed"]) == 0
    assert len(calls) == 4 and read_contents("resumed") == read_contents("complete")
    assert main([*command.split(), "--out", "resumed"]) == 2


def test_merge_resumes_inside_input_directory_with_unfinished_flight(monkeypatch):
    assert (
        main(["dataset", "build", str(write_bag(Path("bag"), generate_messages())), "--out=runs/a"])
        == 0
    )
    interrupt_call(monkeypatch, experiment, "fly_run", call_number=2)
    interrupt_call(monkeypatch, validation, "create_directory_atomically", call_number=2)
    argv = ["dataset", "merge", "runs", "--out", "runs/all"]
    assert main(FLY_COMMAND.split()) == main(argv) == 130 and main(argv) == 0
    assert len(find_shards(Path("runs/all"))) == len(find_shards(Path("runs/a")))


def test_up_preserves_completed_runs_and_interrupted_logs(monkeypatch):
    sessions = []

    def run_fake_session(session):
        sessions.append(session.logs.name)
        if len(sessions) == 2:
            (session.logs / "pilot.log").write_text("flocking")
            raise KeyboardInterrupt
        config = ExperimentConfig(
            "",
            Scenario(drones=2, duration_s=1),
            Settings(),
            parse_policy("expert"),
            (Scene("white"),),
        )
        save_flight(experiment.fly_run(config, 0), session.logs / RESULT_NAME)

    monkeypatch.setattr(up, "run_session", run_fake_session)
    argv = [
        "up",
        "--drones",
        "2",
        "--duration",
        "1",
        "--runs",
        "2",
        "--no-report",
        "--out",
        "resumed",
    ]
    assert main(argv) == 130 and main(argv) == 0 and sessions == ["run0", "run1", "run1"]
    assert Path("resumed/nodes/run1-stopped-1/pilot.log").read_text() == "flocking"
    assert len(json.loads(Path("resumed/summary.json").read_text())["per_run"]) == 2


def test_resume_rejects_changed_config(monkeypatch, capsys):
    Path("site.yaml").write_text("weather: {wind_m_s: 1}")
    argv = [*FLY_COMMAND.split(), "--config", "site.yaml", "--out", "resumed"]
    interrupt_call(monkeypatch, experiment, "fly_run", call_number=2)
    assert main(argv) == 130
    Path("site.yaml").write_text("weather: {wind_m_s: 2}")
    assert main(argv) == 2 and "other unfinished work" in capsys.readouterr().err


@pytest.mark.slow
def test_resume_requires_lock_holder_to_exit(capsys):
    argv = [*FLY_COMMAND.replace("--runs 3", "--runs 8").split(), "--out"]
    command = [sys.executable, "-c", SUSPENDING_SCRIPT, *argv, "resumed"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        result = main([*argv, "resumed"]), capsys.readouterr().err
        process.kill()
        process.communicate(timeout=60)  # The workers hold the pipe open until they exit.
    assert result[0] == 2 and "another command is writing" in result[1]
    assert main([*argv, "resumed"]) == main([*argv, "complete"]) == 0
    assert read_contents("resumed") == read_contents("complete")


@pytest.mark.slow
@pytest.mark.parametrize("max_bytes", [100, 4000])
def test_command_reports_full_disk_and_resumes(max_bytes, capsys):
    command = [*FLY_COMMAND.split(), "--policy", "expert", "--runs", "9", "--out"]
    assert main([*command, "complete"]) == 0
    argv = [*command, "resumed"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        status = main(argv)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "free disk space" in capsys.readouterr().err
    assert main(argv) == 0 and read_contents("resumed") == read_contents("complete")
