"""The set of neighbor tracks. A proposal is a candidate until the verifier confirms it.

Tracks are relative to the drone, in ENU axes, in meters at the span the network was trained on.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sightflock.geometry.rotations import norm
from sightflock.perception import track_kernels
from sightflock.perception.track_kernels import MISSED_LOGIT, TRACK, TrackerParameters
from sightflock.utils.arrays import Floats, Mask, make_empty_points

TrackArray = NDArray[Any]  # Records of `TRACK`.

MIN_CAPACITY = 11  # Confirmed tracks, even if the control law uses fewer.
CANDIDATE_SLOTS = 5  # In addition to the capacity.


def get_positions_m(tracks: TrackArray) -> Floats:
    return np.asarray(tracks["state"][:, :3])


class NeighborTracker:
    """A pass is `predict`, `update` with a measurement per due track, then `add_candidates`."""

    def __init__(self, params: TrackerParameters, capacity: int = MIN_CAPACITY) -> None:
        self._params, self._capacity, self._next_id = params, max(capacity, MIN_CAPACITY), 0
        self.reset()

    def reset(self) -> None:
        self._tracks: TrackArray = np.zeros(0, TRACK)  # Oldest first.
        self._evicted_m, self._max_range_m = make_empty_points(), math.inf
        self.neighbors = self._tracks  # The confirmed tracks, as of the last `update`.

    @property
    def due_positions_m(self) -> Floats:
        return get_positions_m(self._tracks).compress(self._tracks["is_due"], axis=0)

    @property
    def uncertain_positions_m(self) -> Floats:
        """The neighbors that were recently confirmed or missed."""
        is_uncertain = self.neighbors["log_odds"] < self._params.max_log_odds
        return get_positions_m(self.neighbors)[is_uncertain]

    def predict(self, elapsed_s: float, ego_change_m_s: Floats) -> None:
        track_kernels.predict_tracks(self._tracks, elapsed_s, ego_change_m_s, self._params)

    def update(self, measured_m: Floats, outputs: Floats, is_occluded: Mask) -> None:
        """Each array has a row per due track: `outputs` are the verifier's."""
        track_kernels.update_tracks(self._tracks, measured_m, outputs, is_occluded, self._params)
        self._tracks = self._tracks.compress(self._tracks["log_odds"] > -math.inf)
        self._evict_tracks()
        self.neighbors = self._tracks.compress(self._tracks["is_confirmed"])

    def _evict_tracks(self) -> None:
        """Drop the tracks beyond the nearest `capacity` neighbors, and the farthest candidates."""
        tracks, capacity = self._tracks, self._capacity
        self._evicted_m, self._max_range_m = make_empty_points(), math.inf
        if len(tracks) < capacity:
            return
        range_m = norm(get_positions_m(tracks))[:, 0]
        if len(confirmed_m := np.sort(range_m[tracks["is_confirmed"]])) >= capacity:
            self._max_range_m = confirmed_m[capacity - 1]
        last_slot_m = np.sort(range_m)[: capacity + CANDIDATE_SLOTS][-1]
        is_retained = range_m <= min(self._max_range_m, last_slot_m)
        self._evicted_m = get_positions_m(tracks)[~is_retained]
        self._tracks = tracks.compress(is_retained)

    def add_candidates(self, proposals_m: Floats, max_count: int) -> None:
        """Start tracks at the first `max_count` proposals in range that match no detected track."""
        is_new = norm(proposals_m)[:, 0] <= self._max_range_m
        detected_m = get_positions_m(self._tracks)[self._tracks["logit"] >= MISSED_LOGIT]
        tracked_m = np.concatenate([detected_m, self._evicted_m])
        track_kernels.find_new_proposals(proposals_m, tracked_m, self._params, is_new)
        if not (count := len(new_m := proposals_m[is_new][:max_count])):
            return
        tracks = np.zeros(len(self._tracks) + count, TRACK)
        tracks[:-count], candidates = self._tracks, tracks[-count:]
        candidates["id"] = np.arange(self._next_id, self._next_id + count)
        candidates["state"][:, :3], candidates["log_odds"] = new_m, self._params.initial_log_odds
        self._tracks, self._next_id = tracks, self._next_id + count
