"""Per environment: the tuned gains, the fault conditions and the objective."""

from collections.abc import Callable
from dataclasses import dataclass

from sightflock.evaluation.cohesion_metrics import CohesionMetrics
from sightflock.flocking.resilient import MAX_GAIN
from sightflock.settings import CameraSettings, RadioSettings, Settings
from sightflock.sim.scenario.fault_injection import Failure

# These gains are positive, and are searched on a logarithmic scale.
LOG_SCALE_GAINS = {"clear_m", "spacing_m", "trust_m", "trust_m_s"}
LOG_SCALE_GAINS |= {"foresight_s", "doubt_s", "listen_s", "relearn_per_s"}
GAIN_BOUNDS: dict[str, tuple[float, float]] = {"momentum": (-1.5, 0.95), "doubt_s": (0.1, 2)}
# Negative values can cancel detection errors, but would steer toward an approaching drone.
GAIN_BOUNDS |= dict.fromkeys(("align", "push"), (0, MAX_GAIN))

_GainPriors = dict[str, tuple[float, float]]  # Each gain's initial value and search scale.


@dataclass(frozen=True)
class SearchSpace:
    local: _GainPriors  # `rule` tunes only these; `resilient` also tunes `remote`.
    remote: _GainPriors
    fault_conditions: tuple[tuple[tuple[Failure, ...], Settings], ...]
    flock_count: int  # Per fault condition.
    compute_penalty: Callable[[CohesionMetrics], float]


def _compute_thesis_penalty(metrics: CohesionMetrics) -> float:
    """Penalize proximity and velocity disagreement too, which cohesion alone would permit."""
    fragmentation = 2 * metrics.split + 2 * metrics.ended_apart
    proximity = 20 * metrics.too_close + max(2 - metrics.closest_at_end_m, 0)
    return metrics.cohesion + fragmentation + proximity + 0.3 * metrics.disagreement_m_s


def _compute_benchmark_penalty(metrics: CohesionMetrics) -> float:
    """Add a proximity penalty, because the benchmark's cost ignores spacing."""
    proximity = 560 * max(0.1 - metrics.closest_m, 0) + 10 * max(0.25 - metrics.closest_at_end_m, 0)
    return min(metrics.cost, 100) + proximity


def _compute_quadrotor_penalty(metrics: CohesionMetrics) -> float:
    """Include progress toward the 10 m goal: a flock stalled by a Byzantine drone still agrees."""
    proximity = max(1.7 - metrics.closest_m, 0) + 5 * metrics.collided
    shortfall_m = 10 - metrics.progress_m
    return 5 * metrics.disagreement_m_s + proximity + 5 * metrics.split + 0.2 * shortfall_m


_ONE_BYZANTINE, _TWO_BYZANTINE = (Failure(kind="lie", drones=count, when=0) for count in (1, 2))
_LOSSY, _VERY_LOSSY = (Settings(radio=RadioSettings(loss=loss)) for loss in (0.3, 0.5))
# Hardware has more latency than the simulator, so high gains would make it oscillate.
_HIGH_LATENCY = Settings(camera=CameraSettings(latency_s=0.25))
_DRIFT = Failure(kind="drift", when=10)

SEARCH_SPACES = {
    "thesis": SearchSpace(
        local={"align": (1, 1), "pull": (3, 1), "brake": (3, 1), "push": (40, 10)}
        | {"clear_m": (2.5, 1.25), "foresight_s": (1, 1.5)},
        remote={"follow_3": (0, 0.7), "reach": (1, 0.3), "cruise": (0.3, 0.2)}
        | {"trust_m_s": (10, 1.6), "trust_m": (8, 1.6)}
        | {"listen_s": (0.08, 1.4), "relearn_per_s": (0.15, 1.8)},
        fault_conditions=(
            ((Failure(drones=4),), Settings()),
            ((Failure(drones=2, when="sequential"), _ONE_BYZANTINE), _LOSSY),
        ),
        flock_count=24,
        compute_penalty=_compute_thesis_penalty,
    ),
    # Braking and velocity memory are excluded: a stationary flock would have zero disagreement.
    "benchmark": SearchSpace(
        local={"align": (140, 10), "momentum": (0.2, 0.06), "pull": (0, 0.2)}
        | {"push": (1500, 250), "clear_m": (0.11, 1.08), "foresight_s": (0.02, 1.2)}
        | {"spread": (12, 3), "spacing_m": (0.3, 1.1)},
        remote={"align_1": (30, 5), "align_2": (25, 5), "trust_m_s": (4, 1.2)},
        fault_conditions=(((), Settings()), ((Failure(drones=4), _ONE_BYZANTINE), _LOSSY)),
        flock_count=3,
        compute_penalty=_compute_benchmark_penalty,
    ),
    # The flocking law provides cohesion here, and braking would oppose the migration velocity.
    "quadrotor": SearchSpace(
        local={"align": (0.5, 0.4), "push": (0.3, 0.4), "clear_m": (1.8, 1.2)}
        | {"foresight_s": (0.7, 1.5), "momentum": (-1.1, 0.25)},
        remote={"follow_1": (1, 0.8), "follow_2": (0, 0.8), "follow_3": (1, 0.8)}
        | {"trust_m_s": (0.7, 1.4), "doubt_s": (1, 1.3)},
        fault_conditions=(
            ((_TWO_BYZANTINE,), _HIGH_LATENCY),
            ((Failure(drones=2), _DRIFT, _ONE_BYZANTINE), _VERY_LOSSY),
        ),
        flock_count=10,
        compute_penalty=_compute_quadrotor_penalty,
    ),
}
