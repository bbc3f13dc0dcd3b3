"""A vision network's training task: rollouts, batches and validation for each DAgger round."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from sightflock.datasets.format import SHARD_SAMPLES, Shard
from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy.loading import create_policy
from sightflock.settings import ObstacleSettings, Settings
from sightflock.sim.flight_log import FlightLog
from sightflock.training.dagger import train_steps, validation
from sightflock.training.dagger.detector_validation import compute_miss_rate
from sightflock.training.dagger.device import get_training_device
from sightflock.training.dagger.trainer import RoundData, TrainConfig, TrainingTask
from sightflock.training.dagger.vision_rollouts import get_termination_reason, run_episodes
from sightflock.training.data.loader import map_in_workers
from sightflock.training.data.randomization import SceneSampler
from sightflock.training.data.samplers import (
    Batch,
    RecordedSampler,
    SimulatedSampler,
    TrainingSample,
)
from sightflock.training.networks.onnx_export import create_network, export_policy, import_network
from sightflock.training.networks.registry import ModelConfig
from sightflock.utils.workers import count_usable_cores

# Upper limits when mixed with simulation. A recording covers few scenes, so it overfits quickly.
_RECORDED_FRACTION, _RECORDED_EPOCHS = 0.25, 50
_VALIDATION_STRIPS = 1000

_Sampler = SimulatedSampler | RecordedSampler
_SamplerCounts = dict[_Sampler, int]  # Samples per batch from each.


@dataclass(frozen=True)
class DataSources:
    """The training data: rollouts over `scenes`, recorded `shards`, or both."""

    scenes: SceneSampler | None
    shards: Sequence[Shard]
    validation: Sequence[Shard]
    initial: PolicyFile | None
    validation_scenes: SceneSampler | None = None  # By default, `scenes`.


class VisionTask(TrainingTask):
    train_step: train_steps.VisionTrainStep

    def __init__(self, model_config: ModelConfig, config: TrainConfig, data: DataSources) -> None:
        self._model_config, self._config, self._data = model_config, config, data
        self.name, self.initial, self.flights = model_config.name, data.initial, []
        self.metric_name = "error_m_s" if model_config.regression else "miss_rate"
        network = import_network(data.initial) if data.initial else create_network(model_config)
        self.network = network.to(get_training_device())
        self.train_step = train_steps.create_train_step(
            network, model_config, config.steps, fine_tuning=bool(data.initial)
        )

    def get_provenance(self) -> dict[str, Any]:
        scenes = self._data.scenes
        return {
            "method": "DAgger" if scenes and self._config.mix < 1 else "cloning",
            "places": list(scenes.names) if scenes else [],
            "recorded_shards": len(self._data.shards),
        }

    def export_model(self, training: dict[str, Any]) -> bytes:
        return export_policy(self.network, self._model_config, training)

    def prepare_round(
        self, index: int, steps: int, policy: PolicyFile, rng: np.random.Generator
    ) -> RoundData:
        scenes, shards, model_config = self._data.scenes, self._data.shards, self._model_config
        flights: list[FlightLog] = []
        if scenes:
            # The expert flies round 0 for an untrained detector, but not for DroNet.
            exponent = index + bool(model_config.regression or self.initial)
            expert_weight = self._config.mix**exponent
            ticks = min(steps * model_config.ticks_per_step, model_config.max_ticks)
            student = create_policy(policy, Settings(obstacles=ObstacleSettings(avoid=False)))
            flights = run_episodes(model_config, student, expert_weight, ticks, scenes, rng)
        self.flights += [(flight.position_enu_m, flight.attitude) for flight in flights]
        logs = [FlightLog(0, None, *poses) for poses in self.flights]
        training_logs, validation_logs = validation.split_flights(logs)
        batch_size = self._config.batch or model_config.batch
        samplers: _SamplerCounts = {}
        if shards:
            recorded = RecordedSampler(shards, rng)
            limit = -(-_RECORDED_EPOCHS * len(recorded) // self._config.steps)
            mixed_count = min(round(batch_size * _RECORDED_FRACTION), limit)
            samplers[recorded] = mixed_count if scenes else batch_size
        if scenes:
            simulated = SimulatedSampler(training_logs, scenes, model_config.quick)
            samplers[simulated] = batch_size - sum(samplers.values())
        validate = self._create_validator(validation_logs, rng)
        reasons = [get_termination_reason(flight.position_enu_m[-1]) for flight in flights]
        failures = {reason: reasons.count(reason) for reason in ("collided", "dispersed")}
        return RoundData(
            {"flights": len(flights)} | failures,
            self._iterate_batches(samplers, steps, int(rng.integers(2**31))),
            -(-sum(map(len, samplers)) // batch_size) if model_config.regression else steps,
            validate,
        )

    def _create_validator(
        self, flights: Sequence[FlightLog], rng: np.random.Generator
    ) -> Callable[[PolicyFile], float]:
        """Validate on up to `_VALIDATION_STRIPS` each, of the held-out `flights` and shards."""
        scenes, shards = self._data.validation_scenes or self._data.scenes, self._data.validation
        group_count = _VALIDATION_STRIPS // SHARD_SAMPLES
        shards = [shards[index] for index in rng.permutation(len(shards))[:group_count]]
        if self._model_config.regression:
            clips = (
                validation.render_clips(flights, _VALIDATION_STRIPS, scenes, rng) if scenes else []
            )
            clips += [(shard.read_samples(), shard.info.span_m) for shard in shards]
            return partial(validation.compute_velocity_error, clips=clips)
        samplers: list[_Sampler] = (
            [SimulatedSampler(flights, scenes)] * group_count if scenes else []
        )
        samplers += [RecordedSampler([shard], rng) for shard in shards]
        seed = int(rng.integers(2**31))

        def draw_samples(index: int) -> list[TrainingSample]:
            return samplers[index].draw_samples(SHARD_SAMPLES, np.random.default_rng([seed, index]))

        sources = [partial(draw_samples, index) for index in range(len(samplers))]
        return partial(compute_miss_rate, sources=sources)

    def _iterate_batches(self, samplers: _SamplerCounts, steps: int, seed: int) -> Iterator[Batch]:
        """Render batches in workers when training on a GPU. CPU training needs all cores itself."""

        def sample_batch(step: int) -> Batch:
            rng = np.random.default_rng([seed, step])
            parts = [sampler.draw_samples(count, rng) for sampler, count in samplers.items()]
            return self.train_step.build_batch(list(chain(*parts)), rng)

        worker_count = count_usable_cores() - 1 if get_training_device().type == "cuda" else 0
        return map_in_workers(sample_batch, range(steps), worker_count, for_gpu=True)
