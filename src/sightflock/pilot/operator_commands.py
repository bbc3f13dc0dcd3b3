"""Flight states, operator commands, the mission and the pilot status."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from sightflock.control.leader import Leader
from sightflock.control.waypoints import WaypointSchedule
from sightflock.utils.arrays import Floats


class FlightState(Enum):
    WAITING = "waiting"
    ARMING = "arming"
    CLIMBING = "climbing"
    CLIMBED = "climbed"
    GATHERING = "gathering"
    GATHERED = "gathered"
    FLOCKING = "flocking"
    HOLDING = "holding"
    DISPERSING = "spreading"
    DESCENDING = "descending"
    LANDING = "landing"
    LANDED = "landed"
    RELEASED = "released"  # The safety pilot or PX4's failsafe has control, for good.

    @property
    def is_cruise(self) -> bool:
        return self.value in ("climbing", "climbed", "gathering", "gathered", "flocking")

    @property
    def is_descent(self) -> bool:
        return self in (FlightState.DISPERSING, FlightState.DESCENDING)

    @property
    def is_terminal(self) -> bool:
        return self in (FlightState.LANDED, FlightState.RELEASED)


class OperatorCommand(Enum):
    """Nothing arms without `TAKE_OFF`."""

    TAKE_OFF = "take_off"
    GATHER = "gather"
    FLOCK = "flock"
    HOLD = "hold"
    LAND = "land"

    def get_next_state(self, state: FlightState) -> FlightState | None:
        """Return the state that this command starts from `state`; None if it does not apply."""
        if self is OperatorCommand.HOLD:
            return FlightState.HOLDING if state.is_cruise or state.is_descent else None
        if self is OperatorCommand.LAND:
            can_land = state.is_cruise or state is FlightState.HOLDING
            return FlightState.DISPERSING if can_land else None
        return _START_TRANSITIONS.get((self, state))


_START_TRANSITIONS = {
    (OperatorCommand.TAKE_OFF, FlightState.WAITING): FlightState.ARMING,
    (OperatorCommand.GATHER, FlightState.CLIMBED): FlightState.GATHERING,
    (OperatorCommand.FLOCK, FlightState.GATHERED): FlightState.FLOCKING,
    (OperatorCommand.FLOCK, FlightState.HOLDING): FlightState.FLOCKING,
}


@dataclass(frozen=True)
class Mission:
    """In the site frame. The start defaults to above the launch position, the goal to the start."""

    launch_enu_m: Floats | None = None
    start_enu_m: Floats | None = None
    goal_enu_m: Floats | None = None
    leader: Leader | None = None  # Its scripted reference replaces the goal.
    schedule: WaypointSchedule = field(default_factory=WaypointSchedule)  # Offsets the goal.


@dataclass(frozen=True)
class PilotStatus:
    state: FlightState
    reason: str | None = None  # The text of the current fault.


def select_start_command(states: Sequence[FlightState]) -> OperatorCommand | None:
    """Return the next command toward flocking, once all drones have finished the last one."""
    if FlightState.WAITING in states:
        return OperatorCommand.TAKE_OFF
    if FlightState.ARMING in states or FlightState.CLIMBING in states:
        return None
    if FlightState.CLIMBED in states:
        return OperatorCommand.GATHER
    return None if FlightState.GATHERING in states else OperatorCommand.FLOCK
