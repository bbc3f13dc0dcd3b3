"""Closed-loop tuning of the `rule` and `resilient` gains by CMA-ES.

Imitation does not apply: a full-state expert never faces camera faults or Byzantine messages.
"""

import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from cmaes import CMA
from tqdm import tqdm

from sightflock.flocking.environments import EnvironmentSpec
from sightflock.flocking.resilient import MAX_GAIN, Gains, ResilientController
from sightflock.training.dagger.checkpoint import CHECKPOINT_NAME, load_checkpoint, save_checkpoint
from sightflock.training.dagger.graph_rollouts import run_rollouts
from sightflock.training.dagger.trainer import HISTORY_NAME, TrainConfig
from sightflock.training.dagger.vision_rollouts import FIRST_SEED
from sightflock.training.data.loader import map_in_workers
from sightflock.training.tuning.search_spaces import GAIN_BOUNDS, LOG_SCALE_GAINS, SEARCH_SPACES
from sightflock.utils.arrays import Floats
from sightflock.utils.files import write_atomically
from sightflock.utils.workers import count_usable_cores

GAINS_NAME = "gains.yaml"
_POPULATION_SIZE, _VALIDATION_BATCHES = 12, 4


def _evaluate_gains(env: EnvironmentSpec, first_seeds: Sequence[int], gains: Gains) -> float:
    space, metrics = SEARCH_SPACES[env.name], []
    for first_seed in first_seeds:
        seeds = FIRST_SEED + first_seed + np.arange(space.flock_count)
        for condition in space.fault_conditions:
            metrics += run_rollouts(ResilientController(env, gains), env, seeds, *condition)
            seeds += space.flock_count
    return float(np.mean(list(map(space.compute_penalty, metrics))))


class CmaesTuner:
    """One step is one generation, whose candidates are all evaluated on the same new seeds."""

    def __init__(
        self,
        name: str,
        env: EnvironmentSpec,
        config: TrainConfig,
        initial: Gains | None,
        directory: Path,
    ) -> None:
        self.name, self.path = name, directory / GAINS_NAME
        self._env, self._config, self._initial = env, config, initial
        self._space = space = SEARCH_SPACES[env.name]
        self._priors = space.local | (space.remote if name == "resilient" else {})
        self.history: list[dict[str, Any]] = []
        self._penalties: list[Floats] = []  # Per generation. Replaying them restores the optimizer.
        self._best: Floats = np.zeros(len(self._priors))
        if (directory / CHECKPOINT_NAME).exists():
            state = load_checkpoint(directory / CHECKPOINT_NAME)
            self.history, self._best = state["history"], state["best"]
            self._penalties = state["told"]
            self._write_outputs()

    def _decode_gains(self, candidate: Floats) -> Gains:
        """Convert to gains: a unit step adds `scale`, or multiplies a log-scale gain by it."""
        initial, priors = self._initial, self._priors.items()
        values = initial.model_dump(exclude_unset=True, exclude_none=True) if initial else {}
        for step, (name, (base, scale)) in zip(candidate.tolist(), priors, strict=True):
            base = values.get(name, base if name in LOG_SCALE_GAINS or not initial else 0)
            value = base * math.pow(scale, step) if name in LOG_SCALE_GAINS else base + scale * step
            lower, upper = GAIN_BOUNDS.get(name, (-MAX_GAIN, MAX_GAIN))
            values[name] = float(f"{min(max(value, lower), upper):.4g}")
        if self.name == "rule":
            values |= {name: None for name in ("trust_m_s", "listen_s") if name in values}
        return Gains.model_validate(values | {"world": self._env.name})

    def _evaluate_candidates(self, candidates: list[Floats], first_seeds: Sequence[int]) -> Floats:
        evaluate_gains = partial(_evaluate_gains, self._env, first_seeds)
        gains = list(map(self._decode_gains, candidates))
        return np.array(list(map_in_workers(evaluate_gains, gains, count_usable_cores())))

    def run_rounds(self) -> Iterator[None]:
        """Yield after each round, once the checkpoint and the outputs are written."""
        config, rng, round_start = self._config, np.random.default_rng(self._config.seed), 0
        mean = np.zeros(len(self._priors))
        cma = CMA(mean, 1.0, seed=config.seed, population_size=_POPULATION_SIZE)
        for step in tqdm(range(1, config.steps + 1), "tuning", unit="generation", mininterval=1):
            candidates = [cma.ask() for _ in range(_POPULATION_SIZE)]
            first_seed = int(rng.integers(2**20, 2**31))
            if is_new := step > len(self._penalties):
                self._penalties.append(self._evaluate_candidates(candidates, [first_seed]))
            cma.tell(list(zip(candidates, self._penalties[step - 1].tolist(), strict=True)))
            if step in config.round_ends:
                if is_new:
                    self._finish_round(cma.mean, self._penalties[round_start:])
                    yield
                round_start = step

    def _finish_round(self, candidate: Floats, penalties: Sequence[Floats]) -> None:
        flock_count = self._space.flock_count * len(self._space.fault_conditions)
        seeds = range(0, _VALIDATION_BATCHES * flock_count, flock_count)
        best, penalty = self._evaluate_candidates([self._best, candidate], seeds).tolist()
        best_round = self.history[-1]["best_round"] if self.history else 0
        if penalty < best:
            self._best, best, best_round = candidate.copy(), penalty, len(self.history) + 1
        record = {
            "steps": len(penalties),
            "flights": len(penalties) * _POPULATION_SIZE * flock_count,
            "loss": round(float(np.median(penalties)), 4),
            "penalty": round(penalty, 4),
            "best_penalty": round(best, 4),
        }
        self.history.append(record | {"best_round": best_round})
        state = {"history": self.history, "told": self._penalties, "best": self._best}
        save_checkpoint(self.path.with_name(CHECKPOINT_NAME), state)
        self._write_outputs()

    def _write_outputs(self) -> None:
        training = self._config.model_dump(include={"steps", "rounds", "seed"})
        training |= {"method": "CMA-ES", "started_from": self._initial and self._initial.training}
        gains = self._decode_gains(self._best).model_dump(exclude_unset=True)
        document = {"format_version": 1} | gains | {"training": training}
        write_atomically(self.path, yaml.safe_dump(document, sort_keys=False).encode())
        record = json.dumps(training | {"history": self.history}, indent=2)
        write_atomically(self.path.with_name(HISTORY_NAME), record.encode())
