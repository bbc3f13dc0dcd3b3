"""Wall time of complete commands, including interpreter start-up."""

from functools import partial

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians, time_command_s
from sightflock.evaluation.config import ExperimentConfig


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    scene = config.get_scene(0)
    scene_arg = str(scene.path.absolute()) if scene.path else scene.name
    argv = "fly", "--place", scene_arg, "--duration", str(config.scenario.duration_s)
    time_quietly = partial(time_command_s, quiet=True)
    candidates = partial(time_quietly, "--help"), partial(time_quietly, *argv)
    help_s, fly_s = measure_medians("start", *candidates)
    rows = [
        Row("start", "s, --help", help_s, target=Target("<=", 0.3)),
        Row("start", "s, fly with its report", fly_s, target=Target("<=", 8)),
    ]
    return BenchmarkResult(rows, baselines={})
