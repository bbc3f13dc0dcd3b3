"""Scenario definitions, and the seeded initial state of a flight."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from pydantic import Field

from sightflock.control.geofence import check_bounds
from sightflock.control.leader import Leader
from sightflock.control.waypoints import WaypointSchedule
from sightflock.geometry.rotations import norm
from sightflock.settings import Section, Settings, validate_section
from sightflock.sim.scenario.fault_injection import Failure, InjectedFault, sample_faults
from sightflock.sim.scenario.forest import NO_TRUNKS, Forest
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.files import read_yaml
from sightflock.utils.paths import parse_path

MAX_DRONES = 500
MAX_DURATION_S = 3600
LAUNCH_SPACING_M = 3.0

_SPAWN_SIDE_M = 4.0  # For up to nine drones; larger flocks keep that density.
_SPAWN_GAP_M, _SPAWN_MIN_HEIGHT_M = 1.5, 3.0
_FOLLOWER_OFFSET_M = 3.0
# Corners, two reversals, climbs and descents. The goal advances before the flock settles.
_WAYPOINTS_ENU_M = (
    *((0, 0, 0), (0, 18, 3), (-16, 4, -1), (2, -6, 4)),
    *((-20, -6, 0), (-20, 14, 2), (-20, -8, 0)),
)


class Scenario(Section):
    drones: int = Field(default=9, ge=1, le=MAX_DRONES)
    duration_s: float = Field(default=20.0, ge=0.1, le=MAX_DURATION_S)
    # Relative to the spawn center. With None, each drone's goal is its start, as for a pilot.
    goal_offset_enu_m: tuple[float, float, float] | None = (20.0, 0.0, 0.0)
    opposing: bool = False  # The last half, rounded down, have the opposite goal.
    leader: Leader | None = None  # Replaces the goal.
    tour: WaypointSchedule | None = None
    forest: Forest | None = None
    failures: tuple[Failure, ...] = Field(default=(), max_length=MAX_DRONES)

    @property
    def first_follower(self) -> int:
        """The index of the first policy-controlled drone."""
        return 1 if self.leader else 0


SCENARIOS = {
    "migrate": Scenario(),
    "opposing": Scenario(duration_s=250, opposing=True),
    "circle": Scenario(drones=2, duration_s=360, leader=Leader()),
    "carousel": Scenario(drones=2, duration_s=360, leader=Leader(rise_m=1)),
    "push-pull": Scenario(drones=2, duration_s=120, leader=Leader(path="shuttle")),
    "tour": Scenario(duration_s=600, tour=WaypointSchedule(waypoints_enu_m=_WAYPOINTS_ENU_M)),
    "forest": Scenario(duration_s=90, goal_offset_enu_m=(45, 0, 0), forest=Forest()),
}


def load_scenario(
    name: str,
    drones: int | None = None,
    duration_s: float | None = None,
    failures: Sequence[Failure] = (),
) -> Scenario:
    """Load a built-in scenario or a YAML file, and apply the command-line overrides."""
    if (path := parse_path(name)).is_file() and name not in SCENARIOS:
        scenario = validate_section(Scenario, read_yaml(path), name)
    elif name.lower() in SCENARIOS:
        scenario = SCENARIOS[name.lower()]
    else:
        raise UnknownNameError("scenario", name, SCENARIOS, "give the path of a YAML file")
    arguments = {"drones": drones, "duration_s": duration_s, "failures": failures or None}
    overrides = {key: value for key, value in arguments.items() if value is not None}
    return validate_section(Scenario, scenario.model_dump() | overrides, "the command line")


class RandomStream(IntEnum):
    """A seed's independent random streams, so that rendering cannot change spawn or wind."""

    SPAWN = 0
    WIND = 1
    CAMERA = 2
    ORIGIN = 3
    MOCAP = 4
    FAILURE = 5
    RADIO = 6
    FOREST = 7

    def create_rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, self.value])


@dataclass(frozen=True)
class Spawn:
    """A flock's state at the end of takeoff, and its mission."""

    position_enu_m: Floats  # (drones, 3)
    yaw_rad: Floats  # (drones,)
    goals_enu_m: Floats  # (drones, 3); NaN where drone 0 leads
    goal_enu_m: Floats | None  # The goal for the metrics of the flock's centroid.
    extent_enu_m: Floats  # (n, 3) points that bound the mission, independent of the seed
    faults: tuple[InjectedFault, ...]
    schedule: WaypointSchedule
    trunks: Floats


