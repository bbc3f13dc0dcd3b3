"""The detector's validation metric: its miss rate on single strips at a fixed false positive rate.

Fixing the rate makes two networks comparable whatever their logits' offsets.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from sightflock.evaluation.detection_metrics import DetectionMetrics, compute_detection_metrics
from sightflock.flocking.control_laws import stack_neighbors
from sightflock.perception import crop_windows, crops
from sightflock.perception.onnx_model import PolicyFile
from sightflock.training.data.loader import map_in_workers
from sightflock.training.data.samplers import TrainingSample
from sightflock.utils.arrays import Floats
from sightflock.utils.workers import count_usable_cores

FALSE_POSITIVES_PER_STRIP, MAX_SCORED_RANGE_M = 0.05, 5.0
_CANDIDATES, _VERIFIER_PASSES = 12, 2

SampleSource = Callable[[], Sequence[TrainingSample]]  # Returns the same samples at every call.


def _detect_drones(file: PolicyFile, sample: TrainingSample) -> tuple[Floats, Floats, Floats]:
    """Return the candidates' positions and logits, and the true positions."""
    pairs = crops.make_face_pairs(sample.strip, sample.reference, crops.ALL_FACES)
    peaks, _ = file.run(faces=pairs, **crops.EMPTY_CROP_INPUTS)
    positions_m = crops.decode_proposals(crops.ALL_FACES, peaks)[:_CANDIDATES]
    for _ in range(_VERIFIER_PASSES):
        inputs = crop_windows.make_verifier_inputs(positions_m, sample.strip, sample.reference)
        _, outputs = file.run(faces=pairs[:0], **inputs)
        crop_windows.apply_corrections(positions_m, outputs)
    return positions_m, outputs[:, 0], sample.neighbors_flu_m


def compute_miss_rate(file: PolicyFile, sources: Sequence[SampleSource]) -> float:
    """Return the fraction of unoccluded drones within `MAX_SCORED_RANGE_M` that `file` misses."""
    parts = map_in_workers(
        lambda index: [_detect_drones(file, sample) for sample in sources[index]()],
        range(len(sources)),
        min(len(sources), count_usable_cores()),
    )
    positions, strip_logits, neighbors = zip(*chain(*parts), strict=True)
    detected_m, logits = np.array(positions), np.array(strip_logits)
    true_m = stack_neighbors(neighbors)

    def compute_metrics(min_logit: float) -> DetectionMetrics:
        is_detected = logits[..., None] >= min_logit
        return compute_detection_metrics(np.where(is_detected, detected_m, np.nan), true_m)

    thresholds = [np.inf, *np.sort(logits, axis=None)[::-1]]
    allowed_count = FALSE_POSITIVES_PER_STRIP * len(logits)
    end = bisect_right(thresholds, allowed_count, key=lambda t: compute_metrics(t).false_positives)
    recall, _ = compute_metrics(thresholds[end - 1]).summarize_range(0, MAX_SCORED_RANGE_M)
    return 1 - float(np.nan_to_num(recall))
