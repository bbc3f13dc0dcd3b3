"""Every fault of the pilot, with its failsafe action, message and hint."""

from dataclasses import dataclass
from enum import Enum, auto

REBUILD_HINT = "build px4_msgs from the release that PX4 runs"
_DETECTOR_HINT = "list only the flying drones in site.drones, or train the policy on this airframe"
_AIDING_HINT = "check motion capture or GNSS"
_LENS_HINT = "clean the lenses, and mask any part of the airframe that a camera sees"


class Action(Enum):
    """The response in flight. Every fault also blocks arming."""

    NONE = auto()  # Checked before takeoff only.
    HOLD = auto()  # Brake and hold, then land unless it clears within `safety.fault_hold_s`.
    DESCEND = auto()  # Disperse and descend with collision avoidance, at once.
    EMERGENCY_DESCENT = auto()  # Descend without a hold or dispersal, but with collision avoidance.
    LAND = auto()  # Hand over to PX4's Land mode at once.
    RELEASE = auto()  # Stop sending to PX4, for good.

    @property
    def is_descent(self) -> bool:
        return self in (Action.DESCEND, Action.EMERGENCY_DESCENT)


class FaultCode(Enum):
    """A message's `{}` takes the fault's value. The lower-case names are public."""

    NO_STATUS = Action.RELEASE, "no status from PX4", "check its connection"
    WRONG_SYSTEM_ID = Action.RELEASE, "PX4 has system id {}", "set MAV_SYS_ID to drone + 1"
    RC_OVERRIDE = Action.RELEASE, "the safety pilot took over", "land by RC"
    PX4_FAILSAFE = Action.RELEASE, "PX4's failsafe took over", "see PX4's log"
    DISARMED = Action.RELEASE, "PX4 disarmed by itself", "see PX4's log"
    PILOT_STALLED = Action.RELEASE, "the pilot stalled for {:.1f} s", "lower the CPU load"
    COMPETING_PUBLISHER = Action.LAND, "another node publishes this drone's setpoints", "stop it"
    CLIMB_TIMEOUT = Action.LAND, "the drone did not reach its height", "check the space above it"
    LOW_BATTERY = Action.DESCEND, "the battery is at {:.0%}", "charge or replace it"
    NO_BATTERY = Action.DESCEND, "no battery level from PX4", "check BAT1_N_CELLS"
    # A hold would drift with the estimate, and PX4 takes over within 4 s.
    DEAD_RECKONING = Action.EMERGENCY_DESCENT, "PX4's position is drifting", _AIDING_HINT
    NEIGHBORS_UNSEEN = Action.DESCEND, "the policy detected {} expected neighbors", _DETECTOR_HINT
    DUPLICATE_DRONE = Action.HOLD, "two drones have this number", "number them uniquely"
    DUPLICATE_PX4 = Action.HOLD, "two autopilots share a namespace", "give each PX4 its own"
    NO_POSITION = Action.HOLD, "no position from PX4", "check its connection"
    INVALID_POSITION = Action.HOLD, "PX4's position estimate is invalid", "check its sensors"
    ESTIMATOR_RESET = Action.HOLD, "an estimator reset lost the site frame", "check PX4's sensors"
    ESTIMATOR_DRIFT = Action.HOLD, "PX4 has drifted from motion capture", "check mocap.feed_px4"
    NO_POSE = Action.HOLD, "no pose from motion capture", "check the tracker and its clock"
    STALE_OUTPUT = Action.HOLD, "stale {} output", "check its node and that node's inputs"
    INVALID_OUTPUT = Action.HOLD, "the {} output is not finite", "see that node's log"
    NO_ATTITUDE = Action.HOLD, "no attitude at the image time", "check PX4's odometry and time sync"
    IMAGE_QUALITY = Action.HOLD, "poor image quality", "check the lenses and the exposure"
    NO_NEIGHBORS = Action.HOLD, "the policy has lost its neighbors", "check the light and the flock"
    FALSE_DETECTION = Action.HOLD, "a detection stays {:.1f} m away in a retreat", _LENS_HINT
    MEASURING_LATENCY = Action.NONE, "still measuring the {}'s latency", "wait a second"
    HIGH_LATENCY = Action.NONE, "the {} is too slow", "lower the camera latency or the CPU load"
    NO_RC_STATUS = Action.NONE, "no RC link status on {}", REBUILD_HINT
    NO_RC_LINK = Action.NONE, "PX4 has no RC link", "switch the safety pilot's transmitter on"
    ALREADY_ARMED = Action.NONE, "the drone is armed already", "land and disarm it first"
    PX4_CHECKS = Action.NONE, "PX4's checks fail", "see its messages"
    NO_SITE_FRAME = Action.NONE, "no site frame", "set site.origin_deg, or use motion capture"
    NO_GLOBAL_ORIGIN = Action.NONE, "PX4 has no global origin yet", "wait for a satellite fix"
    HEADING_MISMATCH = Action.NONE, "PX4's heading and motion capture's disagree", "align them"
    LAUNCH_OFFSET = Action.NONE, "the drone is {:.1f} m from site.pads_m", "move either"
    OUTSIDE_GEOFENCE = Action.NONE, "invalid mission", "keep it inside fence, floor and ceiling"
    NEIGHBOR_TOO_CLOSE = Action.NONE, "a drone is within {:g} m horizontally", "move them apart"
    TAKEOFF_ABORTED = Action.NONE, "did not take off ({})", "restart the nodes to try again"

    def __init__(self, action: Action, message: str, hint: str) -> None:
        self.action, self.message, self.hint = action, message, hint


@dataclass(frozen=True)
class Fault:
    code: FaultCode
    value: str | float | None = None
    hint: str | None = None  # A more specific one than the table's.
    cause: "Fault | None" = None

    def __str__(self) -> str:
        text = f"{self.code.message.format(self.value)}: {self.hint or self.code.hint}"
        return f"{text}; after: {self.cause}" if self.cause else text
