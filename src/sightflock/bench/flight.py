"""Speed and peak memory of a flight, in a child process that imports no baseline."""

import json
import subprocess
import sys
import time
from functools import partial

from sightflock.bench.memory import get_peak_rss_bytes
from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_run
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import Scenario
from sightflock.utils.errors import SightflockError


def measure_real_time_factor(config: ExperimentConfig) -> float:
    start_s = time.perf_counter()
    fly_run(config, 0)
    return config.scenario.duration_s / (time.perf_counter() - start_s)


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    scene = config.get_scene(0)
    argv = str(scene.path or scene.name), config.policy.name, config.scenario.model_dump_json()
    child = subprocess.run([sys.executable, "-m", __name__, *argv], stdout=subprocess.PIPE)
    if child.returncode:
        raise SightflockError(f"the flight exited with {child.returncode}: check 'sightflock fly'")
    speed, peak_mb = json.loads(child.stdout)
    rows = [
        Row("flight", "times real time", speed, target=Target(">=", 10)),
        Row("flight", "MB, peak resident", peak_mb, target=Target("<", 1000)),
    ]
    return BenchmarkResult(rows, baselines={})


def _run_child_benchmark(scene: str, policy: str, scenario_json: str) -> None:
    scenario = Scenario.model_validate_json(scenario_json)
    config = ExperimentConfig(
        "migrate", scenario, Settings(), parse_policy(policy), tuple(find_scenes(scene))
    )
    [median] = measure_medians("flight", partial(measure_real_time_factor, config))
    print(json.dumps([median, get_peak_rss_bytes() / 1e6]))


if __name__ == "__main__":
    try:
        _run_child_benchmark(*sys.argv[1:])
    except KeyboardInterrupt:  # The parent receives it too, and reports it.
        sys.exit(130)
