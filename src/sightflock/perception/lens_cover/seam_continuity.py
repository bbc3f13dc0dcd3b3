"""Finds a lens cover at the seams, where one camera misses what the adjacent camera sees."""

import numpy as np

from sightflock.geometry.cubemap import FACES
from sightflock.perception.lens_cover.camera_layout import SEAM_SAMPLES, CameraLayout
from sightflock.perception.lens_cover.exposure import (
    MAX_GAIN,
    SATURATED_LEVEL,
    estimate_contrast_gain,
)
from sightflock.utils.arrays import Floats, Pixels

_BLOCK, _WINDOW, _STRIDE = 8, 24, 4  # In samples along a seam.
# Thresholds on outside / (inside + floor), with floors in gray levels.
_LEVEL_RATIO, _LEVEL_FLOOR = 4.0, 3.0
_TEXTURE_RATIO, _TEXTURE_FLOOR = 2.4, 0.5
_SHARPNESS_RATIO, _SHARPNESS_FLOOR = 2.15, 0.6
_SHADING_RATIO, _SHADING_FLOOR = 2.4, 0.4
_MAX_DIFFERENCE = 24  # So that one strong edge does not count as texture.
_SHADOW_RATIO = 0.8
_BOTTOM = FACES.index("bottom")


def _build_window_means(length: int, window: int, stride: int) -> Floats:
    """Return a (length, windows) matrix that averages sliding windows."""
    offsets = np.arange(length)[:, None] - np.arange(0, SEAM_SAMPLES - window + 1, stride)
    is_inside = (offsets >= 0) & (offsets < window)
    return np.asarray(is_inside / is_inside.sum(axis=0), np.float32)


_LEVEL_MEANS = _build_window_means(SEAM_SAMPLES, _WINDOW, _STRIDE)
_DETAIL_MEANS = _build_window_means(SEAM_SAMPLES - 2, _WINDOW, _STRIDE)
_BLOCK_DEVIATIONS = _build_window_means(SEAM_SAMPLES, _BLOCK, _BLOCK) - np.float32(1 / SEAM_SAMPLES)


def _average_windows(samples: Floats, means: Floats) -> Floats:
    """Return `samples @ means` as one matrix product, which is faster than a batch."""
    return (samples.reshape(-1, len(means)) @ means).reshape(*samples.shape[:-1], means.shape[1])


def _compare_detail(differences: Floats, floor: float) -> Floats:
    """Return the ratio of outside to inside detail. Several depths tolerate misalignment."""
    magnitudes = np.abs(differences)
    inside = _average_windows(magnitudes, _DETAIL_MEANS).max(axis=0)
    outside = _average_windows(np.minimum(magnitudes[:2], _MAX_DIFFERENCE), _DETAIL_MEANS).min(
        axis=0
    )
    return np.asarray(outside[:, ::-1] / (inside + floor))


def _compare_shading(samples: Floats, slopes: Floats) -> Floats:
    """Return the ratio of outside to inside smooth variation, such as a clear sky's."""
    shading = (
        np.abs(_average_windows(samples, _BLOCK_DEVIATIONS)).sum(axis=-1)
        / _BLOCK_DEVIATIONS.shape[1]
    )
    roughness = np.abs(slopes).sum(axis=-1) / slopes.shape[-1]
    excess = np.maximum(roughness[:, ::-1] - roughness, 0)
    return np.asarray(shading[:, ::-1] / (shading + excess + _SHADING_FLOOR))


def _score_arcs(samples: Floats, level: Floats) -> Floats:
    """Return (arcs, 2) scores: how much each side lacks of what the other side shows."""
    outside_level = level[:, ::-1]
    gain = estimate_contrast_gain(level, outside_level, MAX_GAIN)
    steps = samples[..., 1:] - samples[..., :-1]
    slopes, curvatures = steps[..., 1:] + steps[..., :-1], steps[..., 1:] - steps[..., :-1]
    by_window = (
        outside_level / (level + _LEVEL_FLOOR) / _LEVEL_RATIO,
        (level > SATURATED_LEVEL) * level / (outside_level + _LEVEL_FLOOR) / _LEVEL_RATIO,
        gain * _compare_detail(slopes, _TEXTURE_FLOOR) / _TEXTURE_RATIO,
        gain * _compare_detail(curvatures, _SHARPNESS_FLOOR) / _SHARPNESS_RATIO,
    )
    shading = gain.min(axis=-1) * _compare_shading(samples[0], slopes[0]) / _SHADING_RATIO
    return np.asarray(np.maximum(np.concatenate(by_window, axis=-1).max(axis=-1), shading))


class SeamContinuityCheck:
    def __init__(self, layout: CameraLayout) -> None:
        self._layout = layout
        self._previous: Floats = np.zeros(layout.seam_cameras.shape)
        self._is_vertical = layout.is_vertical.repeat(2).tolist()
        cameras, faces = layout.seam_cameras.ravel(), layout.seam_faces.ravel()
        self._sides = [np.flatnonzero(cameras == camera).tolist() for camera in set(cameras)]
        self._faces = faces.tolist()

    def score_faces(self, half: Pixels, is_airborne: bool) -> Floats:
        """Return a score per face of the half-resolution strip; above 1, it is covered."""
        samples = half.take(self._layout.seam_pixels).astype(np.float32)
        level = _average_windows(samples[0], _LEVEL_MEANS)
        scores = _score_arcs(samples, level)
        if not is_airborne:
            total = level.sum(axis=-1)
            scores[
                (self._layout.seam_faces == _BOTTOM) & (total < _SHADOW_RATIO * total[:, ::-1])
            ] = 0
        lasting, self._previous = np.minimum(scores, self._previous).ravel().tolist(), scores
        by_face = np.zeros(len(FACES))
        for sides in self._sides:
            ranked = sorted(sides, key=lasting.__getitem__, reverse=True)
            # One arc can lie along an edge in the scene, and three vertical ones along trunks.
            for count, side in enumerate(ranked[1:], 2):
                if count > 3 or not (self._is_vertical[side] and self._is_vertical[ranked[0]]):
                    face = self._faces[ranked[0]]
                    by_face[face] = max(by_face[face], lasting[side])
                    break
        return by_face
