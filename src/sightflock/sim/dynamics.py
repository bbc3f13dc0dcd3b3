"""Quadrotors under PX4's velocity controller, batched as (flocks, drones, ...)."""

from collections.abc import Sequence

import numpy as np

from sightflock.geometry.rotations import attitude_from_thrust, limit_norm, norm
from sightflock.settings import Settings
from sightflock.sim.scenario.definition import RandomStream
from sightflock.utils.arrays import Floats, Mask

STEP_S = 0.025
_GRAVITY_M_S2 = np.array([0.0, 0.0, 9.81])

# PX4's default velocity gains (x, y, z) and limits.
_PROPORTIONAL = np.array([1.8, 1.8, 4.0])
_INTEGRAL = np.array([0.4, 0.4, 2.0])
_DERIVATIVE = np.array([0.2, 0.2, 0.0])
_MAX_HORIZONTAL_M_S, _MAX_UP_M_S, _MAX_DOWN_M_S = 12.0, 3.0, 1.5
_THRUST_RANGE_M_S2 = (2.4, 19.6)

# Lateral thrust lags by the attitude response, vertical thrust only by the motor response.
_THRUST_LAG_S = np.array([0.12, 0.12, 0.05])
_DRAG_PER_S = 0.3
_GUST_TIME_S = 2.0
_DOWNWASH_M_S = 8.0  # About the induced velocity of a 2 kg airframe with four 0.25 m rotors.
_STEPS_PER_DOWNWASH = 4


