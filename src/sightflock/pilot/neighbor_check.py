"""Proof that the detector sees this flock's airframes: at takeoff, and throughout the flight."""

import math
from collections import deque
from statistics import median_low

import numpy as np

from sightflock.geometry.rotations import norm
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.settings import POLICY_RATE_HZ, Settings
from sightflock.utils.arrays import Floats, Mask

_RELIABLE_RANGE_M = 3.5
_GATE_FRACTION = 0.3  # Of the range. It allows for 15 degrees of heading error.
_MIN_DETECTIONS = POLICY_RATE_HZ  # Outputs in which a neighbor must be detected.
_MIN_UNLOCATED_COUNT = 2  # Without known positions, one track could be a false positive.
# A dropout leaves at most this fraction of the recent tracks, so false positives cannot hide it.
_DROPOUT_FRACTION, _HISTORY_LENGTH = 0.25, 3 * POLICY_RATE_HZ
_DROPOUT_DELAY_S = 1.0  # Only if there were so few tracks that they can all flicker at once.
_DROPOUT_RANGE_M, _DROPOUT_RANGE_RATIO = 5.5, 1.5  # A track beyond both replaces no lost one.


class NeighborCheck:
    """Expects the other drones of `site.drones` or `site.pads_m`."""

    def __init__(self, drone: int, settings: Settings) -> None:
        site, self._range_m = settings.site, _RELIABLE_RANGE_M * settings.airframe.scale
        others = [other for other in site.drones or site.pads_m if other != drone]
        self._other_count, self.has_passed = len(others), not others
        self._launch_enu_m: Floats | None = None
        if others and all(other in site.pads_m for other in others):
            self._launch_enu_m = np.array([site.pads_m[other] for other in others])
        self._detection_counts = np.zeros(0, int)
        self._required_count = self._seen_count = 0
        self._track_counts: deque[int] = deque([0], maxlen=_HISTORY_LENGTH)
        self._nearest_ranges_m: deque[float] = deque([math.inf], maxlen=_HISTORY_LENGTH)
        self._dropout_from_s, self._scale = math.inf, settings.airframe.scale

    def add_output(
        self, time_s: float, position_enu_m: Floats, neighbors_m: Floats, true_m: Floats | None
    ) -> None:
        """Count one output. `true_m` is the neighbors by motion capture; both are relative."""
        self._update_dropout(time_s, neighbors_m)
        if self.has_passed:
            return
        if true_m is not None and len(true_m):
            is_seen, self._required_count = self._match_neighbors(true_m, neighbors_m)
        elif self._launch_enu_m is not None:  # Their heights are unknown.
            expected_m = self._launch_enu_m - position_enu_m[:2]
            is_seen, self._required_count = self._match_neighbors(expected_m, neighbors_m[:, :2])
        else:
            self._required_count = min(self._other_count, _MIN_UNLOCATED_COUNT)
            is_seen = np.arange(self._required_count) < len(neighbors_m)
        if len(self._detection_counts) != len(is_seen):
            self._detection_counts = np.zeros(len(is_seen), int)
        self._detection_counts += is_seen
        self._seen_count = int((self._detection_counts >= _MIN_DETECTIONS).sum())
        self.has_passed = self._seen_count >= self._required_count

    def _update_dropout(self, time_s: float, neighbors_m: Floats) -> None:
        max_count = int(_DROPOUT_FRACTION * median_low(self._track_counts))
        nearest_m = float(norm(neighbors_m).min(initial=np.inf)) / self._scale
        recent_m = median_low(self._nearest_ranges_m)
        is_near = nearest_m <= max(_DROPOUT_RANGE_M, _DROPOUT_RANGE_RATIO * recent_m)
        if (len(neighbors_m) > max_count and is_near) or not self._other_count:
            self._track_counts.append(len(neighbors_m))
            self._nearest_ranges_m.append(nearest_m)
            self._dropout_from_s = math.inf
        else:
            delay_s = 0.0 if max_count else _DROPOUT_DELAY_S
            self._dropout_from_s = min(self._dropout_from_s, time_s + delay_s)

    def _match_neighbors(self, expected_m: Floats, detected_m: Floats) -> tuple[Mask, int]:
        """Return which are detected, and how many must be: clutter can hide a static drone."""
        range_m = norm(expected_m)[:, 0]
        error_m = norm(expected_m[:, None] - detected_m)[..., 0].min(axis=1, initial=np.inf)
        half_count = math.ceil((range_m < self._range_m).sum() / 2)
        return error_m < _GATE_FRACTION * range_m, max(half_count, 1)

    @property
    def takeoff_fault(self) -> Fault | None:
        counts = f"{self._seen_count} of {self._required_count}"
        return None if self.has_passed else Fault(FaultCode.NEIGHBORS_UNSEEN, counts)

    def get_dropout_fault(self, now_s: float) -> Fault | None:
        is_lost = self.has_passed and now_s >= self._dropout_from_s
        return Fault(FaultCode.NO_NEIGHBORS) if is_lost else None
