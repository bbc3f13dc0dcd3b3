"""Seeded reference flights. `python reference_flights.py OUTPUT.npz` records them."""

import hashlib
import platform
import sys
from functools import partial
from importlib.metadata import version

import numpy as np
from llvmlite import binding

from closed_loop import ClosedLoopHarness
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_run
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.rendering.scenes import Scene
from sightflock.sim.scenario.definition import load_scenario
from sightflock.sim.sitl.session import MissionStage

SEED = 41


def compute_platform_digest():
    """Identify what decides the rounding: the processor and the numerical libraries."""
    packages = "numpy", "numba", "onnxruntime", "opencv-python-headless"
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    parts = *processor, *platform.libc_ver(), *map(version, packages)
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def fly_in_process(policy, scenario_name, drone_count, duration_s, scene_name="field"):
    scenario = load_scenario(scenario_name, drone_count, duration_s)
    config = ExperimentConfig(
        scenario_name, scenario, Settings(), parse_policy(policy), (Scene(scene_name),), SEED
    )
    return fly_run(config, 0).position_enu_m


def fly_with_pilots():
    """Fly two drones by sight, from arming to landing."""
    harness = ClosedLoopHarness(2, SEED, render_images=True, duration_s=4)
    harness.run_mission(until=MissionStage.FINISHED)
    return harness.session.build_flight_log().armed_position_enu_m


FLIGHTS = {
    "sight": partial(fly_in_process, "sight", "migrate", 9, 8, "hall"),
    "expert": partial(fly_in_process, "expert", "migrate", 9, 20),
    "dronet": partial(fly_in_process, "dronet", "migrate", 4, 4, "white"),
    "resilient": partial(fly_in_process, "resilient", "migrate", 5, 6),
    "leader": partial(fly_in_process, "sight", "circle", 2, 15, "hall"),
    "forest": partial(fly_in_process, "sight", "forest", 4, 15),
    "pilot": fly_with_pilots,
}

if __name__ == "__main__":
    flights = {name: fly() for name, fly in FLIGHTS.items()}
    np.savez_compressed(sys.argv[1], platform_digest=compute_platform_digest(), **flights)