def _compute_goals(scenario: Scenario, center_m: Floats, scale: float) -> tuple[Floats, ...]:
    """Return the goals, the mission's bounding points, and the non-random start offsets."""
    drones, leader, offset_m = scenario.drones, scenario.leader, scenario.goal_offset_enu_m
    if leader is None:
        opposed = scenario.opposing & (np.arange(drones) >= drones - drones // 2)
        goals_m = center_m + np.where(opposed, -1, 1)[:, None] * (offset_m or (0, 0, 0))
        waypoints_m = (scenario.tour or WaypointSchedule()).waypoints_enu_m
        visited_m = np.unique(goals_m, axis=0)[:, None] + waypoints_m
        return goals_m, visited_m.reshape(-1, 3), np.empty((0, 3))
    if scenario.tour or scenario.forest:
        raise SightflockError("a leader ignores waypoints and obstacles: remove tour and forest")
    if scenario.opposing or drones < 2 or (leader.path == "shuttle" and drones > 2):
        cause = "a leader needs followers (exactly one for a shuttle) and no opposing goals"
        actual = f"drones = {drones}, opposing = {scenario.opposing}"
        raise SightflockError(f"{cause}, got {actual}: change these, or remove leader")
    path_m = np.array([leader.compute_offset_enu_m(leader.period_s * i / 4) for i in range(4)])
    fixed_m = path_m[:1]
    if leader.path == "shuttle":  # The follower starts on the path and is pushed past its end.
        ahead_m = np.array([0, _FOLLOWER_OFFSET_M * scale, 0])
        fixed_m, path_m = np.vstack([fixed_m, ahead_m]), np.vstack([path_m, path_m[2] + ahead_m])
    return np.full((drones, 3), np.nan), center_m + path_m, fixed_m


def sample_scenario_faults(scenario: Scenario, seed: int) -> tuple[InjectedFault, ...]:
    followers = range(scenario.first_follower, scenario.drones)
    rng = RandomStream.FAILURE.create_rng(seed)
    return sample_faults(scenario.failures, followers, scenario.duration_s, rng)


def select_recorded_drone(scenario: Scenario, seed: int) -> int:
    """Return the first policy-controlled drone that has no injected fault."""
    failing = {fault.drone for fault in sample_scenario_faults(scenario, seed)}
    return min(set(range(scenario.first_follower, scenario.drones)) - failing)


def _generate_trunks(scenario: Scenario, scale: float, side_m: float, seed: int) -> Floats:
    """Sample the forest, shifted east of the spawn cube and launch grid of any flock size."""
    if not scenario.forest:
        return NO_TRUNKS
    trunks = scenario.forest.sample_trunks(RandomStream.FOREST.create_rng(seed))
    if not len(trunks):
        hint = f"enlarge it, or lower forest.m2_per_trunk from {scenario.forest.m2_per_trunk:g}"
        raise SightflockError(f"the forest is too small for one trunk: {hint}")
    launch_side_m = (math.ceil(math.sqrt(scenario.drones)) - 1) * LAUNCH_SPACING_M * scale
    trunks[:, 0] += max(side_m, launch_side_m) / 2
    return trunks


def sample_spawn(scenario: Scenario, settings: Settings, seed: int) -> Spawn:
    """Sample positions in a cube, and headings. Neither depends on the policy or the scene."""
    rng, scale = RandomStream.SPAWN.create_rng(seed), settings.airframe.scale
    side_m = _SPAWN_SIDE_M * scale * max(1.0, scenario.drones / 9) ** (1 / 3)
    center_m = np.array([0.0, 0.0, _SPAWN_MIN_HEIGHT_M + side_m / 2])
    goals_m, extent_m, fixed_m = _compute_goals(scenario, center_m, scale)
    for point_m in np.unique(extent_m, axis=0):
        check_bounds("the leader's path" if scenario.leader else "the goal", point_m, settings)
    offset_m, rejections = fixed_m, 0
    while len(offset_m) < scenario.drones:
        candidate_m = rng.uniform(-side_m / 2, side_m / 2, 3)
        if np.all(norm(offset_m - candidate_m) >= _SPAWN_GAP_M * scale):
            offset_m, rejections = np.vstack([offset_m, candidate_m]), 0
        elif (rejections := rejections + 1) > 10_000:  # No free space remains, so restart.
            offset_m = fixed_m
    yaw_rad = rng.uniform(-np.pi, np.pi, scenario.drones)
    position_m, goal_m = center_m + offset_m, None if scenario.leader else goals_m[0]
    if goal_m is not None and scenario.goal_offset_enu_m is None:
        goals_m, goal_m = position_m.copy(), position_m.mean(axis=0)
    extent_m, faults = np.vstack([center_m, extent_m]), sample_scenario_faults(scenario, seed)
    schedule = scenario.tour or WaypointSchedule()
    trunks = _generate_trunks(scenario, scale, side_m, seed)
    return Spawn(position_m, yaw_rad, goals_m, goal_m, extent_m, faults, schedule, trunks)
