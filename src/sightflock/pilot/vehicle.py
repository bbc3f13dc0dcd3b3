"""The data types of the pilot's inputs and output."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum

from sightflock.control.tracks import TrackerState
from sightflock.utils.arrays import Floats, make_empty_points


class Mode(IntEnum):
    """PX4's `nav_state`."""

    POSITION = 2
    HOLD = 4
    DESCEND = 12  # Land without a position estimate, so without horizontal control.
    OFFBOARD = 14
    LAND = 18


class Request(Enum):
    """PX4's vehicle commands: the id and its first three parameters."""

    OFFBOARD = (176, 1.0, 6.0, 0.0)
    HOLD = (176, 1.0, 4.0, 3.0)
    LAND = (21, 0.0, 0.0, 0.0)
    ARM = (400, 1.0, 0.0, 0.0)
    DISARM = (400, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class AutopilotStatus:
    time_s: float  # Arrival time.
    armed: bool
    mode: int
    checks_pass: bool
    failsafe: bool
    system_id: int


@dataclass(frozen=True)
class PositionEstimate:
    """In the autopilot's own frame."""

    time_s: float  # Arrival time.
    position_enu_m: Floats
    yaw_rad: float
    valid: bool
    origin_deg: tuple[float, float] | None  # The latitude and longitude of that frame's origin.
    resets_enu_m: Floats  # The sum of all estimator resets.
    yaw_resets_rad: float
    dead_reckoning: bool = False  # Nothing aids the estimator, though it may still be `valid`.


@dataclass(frozen=True)
class BatteryReading:
    time_s: float  # Arrival time.
    charge: float  # From 0 to 1. Negative if it is unknown, or if no battery is connected.
    has_warning: bool = False  # PX4 reports the battery as low, or worse.
    time_remaining_s: float = float("nan")  # PX4's estimate of the time until it is empty.


@dataclass(frozen=True)
class Pose:
    """From motion capture, in the site frame."""

    time_s: float
    position_enu_m: Floats
    attitude: Floats


@dataclass(frozen=True)
class StampedPolicyOutput:
    """A policy output with its image's time and, if PX4 gave one, the attitude at that time."""

    time_s: float
    attitude: Floats | None
    velocity_flu_m_s: Floats
    neighbors_flu_m: Floats  # (n, 3)
    obstacles_flu_m: Floats = field(default_factory=make_empty_points)  # (k, 3)
    quality_fault: str | None = None
    tracks: TrackerState | None = None  # One row for each neighbor.


@dataclass(frozen=True)
class PilotOutput:
    heartbeat: bool = False
    velocity_enu_m_s: Floats | None = None
    request: Request | None = None
