"""The conditions and result types of the three studies. Nothing here starts a flight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sightflock.evaluation.cohesion_metrics import CohesionMetrics
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.detection_metrics import DetectionMetrics
from sightflock.evaluation.flight_metrics import EvaluationResult, RunMetrics
from sightflock.policy.loading import PolicySpec
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.scenario.fault_injection import Failure

EXPERIMENTS = {
    "migrate": "Figure 4, left: a common goal",
    "opposing": "Figure 4, right: opposing goals",
    "circle": "Figure 5: circle",
    "carousel": "Figure 6: carousel",
    "push-pull": "Figure 7: push-pull",
}
_Override = Callable[[ExperimentConfig, float], ExperimentConfig]
_GUST_FRACTION = 0.35  # Of the wind speed, as in the default settings.


@dataclass(frozen=True)
class PolicyResult:
    """One policy's runs of one experiment in the vision study."""

    config: ExperimentConfig
    run_metrics: Sequence[RunMetrics]
    velocity_errors_m_s: Sequence[float]
    first_flight: FlightLog


@dataclass(frozen=True)
class Sweep:
    label: str
    values: tuple[float, ...]
    apply_value: _Override


def _make_override(camera_setting: str) -> _Override:
    return lambda config, value: config.override_settings("camera", **{camera_setting: value})


def _scale_exposure(config: ExperimentConfig, stops: float) -> ExperimentConfig:
    return config.override_settings("camera", exposure=2.0**stops)


def _override_wind(config: ExperimentConfig, m_s: float) -> ExperimentConfig:
    return config.override_settings("weather", wind_m_s=m_s, gust_m_s=_GUST_FRACTION * m_s)


def _override_speed(config: ExperimentConfig, m_s: float) -> ExperimentConfig:
    """Set the migration speed, and scale the goal offset to keep the cruise time."""
    goal_m = tuple((m_s * np.array(config.scenario.goal_offset_enu_m)).tolist())
    config = config.override_scenario(goal_offset_enu_m=goal_m)
    return config.override_settings("flocking", migration_speed_m_s=m_s, max_speed_m_s=2 * m_s)


SWEEPS = {
    "light": Sweep("exposure (stops)", (-4, -3, -2, -1, 0, 1, 2), _scale_exposure),
    "noise": Sweep("sensor noise (gray levels)", (2.5, 5, 10, 20), _make_override("noise_levels")),
    "delay": Sweep("delay (s)", (0.1, 0.2, 0.3, 0.5), _make_override("latency_s")),
    "wind": Sweep("wind (m/s)", (2, 5, 8, 12), _override_wind),
    "speed": Sweep("migration speed (m/s)", (1, 2, 3, 5), _override_speed),
    "size": Sweep("drones", (2, 9, 30, 100), lambda base, n: base.override_scenario(drones=int(n))),
}


@dataclass(frozen=True)
class SweepResult:
    """All runs at one value of an envelope sweep."""

    run_metrics: Sequence[RunMetrics]
    run_detections: Sequence[DetectionMetrics]
    evaluation: EvaluationResult

    @property
    def detection_metrics(self) -> DetectionMetrics:
        return sum(self.run_detections, DetectionMetrics())


Condition = tuple[Failure, ...]


@dataclass(frozen=True)
class RobustnessStudy:
    environment: str
    policies: Mapping[str, PolicySpec]  # By controller name.
    conditions: Mapping[str, list[Condition]]  # By failure pattern.
    nominal: ExperimentConfig  # The values that all controllers and conditions share.

    def make_config(self, controller: str, failures: Condition) -> ExperimentConfig:
        config = self.nominal.override_scenario(failures=failures)
        return replace(config, policy=self.policies[controller])


@dataclass(frozen=True)
class ConditionResult:
    """One controller's runs under one condition of the robustness study."""

    metrics: list[CohesionMetrics]
    first_flight: FlightLog


RobustnessResults = dict[tuple[str, Condition], ConditionResult]
