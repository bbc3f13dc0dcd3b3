"""The environments that graph controllers are trained and tuned in."""

from dataclasses import dataclass, replace
from typing import Literal

from sightflock.geometry.rotations import limit_norm
from sightflock.settings import POLICY_PERIOD_S
from sightflock.utils.arrays import Floats


@dataclass(frozen=True)
class EnvironmentSpec:
    name: str  # Environments with the same name share trained controllers.
    dimensions: int
    step_s: float
    range_m: float  # Sensing range.
    max_m_s2: float
    drone_count: int
    duration_s: float
    equations: Literal["mended", "printed", "benchmark"] = "mended"
    hops: int = 4  # The graph network's receptive field: one hop by sensing, the rest by radio.

    @property
    def is_relative(self) -> bool:
        """Whether agents observe only relative velocities, and not their ego velocity."""
        return self.equations == "benchmark"

    def limit_acceleration(self, acceleration_m_s2: Floats) -> Floats:
        if self.equations == "benchmark":
            return acceleration_m_s2.clip(-self.max_m_s2, self.max_m_s2)
        return limit_norm(acceleration_m_s2, self.max_m_s2)


THESIS = EnvironmentSpec(
    "thesis", 2, step_s=0.01, range_m=4.0, max_m_s2=3.0, drone_count=9, duration_s=5.0
)
BENCHMARK = EnvironmentSpec(
    "benchmark",
    2,
    step_s=0.01,
    range_m=1.0,
    max_m_s2=100.0,
    drone_count=100,
    duration_s=10.0,
    equations="benchmark",
    hops=3,
)
QUADROTOR = replace(THESIS, name="quadrotor", dimensions=3, step_s=POLICY_PERIOD_S, duration_s=20.0)
ENVIRONMENTS = {
    "thesis": THESIS,
    "printed": replace(THESIS, equations="printed"),
    "benchmark": BENCHMARK,
    "quadrotor": QUADROTOR,
}
