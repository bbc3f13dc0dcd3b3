"""Procedural scenes, each an equirectangular panorama from flight altitude."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from sightflock.utils.arrays import Floats, Mask, Pixels

PANORAMA_ROWS = 512
_CAMERA_HEIGHT_M = 5.0


def compute_panorama_rays(rows: int) -> Floats:
    """Return the world direction of each panorama pixel, (rows, 2 * rows, 3)."""
    polar, azimuth = (np.indices((rows, 2 * rows), np.float32) + 0.5) * (np.pi / rows)
    radius = np.sin(polar)
    return np.stack([-radius * np.cos(azimuth), radius * np.sin(azimuth), np.cos(polar)], axis=-1)


def sample_noise(rng: np.random.Generator, u: Floats, v: Floats, octaves: int) -> Floats:
    """Return fractal noise with about unit variance and unit feature size."""
    total = np.zeros(u.shape, np.float32)
    for octave in range(octaves):
        lattice = rng.standard_normal((64, 64), np.float32)
        column, row = [(axis * 2.1**octave).clip(-3e4, 3e4).astype(np.float32) for axis in (u, v)]
        layer = cv2.remap(lattice, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        total += 0.6**octave * layer
    return total


def _mask_stripes(position: Floats, period: float, width: float) -> Mask:
    return np.abs(position - period * np.round(position / period)) < width / 2


def _to_panorama(levels: Floats) -> Pixels:
    size = (2 * PANORAMA_ROWS, PANORAMA_ROWS)
    resized = cv2.resize(levels.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return resized.clip(0, 255).astype(np.uint8)


@cache
def generate_field() -> Pixels:
    """Generate a meadow under broken cloud, surrounded by trees and hills."""
    rng = np.random.default_rng(1)
    x, y, z = np.moveaxis(compute_panorama_rays(PANORAMA_ROWS), -1, 0)
    divisor = np.abs(z) + 0.12
    cloud = sample_noise(rng, 1.3 * x / divisor, 1.3 * y / divisor, 6)
    sky = 205 - 65 * np.sqrt(np.abs(z))
    levels = sky + (238 - 16 * cloud.clip(0, 3) - sky) * (1.4 * cloud - 0.2).clip(0, 1)

    range_m = _CAMERA_HEIGHT_M / np.maximum(-z, 0.01)
    east_m, north_m = x * range_m, y * range_m
    falloff = np.exp(-range_m / 40)
    ground = 112 + 11 * sample_noise(rng, east_m / 9, north_m / 9, 3)
    ground += 12 * falloff * sample_noise(rng, east_m * 1.5, north_m * 1.5, 3)
    ground += 7 * falloff * _mask_stripes(east_m + 0.4 * north_m, 5, 2.5)
    track_m = np.abs(north_m - 7 - 4 * np.sin(east_m / 14))
    ground += 48 * (1.6 - 4 * np.abs(track_m - 0.8)).clip(0, 1)
    levels = np.where(z < 0, ground, levels)

    hills = 0.07 + 0.03 * sample_noise(rng, 3 * x, 3 * y, 4)
    hill_levels = 150 + 5 * sample_noise(rng, 9 * x, 9 * y + 30 * z, 3)
    levels = np.where((z > -0.02) & (z < hills), hill_levels, levels)
    leaves = sample_noise(rng, 45 * (x + 0.6 * y), 45 * (z + 0.5 * y - 0.3 * x), 3)
    height = (0.05 + 0.06 * sample_noise(rng, 7 * x, 7 * y, 3)).clip(0, None)
    trees = (z > -0.04 - 0.25 * height) & (z < 1.3 * height - 0.035 + 0.012 * leaves)
    return _to_panorama(np.where(trees, 62 + 15 * leaves + 120 * z, levels))


@cache
def generate_hall() -> Pixels:
    """Generate a flight hall with girders, lamps, windows, shelves and floor markings."""
    rng = np.random.default_rng(2)
    rays = compute_panorama_rays(2 * PANORAMA_ROWS)  # Supersampled to antialias its edges.
    walls_m = np.where(rays > 0, (22, 11, 5), (-15, -13, -_CAMERA_HEIGHT_M)).astype(np.float32)
    range_m = walls_m / rays
    surface = range_m.argmin(axis=-1)
    x, y, z = np.moveaxis(rays * range_m.min(axis=-1, keepdims=True), -1, 0)
    height_m, along_m = z + _CAMERA_HEIGHT_M, np.where(surface == 0, y, x)

    wall = 160 - 22 * surface + 2 * height_m + 4 * sample_noise(rng, along_m / 2, height_m / 2, 3)
    window = _mask_stripes(along_m - 3, 6, 3.6) & (np.abs(height_m - 7.2) < 1.3)
    wall[window] = 238
    wall[window & (_mask_stripes(along_m, 1.2, 0.1) | _mask_stripes(height_m - 7.2, 9, 0.1))] = 70
    boxes = sample_noise(rng, np.floor(along_m / 0.8), np.floor(height_m / 0.9), 1)
    shelves = _mask_stripes(along_m - 3, 12, 8.5) & (height_m < 3.6)
    wall[shelves] = (100 + 38 * boxes)[shelves]
    wall[shelves & (_mask_stripes(height_m, 0.9, 0.14) | _mask_stripes(along_m, 2.4, 0.12))] = 45
    wall[_mask_stripes(along_m, 6, 0.45)] = 84

    floor = 108 + 6 * sample_noise(rng, x / 2, y / 2, 4)
    floor[_mask_stripes(x, 3, 0.05) | _mask_stripes(y, 3, 0.05)] = 80
    floor[(np.abs(np.hypot(x - 2, y) - 4.5) < 0.08) | (np.abs(np.abs(y) - 8) < 0.1)] = 205

    roof = 128 + 12 * _mask_stripes(y, 0.8, 0.4) + 4 * sample_noise(rng, x / 3, y / 3, 2)
    roof[_mask_stripes(x, 6, 0.45) | _mask_stripes(y - 2, 4, 0.14)] = 58
    roof[_mask_stripes(x - 3, 6, 1.5) & _mask_stripes(y, 4, 0.35)] = 252
    return _to_panorama(np.where(surface < 2, wall, np.where(z > 0, roof, floor)))


def generate_white() -> Pixels:
    """Generate the vision paper's uncluttered white background."""
    return np.full((PANORAMA_ROWS, 2 * PANORAMA_ROWS), 255, np.uint8)


PROCEDURAL_SCENES: dict[str, Callable[[], Pixels]]
PROCEDURAL_SCENES = {"field": generate_field, "hall": generate_hall, "white": generate_white}
