"""The graph network's training task: rollouts, batches and validation for each DAgger round."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from sightflock.flocking.aggregation import AggregationController, get_aggregates_shape
from sightflock.flocking.boids import BoidsController
from sightflock.flocking.environments import EnvironmentSpec
from sightflock.flocking.observation import Inbox, LocalObservation
from sightflock.perception.onnx_model import PolicyFile, PolicyInfo
from sightflock.policy.graph_loading import predict_accelerations
from sightflock.training.dagger.graph_rollouts import run_rollouts
from sightflock.training.dagger.train_steps import GraphTrainStep
from sightflock.training.dagger.trainer import RoundData, TrainConfig, TrainingTask
from sightflock.training.dagger.vision_rollouts import FIRST_SEED
from sightflock.training.data.samplers import Batch
from sightflock.training.networks.graph import GraphNetwork
from sightflock.training.networks.onnx_export import export_network, import_weights
from sightflock.utils.arrays import Floats

_EPISODES, _VALIDATION_EPISODES = 300, 50  # The thesis trains on 300 episodes over all rounds.
_MIN_STEPS_PER_EPISODE = 10  # Reduces the episode count of a very short training.
_BATCH_SIZE, _EPOCH_STEPS = 512, 1500
_SAMPLES_PER_EPISODE = 2000  # A subsample, because consecutive steps are nearly identical.
_LABEL_LIMIT_SCALE = 4


class _DaggerMixturePolicy(AggregationController):
    """Applies a blend of the network's and the expert's actions, and records the expert's."""

    central = True

    def __init__(self, env: EnvironmentSpec, policy: PolicyFile, expert_weight: float) -> None:
        super().__init__(env, self._record_and_infer)
        self._env, self._policy, self._expert_weight = env, policy, expert_weight
        self._expert = BoidsController(env, central=True)
        self.aggregates: list[Floats] = []
        self.labels_m_s2: list[Floats] = []

    def _record_and_infer(self, aggregates: Floats) -> Floats:
        self.aggregates.append(aggregates)
        return predict_accelerations(self._policy, aggregates)

    def step(self, observation: LocalObservation, inbox: Inbox) -> tuple[Floats, Floats]:
        student_m_s2, messages = super().step(observation, inbox)
        expert_m_s2 = self._expert.step(observation, inbox)[0]
        # The mean of clipped labels brakes too weakly, so the thesis environment clips them later.
        scale = 1 if self._env.is_relative else _LABEL_LIMIT_SCALE
        label_m_s2 = scale * self._env.limit_acceleration(expert_m_s2 / scale)
        self.labels_m_s2.append(label_m_s2.astype(np.float32))
        return student_m_s2 + self._expert_weight * (label_m_s2 - student_m_s2), messages


class GraphTask(TrainingTask):
    name = "graph"
    network: GraphNetwork

    def __init__(
        self, env: EnvironmentSpec, config: TrainConfig, initial: PolicyFile | None
    ) -> None:
        self._env, self._config, self.initial, self.flights = env, config, initial, []
        self.metric_name = "cost" if env.is_relative else "cohesion_m"
        self.network = GraphNetwork(env)
        if initial:
            self.network.load_state_dict(import_weights(initial))
        self.train_step = GraphTrainStep(self.network, config.steps)

    def get_provenance(self) -> dict[str, Any]:
        return {"method": "DAgger" if self._config.mix < 1 else "cloning"}

    def export_model(self, training: dict[str, Any]) -> bytes:
        world, shape = self._env.name, get_aggregates_shape(self._env)
        info = PolicyInfo(
            kind="graph", network="graph", teacher="centralized", world=world, training=training
        )
        inputs = {"aggregates": torch.zeros(3, *shape)}
        return export_network(self.network, inputs, ["acceleration"], info)

    def prepare_round(
        self, index: int, steps: int, policy: PolicyFile, rng: np.random.Generator
    ) -> RoundData:
        env, config = self._env, self._config
        count = max(min(-(-_EPISODES // config.rounds), steps // _MIN_STEPS_PER_EPISODE), 1)
        mixture = _DaggerMixturePolicy(env, policy, config.mix ** (index + bool(self.initial)))
        metrics = run_rollouts(mixture, env, FIRST_SEED + rng.integers(2**20, 2**31, count))
        aggregates, labels_m_s2 = np.array(mixture.aggregates), np.array(mixture.labels_m_s2)
        # Oversample early steps: the first few dominate the benchmark's cost.
        weights = 1 / (np.arange(len(aggregates)) + (2 if env.is_relative else 100))
        drone_count = aggregates.shape[1] // count
        for flock in range(count):
            step = rng.choice(len(weights), _SAMPLES_PER_EPISODE, p=weights / weights.sum())
            drone = flock * drone_count + rng.integers(drone_count, size=_SAMPLES_PER_EPISODE)
            self.flights.append((aggregates[step, drone], labels_m_s2[step, drone]))
        if not (index or self.initial):
            features = np.concatenate([flight[0] for flight in self.flights])
            self.network.calibrate_scale(torch.from_numpy(features))
        outcomes = {
            "flights": count,
            "collided": sum(flight.collided for flight in metrics),
            "dispersed": sum(flight.ended_apart for flight in metrics),
        }
        validate = partial(self._validate_policy, count)
        return RoundData(outcomes, self._iterate_batches(steps, rng), _EPOCH_STEPS, validate)

    def _iterate_batches(self, steps: int, rng: np.random.Generator) -> Iterator[Batch]:
        aggregates, labels_m_s2 = map(np.concatenate, zip(*self.flights, strict=True))
        for _ in range(steps):
            rows = rng.integers(len(aggregates), size=self._config.batch or _BATCH_SIZE)
            yield {"aggregates": aggregates[rows], "labels": labels_m_s2[rows]}

    def _validate_policy(self, count: int, policy: PolicyFile) -> float:
        """Validate in closed loop: a small imitation error can accumulate until a flock splits."""
        controller = AggregationController(self._env, partial(predict_accelerations, policy))
        seeds = FIRST_SEED + np.arange(min(count, _VALIDATION_EPISODES))
        metrics = run_rollouts(controller, self._env, seeds)
        return float(np.mean([f.cost if self._env.is_relative else f.cohesion for f in metrics]))
