"""A goal that advances on a fixed schedule. Every drone has it, so it needs no radio."""

import numpy as np
from pydantic import Field

from sightflock.settings import Section
from sightflock.utils.arrays import Floats

MAX_WAYPOINTS = 1000


class WaypointSchedule(Section):
    """Repeats after the last waypoint."""

    # Offsets from the scenario's goal.
    waypoints_enu_m: tuple[tuple[float, float, float], ...] = Field(
        default=((0.0, 0.0, 0.0),), min_length=1, max_length=MAX_WAYPOINTS
    )
    leg_s: float = Field(default=15.0, ge=1)

    def get_offset_enu_m(self, time_s: float | Floats) -> Floats:
        """Return the goal's offset at one or many times since flocking began."""
        index = np.floor_divide(time_s, self.leg_s).astype(int) % len(self.waypoints_enu_m)
        return np.asarray(np.array(self.waypoints_enu_m)[index])
