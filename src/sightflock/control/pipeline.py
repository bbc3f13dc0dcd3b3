"""The one path from a policy output to a velocity setpoint, in the simulator and on the drone.

Stages: rotate, add migration, hold, steer, safety filter, limit acceleration. Arrays have the
pipeline's batch shape first; neighbors and obstacles are (..., k, 3), padded with NaN rows.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from sightflock.control import safety_filter
from sightflock.control.collision_avoidance import compute_speed_scale, select_free_heading
from sightflock.control.failsafe import FaultTimer
from sightflock.control.geofence import compute_velocity_bounds, get_inner_bounds_enu_m
from sightflock.control.leader import ScriptedReference
from sightflock.control.maneuvers import (
    approach_target,
    compute_hold_offset,
    compute_yield_velocity,
)
from sightflock.control.prediction import VEHICLE_LAG_S, VELOCITY_WINDOW_S, NeighborPredictor
from sightflock.flocking.control_laws import compute_arrival_velocity, compute_migration_velocity
from sightflock.geometry.rotations import limit_norm, norm, to_world
from sightflock.settings import AIRFRAME_RADIUS_M, POLICY_PERIOD_S, Settings
from sightflock.utils.arrays import Floats, Mask

_AIRBORNE_M = 0.5  # A sideways command on the ground can tip the drone over.


@dataclass(frozen=True)
class PipelineInputs:
    """One step's measurements in the world frame. None means unknown, which is not empty."""

    time_s: float
    position_enu_m: Floats
    neighbors: NeighborPredictor | None
    obstacles_enu_m: Floats | None


@dataclass(frozen=True)
class Constraints:
    """How the current flight state restricts the command."""

    safety_filter: bool = True  # False flies as published. A hold is always filtered.
    hold: Mask | bool = False  # A commanded hold. The fault timer holds regardless.
    yields: bool = False  # Make way for near neighbors, as a hold always does.
    floor: bool = True
    vertical_only: bool = False  # Avoidance may slow a climb, but not deflect or reverse it.
    climb: bool = True
    geofence_return: bool = True  # False only keeps a drone outside from moving farther out.
    needs_parallax: bool = False  # Obstacles are detected only after some horizontal flight.


