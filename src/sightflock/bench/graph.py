"""Duration of the robustness study, and the sparse graph step against a dense-matrix one."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians, time_command_s
from sightflock.evaluation.config import ExperimentConfig
from sightflock.flocking.environments import BENCHMARK
from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy import graph_loading
from sightflock.sim.batch.point_mass import Episode, PointMassConfig, simulate_point_masses
from sightflock.utils.arrays import Floats


def iterate_dense_steps(
    config: PointMassConfig, network: Callable[[Floats], Floats]
) -> Iterator[Floats]:
    """Yield the velocities of the baseline: the same flight, computed with all-pairs matrices."""
    env, position_m, velocity_m_s = config.env, config.position_m[0], config.velocity_m_s[0]
    aggregates = np.zeros((len(position_m), env.hops, 3, 2))
    while True:
        offset_m = position_m[None] - position_m[:, None]
        squared_m2 = offset_m[..., 0] ** 2 + offset_m[..., 1] ** 2
        np.fill_diagonal(squared_m2, np.inf)
        adjacency = (squared_m2 < env.range_m**2).astype(float)
        terms = [(velocity_m_s[None] - velocity_m_s[:, None], adjacency)]
        terms += [(offset_m, adjacency / squared_m2**2), (offset_m, adjacency / squared_m2)]
        shift = adjacency / np.maximum(adjacency.sum(axis=1, keepdims=True), 1)
        aggregates[:, 1:] = np.tensordot(shift, aggregates[:, :-1], 1)
        aggregates[:, 0] = np.concatenate([weight[:, None] @ pairs for pairs, weight in terms], 1)
        delta_m_s = env.limit_acceleration(network(aggregates.astype(np.float32))) * env.step_s
        position_m = position_m + (velocity_m_s + delta_m_s / 2) * env.step_s
        velocity_m_s = velocity_m_s + delta_m_s
        yield velocity_m_s


def _measure_step_ms(make_iterator: Callable[[], Iterator[object]], steps: int) -> float:
    iterator, start_s = make_iterator(), time.perf_counter()
    for _ in range(steps):
        next(iterator)
    return (time.perf_counter() - start_s) * 1e3 / steps


def load_bundled_network() -> Callable[[Floats], Floats]:
    file = graph_loading.load_trained_controller("graph", BENCHMARK)
    assert isinstance(file, PolicyFile)
    return partial(graph_loading.predict_accelerations, file)


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    study_s = time_command_s("study", "robustness", "--out=out")
    factory, network = graph_loading.find_controller("graph", BENCHMARK), load_bundled_network()
    small = PointMassConfig.from_episodes(BENCHMARK, [Episode(0)], drones=1000)
    large = PointMassConfig.from_episodes(BENCHMARK, [Episode(0)], drones=10_000)
    small_ms, large_ms, dense_ms = measure_medians(
        "graph",
        partial(_measure_step_ms, lambda: simulate_point_masses(factory(), small), 30),
        partial(_measure_step_ms, lambda: simulate_point_masses(factory(), large), 30),
        partial(_measure_step_ms, partial(iterate_dense_steps, small, network), 5),
    )
    rate, dense_rate, make_row = 1e3 / small_ms, 1e3 / dense_ms, partial(Row, "graph")
    rows = [
        make_row("steps / s, 1,000 agents", rate, "dense numpy", dense_rate, Target(">=", 10)),
        make_row("ms a step, 10,000 agents", large_ms, "1,000 agents", small_ms, Target("<=", 15)),
        make_row("s for both tables", study_s, target=Target("<", 60)),
    ]
    baseline = f"{np.__version__}, matrices of all pairs, with the same network"
    return BenchmarkResult(rows, {"dense numpy": baseline})
