"""The neighbor tracker's inner loops: a Kalman filter and an existence probability per track.

The state is the position and velocity relative to the drone, in ENU axes, at the training span.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sightflock.geometry.vector3 import (
    Vector3,
    add_scaled,
    compute_length,
    cross,
    dot,
    get_vector,
    scale_vector,
)
from sightflock.perception.crops import MAX_RANGE_M, MIN_RANGE_M
from sightflock.perception.kernels import compile_kernel, compile_subroutine

TRACK = np.dtype(
    [
        ("id", "i8"),
        ("state", "f8", 6),
        ("covariance", "f8", (6, 6)),
        ("log_odds", "f8"),  # That the track exists. At 0 it is confirmed.
        ("measured_m", "f8", 3),  # The verifier's latest outputs, as are the next two.
        ("logit", "f8"),
        ("range_error", "f8"),  # A fraction of the range.
        ("is_confirmed", "?"),
        ("is_due", "?"),  # For verification in this pass.
    ],
    align=True,
)
# The standard deviations of a measurement per unit of `range_error`, as measured in flight.
RANGE_NOISE, LATERAL_NOISE_M = 1.2, 0.21
# The verifier is calibrated on the hardest scenery. In an empty window, its logit is far lower.
MISSED_LOGIT = -2.0
_GATE_CHI2 = 11.3  # 99%, with three degrees of freedom.


class TrackerParameters(NamedTuple):
    acceleration_density_m2_s3: float = 0.6
    velocity_decay_s: float = 1.5  # An undetected neighbor converges to the ego velocity.
    initial_log_odds: float = -2.5
    min_log_odds: float = -3.5
    max_log_odds: float = 8.5
    detection_probability: float = 0.7  # A missed track lasts 1 s,
    occluded_detection_probability: float = 0.26  # and an occluded one 4 s.
    # Two drones are not resolved within these.
    resolution_m: float = 0.35
    log_range_resolution: float = 0.33
    max_gate_m: float = 1.0  # Under the distance between two drones.
    stable_range_m: float = 2.3  # A certain track beyond it is verified in every second strip.


@compile_subroutine
def _solve_symmetric(rows: Any, b: Vector3) -> Vector3:
    """Solve a 3 x 3 system by Cramer's rule."""
    first, second, third = cross(rows[1], rows[2]), cross(rows[2], rows[0]), cross(rows[0], rows[1])
    return scale_vector(1 / dot(rows[0], first), (dot(first, b), dot(second, b), dot(third, b)))


@compile_subroutine
def _compute_innovation_covariance(covariance: Any, ray_m: Vector3, range_error: float) -> Any:
    """Return the position block of `covariance`, plus the noise of a measurement at `ray_m`."""
    lateral_m2, radial = (LATERAL_NOISE_M * range_error) ** 2, (RANGE_NOISE * range_error) ** 2
    x = add_scaled(get_vector(covariance[0]), radial * ray_m[0], ray_m)
    y = add_scaled(get_vector(covariance[1]), radial * ray_m[1], ray_m)
    z = add_scaled(get_vector(covariance[2]), radial * ray_m[2], ray_m)
    return (
        (x[0] + lateral_m2, x[1], x[2]),
        (y[0], y[1] + lateral_m2, y[2]),
        (z[0], z[1], z[2] + lateral_m2),
    )


@compile_subroutine
def _compare_rays(position_m: Vector3, other_m: Vector3) -> tuple[float, float]:
    """Return the distance of `other_m` from the line of sight, and the log of the range ratio."""
    range_m, other_range_m = compute_length(position_m), compute_length(other_m)
    chord_m = compute_length(add_scaled(other_m, -other_range_m / range_m, position_m))
    return chord_m * max(MIN_RANGE_M / other_range_m, 1.0), math.log(range_m / other_range_m)


@compile_subroutine
def _is_unresolved(position_m: Vector3, other_m: Vector3, params: TrackerParameters) -> bool:
    lateral_m, log_ratio = _compare_rays(position_m, other_m)
    return lateral_m < params.resolution_m and abs(log_ratio) < params.log_range_resolution


@compile_kernel
def predict_tracks(tracks: Any, step_s: float, ego_change_m_s: Any, params: Any) -> None:
    """Advance all tracks, and mark those to verify."""
    retention = math.exp(-step_s / params.velocity_decay_s)
    lead_s, noise = step_s * (1 + retention) / 2, params.acceleration_density_m2_s3 * step_s
    for track in tracks:
        state, covariance = track.state, track.covariance
        for i in range(3):
            state[i] += lead_s * state[i + 3] - step_s * ego_change_m_s[i] / 2
            state[i + 3] = retention * state[i + 3] - ego_change_m_s[i]
            for j in range(6):
                covariance[i, j] += lead_s * covariance[i + 3, j]
                covariance[i + 3, j] *= retention
        for i in range(3):
            for j in range(6):
                covariance[j, i] += lead_s * covariance[j, i + 3]
                covariance[j, i + 3] *= retention
            covariance[i, i] += noise * step_s**2 / 3
            covariance[i, i + 3] += noise * step_s / 2
            covariance[i + 3, i] += noise * step_s / 2
            covariance[i + 3, i + 3] += noise
        is_certain = min(track.log_odds, track.logit) >= params.max_log_odds
        is_stable = is_certain and compute_length(get_vector(state)) > params.stable_range_m
        track.is_due = not (track.is_due and is_stable)


