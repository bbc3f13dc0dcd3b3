"""Dataset statistics: sample counts, neighbor coverage and a contact sheet."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from sightflock.datasets.format import Sample, Shard
from sightflock.datasets.validation import iterate_with_progress
from sightflock.geometry.cubemap import FACE_PX, FACES, project_to_strip
from sightflock.geometry.rotations import norm
from sightflock.utils.arrays import Ints, Pixels

RANGE_EDGES_M = (0, 1.5, 2.5, 3.5, 5, 7, np.inf)
_SHEET_STRIPS = 8
_ZOOM = 2
_MARKER_BGR, _TEXT_BGR = (26, 171, 255), (255, 255, 255)


@dataclass(frozen=True)
class DatasetStatistics:
    dataset_count: int
    sample_count: int
    mean_speed_m_s: float
    neighbor_counts: Ints  # (faces, ranges)
    sheet_bgr: Pixels


def _draw_labels(sample: Sample, span_m: float, name: str) -> Pixels:
    """Draw a ring and a range for each neighbor, below a title with the velocity label."""
    upscaled = cv2.resize(sample.strip, None, fx=_ZOOM, fy=_ZOOM)
    image = cv2.cvtColor(upscaled, cv2.COLOR_GRAY2BGR)
    centers = (np.transpose(project_to_strip(*sample.neighbours_flu_m.T)) + 0.5) * _ZOOM
    for (x, y), [range_m] in zip(centers.astype(int), norm(sample.neighbours_flu_m), strict=True):
        radius = int(np.clip(FACE_PX / 2 * span_m / range_m, 4, 40) * _ZOOM) + 2
        cv2.circle(image, (x, y), radius, _MARKER_BGR, 1, cv2.LINE_AA)
        cv2.putText(image, f"{range_m:.1f}", (x + radius, y), 0, 0.4, _MARKER_BGR, 1, cv2.LINE_AA)
    title = np.zeros((22, image.shape[1], 3), np.uint8)
    forward, left, up = sample.velocity_flu_m_s
    text = f"{name}, {sample.time_s:.1f} s: forward {forward:.2f}, left {left:.2f}, up {up:.2f} m/s"
    cv2.putText(title, text, (4, 16), 0, 0.5, _TEXT_BGR, 1, cv2.LINE_AA)
    return np.asarray(np.vstack([title, image]), np.uint8)


def compute_statistics(shards: Sequence[Shard]) -> DatasetStatistics:
    counts = np.zeros((len(FACES), len(RANGE_EDGES_M) - 1), int)
    offsets = np.linspace(0, len(shards), _SHEET_STRIPS, endpoint=False) + 0.25
    rows, total, speed_sum_m_s = [], 0, 0.0
    for index, shard in enumerate(iterate_with_progress(shards)):
        batch = shard.read_samples()
        total += len(batch)
        speed_sum_m_s += sum(float(np.linalg.norm(item.velocity_flu_m_s)) for item in batch)
        neighbors_m = np.vstack([item.neighbours_flu_m for item in batch])
        faces, ranges_m = project_to_strip(*neighbors_m.T)[0] // FACE_PX, norm(neighbors_m)[:, 0]
        edges = np.arange(len(FACES) + 1.0), np.array(RANGE_EDGES_M)
        counts += np.histogram2d(faces, ranges_m, edges)[0].astype(int)
        for fraction in offsets[offsets // 1 == index] % 1:
            sample = batch[int(fraction * len(batch))]
            rows.append(_draw_labels(sample, shard.info.span_m, shard.path.parent.name))
    datasets = len({shard.path.parent for shard in shards})
    return DatasetStatistics(datasets, total, speed_sum_m_s / total, counts, np.vstack(rows))
