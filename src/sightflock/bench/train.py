"""DroNet training on all cores: this loop, including rendering, against a plain torch loop."""

import time
from dataclasses import replace

import numpy as np
import torch

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_runs
from sightflock.policy.loading import parse_policy
from sightflock.training.dagger.train_steps import create_train_step
from sightflock.training.data.randomization import SceneSampler
from sightflock.training.data.samplers import SimulatedSampler
from sightflock.training.networks.onnx_export import create_network
from sightflock.training.networks.registry import find_model_config
from sightflock.utils.workers import count_usable_cores


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    torch.set_num_threads(count_usable_cores())
    model, scene, rng = find_model_config("dronet"), config.get_scene(0), np.random.default_rng(0)
    panoramas = [(scene.name, scene.load_panorama())]
    scenes = SceneSampler(panoramas, config.settings.airframe, randomized=False)
    sampler = SimulatedSampler(
        list(fly_runs(replace(config, policy=parse_policy("reynolds")))), scenes
    )
    train_step = create_train_step(create_network(model), model, 1, fine_tuning=False)
    network = model.network()
    adam = torch.optim.Adam(network.parameters())
    samples = sampler.draw_samples(model.batch, rng)
    strips = torch.from_numpy(np.stack([sample.strip for sample in samples]))

    def measure_builtin() -> float:
        start_s = time.perf_counter()
        train_step.step(train_step.build_batch(sampler.draw_samples(model.batch, rng), rng))
        return model.batch / (time.perf_counter() - start_s)

    def measure_baseline() -> float:
        start_s = time.perf_counter()
        adam.zero_grad()
        network(strips).square().mean().backward()
        adam.step()
        return model.batch / (time.perf_counter() - start_s)

    rate, base_rate = measure_medians("train", measure_builtin, measure_baseline)
    row = Row("train", "DroNet samples / s", rate, "plain torch loop", base_rate, Target(">=", 2))
    setup = f"{torch.__version__}, all cores, strips in memory"
    return BenchmarkResult([row], {"plain torch loop": setup})
