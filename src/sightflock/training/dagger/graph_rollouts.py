"""Training rollouts of graph controllers, in any environment."""

from collections.abc import Iterable, Sequence

import numpy as np

from sightflock.evaluation.cohesion_metrics import CohesionMetrics, compute_flight_cohesion
from sightflock.evaluation.point_mass_metrics import compute_point_mass_metrics
from sightflock.flocking.control_laws import CONTROL_LAWS, compute_expert_velocity
from sightflock.flocking.environments import QUADROTOR, EnvironmentSpec
from sightflock.flocking.observation import GraphController
from sightflock.geometry.rotations import norm
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.sim.batch import loop, point_mass
from sightflock.sim.batch.graph_policy import GraphCorrectedPolicy
from sightflock.sim.scenario.definition import Scenario
from sightflock.sim.scenario.fault_injection import Failure

_BENCHMARK_S = 2.0  # The benchmark's reference networks were trained on 200 steps.
# With these relative errors, the control law's velocity error is about that of `sight`.
_RANGE_ERROR, _LATERAL_ERROR, _ERROR_TIME_S = 0.07, 0.01, 0.7


class _NoisyOracle:
    """Ground truth with correlated errors like those of `sight`, at a hundredth of its cost."""

    def __init__(self, settings: Settings, seed: int) -> None:
        self._oracle = loop.GroundTruthController(CONTROL_LAWS["expert"], settings)
        self._settings, self._rng, self._error = settings, np.random.default_rng(seed), np.zeros(4)

    def compute_output(self, snapshot: loop.Snapshot) -> loop.BatchPolicyOutput:
        true_m = self._oracle.compute_output(snapshot).neighbors_flu_m
        retention = np.exp(-POLICY_PERIOD_S / _ERROR_TIME_S)
        noise = self._rng.standard_normal((*true_m.shape[:-1], 4))
        self._error = error = retention * self._error + (1 - retention**2) ** 0.5 * noise
        measured_m = true_m * (1 + _RANGE_ERROR * error[..., :1])
        measured_m += norm(true_m) * _LATERAL_ERROR * error[..., 1:]
        velocity_m_s = compute_expert_velocity(measured_m, self._settings)
        return loop.BatchPolicyOutput(velocity_m_s, measured_m)


def run_rollouts(
    controller: GraphController,
    env: EnvironmentSpec,
    seeds: Iterable[int],
    failures: Sequence[Failure] = (),
    settings: Settings | None = None,
) -> list[CohesionMetrics]:
    seed_list, settings = list(map(int, seeds)), settings or Settings()
    if env is QUADROTOR:
        # The goal is near, so that the flight includes the congestion at the goal.
        scenario = Scenario(duration_s=14, goal_offset_enu_m=(10, 0, 0), failures=tuple(failures))
        oracle = _NoisyOracle(settings, seed_list[0])
        corrected = GraphCorrectedPolicy(oracle, controller, settings, seed_list)
        flights = loop.simulate_flights(corrected, scenario, settings, seed_list)
        return [compute_flight_cohesion(flight, settings) for flight in flights]
    episodes = [point_mass.Episode(seed, tuple(failures)) for seed in seed_list]
    duration_s = _BENCHMARK_S if env.is_relative else None
    config = point_mass.PointMassConfig.from_episodes(
        env, episodes, settings.radio, duration_s=duration_s
    )
    trajectory = list(point_mass.simulate_point_masses(controller, config))
    return compute_point_mass_metrics(config, trajectory)
