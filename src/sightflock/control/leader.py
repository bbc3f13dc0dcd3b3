"""Drone 0 as a scripted leader. The others follow it by flocking alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from sightflock.control.maneuvers import approach_target
from sightflock.settings import Section
from sightflock.utils.arrays import Floats

_HORIZON_S = 0.5  # About the lag of a drone's velocity.


@dataclass(frozen=True)
class ScriptedReference:
    """Replaces migration in a flight with a leader."""

    free_axes: Floats  # 1 for each world axis on which the drone follows its policy, else 0.
    velocity_enu_m_s: Floats | float = 0.0


class Leader(Section):
    path: Literal["circle", "shuttle"] = "circle"
    radius_m: float = Field(default=2.5, gt=0, le=100)
    rate_deg_s: float = Field(default=10.0, gt=0, le=90)
    rise_m: float = Field(default=0.0, ge=0, le=20)  # Vertical amplitude, one period a lap.
    length_m: float = Field(default=6.0, gt=0, le=200)  # The shuttle's, along y.
    speed_m_s: float = Field(default=0.4, gt=0, le=12)

    @property
    def period_s(self) -> float:
        is_circle = self.path == "circle"
        return 360 / self.rate_deg_s if is_circle else 2 * self.length_m / self.speed_m_s

    def compute_offset_enu_m(self, time_s: float) -> Floats:
        """Return the leader's offset from its start."""
        fraction = time_s / self.period_s % 1
        if self.path == "shuttle":
            return np.array([0, self.length_m * (1 - abs(2 * fraction - 1)), 0])
        cos, sin = np.cos(2 * np.pi * fraction), np.sin(2 * np.pi * fraction)
        return np.array([self.radius_m * (cos - 1), self.radius_m * sin, self.rise_m * sin])

    def compute_reference(self, drone: int, time_s: float, offset_m: Floats) -> ScriptedReference:
        """Return the reference of `drone`, which is `offset_m` from its start."""
        if drone:  # A shuttle's follower moves on y only, or it would evade the leader.
            return ScriptedReference(np.array([0.0, 1, 0] if self.path == "shuttle" else [1.0] * 3))
        target_m = self.compute_offset_enu_m(time_s)
        feedforward_m_s = (self.compute_offset_enu_m(time_s + _HORIZON_S) - target_m) / _HORIZON_S
        return ScriptedReference(np.zeros(3), feedforward_m_s + approach_target(offset_m, target_m))
