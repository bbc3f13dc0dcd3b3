"""Drives the neighbor tracker with constructed measurements, without images."""

import numpy as np

from sightflock.perception.neighbor_tracker import NeighborTracker
from sightflock.perception.track_kernels import LATERAL_NOISE_M, RANGE_NOISE, TrackerParameters

STEP_S, WINDOW_M = 0.1, 0.25


class IdealDetector:
    """Detects each position that a track's window contains, with the noise that it reports."""

    def __init__(self, logit=10.0, range_error=0.03, is_noisy=False):
        self.tracker = NeighborTracker(TrackerParameters())
        self.logit, self.range_error = logit, range_error
        self._rng, self._is_noisy = np.random.default_rng(0), is_noisy

    def _measure_position(self, window_m, positions_m):
        for position_m in positions_m:
            ratio = np.linalg.norm(window_m) / np.linalg.norm(position_m)
            if (
                abs(np.log(ratio)) < 0.4
                and np.linalg.norm(position_m * ratio - window_m) < WINDOW_M
            ):
                noise = self._rng.normal(0, self.range_error, 4) * self._is_noisy
                measured_m = position_m * (1 + RANGE_NOISE * noise[3]) + LATERAL_NOISE_M * noise[:3]
                return [*measured_m, self.logit]
        return [*window_m, -8.0]

    def step(self, positions_m, count=1, is_occluded=False, ego_change_m_s=(0, 0, 0)):
        """Run `count` passes, and return the confirmed tracks."""
        tracker, positions_m = self.tracker, np.array(positions_m, float).reshape(-1, 3)
        for _ in range(count):
            tracker.predict(STEP_S, np.array(ego_change_m_s, float))
            rows = [self._measure_position(m, positions_m) for m in tracker.due_positions_m]
            rows, outputs = np.reshape(rows, (-1, 4)), np.zeros((len(rows), 5), np.float32)
            outputs[:, 0], outputs[:, 4] = rows[:, 3], np.log(self.range_error)
            tracker.update(rows[:, :3].copy(), outputs, np.full(len(rows), is_occluded))
            tracker.add_candidates(positions_m, 4)
        return tracker.neighbors
