"""`sightflock bench`."""

from functools import partial
from importlib import import_module

from sightflock.bench.output import format_json, format_result_table
from sightflock.bench.result import BenchmarkResult
from sightflock.evaluation.config import make_experiment
from sightflock.gazebo.install import find_gazebo
from sightflock.requests import BENCHMARKS, BenchRequest, RunRequest
from sightflock.utils.errors import SightflockError, UnknownNameError


def run(request: BenchRequest) -> None:
    for name in (names := request.names or BENCHMARKS[:-2]):
        if name not in BENCHMARKS:
            raise UnknownNameError("benchmark", name, BENCHMARKS, "omit NAME for the default set")
    run_request = RunRequest(duration_s=request.duration_s, scene=request.scene)
    config = make_experiment(run_request, "migrate", "sight")
    if len(config.scenes) > 1:
        raise SightflockError(f"--place {request.scene} has several panoramas: give one of them")
    # Each module imports its baselines, so a missing one is reported before any benchmark runs.
    benchmarks = {name: import_module(f"sightflock.bench.{name}").run_benchmark for name in names}
    if "gazebo" in benchmarks:
        find_gazebo()
    if learn := benchmarks.get("learn"):
        benchmarks["learn"] = partial(
            learn, scene_directory=request.scene_directory, steps=request.steps
        )
    results: list[BenchmarkResult] = [benchmark(config) for benchmark in benchmarks.values()]
    baselines = {name: setup for result in results for name, setup in result.baselines.items()}
    combined = BenchmarkResult([row for result in results for row in result.rows], baselines)
    print((format_json if request.json else format_result_table)(combined, config.scenes[0].name))
