"""Tests each track against the hypothesis that it is a false positive on static scenery.

Scenery is a fixed point, a landmark, far behind its apparent range and possibly at infinity. The
ego motion then predicts its bearing, and its apparent range stays constant. A real neighbor soon
violates one or the other. Positions are in ENU axes, at the training span.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sightflock.geometry.vector3 import (
    Vector3,
    add_scaled,
    compute_length,
    dot,
    get_vector,
    scale_vector,
)
from sightflock.perception.kernels import compile_kernel, compile_subroutine
from sightflock.perception.neighbor_tracker import TrackArray
from sightflock.perception.track_kernels import LATERAL_NOISE_M, MISSED_LOGIT, RANGE_NOISE
from sightflock.utils.arrays import Floats, Mask

_LANDMARK = np.dtype(
    [
        ("track_id", "i8"),
        ("age_s", "f8"),  # Since its track ended.
        ("logit", "f8"),  # A moving average,
        ("logit_count", "f8"),  # of this many detections.
        # The rest restarts when the hypothesis is violated.
        ("origin_m", "f8", 3),  # The ego position at the first sample,
        ("direction", "f8", 3),  # and the bearing from there.
        ("inverse_depth", "f8"),  # From `origin_m`, in 1 / m.
        ("variance", "f8"),  # Of `inverse_depth`.
        ("log_range", "f8"),  # The mean apparent range,
        ("sample_count", "f8"),  # of this many samples.
        ("min_logit", "f8"),  # The threshold on `logit`, before it is clamped.
        ("induced_m", "f8"),  # The distance along `direction` that the control law has caused.
        ("has_outlier", "?"),  # In the last sample. A second one is a violation.
    ],
    align=True,
)
_CAPACITY = 128  # Over twice the tracker's largest.


class SceneryParameters(NamedTuple):
    min_depth_ratio: float = 2.0  # Of a landmark's depth to its apparent range.
    attitude_error_rad: float = 0.005
    gate_stds: float = 2.5
    # The same scenery gives the same logit again, which is no new evidence. So a track is reported
    # only while its mean logit exceeds a threshold, which rises for as long as it seems static.
    logit_window: float = 30.0
    initial_logit: float = 1.0
    moved_logit: float = -4.0  # The threshold after a violation.
    logit_rate_per_s: float = 1.5
    max_logit: float = 5.0
    min_baseline_m: float = 0.05  # To a drone that stays within it, a hovering neighbor is static.
    # A false positive can wander out of the gate, and must still not be followed indefinitely.
    steering_gate_stds: float = 7.5
    max_induced_m: float = 3.0  # Twice that while the track closes.
    # A miss is dangerous within this range, so a track that moves or closes is always reported.
    near_range_m: float = 3.0
    closing_ratio: float = 0.87
    landmark_timeout_s: float = 30.0  # False positives flicker, so a landmark outlasts its track.


@compile_subroutine
def _start_landmark(landmark: Any, track: Any, ego_m: Vector3, params: Any) -> None:
    range_m = compute_length(get_vector(track.measured_m))
    for axis in range(3):
        landmark.origin_m[axis] = ego_m[axis]
        landmark.direction[axis] = track.measured_m[axis] / range_m
    max_inverse_depth = 1 / (params.min_depth_ratio * range_m)
    landmark.inverse_depth, landmark.variance = 0.0, max_inverse_depth * max_inverse_depth
    landmark.log_range, landmark.sample_count = math.log(range_m), 1.0
    landmark.induced_m, landmark.has_outlier = 0.0, False


@compile_subroutine
def _fit_landmark(landmark: Any, track: Any, ego_m: Vector3, params: Any) -> Any:
    """Return whether the measurement fits, and the inverse depth and variance after it."""
    range_m = compute_length(get_vector(track.measured_m))
    bearing = scale_vector(1 / range_m, get_vector(track.measured_m))
    baseline_m = add_scaled(ego_m, -1.0, get_vector(landmark.origin_m))
    expected = add_scaled(get_vector(landmark.direction), -landmark.inverse_depth, baseline_m)
    depth_ratio = dot(expected, bearing)  # The landmark's depth now, over its first one.
    residual = add_scaled(expected, -depth_ratio, bearing)
    jacobian_m = add_scaled(baseline_m, -dot(baseline_m, bearing), bearing)
    noise_rad = math.hypot(LATERAL_NOISE_M * track.range_error / range_m, params.attitude_error_rad)
    noise = (noise_rad * depth_ratio) ** 2
    # One step of a Kalman filter, constrained to the depths that scenery can have.
    gain = landmark.variance / (noise + landmark.variance * dot(jacobian_m, jacobian_m))
    inverse_depth = landmark.inverse_depth + gain * dot(residual, jacobian_m)
    inverse_depth = max(min(inverse_depth, depth_ratio / (params.min_depth_ratio * range_m)), 0.0)
    change = inverse_depth - landmark.inverse_depth
    residual = add_scaled(residual, -change, jacobian_m)
    bearing_stds = math.sqrt(dot(residual, residual) / noise + change**2 / landmark.variance)
    range_stds = abs(math.log(range_m) - landmark.log_range) / (RANGE_NOISE * track.range_error)
    fits = depth_ratio > 0 and max(bearing_stds, range_stds) < params.gate_stds
    return fits, inverse_depth, gain * noise


@compile_subroutine
def _assign_landmark(landmarks: Any, track: Any, ego_m: Vector3, params: Any) -> int:
    """Return the index of the track's landmark. A new track copies the most certain that fits."""
    for index in range(len(landmarks)):
        if landmarks[index].track_id == track.id:
            return index
    oldest, best, best_min_logit = 0, -1, params.initial_logit
    for index in range(len(landmarks)):
        landmark = landmarks[index]
        if landmark.age_s > landmarks[oldest].age_s:
            oldest = index
        is_better = (
            landmark.age_s < params.landmark_timeout_s and landmark.min_logit > best_min_logit
        )
        if is_better and _fit_landmark(landmark, track, ego_m, params)[0]:
            best, best_min_logit = index, landmark.min_logit
    landmark = landmarks[oldest]
    if best >= 0:
        landmarks[oldest] = landmarks[best]
    else:
        _start_landmark(landmark, track, ego_m, params)
        landmark.min_logit = params.initial_logit
        landmark.logit, landmark.logit_count = track.logit, 0.0
    landmark.track_id = track.id
    return oldest


