"""DAgger training of the graph network, and closed-loop tuning of gains."""

import json
from dataclasses import replace

import pytest

from sightflock import SightflockError, load_policy
from sightflock.cli.main import main
from sightflock.flocking.environments import BENCHMARK, ENVIRONMENTS, THESIS
from sightflock.policy.graph_loading import find_controller, load_trained_controller
from sightflock.training.dagger.graph_rollouts import run_rollouts
from sightflock.training.dagger.trainer import TrainConfig
from sightflock.training.tuning.cmaes_tuner import CmaesTuner
from sightflock.training.tuning.search_spaces import SEARCH_SPACES


@pytest.mark.slow
def test_graph_network_lowers_cost_and_rejects_other_environments(tmp_path):
    options = "--network graph --world thesis --steps 300 --rounds 2"
    assert main(["train", *options.split(), "--out", str(tmp_path)]) == 0
    assert main(["train", "--resume", str(tmp_path)]) == 0
    history = json.loads((tmp_path / "training.json").read_text())["history"]
    file = tmp_path / "policy.onnx"
    [boids] = run_rollouts(find_controller("boids", THESIS)(), THESIS, [0])
    [trained] = run_rollouts(find_controller(str(file), THESIS)(), THESIS, [0])
    assert len(history) == 2 and trained.cost < 0.7 * boids.cost
    with pytest.raises(SightflockError, match="made for the thesis world"):
        find_controller(str(file), ENVIRONMENTS["quadrotor"])
    with pytest.raises(SightflockError, match="takes no strip"):
        load_policy(file)


@pytest.mark.slow
def test_tuner_improves_gains_and_resumes_deterministically(tmp_path, monkeypatch):
    monkeypatch.setattr("sightflock.training.dagger.graph_rollouts._BENCHMARK_S", 0.1)
    space = SEARCH_SPACES["benchmark"]
    detuned = replace(
        space,
        local={"align": (20, 15), "momentum": (0, 0.1)},
        fault_conditions=space.fault_conditions[:1],
        flock_count=1,
    )
    monkeypatch.setitem(SEARCH_SPACES, "benchmark", detuned)

    def create_tuner(directory):
        (tmp_path / directory).mkdir(exist_ok=True)
        return CmaesTuner(
            "rule", BENCHMARK, TrainConfig(steps=2, rounds=2, seed=0), None, tmp_path / directory
        )

    assert len(list(create_tuner("uninterrupted").run_rounds())) == 2
    next(create_tuner("resumed").run_rounds())
    assert len(list(create_tuner("resumed").run_rounds())) == 1
    expected, resumed = (
        load_trained_controller(f"{tmp_path}/{name}/gains.yaml", BENCHMARK)
        for name in ("uninterrupted", "resumed")
    )
    assert expected == resumed and expected.align > 30 and expected.trust_m_s is None


def test_tuner_initializes_all_gains_from_file(tmp_path, monkeypatch):
    monkeypatch.setattr("sightflock.training.tuning.cmaes_tuner._evaluate_gains", lambda *_: 1.0)
    initial = {"world": "thesis", "align": 0, "pull": 2, "spread": 5, "momentum": 0.3}
    (tmp_path / "initial.yaml").write_text(json.dumps(initial))
    command = (
        f"train --policy {tmp_path}/initial.yaml --world thesis --steps 1 --out {tmp_path}/out"
    )
    assert main(command.split()) == 0
    saved = load_trained_controller(f"{tmp_path}/out/gains.yaml", THESIS)
    assert saved.model_dump(include=set(initial)) == initial and saved.push == saved.brake == 0
