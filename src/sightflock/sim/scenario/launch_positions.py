"""The launch positions of a flock."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from sightflock.settings import Settings
from sightflock.sim.scenario.definition import LAUNCH_SPACING_M, Scenario, Spawn, sample_spawn
from sightflock.utils.arrays import Floats


@dataclass(frozen=True)
class LaunchLayout:
    seed: int
    launch_enu_m: Floats  # (drones, 3)
    start: Spawn


def create_launch_layout(scenario: Scenario, settings: Settings, seed: int) -> LaunchLayout:
    start = sample_spawn(scenario, settings, seed)
    launch_enu_m = _assign_launch_positions(start.position_enu_m, settings.airframe.scale)
    return LaunchLayout(seed, launch_enu_m, start)


def _assign_launch_positions(start_enu_m: Floats, scale: float) -> Floats:
    """Return a grid position for each start position, assigned so that no two paths cross.

    Pairs are swapped until each pair's ground and air offsets have a non-negative dot product.
    Two drones on synchronized straight paths then stay at least a b / sqrt(a^2 + b^2) apart,
    where a and b are their distances at the two ends.
    """
    drone_count = len(start_enu_m)
    side = math.ceil(math.sqrt(drone_count))
    cells = np.array([(*divmod(index, side), 0) for index in range(drone_count)], float)
    launch_m: Floats = (cells - cells.mean(axis=0)) * LAUNCH_SPACING_M * scale
    swapped = True
    while swapped:
        swapped = False
        for i, j in itertools.combinations(range(drone_count), 2):
            if (launch_m[i] - launch_m[j]) @ (start_enu_m[i] - start_enu_m[j]) < -1e-9:
                launch_m[[i, j]], swapped = launch_m[[j, i]], True
    return launch_m