@compile_subroutine
def _initialize_state(track: Any, params: TrackerParameters) -> None:
    """Move a candidate to its measurement: the proposer's position is far less accurate."""
    covariance, measured_m = track.covariance, get_vector(track.measured_m)
    covariance.fill(0.0)
    # The verifier corrects only part of a large error, so its first output is twice as uncertain.
    noise = _compute_innovation_covariance(covariance, measured_m, 2 * track.range_error)
    for i in range(3):
        track.state[i] = measured_m[i]
        covariance[i + 3, i + 3] = params.acceleration_density_m2_s3 * params.velocity_decay_s
        for j in range(3):
            covariance[i, j] = noise[i][j]


@compile_subroutine
def _correct_state(track: Any) -> None:
    """Apply the measurement, by the probability that it is of this track's drone."""
    prior, position_m = track.covariance.copy(), get_vector(track.state)
    covariance = _compute_innovation_covariance(prior, position_m, track.range_error)
    innovation_m = add_scaled(get_vector(track.measured_m), -1.0, position_m)
    chi2 = dot(innovation_m, _solve_symmetric(covariance, innovation_m))
    track.logit -= max(chi2 - _GATE_CHI2, 0.0) / 2
    probability = 1 / (1 + math.exp(MISSED_LOGIT - track.logit))
    for i in range(6):
        gain = scale_vector(probability, _solve_symmetric(covariance, get_vector(prior[i])))
        track.state[i] += dot(gain, innovation_m)
        for j in range(i + 1):  # Mirrored, because any asymmetry from rounding would grow.
            entry = prior[i, j] - dot(gain, get_vector(prior[j]))
            track.covariance[i, j] = track.covariance[j, i] = entry


@compile_subroutine
def _is_behind_track(tracks: Any, position_m: Vector3, params: TrackerParameters) -> bool:
    is_behind = False
    for other in tracks:
        lateral_m, log_ratio = _compare_rays(position_m, get_vector(other.state))
        is_aligned = other.is_confirmed and lateral_m < params.resolution_m
        is_behind |= is_aligned and log_ratio >= params.log_range_resolution
    return is_behind


@compile_subroutine
def _is_missed(track: Any) -> bool:
    return bool(track.is_confirmed and track.logit < MISSED_LOGIT)


@compile_subroutine
def _drop_duplicates(tracks: Any, params: TrackerParameters) -> None:
    """Drop the less probable of each unresolved pair. A candidate may replace a missed track."""
    for index in range(len(tracks)):
        newer = tracks[index]
        for other_index in range(index):
            older = tracks[other_index]
            if min(older.log_odds, newer.log_odds) == -math.inf:
                continue
            if _is_missed(older) and not newer.is_confirmed:
                continue
            if _is_unresolved(get_vector(newer.state), get_vector(older.state), params):
                (older if newer.log_odds > older.log_odds else newer).log_odds = -math.inf


@compile_subroutine
def _replace_missed_track(tracks: Any, new: Any, params: TrackerParameters) -> None:
    """Give a newly confirmed track the id of the nearest missed track whose gate contains it."""
    position_m, best, min_distance_m = get_vector(new.state), -1, params.max_gate_m
    for index in range(len(tracks)):
        old = tracks[index]
        innovation_m = add_scaled(position_m, -1.0, get_vector(old.state))
        if _is_missed(old) and compute_length(innovation_m) < min_distance_m:
            covariance = _compute_innovation_covariance(old.covariance, position_m, new.range_error)
            chi2 = dot(innovation_m, _solve_symmetric(covariance, innovation_m))
            if chi2 < _GATE_CHI2 or _is_unresolved(position_m, get_vector(old.state), params):
                best, min_distance_m = index, compute_length(innovation_m)
    if best >= 0:
        old = tracks[best]
        new.id, new.log_odds = old.id, max(new.log_odds, old.log_odds)
        old.is_confirmed, old.log_odds = False, -math.inf


@compile_kernel
def update_tracks(
    tracks: Any, measured_m: Any, outputs: Any, is_occluded: Any, params: Any
) -> None:
    """Apply one row of the arrays to each due track. A lost track's `log_odds` becomes -inf."""
    row = -1
    for track in tracks:
        if not track.is_due:
            continue
        row += 1
        track.logit, track.range_error = outputs[row, 0], math.exp(outputs[row, 4])
        for axis in range(3):
            track.measured_m[axis] = measured_m[row, axis]
        if track.is_confirmed:
            _correct_state(track)
            detected = params.detection_probability
            if is_occluded[row] or _is_behind_track(tracks, get_vector(track.state), params):
                detected = params.occluded_detection_probability
            evidence = math.log(1 - detected + detected * math.exp(track.logit - MISSED_LOGIT))
        else:
            _initialize_state(track, params)
            evidence = track.logit
        track.log_odds = min(track.log_odds + evidence, params.max_log_odds)
        is_in_range = compute_length(get_vector(track.state)) < MAX_RANGE_M
        if not (is_in_range and track.log_odds > params.min_log_odds):
            track.log_odds = -math.inf
    _drop_duplicates(tracks, params)
    for track in tracks:
        if track.log_odds >= 0 and not track.is_confirmed:
            _replace_missed_track(tracks, track, params)
            track.is_confirmed = True


@compile_kernel
def find_new_proposals(proposals_m: Any, tracked_m: Any, params: Any, is_new: Any) -> None:
    """Clear `is_new` for each proposal that matches a position in `tracked_m`."""
    for index in range(len(proposals_m)):
        for other in range(len(tracked_m)):
            if _is_unresolved(get_vector(proposals_m[index]), get_vector(tracked_m[other]), params):
                is_new[index] = False
