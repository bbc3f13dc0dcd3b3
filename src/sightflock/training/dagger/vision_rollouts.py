"""The rollouts of one DAgger round, as in the vision paper's Algorithm 1."""

from dataclasses import replace

import numpy as np

from sightflock.evaluation.flight_metrics import COLLISION_M, SPLIT_M, compute_spacing
from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.policy.interface import Policy
from sightflock.settings import Settings
from sightflock.sim.batch import loop
from sightflock.sim.batch.loop import BatchPolicyOutput, Controller, Snapshot
from sightflock.sim.batch.vision_policy import VisionController
from sightflock.sim.flight_log import FlightLog, count_ticks
from sightflock.training.data.loader import map_in_workers
from sightflock.training.data.randomization import SceneSampler
from sightflock.training.networks.registry import ModelConfig
from sightflock.utils.arrays import Floats
from sightflock.utils.workers import count_usable_cores

_DEFAULTS = Settings()
FIRST_SEED = 2**32  # Above any seed that `sightflock fly` accepts.
_MIN_EPISODES = 2  # One for training and one for validation.


class _MixtureController:
    def __init__(self, student: Controller, expert: Controller, expert_weight: float) -> None:
        self._student, self._expert, self._expert_weight = student, expert, expert_weight

    def compute_output(self, snapshot: Snapshot) -> BatchPolicyOutput:
        output = self._student.compute_output(snapshot)
        error_m_s = self._expert.compute_output(snapshot).velocity_flu_m_s - output.velocity_flu_m_s
        mixed_m_s = output.velocity_flu_m_s + self._expert_weight * error_m_s
        # Drop any image-quality fault, so that the rollout continues in poor lighting.
        return replace(output, velocity_flu_m_s=mixed_m_s, image_faults={})


def get_termination_reason(position_enu_m: Floats) -> str:
    """Return why an episode terminates early at these (drones, 3) positions, or "" if not."""
    distances, drone_count = compute_spacing(position_enu_m[None], _DEFAULTS), len(position_enu_m)
    if distances.closest_m[0] < COLLISION_M or position_enu_m[:, 2].min() <= 0:
        return "collided"
    return "dispersed" if distances.farthest_m[0] > SPLIT_M * max(1, drone_count / 9) ** 0.5 else ""


def run_episodes(
    model_config: ModelConfig,
    policy: Policy,
    expert_weight: float,
    ticks: float,
    scenes: SceneSampler,
    rng: np.random.Generator,
) -> list[FlightLog]:
    """Collect about `ticks` samples per drone. The result does not depend on the core count."""
    law, first_seed = CONTROL_LAWS[model_config.expert], int(rng.integers(2**31))
    expert = loop.GroundTruthController(law, _DEFAULTS)

    def run_episode(seed: int) -> FlightLog:
        scenario = model_config.episodes[seed % len(model_config.episodes)]
        controller: Controller = expert
        if expert_weight < 1:
            renderer = scenes.sample_renderer(np.random.default_rng(seed))
            student = VisionController(policy, renderer, scenario.drones)
            controller = _MixtureController(student, expert, expert_weight)
        [flight] = loop.simulate_flights(
            controller,
            scenario,
            _DEFAULTS,
            [FIRST_SEED + seed],
            safety_filter=law.safety_filter,
            should_stop=lambda snapshot: bool(get_termination_reason(snapshot.position_enu_m[0])),
        )
        return flight

    flights: list[FlightLog] = []
    count = max(round(ticks / count_ticks(model_config.episodes[0].duration_s)), _MIN_EPISODES)
    while count > 0:  # Run further episodes to compensate for early terminations.
        seeds = range(first_seed + len(flights), first_seed + len(flights) + count)
        flights += map_in_workers(run_episode, seeds, min(count, count_usable_cores()))
        if (tick_total := sum(len(flight.position_enu_m) for flight in flights)) >= 0.9 * ticks:
            break
        count = min(round((ticks / tick_total - 1) * len(flights)), 4 * len(flights))
    return flights
