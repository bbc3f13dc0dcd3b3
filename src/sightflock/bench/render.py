"""Cube maps per CPU second: the built-in renderer against MuJoCo."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sightflock.bench.baselines.mujoco_renderer import mujoco, open_mujoco_renderer
from sightflock.bench.baselines.opengl import get_driver_name
from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_runs
from sightflock.policy.loading import parse_policy
from sightflock.sim.rendering.renderer import Skybox
from sightflock.utils.arrays import Floats, Pixels

_TICK_STRIDE = 10


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    [flight] = fly_runs(
        replace(config, policy=parse_policy("expert"))
    )  # Its poses depend on no weights.
    poses = list(zip(flight.position_enu_m, flight.attitude, strict=True))[::_TICK_STRIDE]

    def measure_rate(render: Callable[[Floats, Floats], Pixels]) -> float:
        start_s = time.process_time()
        cube_maps = sum(len(render(*pose)) for pose in poses)
        return cube_maps / (time.process_time() - start_s)

    builtin = config.create_renderer(0, threads=1)
    skybox = Skybox.from_panorama(config.get_scene(0).load_panorama())
    with open_mujoco_renderer(skybox, config.scenario.drones) as baseline:
        candidates = partial(measure_rate, builtin.render), partial(measure_rate, baseline.render)
        rate, base_rate = measure_medians("render", *candidates)
        setup = f"{mujoco.__version__}, {get_driver_name()}, {baseline.samples} samples a pixel"
    variables = [name for name in ("MUJOCO_GL", "LP_NUM_THREADS") if name in os.environ]
    row = Row("render", "cube maps / CPU s", rate, "MuJoCo", base_rate, Target(">=", 8))
    env_text = " ".join(f"{name}={os.environ[name]}" for name in variables)
    return BenchmarkResult([row], {"MuJoCo": f"{setup}, {env_text}"})
