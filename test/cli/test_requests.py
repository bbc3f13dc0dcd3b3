"""Test the typed requests that the command line produces, and the resolution of `--policy`."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sightflock import SightflockError, requests
from sightflock.cli.parser import parse_arguments
from sightflock.perception.onnx_model import BUNDLED_POLICIES
from sightflock.policy.loading import parse_policy


def test_parser_converts_values_and_applies_defaults():
    request = parse_arguments(
        ["up", "--sim=Gazebo", "--fail=lost", "--fail=lie", "--out=a", "--bag"]
    )
    assert request == requests.UpRequest(
        command="up",
        simulator="gazebo",
        failures=("lost", "lie"),
        output_directory=Path("a"),
        bag=True,
    )


def test_goal_accepts_negative_coordinates():
    request = parse_arguments(["order", "goal", "1", "-2.5", "3", "--drone", "4"])
    assert (request.east_m, request.north_m, request.up_m, request.drones) == (1, -2.5, 3, (4,))


@pytest.mark.parametrize(
    "line", ["up --cluster auto", "dataset verify a --out b", "order goal 1 2"]
)
def test_parser_rejects_unsupported_or_missing_arguments(line):
    with pytest.raises(SightflockError, match="--help"):
        parse_arguments(line.split())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Sight", ("sight", "", True)),
        ("dronet", ("dronet", "", False)),
        ("reynolds", ("reynolds", "", False)),
        ("boids", ("expert", "boids", True)),
        ("resilient", ("sight", "resilient", True)),
        ("expert+rule", ("expert", "rule", True)),
    ],
)
def test_policy_spec_resolves_name_and_survives_pickling(name, expected):
    policy = parse_policy(name)
    assert (policy.base, policy.graph_controller, policy.safety_filter) == expected
    assert pickle.loads(pickle.dumps(policy)) == policy and " at 0x" not in repr(policy)


def test_policy_spec_stores_absolute_file_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(BUNDLED_POLICIES["sight"], "a+b.onnx")
    policy = parse_policy("a+b.onnx+rule")
    assert (policy.path, policy.graph_controller) == (tmp_path / "a+b.onnx", "rule")


def test_graph_controller_rejects_end_to_end_base_policy():
    with pytest.raises(SightflockError, match="dronet detects no neighbors"):
        parse_policy("dronet+rule")


@pytest.mark.parametrize("module", ["filelock", "numba"])
def test_missing_dependency_exits_with_install_hint(module, tmp_path):
    script = f"import sys; sys.modules['{module}'] = None; from sightflock.cli.main import main"
    command = [sys.executable, "-c", f"{script}; sys.exit(main())", "fly"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 2 and f"{module} is missing: run pip install" in result.stderr
