"""One Kalman filter per obstacle, which refines a rough range from changes in bearing and width.

The state is bearing, half width and log range from the position of the last pass. A Cartesian
filter would converge on a wrong range before there is any parallax.
"""

import math
from dataclasses import dataclass

import numpy as np

from sightflock.geometry.frames import wrap_angle
from sightflock.geometry.vector3 import Vector3
from sightflock.perception import horizon
from sightflock.utils.arrays import Floats

_TRACK_DTYPE = np.dtype(
    [("state", float, 3), ("covariance", float, (3, 3)), ("score", float), ("confirmed", bool)]
)


@dataclass(frozen=True)
class ObstacleParameters:
    pass_interval_m: float = 0.25  # A pass needs parallax, so distance triggers it, not time.
    first_interval_m: float = 0.08  # A near obstacle has enough parallax at this baseline.
    min_travel_step_m: float = 0.02  # Per strip. Slower motion may be drift of the estimate.
    idle_interval_m: float = 0.5  # While there is no track.
    keyframe_count: int = 3
    max_baseline_m: float = 1.3  # Between two panoramas: the limit of the training data.
    base_stds: Vector3 = (0.006, 0.003, 0.3)  # Measurement noise, per state component.
    width_std_factors: Vector3 = (0.07, 0.09, 0.0)  # Additional noise, times the half width.
    correlation_factors: Vector3 = (1, 1, 2.0)  # Range errors are correlated between passes.
    drift_m: float = 0.015  # Process noise of the position, per pass.
    taper_m: float = 0.002  # Process noise of the radius, per pass.
    dropout_error_m: float = 0.3
    gate: float = 14.0  # Squared Mahalanobis distance.
    new_track_logit: float = 0.0
    tentative_score: float = 1.0
    confirm_score: float = 4.0
    max_score: float = 8.0
    max_increment: float = 2.0
    miss_cost: float = 1.0
    occluded_cost: float = 0.3
    margin_sigmas: float = 1.5  # Reported ranges are this many standard deviations short.
    max_range_m: float = 1.5 * horizon.OBSTACLE_RANGE_M
    max_tracks: int = 32


def _compute_jacobian(obstacles_m: Floats) -> Floats:
    """Return the (k, 3, 3) Jacobian of `to_measurements` by east, north and radius."""
    east_m, north_m, radius_m = obstacles_m.T
    inverse = 1 / np.maximum(east_m**2 + north_m**2, 0.01)
    jacobian = np.zeros((len(obstacles_m), 3, 3))
    jacobian[:, 2, :2] = obstacles_m[:, :2] * inverse[:, None]
    jacobian[:, 0, :2] = jacobian[:, 2, 1::-1] * (-1, 1)
    jacobian[:, 1, 2] = np.sqrt(inverse)
    jacobian[:, 1, :2] = jacobian[:, 2, :2] * (-radius_m * jacobian[:, 1, 2])[:, None]
    return jacobian


class ObstacleTracker:
    def __init__(self, params: ObstacleParameters) -> None:
        self._params, self._tracks = params, np.empty(0, _TRACK_DTYPE)

    def __len__(self) -> int:
        return len(self._tracks)

    def get_obstacles_m(self, include_tentative: bool = False) -> Floats:
        """Return (k, 3) rows of east and north from the last pass, and radius."""
        is_tentative = include_tentative & (self._tracks["score"] >= self._params.tentative_score)
        tracks = self._tracks[self._tracks["confirmed"] | is_tentative]
        margin = self._params.margin_sigmas * np.sqrt(tracks["covariance"][:, 2, 2:])
        return np.asarray(horizon.to_obstacles(tracks["state"]) * np.exp(-margin))

    def predict(self, displacement_enu_m: Vector3, error_m: float | None = None) -> None:
        tracks, error_m = self._tracks, self._params.drift_m if error_m is None else error_m
        before_m = horizon.to_obstacles(tracks["state"])
        after_m = before_m - (*displacement_enu_m[:2], 0)
        inverse, jacobian = np.linalg.inv(_compute_jacobian(before_m)), _compute_jacobian(after_m)
        covariance_m2 = inverse @ tracks["covariance"] @ inverse.swapaxes(1, 2)
        covariance_m2 += np.diag([error_m, error_m, self._params.taper_m]) ** 2
        tracks["state"] = horizon.to_measurements(after_m)
        tracks["covariance"] = jacobian @ covariance_m2 @ jacobian.swapaxes(1, 2)

    def update(self, logits: Floats, measurements: Floats) -> None:
        tracks, params = self._tracks, self._params
        state, covariance = tracks["state"], tracks["covariance"]
        noise = self._compute_noise(state, params.correlation_factors)
        precision = np.linalg.inv(covariance + noise)
        innovations = measurements - state[:, None]  # (tracks, measurements, 3)
        innovations[..., 0] = wrap_angle(innovations[..., 0])
        distances = (innovations @ precision * innovations).sum(axis=-1).tolist()
        # A new track has a wide gate, so tracks are associated by descending score.
        unmatched, matches, updated = set(range(len(measurements))), [], []
        for track in np.argsort(-tracks["score"]).tolist():
            best = min(unmatched, key=distances[track].__getitem__, default=None)
            if best is not None and distances[track][best] < params.gate:
                unmatched.remove(best)
                matches.append(best)
                updated.append(track)
        gains = covariance[updated] @ precision[updated]
        state[updated] += (gains @ innovations[updated, matches, :, None])[..., 0]
        covariance[updated] -= gains @ covariance[updated]
        state[:, 1:] = state[:, 1:].clip((1e-3, -2), (1, 3))

        occluded = horizon.is_occluded(state, state[tracks["confirmed"]])
        # In front of a wider obstacle, a thin one merges with it: a miss is then as weak evidence.
        background = state[updated]
        is_in_line = np.abs(wrap_angle(state[:, :1] - background[:, 0])) < background[:, 1]
        is_thinner = state[:, 1:2] < background[:, 1]
        occluded |= tracks["confirmed"] & (is_in_line & is_thinner).any(axis=1)
        increment = np.where(occluded, -params.occluded_cost, -params.miss_cost)
        increment[updated] = logits[matches].clip(0, params.max_increment)
        tracks["score"] = np.minimum(tracks["score"] + increment, params.max_score)
        tracks["confirmed"] |= tracks["score"] >= params.confirm_score
        retained = (tracks["score"] > 0) & (state[:, 2] < math.log(params.max_range_m))
        indices = [index for index in sorted(unmatched) if logits[index] > params.new_track_logit]
        new, initial = np.zeros(len(indices), _TRACK_DTYPE), measurements[indices]
        new["state"], new["covariance"] = initial, self._compute_noise(initial)
        new["score"] = np.minimum(logits[indices], params.max_increment)
        tracks = np.concatenate([tracks[retained], new])
        self._tracks = tracks[np.argsort(tracks["state"][:, 2])[: params.max_tracks]]

    def _compute_noise(self, measurements: Floats, factor: Vector3 | float = 1.0) -> Floats:
        stds = measurements[:, 1:2] * self._params.width_std_factors + self._params.base_stds
        return np.asarray(np.eye(3) * (stds * factor)[:, None] ** 2)
