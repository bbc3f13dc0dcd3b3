"""The simulator interface for SITL flights, and its built-in implementation."""

from dataclasses import dataclass
from typing import Protocol

from sightflock.pilot.state_machine import TICK_S
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.sim.dynamics import STEP_S, Quadrotors
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.scenario.definition import RandomStream
from sightflock.sim.scenario.launch_positions import LaunchLayout
from sightflock.utils.arrays import Floats, Mask, Pixels

TICKS_PER_IMAGE = round(POLICY_PERIOD_S / TICK_S)
FIRST_TICK = round(1 / TICK_S)  # Time zero means "no clock yet" to ROS, and "now" to PX4.


@dataclass(frozen=True)
class Controls:
    """The mock autopilots' commands, one row per drone."""

    velocity_enu_m_s: Floats
    yaw_rate_rad_s: Floats
    powered: Mask


class SimulatorBackend(Protocol):
    """Ground-truth states, one row per drone, at time `tick * TICK_S`. On the ground z is zero."""

    tick: int
    position_enu_m: Floats
    velocity_enu_m_s: Floats
    attitude: Floats

    def step(self, controls: Controls | None) -> None:
        """Advance one tick. `controls` is None when PX4 drives the rotors."""

    def capture_strips(self) -> Pixels:
        """Return every drone's current strip. The cameras expose every `TICKS_PER_IMAGE`."""


class BuiltinBackend:
    def __init__(self, layout: LaunchLayout, panorama: Pixels, settings: Settings) -> None:
        self.tick, self._trunks, seed = FIRST_TICK, layout.start.trunks, layout.seed
        position_enu_m, yaw_rad = layout.launch_enu_m[None], layout.start.yaw_rad[None]
        self._flock = Quadrotors(position_enu_m, yaw_rad, [seed], settings)
        rng = RandomStream.CAMERA.create_rng(seed)
        self._renderer = Renderer(Skybox.from_panorama(panorama), settings, rng, threads=1)
        self._read_states()

    def _read_states(self) -> None:
        self.position_enu_m: Floats = self._flock.position_enu_m[0]
        self.velocity_enu_m_s: Floats = self._flock.velocity_enu_m_s[0]
        self.attitude: Floats = self._flock.attitude[0]

    def step(self, controls: Controls | None) -> None:
        assert controls is not None
        velocity_enu_m_s = controls.velocity_enu_m_s[None]
        for _ in range(round(TICK_S / STEP_S)):
            self._flock.step(velocity_enu_m_s, controls.yaw_rate_rad_s, controls.powered)
        self.tick += 1
        self._read_states()

    def capture_strips(self) -> Pixels:
        return self._renderer.render(self.position_enu_m, self.attitude, trunks=self._trunks)
