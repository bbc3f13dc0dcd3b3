"""CPU cost per simulated `sight` drone, in a flock of 100 against a flock of 9."""

import time
from dataclasses import replace
from functools import partial

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_run

_LARGE_FLOCK_SIZE, _DURATION_FRACTION = 100, 0.2


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    def measure_cost_ms(drones: int) -> float:
        changes = {"drones": drones, "duration_s": _DURATION_FRACTION * config.scenario.duration_s}
        resized_config = replace(config, scenario=config.scenario.model_copy(update=changes))
        start_s = time.process_time()
        fly_run(resized_config, 0, threads=1)
        return 1000 * (time.process_time() - start_s) / (drones * resized_config.tick_count)

    sizes = _LARGE_FLOCK_SIZE, config.scenario.drones
    large_ms, small_ms = measure_medians("crowd", *(partial(measure_cost_ms, n) for n in sizes))
    unit = f"CPU ms / drone and step, {sizes[0]} drones"
    row = Row("crowd", unit, large_ms, f"{sizes[1]} drones", small_ms, Target("<=", 1.5))
    return BenchmarkResult([row], baselines={})
