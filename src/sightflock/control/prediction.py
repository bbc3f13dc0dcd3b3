"""Estimates each neighbor's closing speed and range error, for one drone or a batch.

Neighbors are (..., k, 3), relative to the drone, in world axes and any order, padded with NaN rows.
The estimates are the tracker's. A neighbor without a valid track gets finite differences instead.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from sightflock.control.tracks import CLOSING_M_S, RANGE_STD_M, TRACK_ID
from sightflock.geometry.rotations import norm
from sightflock.settings import POLICY_RATE_HZ, FlockingSettings, Settings
from sightflock.utils.arrays import Floats, Mask, make_empty_points

VEHICLE_LAG_S = 0.7  # From a change in a neighbor's velocity to this drone's matching it.
CONFIDENCE_STDS = 2.0  # The multiple of a standard deviation that counts as measurement error.
VELOCITY_WINDOW_S = 0.3  # Of a finite difference. A tracker's velocity converges in as long.
_RANGE_STD_FRACTION = 0.03  # Of a well-seen neighbor. No track is trusted more than this.
_VELOCITY_STD_M_S = 0.3


class NeighborEstimates(NamedTuple):
    """An empty slot has a zero direction and a range of NaN."""

    directions: Floats  # (..., k, 3) unit vectors. The other arrays are (..., k).
    range_m: Floats
    closing_m_s: Floats  # Less the part that is within the measurement noise.
    is_new: Mask  # Seen for less than `VELOCITY_WINDOW_S`, so `closing_m_s` can be too low.
    std_m: Floats  # Of the range, `age_s` after its measurement.
    age_s: float = 0.0


class _Sample(NamedTuple):
    time_s: float
    neighbors_m: Floats
    radial_tracks: Floats | None


class NeighborPredictor:
    def __init__(self, settings: Settings, max_neighbors: int = 12) -> None:
        self._history: deque[_Sample] = deque(maxlen=round(VELOCITY_WINDOW_S * POLICY_RATE_HZ) + 1)
        self._max_neighbors = max_neighbors
        self._estimates: NeighborEstimates | None = None
        # The closing speed of a head-on pair. The neighbor may have the default speed limit.
        max_speed_m_s = max(settings.flocking.max_speed_m_s, FlockingSettings().max_speed_m_s)
        self._gate_m_s = 2 * max_speed_m_s + CONFIDENCE_STDS * _VELOCITY_STD_M_S

    def add_neighbors(
        self, time_s: float, neighbors_enu_m: Floats, radial_tracks: Floats | None = None
    ) -> None:
        """`radial_tracks` is from `project_tracks`, with one row for each neighbor."""
        if neighbors_enu_m.shape[-2] > (count := self._max_neighbors):
            nearest = np.argpartition(norm(neighbors_enu_m), count - 1, axis=-2)[..., :count, :]
            neighbors_enu_m = np.take_along_axis(neighbors_enu_m, nearest, axis=-2)
            if radial_tracks is not None:
                radial_tracks = np.take_along_axis(radial_tracks, nearest, axis=-2)
        self._history.append(_Sample(time_s, neighbors_enu_m, radial_tracks))
        self._estimates = None

    def reset(self) -> None:
        self._history.clear()
        self._estimates = None

    @property
    def motion_enu(self) -> tuple[Floats, Floats]:
        """The latest neighbors, and their finite-difference velocities relative to the drone."""
        oldest, latest = self._get_window()
        previous_m, _ = self._match_positions(oldest, latest)
        return latest.neighbors_m, (latest.neighbors_m - previous_m) / (
            latest.time_s - oldest.time_s
        )

    @property
    def predicted_enu_m(self) -> Floats:
        """The latest neighbors, each moved closer by its closing speed times `VEHICLE_LAG_S`."""
        directions, range_m, closing_m_s, *_ = self._get_estimates()
        closure_m = np.maximum(closing_m_s, 0) * VEHICLE_LAG_S
        return np.asarray(directions * np.maximum(range_m - closure_m, range_m / 2)[..., None])

    def estimate_neighbors(self, time_s: float) -> NeighborEstimates:
        """Return the latest neighbors, with their age and uncertainty at `time_s`."""
        estimates = self._get_estimates()
        age_s = max(time_s - self._history[-1].time_s, 0.0) if self._history else 0.0
        std_m = np.hypot(estimates.std_m, _VELOCITY_STD_M_S * age_s)
        return estimates._replace(std_m=std_m, age_s=age_s)

    def _get_window(self) -> tuple[_Sample, _Sample]:
        """Return the oldest and the latest sample. After a gap, the oldest is empty."""
        latest = self._history[-1] if self._history else _Sample(0.0, make_empty_points(), None)
        if self._history and 0 < latest.time_s - self._history[0].time_s < VEHICLE_LAG_S:
            return self._history[0], latest
        return _Sample(latest.time_s - VEHICLE_LAG_S, make_empty_points(), None), latest

    def _match_positions(self, oldest: _Sample, latest: _Sample) -> tuple[Floats, Mask]:
        """Return each neighbor's previous position (the latest if it is new), and which are new."""
        oldest_m, latest_m = oldest.neighbors_m, latest.neighbors_m
        if not oldest_m.size:
            return latest_m, np.ones(latest_m.shape[:-1], bool)
        distance_m = np.fmin(norm(latest_m[..., None, :] - oldest_m[..., None, :, :]), np.inf)
        previous_m = np.take_along_axis(oldest_m, distance_m.argmin(axis=-2), axis=-2)
        is_new = distance_m.min(axis=-2) >= self._gate_m_s * (latest.time_s - oldest.time_s)
        return np.where(is_new, latest_m, previous_m), is_new[..., 0]

    def _get_estimates(self) -> NeighborEstimates:
        if self._estimates is None:  # The pilot steps more often than neighbors arrive.
            self._estimates = self._compute_estimates(*self._get_window())
        return self._estimates

    def _compute_estimates(self, oldest: _Sample, latest: _Sample) -> NeighborEstimates:
        range_m = np.maximum(norm(latest.neighbors_m), 1e-6)
        directions, range_m = (
            np.where(range_m > 0, latest.neighbors_m / range_m, 0),
            range_m[..., 0],
        )
        previous_m, is_new = self._match_positions(oldest, latest)
        elapsed_s, std_m = latest.time_s - oldest.time_s, _RANGE_STD_FRACTION * range_m
        closing_m_s = (norm(previous_m)[..., 0] - range_m) / elapsed_s
        noise_m_s = CONFIDENCE_STDS * std_m / elapsed_s
        if (tracks := latest.radial_tracks) is not None:
            is_tracked = np.abs(tracks[..., CLOSING_M_S]) < self._gate_m_s
            closing_m_s = np.where(is_tracked, tracks[..., CLOSING_M_S], closing_m_s)
            noise_m_s = np.where(is_tracked, _VELOCITY_STD_M_S, noise_m_s)
            std_m = np.fmax(std_m, tracks[..., RANGE_STD_M])
            if oldest.radial_tracks is not None:
                is_same = (
                    tracks[..., TRACK_ID, None] == oldest.radial_tracks[..., None, :, TRACK_ID]
                )
                is_new = np.where(is_tracked, ~is_same.any(axis=-1), is_new)
        closing_m_s = closing_m_s - np.minimum(np.maximum(closing_m_s, -noise_m_s), noise_m_s)
        return NeighborEstimates(directions, range_m, closing_m_s, is_new, std_m)
