"""Detects vertical obstacles (trunks, pillars) from motion parallax, and tracks their positions.

Positions are the integral of the ego velocity, which has to be accurate over a few meters only.
"""

import math
from collections import deque
from pathlib import Path

import numpy as np

from sightflock.geometry.vector3 import ZERO, Vector3, add_scaled, scale_vector
from sightflock.perception import horizon
from sightflock.perception.obstacle_tracker import ObstacleParameters, ObstacleTracker
from sightflock.perception.onnx_model import PolicyFile
from sightflock.utils.arrays import Floats, Mask, Pixels, make_empty_points
from sightflock.utils.errors import SightflockError

OBSTACLE_OUTPUT_RANGE_M = 4.0


def load_obstacle_model(path: Path) -> PolicyFile:
    """Load the model for the CPU: it is too small to benefit from a GPU."""
    if (file := PolicyFile(path)).info.kind != "obstacles":
        hint = "create one with 'sightflock train --network obstacles'"
        raise SightflockError(f"{path} is a {file.info.kind} model, not an obstacle model: {hint}")
    return file


class ObstacleDetector:
    def __init__(self, file: PolicyFile | None, params: ObstacleParameters) -> None:
        """If `file` is None, no obstacle is ever detected."""
        self._file, self._params, self._tracker = file, params, ObstacleTracker(params)
        self._keyframes: deque[tuple[Pixels, Vector3]] = deque(maxlen=params.keyframe_count)
        self._obstacles_m = make_empty_points()  # East, north and radius.
        self._last_update_m = self._last_ego_m = ZERO
        self._travel_m = 0.0  # Horizontal, since the start or a dropout.

    def handle_dropout(self) -> None:
        """Inflate the covariances after a gap in the inputs, when the displacement is uncertain."""
        self._keyframes.clear()
        self._travel_m = 0.0
        self._tracker.predict(ZERO, self._params.dropout_error_m)

    def get_nearby_enu_m(self, ego_enu_m: Vector3) -> list[Vector3]:
        """Return level offsets to the obstacle surfaces within `OBSTACLE_OUTPUT_RANGE_M`."""
        offsets_m = []
        for east_m, north_m, radius_m in self._obstacles_m.tolist():
            center_m = east_m - ego_enu_m[0], north_m - ego_enu_m[1], 0
            range_m = math.hypot(*center_m[:2]) + 1e-9
            if (clearance_m := max(range_m - radius_m, 0.05)) < OBSTACLE_OUTPUT_RANGE_M:
                offsets_m.append(scale_vector(clearance_m / range_m, center_m))
        return offsets_m

    def find_occluded(self, ego_enu_m: Vector3, offsets_enu_m: Floats) -> Mask:
        """Return whether an obstacle hides each of the (k, 3) `offsets_enu_m`."""
        if not len(self._obstacles_m):
            return np.zeros(len(offsets_enu_m), bool)
        occluders = horizon.to_measurements(self._obstacles_m - (*ego_enu_m[:2], 0))
        return horizon.is_occluded(horizon.to_measurements(offsets_enu_m), occluders)

    def is_detection_due(self, ego_enu_m: Vector3) -> bool:
        """Call this once for each strip, as it also measures the travel."""
        step_m, self._last_ego_m = math.dist(ego_enu_m[:2], self._last_ego_m[:2]), ego_enu_m
        if not (self._file and self._keyframes):
            return bool(self._file)
        self._travel_m += step_m if step_m > self._params.min_travel_step_m else 0.0
        params, baseline_m = self._params, math.dist(ego_enu_m[:2], self._keyframes[-1][1][:2])
        if self._is_starting:  # The surroundings are unknown, so an obstacle may be just ahead.
            return baseline_m >= params.first_interval_m
        return baseline_m >= (params.pass_interval_m if self._tracker else params.idle_interval_m)

    @property
    def _is_starting(self) -> bool:
        return self._travel_m < self._params.idle_interval_m

    def detect_obstacles(self, strip: Pixels, attitude: Floats, ego_enu_m: Vector3) -> None:
        keyframes, tracker, params = self._keyframes, self._tracker, self._params
        panorama = horizon.make_horizon_panorama(strip, attitude)
        if keyframes and self._file:
            baselines_m = [math.dist(ego_enu_m[:2], origin_m[:2]) for _, origin_m in keyframes]
            usable_m = (length_m for length_m in baselines_m if length_m < params.max_baseline_m)
            index = baselines_m.index(max(usable_m, default=baselines_m[-1]))
            reference, origin_m = keyframes[index]
            encoded = horizon.encode_displacements(np.array([add_scaled(ego_enu_m, -1, origin_m)]))
            outputs = self._file.run(bands=np.array([(panorama, reference)]), ways=encoded)[0][0]
            logits, measurements = horizon.decode_measurements(outputs)
            if tracker or len(logits):
                tracker.predict(add_scaled(ego_enu_m, -1, self._last_update_m))
                tracker.update(logits, measurements)
                # The first passes cannot wait for confirmation: an obstacle may be just ahead.
                offsets_m = tracker.get_obstacles_m(self._is_starting)
                self._obstacles_m, self._last_update_m = offsets_m + (*ego_enu_m[:2], 0), ego_enu_m
        keyframes.append((panorama, ego_enu_m))
