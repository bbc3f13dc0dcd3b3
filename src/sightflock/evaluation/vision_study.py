"""Fly the vision paper's experiments under several policies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_runs
from sightflock.evaluation.flight_metrics import compute_run_metrics
from sightflock.evaluation.studies import PolicyResult
from sightflock.flocking.control_laws import compute_relative_positions, find_control_law
from sightflock.geometry.rotations import norm, to_body
from sightflock.utils.progress import create_progress_bar


def _evaluate_policy(config: ExperimentConfig, on_ticks: Callable[[int], object]) -> PolicyResult:
    policy, settings, metrics, errors_m_s = config.policy, config.settings, [], []
    expert = find_control_law(policy.info.teacher if policy.info else policy.base)
    for flight in fly_runs(config, on_ticks):
        assert flight.policy_flu_m_s is not None
        if flight.seed == config.seed:
            first_flight = flight
        metrics.append(compute_run_metrics(flight, settings))
        neighbors_m = to_body(flight.attitude, compute_relative_positions(flight.position_enu_m))
        error_m_s = norm(expert.compute_velocity(neighbors_m, settings) - flight.policy_flu_m_s)
        errors_m_s.append(float(error_m_s[:, config.scenario.first_follower :].mean()))
    return PolicyResult(config, metrics, errors_m_s, first_flight)


def fly_vision_study(
    configs: Mapping[str, Sequence[ExperimentConfig]], cache_directory: Path
) -> Iterator[dict[str, list[PolicyResult]]]:
    """Fly one config per policy for each experiment; yield all results after each experiment."""
    results = {}
    ticks = (config.run_count * config.tick_count for group in configs.values() for config in group)
    with create_progress_bar("flying", sum(ticks)) as progress:
        for experiment, group in configs.items():
            cached = (replace(config, cache_directory=cache_directory) for config in group)
            results[experiment] = [_evaluate_policy(config, progress.update) for config in cached]
            yield results