class Quadrotors:
    """Independent flocks, each with a separate seed, wind and downwash."""

    def __init__(
        self, position_enu_m: Floats, yaw_rad: Floats, seeds: Sequence[int], settings: Settings
    ) -> None:
        """Initialize each drone in hover, or at rest if its z is 0."""
        self.position_enu_m: Floats = position_enu_m.astype(float)
        self.velocity_enu_m_s: Floats = np.zeros(position_enu_m.shape)
        self.acceleration_enu_m_s2: Floats = np.zeros(position_enu_m.shape)
        self.yaw_rad: Floats = yaw_rad.astype(float)
        self._settings = settings
        self._rngs = [RandomStream.WIND.create_rng(seed) for seed in seeds]
        bearing = np.array([[rng.uniform(-np.pi, np.pi)] for rng in self._rngs])
        direction = np.stack([np.cos(bearing), np.sin(bearing), np.zeros_like(bearing)], axis=-1)
        self._wind_m_s = settings.weather.wind_m_s * direction
        self._gust_m_s: Floats = np.zeros(position_enu_m.shape)
        self._downwash_m_s: Floats = np.zeros(position_enu_m.shape)
        self._integral_m_s2: Floats = -_DRAG_PER_S * self._wind_m_s * ~self.on_ground[..., None]
        self._thrust_m_s2: Floats = _GRAVITY_M_S2 + self._integral_m_s2
        self._step_count = 0

    @property
    def on_ground(self) -> Mask:
        return self.position_enu_m[..., 2] <= 0

    @property
    def attitude(self) -> Floats:
        """(flocks, drones, 3, 3), body FLU to world ENU."""
        return attitude_from_thrust(self._thrust_m_s2, self.yaw_rad)

    def step(
        self,
        setpoint_enu_m_s: Floats,
        yaw_rate_rad_s: Floats | float = 0.0,
        powered: Mask | bool = True,
    ) -> None:
        """Advance by `STEP_S`. An unpowered drone falls, or stays on the ground."""
        running = np.broadcast_to(powered, self.yaw_rad.shape)
        if self._step_count % _STEPS_PER_DOWNWASH == 0:
            self._downwash_m_s[..., 2] = -self._compute_downwash(running & ~self.on_ground)
        self._step_count += 1
        desired_m_s2 = self._compute_thrust(setpoint_enu_m_s)
        self._thrust_m_s2 += (desired_m_s2 - self._thrust_m_s2) * (STEP_S / _THRUST_LAG_S)
        air_m_s = self._wind_m_s + self._update_gust() + self._downwash_m_s
        drag_m_s2 = _DRAG_PER_S * (air_m_s - self.velocity_enu_m_s)
        thrust_m_s2 = self._thrust_m_s2 * running[..., None]
        self.acceleration_enu_m_s2 = thrust_m_s2 - _GRAVITY_M_S2 + drag_m_s2
        self.velocity_enu_m_s = self.velocity_enu_m_s + self.acceleration_enu_m_s2 * STEP_S
        next_m = self.position_enu_m + self.velocity_enu_m_s * STEP_S
        stationary = self.on_ground & ~(running & (setpoint_enu_m_s[..., 2] > 0))
        self.position_enu_m = np.where(stationary[..., None], self.position_enu_m, next_m)
        self.yaw_rad = self.yaw_rad + yaw_rate_rad_s * STEP_S * ~self.on_ground
        grounded = self.on_ground
        self.position_enu_m[grounded, 2] = 0
        self.velocity_enu_m_s[grounded] = self.acceleration_enu_m_s2[grounded] = 0
        self._integral_m_s2[grounded] = 0
        self._thrust_m_s2[stationary] = _GRAVITY_M_S2

    def _compute_thrust(self, setpoint_enu_m_s: Floats) -> Floats:
        """Return the velocity PID's thrust command, with the tilt limited to 45 degrees."""
        horizontal = limit_norm(setpoint_enu_m_s[..., :2], _MAX_HORIZONTAL_M_S)
        vertical = setpoint_enu_m_s[..., 2:].clip(-_MAX_DOWN_M_S, _MAX_UP_M_S)
        error_m_s = np.concatenate([horizontal, vertical], axis=-1) - self.velocity_enu_m_s
        desired = _PROPORTIONAL * error_m_s + self._integral_m_s2
        desired = desired - _DERIVATIVE * self.acceleration_enu_m_s2 + _GRAVITY_M_S2
        up = desired[..., 2:].clip(*_THRUST_RANGE_M_S2)
        lateral = desired[..., :2] * np.minimum(1, up / np.maximum(norm(desired[..., :2]), 1e-9))
        thrust_m_s2: Floats = np.concatenate([lateral, up], axis=-1)
        is_unsaturated = thrust_m_s2 == desired  # Anti-windup.
        self._integral_m_s2 += _INTEGRAL * error_m_s * STEP_S * is_unsaturated
        return thrust_m_s2

    def _update_gust(self) -> Floats:
        """Step the Gauss-Markov gust. A flock shares half of its variance; z has half amplitude."""
        drone_count = self.yaw_rad.shape[1]
        samples = np.stack([rng.standard_normal((drone_count + 1, 3)) for rng in self._rngs])
        noise = (samples[:, :1] + samples[:, 1:]) * (1.0, 1.0, 0.5)
        decay = STEP_S / _GUST_TIME_S
        noise_gain_m_s = self._settings.weather.gust_m_s * decay**0.5
        self._gust_m_s += noise_gain_m_s * noise - decay * self._gust_m_s
        return self._gust_m_s

    def _compute_downwash(self, flying: Mask) -> Floats:
        """Return the downward air speed at each drone: the maximum over the jets from above."""
        position = self.position_enu_m / self._settings.airframe.scale
        offset = position[:, None] - position[:, :, None]
        height = offset[..., 2]
        width = 0.3 + 0.1 * np.abs(height)
        off_axis = (offset[..., 0] ** 2 + offset[..., 1] ** 2) / width**2
        jet = _DOWNWASH_M_S * (0.3 / width) * np.exp(-0.5 * np.minimum(off_axis, 60))
        speed_m_s: Floats = (jet * ((height > 0) & flying[:, None])).max(axis=-1)
        return speed_m_s
