"""Finds a false detection that moves with the drone, such as dirt on a lens or a loose cable."""

import math
from dataclasses import replace

import numpy as np

from sightflock.control.prediction import VEHICLE_LAG_S
from sightflock.control.safety_filter import compute_obstacle_clearance_m
from sightflock.control.tracks import has_row_count
from sightflock.geometry.vector3 import ZERO, Vector3, add_scaled, dot, normalize
from sightflock.pilot.detection_history import DetectionHistory, DetectionTrack
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.vehicle import StampedPolicyOutput
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.utils.arrays import Floats

# Distances at the default span.
_NEAR_FACTOR = 1.25  # Of the keep-out distance. A real neighbor is first seen beyond it.
_INNER_FACTOR = 0.9  # Of the keep-out distance. A real neighbor does not stay within it.
_MAX_RETREAT_M = 1.5  # The limits for a neighbor include the braking distance.
_MAX_TRAVEL_M, _MAX_BODY_FIXED_TRAVEL_M = 2.0, 1.0
_TRAVEL_DECAY_S = 5.0  # While undetected, so that migration past rare detections is no fault.
_MAX_OBSTACLE_RETREAT_M = 1.2  # Above the range error of a real obstacle within the clearance.
_OUTER_WEIGHT = 0.25  # Outside the keep-out distance, the policy's scenery filter acts first.


class RetreatMonitor:
    def __init__(self, settings: Settings) -> None:
        self._scale, self._keep_out_m = settings.airframe.scale, settings.safety.keep_out_m
        self._clearance_m = compute_obstacle_clearance_m(settings) / self._scale
        self._neighbors = DetectionHistory(self._scale)
        self._obstacles = DetectionHistory(self._scale)
        self._position_m, self._time_s = ZERO, -math.inf

    @property
    def fault(self) -> Fault | None:
        if not (offsets := self._neighbors.false_offsets or self._obstacles.false_offsets):
            return None
        return Fault(FaultCode.FALSE_DETECTION, offsets[0].range_m * self._scale)

    def add_output(
        self,
        output: StampedPolicyOutput,
        position_m: Floats,
        flocking: bool,
        avoidance_enu_m_s: Floats | None = None,
    ) -> None:
        """Accumulate the motion that each suspect detection causes without going away.

        `avoidance_enu_m_s` is the safety filter's change to the latest command.
        """
        assert output.attitude is not None
        previous_m, self._position_m = self._position_m, (position_m / self._scale).tolist()
        previous_s, self._time_s = self._time_s, (time_s := output.time_s)
        step_s = max(time_s - previous_s, POLICY_PERIOD_S)
        step_m = add_scaled(self._position_m, -1, previous_m)
        policy_m_s = (output.velocity_flu_m_s / self._scale).tolist() if flocking else ZERO
        filter_m_s = (
            ZERO if avoidance_enu_m_s is None else (avoidance_enu_m_s / self._scale).tolist()
        )
        self._neighbors.update_tracks(time_s, output.attitude, output.neighbors_flu_m)
        self._obstacles.update_tracks(time_s, output.attitude, output.obstacles_flu_m)
        for history in (self._neighbors, self._obstacles):
            for track in history.tracks.copy():
                if track.seen_s != time_s:  # A return while it is undetected undoes the retreat.
                    return_m = max(dot(step_m, normalize(track.latest.enu_m)), 0)
                    track.retreat_m = max(track.retreat_m - return_m, 0)
                    track.travel_m *= math.exp(-step_s / _TRAVEL_DECAY_S)
                elif track.gap_s and (
                    self._update_neighbor(track, step_m, step_s, policy_m_s, filter_m_s)
                    if history is self._neighbors
                    else self._update_obstacle(track, step_m, step_s)
                ):
                    history.reject_track(track)

    def _update_neighbor(
        self,
        track: DetectionTrack,
        step_m: Vector3,
        step_s: float,
        policy_m_s: Vector3,
        filter_m_s: Vector3,
    ) -> bool:
        """Add the ego displacement `step_m` to `track`, and return whether it is false."""
        offset, is_near = track.latest, track.max_range_m < _NEAR_FACTOR * self._keep_out_m
        if not (is_near or track.is_body_fixed):
            return False
        retreat_m, braking_factor = -dot(step_m, normalize(offset.enu_m)), VEHICLE_LAG_S / step_s
        if offset.range_m > self._keep_out_m:  # Count a pursuit too, but not migration.
            induced_m = -dot(policy_m_s, normalize(offset.flu_m)) * step_s
            is_induced = retreat_m * induced_m > 0
            # The filter's margin varies with the track, so count whatever retreat it commands.
            filtered_m = min(retreat_m, -dot(filter_m_s, normalize(offset.enu_m)) * step_s)
            retreat_m = _OUTER_WEIGHT * min(abs(retreat_m), abs(induced_m)) * is_induced
            retreat_m = max(retreat_m, filtered_m)
        elif track.is_body_fixed or offset.range_m < _INNER_FACTOR * self._keep_out_m:
            # Any direction counts, as the flock can deflect a retreat and carry the drone along.
            track.travel_m += (travel_m := math.hypot(*step_m))
            limit_m = _MAX_BODY_FIXED_TRAVEL_M if track.is_body_fixed else _MAX_TRAVEL_M
            if track.travel_m + braking_factor * travel_m > limit_m:
                return True
        track.retreat_m = max(track.retreat_m + retreat_m, 0)
        return track.retreat_m + braking_factor * retreat_m > _MAX_RETREAT_M

    def _update_obstacle(self, track: DetectionTrack, step_m: Vector3, step_s: float) -> bool:
        """The same for an obstacle. A real one is static, so its range opens by the retreat."""
        offset, previous = track.latest, track.previous
        if min(offset.range_m, previous.range_m) < self._clearance_m:
            opened_m = (offset.range_m - previous.range_m) * (track.gap_s < 1.5 * step_s)
            retreat_m = -dot(step_m, normalize(offset.enu_m))
            track.retreat_m = max(track.retreat_m + retreat_m - opened_m, 0)
        return track.retreat_m > _MAX_OBSTACLE_RETREAT_M

    def remove_false_detections(self, output: StampedPolicyOutput) -> StampedPolicyOutput:
        if not self.fault or (attitude := output.attitude) is None:
            return output
        rows = self._neighbors.list_retained_rows(attitude, output.neighbors_flu_m)
        obstacle_rows = self._obstacles.list_retained_rows(attitude, output.obstacles_flu_m)
        tracks = None
        if output.tracks and has_row_count(output.tracks, len(output.neighbors_flu_m)):
            columns = {name: np.asarray(array)[rows] for name, array in vars(output.tracks).items()}
            tracks = replace(output.tracks, **columns)
        return replace(
            output,
            neighbors_flu_m=output.neighbors_flu_m[rows],
            obstacles_flu_m=output.obstacles_flu_m[obstacle_rows],
            tracks=tracks,
        )
