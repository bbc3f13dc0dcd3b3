"""Metrics of a policy's neighbor detections against the ground truth, which it never sees."""

from dataclasses import dataclass, field

import numpy as np

from sightflock.flocking.control_laws import select_nearest
from sightflock.geometry.rotations import norm
from sightflock.settings import DEFAULT_SPAN_M
from sightflock.utils.arrays import Floats, Ints, Mask

# All distances are scaled to the default airframe span.
RANGE_EDGES_M = np.arange(0, 7.1, 0.5)
_ERROR_EDGES = np.linspace(0, 0.6, 241)  # Position error as a fraction of the range.
_LATERAL_GATE_M, _LOG_RANGE_GATE = 0.35, 0.35  # A detection within both matches a neighbor.
_MAX_NEIGHBORS = 40  # Only the nearest are scored; a dense flock has fewer within 5 m.


def _make_histogram(*shape: int) -> Ints:
    return np.zeros((len(RANGE_EDGES_M) - 1, *shape), int)


@dataclass
class DetectionMetrics:
    """Histograms of unoccluded neighbors by range, and of detected ones by range and error."""

    visible: Ints = field(default_factory=_make_histogram)
    detected: Ints = field(default_factory=lambda: _make_histogram(len(_ERROR_EDGES) - 1))
    false_positives: int = 0
    strip_count: int = 0

    def __add__(self, other: "DetectionMetrics") -> "DetectionMetrics":
        return DetectionMetrics(*(value + vars(other)[name] for name, value in vars(self).items()))

    def summarize_range(self, near_m: float, far_m: float) -> tuple[float, float]:
        """Return the recall and the median relative position error; NaN without samples."""
        rows = slice(*np.searchsorted(RANGE_EDGES_M, (near_m, far_m)))
        detected, visible = self.detected[rows].sum(axis=0).cumsum(), self.visible[rows].sum()
        median = _ERROR_EDGES[1 + np.searchsorted(detected, detected[-1] / 2)]
        return detected[-1] / visible if visible else np.nan, median if detected[-1] else np.nan


def _compare_rays(first_m: Floats, second_m: Floats, width_m: float) -> tuple[Mask, Floats]:
    """Return per pair whether the first's ray passes near the second, and the log range ratio."""
    first_range_m, second_range_m = norm(first_m), norm(second_m).swapaxes(-1, -2)
    along_m = first_m / first_range_m @ second_m.swapaxes(-1, -2)
    aligned = (along_m > 0) & (second_range_m**2 - along_m**2 < width_m**2)
    return aligned, np.log(first_range_m / second_range_m)


def compute_detection_metrics(detected_m: Floats, true_m: Floats) -> DetectionMetrics:
    """Score (drones, k, 3) NaN-padded neighbor positions, given in the same frame."""
    true_m = select_nearest(true_m, _MAX_NEIGHBORS)
    aligned, log_ratio = _compare_rays(true_m, true_m, DEFAULT_SPAN_M)
    visible = ~(aligned & (log_ratio > 1e-9)).any(axis=-1) & ~np.isnan(true_m[..., 0])
    aligned, log_ratio = _compare_rays(detected_m, true_m, _LATERAL_GATE_M)
    matched = aligned & (np.abs(log_ratio) < _LOG_RANGE_GATE)
    error_m = np.where(matched, norm(detected_m[:, :, None] - true_m[:, None])[..., 0], np.inf)
    range_m = norm(true_m)[visible, 0]
    error = error_m.min(axis=1)[visible] / range_m
    detected = np.histogram2d(range_m, error, (RANGE_EDGES_M, _ERROR_EDGES))[0].astype(int)
    false_count = int(np.count_nonzero(~matched.any(axis=-1) & ~np.isnan(detected_m[..., 0])))
    unoccluded = np.histogram(range_m, RANGE_EDGES_M)[0]
    return DetectionMetrics(unoccluded, detected, false_count, strip_count=len(true_m))