@compile_subroutine
def _update_landmark(landmark: Any, track: Any, ego_m: Vector3, params: Any) -> None:
    landmark.logit_count = min(landmark.logit_count + 1, params.logit_window)
    landmark.logit += (track.logit - landmark.logit) / landmark.logit_count
    fits, inverse_depth, variance = _fit_landmark(landmark, track, ego_m, params)
    if fits:
        landmark.inverse_depth, landmark.variance = inverse_depth, variance
        landmark.sample_count, landmark.has_outlier = landmark.sample_count + 1, False
        log_range = math.log(compute_length(get_vector(track.measured_m)))
        landmark.log_range += (log_range - landmark.log_range) / landmark.sample_count
    elif landmark.has_outlier:
        _start_landmark(landmark, track, ego_m, params)
        landmark.min_logit = params.moved_logit
    else:
        landmark.has_outlier = True


@compile_kernel
def _classify_tracks(
    landmarks: Any, tracks: Any, ego: Any, induced_m: Any, step_s: float, params: Any, flags: Any
) -> None:
    """Fill two rows of `flags`: whether a track is a drone, and whether it may still steer."""
    ego_m = get_vector(ego)
    for landmark in landmarks:
        landmark.age_s += step_s
    for index in range(len(tracks)):
        track = tracks[index]
        landmark = landmarks[_assign_landmark(landmarks, track, ego_m, params)]
        landmark.age_s = 0.0
        if track.logit > MISSED_LOGIT:
            baseline_m = add_scaled(ego_m, -1.0, get_vector(landmark.origin_m))
            if compute_length(baseline_m) > params.min_baseline_m:
                landmark.min_logit += params.logit_rate_per_s * step_s
            if track.is_due:
                _update_landmark(landmark, track, ego_m, params)
        range_m = compute_length(get_vector(track.state))
        is_near = range_m < params.near_range_m
        is_closing = is_near and range_m < params.closing_ratio * math.exp(landmark.log_range)
        min_logit = landmark.min_logit if is_near else max(landmark.min_logit, 0.0)
        flags[0, index] = is_closing or landmark.logit > min(min_logit, params.max_logit)
        flags[1, index] = abs(landmark.induced_m) < params.max_induced_m * (1 + is_closing)
        if flags[1, index]:
            landmark.induced_m += dot(get_vector(induced_m), get_vector(landmark.direction))


class SceneryFilter:
    """Tests the hypothesis twice: in a narrow gate for reporting, and a wide one for steering."""

    def __init__(self, params: SceneryParameters) -> None:
        self._params = params, params._replace(gate_stds=params.steering_gate_stds)
        self._landmarks = np.zeros((2, _CAPACITY), _LANDMARK)
        self.reset()

    def reset(self) -> None:
        self._landmarks["track_id"], self._landmarks["age_s"] = -1, math.inf
        self._ego_m: Floats | None = None

    def classify_tracks(
        self, tracks: TrackArray, ego_m: Floats, command_m_s: Floats, elapsed_s: float
    ) -> tuple[Mask, Mask]:
        """Return which tracks to report, and which to steer by. `command_m_s` is the law's last."""
        step_m = 0.0 if self._ego_m is None else math.dist(self._ego_m, ego_m)
        self._ego_m, flags = ego_m, np.empty((2, 2, len(tracks)), bool)
        # A command that the pilot ignores, as in a hold, induces nothing.
        induced_m = command_m_s * min(elapsed_s, step_m / (math.hypot(*command_m_s) + 1e-9))
        for landmarks, params, rows in zip(self._landmarks, self._params, flags, strict=True):
            _classify_tracks(landmarks, tracks, ego_m, induced_m, elapsed_s, params, rows)
        return flags[0, 0], flags[0, 0] & flags[1, 1]
