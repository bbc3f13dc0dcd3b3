"""The DAgger loop for all networks: roll out, aggregate the visited states, train, repeat."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
from pydantic import Field
from torch import nn
from tqdm import tqdm

from sightflock.perception.onnx_model import PolicyFile
from sightflock.settings import Section
from sightflock.training.dagger.checkpoint import CHECKPOINT_NAME, load_checkpoint, save_checkpoint
from sightflock.training.dagger.train_steps import TrainStep
from sightflock.training.data.samplers import Batch
from sightflock.utils.arrays import Floats
from sightflock.utils.files import write_atomically

POLICY_NAME, HISTORY_NAME = "policy.onnx", "training.json"


class TrainConfig(Section):
    steps: int = Field(ge=1)
    rounds: int = Field(ge=1)
    seed: int = Field(ge=0)
    batch: int | None = Field(default=None, ge=4, le=1024)  # None selects the network's default.
    mix: float = Field(default=0.0, ge=0, le=1)  # The expert's weight in round i is mix ** i.
    quick: bool = False

    @property
    def round_ends(self) -> list[int]:
        """The cumulative step count before each round, and after the last."""
        rounds = min(self.rounds, self.steps)
        return [self.steps * index // rounds for index in range(rounds + 1)]


@dataclass(frozen=True)
class RoundData:
    outcomes: dict[str, int]  # The number of flights, and of each kind of failure.
    batches: Iterator[Batch]
    epoch_steps: int
    validate: Callable[[PolicyFile], float]  # Returns the validation metric; lower is better.


class TrainingTask(Protocol):
    """The rollouts, batches and validation of one kind of network."""

    name: str
    metric_name: str  # Names the result of `RoundData.validate`.
    initial: PolicyFile | None
    network: nn.Module
    train_step: TrainStep
    flights: list[tuple[Floats, Floats]]  # Per flight: (positions, attitudes) or (inputs, labels).

    def get_provenance(self) -> dict[str, Any]: ...

    def export_model(self, training: dict[str, Any]) -> bytes: ...

    def prepare_round(
        self, index: int, steps: int, policy: PolicyFile, rng: np.random.Generator
    ) -> RoundData:
        """Roll out `policy` for round `index`, and return `steps` batches."""


class DaggerTrainer:
    """A round depends only on the previous checkpoint, so resuming does not change the result."""

    def __init__(
        self, create_task: Callable[[], TrainingTask], config: TrainConfig, directory: Path
    ) -> None:
        torch.manual_seed(config.seed)
        self._task, self._config, self._directory = create_task(), config, directory
        self.name, self.path = self._task.name, directory / POLICY_NAME
        self.history: list[dict[str, Any]] = []
        self._best = self._export_policy()
        if (directory / CHECKPOINT_NAME).exists():
            state = load_checkpoint(directory / CHECKPOINT_NAME)
            self._task.network.load_state_dict(state["network"])
            self._task.train_step.load_state_dict(state["learner"])
            self._task.flights, self.history = state["flights"], state["history"]
            self._best = PolicyFile(directory / CHECKPOINT_NAME, model=state["best"].tobytes())
            self._write_outputs()

    def run_rounds(self) -> Iterator[None]:
        """Yield after each round, once the checkpoint and the outputs are written."""
        steps, ends = self._config.steps, self._config.round_ends
        done = ends[len(self.history)]
        with tqdm(desc="training", total=steps, initial=done, unit="step", mininterval=1) as bar:
            for index in range(len(self.history), len(ends) - 1):
                self._run_round(index, ends[index + 1] - ends[index], bar)
                bar.update(ends[index + 1] - bar.n)
                state = {
                    "network": self._task.network.state_dict(),
                    "learner": self._task.train_step.state_dict(),
                    "flights": self._task.flights,
                    "history": self.history,
                    "best": np.frombuffer(self._best.model, np.uint8),
                }
                save_checkpoint(self._directory / CHECKPOINT_NAME, state)
                self._write_outputs()
                yield

    def _get_provenance(self) -> dict[str, Any]:
        started_from = self._task.initial.info.training if self._task.initial else None
        lineage = {"started_from": started_from, "history": self.history}
        return self._config.model_dump() | self._task.get_provenance() | lineage

    def _export_policy(self) -> PolicyFile:
        return PolicyFile(self.path, model=self._task.export_model(self._get_provenance()))

    def _write_outputs(self) -> None:
        write_atomically(self.path, self._best.model)
        provenance = json.dumps(self._get_provenance(), indent=2)
        write_atomically(self._directory / HISTORY_NAME, provenance.encode())

    def _run_round(self, index: int, steps: int, bar: "tqdm[NoReturn]") -> None:
        rng, task = np.random.default_rng([self._config.seed, index]), self._task
        torch.manual_seed(int(rng.integers(2**31)))
        bar.set_postfix_str(f"rollouts of round {index + 1}")
        data, losses, metrics = task.prepare_round(index, steps, self._export_policy(), rng), [], []
        last = self.history[-1] if self.history else {"best_round": 0, "epochs_without_gain": 0}
        best_round, plateau_epochs = last["best_round"], last["epochs_without_gain"]
        # An untrained network is never kept as the best.
        best = data.validate(self._best) if index or task.initial else np.inf
        bar.unpause()  # Exclude the rollout time from the rate estimate.
        for step, batch in enumerate(data.batches, 1):
            losses.append(task.train_step.step(batch))
            bar.set_postfix(loss=f"{np.mean(losses[-200:]):.3f}", refresh=False)
            bar.update()
            if step % data.epoch_steps == 0 or step == steps:
                metrics.append(data.validate(candidate := self._export_policy()))
                plateau_epochs += 1
                if metrics[-1] < best:
                    self._best, best = candidate, metrics[-1]
                    best_round, plateau_epochs = index + 1, 0
                if not task.train_step.end_epoch(plateau_epochs):
                    plateau_epochs = 0
                    break
        record = {
            **data.outcomes,
            "steps": len(losses),
            "loss": round(float(np.mean(losses)), 4),
            task.metric_name: round(min(metrics), 4),
            f"best_{task.metric_name}": round(best, 4),
            "best_round": best_round,  # 0 is the initial policy.
            "epochs_without_gain": plateau_epochs,
        }
        if task.initial and index + 2 == len(self._config.round_ends):  # Report a final baseline.
            baseline = data.validate(task.initial) if best_round else best
            record[f"start_{task.metric_name}"] = round(baseline, 4)
        self.history.append(record)