class CommandPipeline:
    def __init__(self, settings: Settings, shape: tuple[int, ...] = ()) -> None:
        self.fault_timer = FaultTimer(settings.safety.fault_hold_s, shape)
        self.avoidance_enu_m_s: Floats = np.zeros((*shape, 3))  # The filter's latest change.
        self._settings, self._geofence_m = settings, get_inner_bounds_enu_m(settings)
        self._positions: deque[tuple[float, Floats]] = deque()
        self._start_enu_m: Floats | None = None
        self._travel_m: Floats = np.zeros((*shape, 1))  # The farthest distance from the start.
        self._hold_start_s: Floats = np.zeros((*shape, 1))
        self._hold_conditions: Mask = np.zeros((*shape, 3), bool)
        self._hold_enu_m: Floats = np.zeros((*shape, 3))
        self._is_filtered: Mask = np.ones((*shape, 1), bool)
        self._deviation_rad: Floats = np.zeros((*shape, 1))  # Of the heading around obstacles.
        self._setpoint_time_s = np.nan
        self._setpoint_m_s: Floats = np.zeros((*shape, 3))
        self._previous_m_s: Floats = self._setpoint_m_s

    def compute_flocking_command(
        self,
        inputs: PipelineInputs,
        velocity_flu_m_s: Floats,
        attitude: Floats,
        reference: Floats | ScriptedReference,
        constraints: Constraints,
    ) -> Floats:
        """Rotate by the `attitude` at the image's time, add migration, then `filter_command`."""
        settings, obstacles_m = self._settings, inputs.obstacles_enu_m
        command = to_world(attitude, velocity_flu_m_s[..., None, :])[..., 0, :]
        if isinstance(reference, ScriptedReference):
            command = command * reference.free_axes + reference.velocity_enu_m_s
        elif constraints.safety_filter:
            scale = 1.0 if obstacles_m is None else compute_speed_scale(obstacles_m)
            command += scale * compute_arrival_velocity(reference - inputs.position_enu_m, settings)
            if constraints.needs_parallax and settings.obstacles.avoid:
                command = self._limit_initial_speed(command)
        else:
            command += compute_migration_velocity(reference - inputs.position_enu_m, settings)
        command = limit_norm(command, settings.flocking.max_speed_m_s)
        return self.filter_command(inputs, command, constraints)

    def filter_command(
        self, inputs: PipelineInputs, desired_enu_m_s: Floats, constraints: Constraints
    ) -> Floats:
        """Replace the velocity of holding drones, steer around obstacles, apply the filter."""
        settings, is_holding = self._settings, self.fault_timer.is_holding | constraints.hold
        self._update_hold_position(inputs, constraints)
        self._update_travel(inputs.position_enu_m)
        command, ego_m_s = desired_enu_m_s.copy(), self._estimate_velocity(inputs)
        neighbors, hold_m, scale = inputs.neighbors, self._hold_enu_m, settings.airframe.scale
        is_airborne = inputs.position_enu_m[..., 2:] > _AIRBORNE_M
        if neighbors is not None and constraints.yields:
            command += compute_yield_velocity(neighbors.predicted_enu_m, scale) * is_airborne
        if is_holding.any():
            if neighbors is not None:
                hold_m = (
                    hold_m + compute_hold_offset(neighbors.predicted_enu_m, scale) * is_airborne
                )
            command[is_holding] = approach_target(inputs.position_enu_m, hold_m)[is_holding]
        self._is_filtered = (is_holding | constraints.safety_filter)[..., None]
        if not self._is_filtered.any():
            self.avoidance_enu_m_s = np.zeros_like(command)
            return command
        barriers, steered_m_s, obstacles_m = [], command, inputs.obstacles_enu_m
        if neighbors is not None:
            estimates = neighbors.estimate_neighbors(inputs.time_s)
            barriers.append(safety_filter.compute_neighbor_barriers(estimates, ego_m_s, settings))
        if obstacles_m is not None and obstacles_m.size:
            steered_m_s, self._deviation_rad = select_free_heading(
                command, obstacles_m, settings, self._deviation_rad
            )
            barriers.append(safety_filter.compute_obstacle_barriers(obstacles_m, ego_m_s, settings))
        else:
            self._deviation_rad = np.zeros_like(self._deviation_rad)
        bounds_m_s = self._compute_bounds(inputs.position_enu_m, is_holding, constraints)
        if constraints.vertical_only:  # The solver must not count on a horizontal deflection.
            for bound_m_s in bounds_m_s:
                bound_m_s[..., :2] = np.clip(command, *bounds_m_s)[..., :2]
        max_speed_m_s = settings.flocking.max_speed_m_s
        safe_m_s = safety_filter.filter_velocity(steered_m_s, barriers, bounds_m_s, max_speed_m_s)
        if constraints.vertical_only:
            command[..., 2] = np.minimum(command[..., 2], np.maximum(safe_m_s[..., 2], 0))
            safe_m_s = limit_norm(np.clip(command, *bounds_m_s), max_speed_m_s)
        self.avoidance_enu_m_s = (safe_m_s - steered_m_s) * self._is_filtered
        return np.where(self._is_filtered, safe_m_s, desired_enu_m_s)

    def shift_hold_position(self, jump_enu_m: Floats) -> None:
        """Follow a jump of the position estimate, which is not motion."""
        if jump_enu_m.any():
            self._hold_enu_m = self._hold_enu_m + jump_enu_m
            if self._start_enu_m is not None:
                self._start_enu_m = self._start_enu_m + jump_enu_m
            self._positions = deque((time_s, m + jump_enu_m) for time_s, m in self._positions)

    def bypass_filter(self, command_enu_m_s: Floats) -> Floats:
        """Pass a command that needs no position on to `limit_acceleration`, and end any hold."""
        self._is_filtered[...], self._hold_conditions[...] = True, False
        return command_enu_m_s

    def limit_acceleration(self, command_enu_m_s: Floats, time_s: float, step_s: float) -> Floats:
        """Return the setpoint. A second call with the same `time_s` revises the first."""
        if time_s != self._setpoint_time_s:
            self._setpoint_time_s, self._previous_m_s = time_s, self._setpoint_m_s
        max_change_m_s = self._settings.safety.max_acceleration_m_s2 * step_s
        change_m_s = limit_norm(command_enu_m_s - self._previous_m_s, max_change_m_s)
        limited_m_s = self._previous_m_s + change_m_s
        self._setpoint_m_s = np.where(self._is_filtered, limited_m_s, command_enu_m_s)
        return self._setpoint_m_s

    def _update_travel(self, position_enu_m: Floats) -> None:
        if self._start_enu_m is None:
            self._start_enu_m = position_enu_m.copy()
        offset_m = (position_enu_m - self._start_enu_m)[..., :2]
        self._travel_m = np.maximum(self._travel_m, norm(offset_m))

    def _limit_initial_speed(self, command_m_s: Floats) -> Floats:
        """Until there is a baseline, keep to a speed that stops within the obstacle clearance."""
        settings, speed_m_s = self._settings, np.maximum(norm(command_m_s[..., :2]), 1e-9)
        clearance_m = safety_filter.compute_obstacle_clearance_m(settings)
        factor = np.minimum(settings.safety.approach_gain * clearance_m / speed_m_s, 1)
        is_starting = self._travel_m < AIRFRAME_RADIUS_M * settings.airframe.scale
        return command_m_s * np.where(is_starting & np.array([True, True, False]), factor, 1)

    def _estimate_velocity(self, inputs: PipelineInputs) -> Floats:
        """Return the mean velocity over the last `VELOCITY_WINDOW_S`; zero after a gap."""
        positions, time_s = self._positions, inputs.time_s
        positions.append((time_s, inputs.position_enu_m.copy()))
        while not 0 <= time_s - positions[0][0] <= VELOCITY_WINDOW_S + 1e-6:
            positions.popleft()
        oldest_s, oldest_m = positions[0]
        return (inputs.position_enu_m - oldest_m) / max(time_s - oldest_s, POLICY_PERIOD_S)

    def _compute_bounds(
        self, position_enu_m: Floats, is_holding: Mask, constraints: Constraints
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper velocity. The geofence overrides the flight state's limits."""
        holds_low = is_holding & (self._hold_enu_m[..., 2] < self._settings.safety.floor_m)
        is_grounded = (is_holding | (not constraints.climb)) & (
            position_enu_m[..., 2] <= _AIRBORNE_M
        )
        if not constraints.geofence_return:
            position_enu_m = np.clip(position_enu_m, *self._geofence_m)
        has_floor = ~holds_low & constraints.floor
        lower_m_s, upper_m_s = compute_velocity_bounds(position_enu_m, self._geofence_m, has_floor)
        if not constraints.climb:
            upper_m_s[..., 2] = np.clip(0, lower_m_s[..., 2], upper_m_s[..., 2])
        if is_grounded.any():
            slowest_m_s = np.clip(0, lower_m_s, upper_m_s)[is_grounded, :2]
            lower_m_s[is_grounded, :2] = upper_m_s[is_grounded, :2] = slowest_m_s
        return lower_m_s, upper_m_s

    def _update_hold_position(self, inputs: PipelineInputs, constraints: Constraints) -> None:
        """Take a new hold position whenever the hold's cause changes or perception is lost.

        Avoidance may have moved the drone off the old one, which a neighbor may now occupy.
        """
        conditions = np.empty_like(self._hold_conditions)
        conditions[..., 0], conditions[..., 1] = self.fault_timer.is_holding, constraints.hold
        conditions[..., 2] = inputs.neighbors is None
        has_changed = (conditions != self._hold_conditions).any(axis=-1, keepdims=True)
        self._hold_start_s = np.where(has_changed, inputs.time_s, self._hold_start_s)
        # The hold position follows a drone that still brakes, so that it does not fly back.
        is_braking = inputs.time_s - self._hold_start_s < VEHICLE_LAG_S
        self._hold_enu_m = np.where(is_braking, inputs.position_enu_m, self._hold_enu_m)
        self._hold_conditions = conditions
