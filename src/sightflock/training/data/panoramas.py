"""Random variants of background panoramas, with more clutter than any one photograph has."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from sightflock.utils.arrays import Pixels


def _draw_distractors(rng: Generator, panorama: Pixels) -> None:
    """Draw shapes like struts, lamps and crossings, the most common false positives."""
    for _ in range(rng.integers(10, 80)):
        center = rng.uniform((0, 60), (1024, 452))
        intensity = float(rng.choice([rng.uniform(0, 70), rng.uniform(0, 255)]))
        size_px = np.exp(rng.uniform(1.5, 4.5))
        for _ in range(rng.integers(1, 4)):
            midpoint = center + rng.normal(0, size_px / 4, 2)
            half_extent = rng.normal(0, size_px / 2, 2)
            start, end = np.array([midpoint - half_extent, midpoint + half_extent], int).tolist()
            if (kind := rng.random()) < 0.2:
                cv2.rectangle(panorama, start, end, intensity, int(rng.choice([-1, 1, 2])))
            elif kind < 0.35:
                cv2.circle(panorama, start, int(rng.integers(2, 9)), intensity, -1, cv2.LINE_AA)
            else:
                cv2.line(panorama, start, end, intensity, int(rng.integers(1, 5)), cv2.LINE_AA)


def _sample_horizon_tile(rng: Generator, panorama: Pixels, side_px: int) -> Pixels:
    """Cut a square from near the horizon, where most clutter is, at a random zoom and roll."""
    height, width = panorama.shape
    roll_rad = rng.normal(0, 0.1) if rng.random() < 0.6 else rng.uniform(-np.pi, np.pi)
    cos, sin = np.cos(roll_rad), np.sin(roll_rad)
    axes = np.array([[cos, -sin], [sin, cos]]) * np.exp(
        rng.normal(-0.1, 0.4) + rng.normal(0, 0.1, 2)
    )
    center_px = rng.uniform((0, 0.35 * height), (width, 0.55 * height))
    warp = np.column_stack([axes, center_px - axes.sum(axis=1) * side_px / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    tile = cv2.warpAffine(panorama, warp, (side_px, side_px), None, flags, cv2.BORDER_WRAP)
    return np.asarray(tile, np.uint8)


def _sample_mosaic(rng: Generator, panoramas: Sequence[Pixels]) -> Pixels:
    side_px = len(panoramas[0]) // 2
    sources = (panoramas[index] for index in rng.integers(len(panoramas), size=8))
    tiles = [_sample_horizon_tile(rng, source, side_px) for source in sources]
    return np.block([tiles[:4], tiles[4:]])


def _sample_tone_curve(rng: Generator) -> Pixels:
    curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(0.15, 0.3))  # Favor dark, the hardest case.
    if rng.random() < 0.12:
        curve = curve[::-1]
    curve = (curve - 0.4) * np.exp(rng.normal(0, 0.2)) + 0.4 + rng.normal(0, 0.05)
    return np.asarray((255 * curve).clip(0, 255), np.uint8)


def sample_panorama(rng: Generator, panoramas: Sequence[Pixels]) -> Pixels:
    panorama = panoramas[int(rng.integers(len(panoramas)))]
    height, width = panorama.shape
    if (kind := rng.random()) < 0.35:
        panorama = _sample_mosaic(rng, panoramas)
    elif kind < 0.65:  # Tile the region around the horizon over the image.
        top, bottom = (height * rng.uniform((0.2, 0.55), (0.4, 0.8))).astype(int)
        zoom = rng.uniform(0.6, 1.6)
        crop = cv2.resize(panorama[top:bottom], None, fx=zoom * rng.uniform(0.8, 1.25), fy=zoom)
        padding = (0, max(height - crop.shape[0], 0)), (0, max(width - crop.shape[1], 0))
        panorama = np.pad(crop, padding, mode="wrap")[:height, :width].astype(np.uint8)
    if rng.random() < 0.12:  # Overlaying two scenes creates shapes that neither contains.
        other = np.roll(panoramas[int(rng.integers(len(panoramas)))], rng.integers(width), axis=1)
        panorama = np.minimum(panorama, other)
    flipped = cv2.flip(panorama, 1) if rng.random() < 0.5 else panorama
    panorama = np.asarray(cv2.LUT(flipped, _sample_tone_curve(rng)), np.uint8)
    if rng.random() < 0.2:
        _draw_distractors(rng, panorama)
    return panorama
