"""Associates detections across policy outputs, and removes those that are known to be false."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sightflock.geometry.rotations import to_world
from sightflock.geometry.vector3 import Vector3, normalize
from sightflock.utils.arrays import Floats

# Distances at the default span.
_GATE_M = 0.6  # Wide, as the range of a false detection is erratic.
_MIN_RANGE_RATIO = 0.7  # A known false detection that is closer than this is avoided again.
_TOLERANCE_RANGE_M = 2.0  # Beyond it the gate grows with the range, as the error does.
_BODY_FIXED_RATIO, _MIN_ROTATION_RAD, _MIN_SAMPLE_COUNT = 2.0, math.radians(3), 3
_TIMEOUT_S = 1.0
_RETENTION_S = 30.0  # Of a track that has moved the drone, as a false detection is intermittent.


class Offset(NamedTuple):
    flu_m: Vector3
    enu_m: Vector3
    range_m: float

    def compute_error_m(self, other: "Offset") -> float:
        """Compare in both frames: dirt is fixed to the body, distant scenery to the world axes."""
        error_m = min(math.dist(self.flu_m, other.flu_m), math.dist(self.enu_m, other.enu_m))
        return error_m / max(self.range_m / _TOLERANCE_RANGE_M, 1)


@dataclass(slots=True, eq=False)
class DetectionTrack:
    latest: Offset
    previous: Offset
    seen_s: float
    max_range_m: float
    gap_s: float = 0.0  # Between `previous` and `latest`.
    sample_count: int = 0
    body_change_rad2: float = 0.0  # The sums of the bearing's squared changes.
    world_change_rad2: float = 0.0
    # The ego motion that `RetreatMonitor` attributes to this track.
    retreat_m: float = 0.0
    travel_m: float = 0.0

    @property
    def is_body_fixed(self) -> bool:
        """No real neighbor follows this drone's tilt."""
        min_rad2 = _BODY_FIXED_RATIO**2 * self.body_change_rad2 + _MIN_ROTATION_RAD**2
        return self.sample_count >= _MIN_SAMPLE_COUNT and self.world_change_rad2 > min_rad2

    def add_offset(self, offset: Offset, time_s: float) -> None:
        last, self.latest = self.latest, offset
        self.previous, self.gap_s, self.seen_s = last, time_s - self.seen_s, time_s
        self.max_range_m = max(self.max_range_m, offset.range_m)
        if self.gap_s < _TIMEOUT_S:  # Otherwise it may be a different detection.
            self.sample_count += 1
            self.body_change_rad2 += math.dist(normalize(last.flu_m), normalize(offset.flu_m)) ** 2
            self.world_change_rad2 += math.dist(normalize(last.enu_m), normalize(offset.enu_m)) ** 2

    def is_expired(self, time_s: float) -> bool:
        timeout_s = _RETENTION_S if self.retreat_m or self.travel_m else _TIMEOUT_S
        return not 0 <= time_s - self.seen_s < timeout_s


class DetectionHistory:
    """The tracks of one kind of detection, at the default span."""

    def __init__(self, scale: float) -> None:
        self._scale = scale
        self.tracks: list[DetectionTrack] = []
        self.false_offsets: list[Offset] = []

    def update_tracks(self, time_s: float, attitude: Floats, points_flu_m: Floats) -> None:
        """Continue or start a track for each point."""
        matched, unmatched = [], [track for track in self.tracks if not track.is_expired(time_s)]
        for offset in self._list_offsets(attitude, points_flu_m):
            if offset.range_m < 1e-6:  # It has no bearing.
                continue
            errors_m = [math.dist(track.latest.enu_m, offset.enu_m) for track in unmatched]
            index = errors_m.index(min(errors_m)) if errors_m else None
            if index is not None and unmatched[index].latest.compute_error_m(offset) < _GATE_M:
                matched.append(unmatched.pop(index))
                matched[-1].add_offset(offset, time_s)
            else:
                matched.append(DetectionTrack(offset, offset, time_s, offset.range_m))
        self.tracks = matched + unmatched

    def reject_track(self, track: DetectionTrack) -> None:
        self.false_offsets.append(track.latest)
        self.tracks.remove(track)

    def list_retained_rows(self, attitude: Floats, points_flu_m: Floats) -> list[int]:
        """Omit the known false detections. One that comes closer is real, and is avoided again."""
        offsets = dict(enumerate(self._list_offsets(attitude, points_flu_m)))
        for known in self.false_offsets:  # Each explains one detection at most.
            min_range_m = _MIN_RANGE_RATIO * known.range_m
            errors_m = {
                index: known.compute_error_m(offset)
                for index, offset in offsets.items()
                if offset.range_m > min_range_m
            }
            if errors_m and errors_m[best := min(errors_m, key=errors_m.__getitem__)] < _GATE_M:
                del offsets[best]
        return list(offsets)

    def _list_offsets(self, attitude: Floats, points_flu_m: Floats) -> list[Offset]:
        if not len(points_flu_m):
            return []
        flu_m = points_flu_m / self._scale
        pairs = zip(flu_m.tolist(), to_world(attitude, flu_m).tolist(), strict=True)
        return [Offset(flu, enu, math.hypot(*flu)) for flu, enu in pairs]
