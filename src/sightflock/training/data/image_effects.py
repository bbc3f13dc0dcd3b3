"""Effects of real cameras and moving scenery that the renderer lacks, applied to its strips."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from sightflock.geometry.cubemap import FACE_PX, FACES, STRIP_SHAPE, split_faces
from sightflock.utils.arrays import Pixels

_MAX_SHIFT_PX = 6


def apply_sensor_artifacts(strips: Sequence[Pixels], rng: Generator) -> list[Pixels]:
    """Add misalignment, timing skew, motion blur and JPEG artifacts to the strips of one rig."""
    misalignment = np.eye(2, 3) + rng.normal(0, (0.003, 0.003, 0.3), (len(FACES), 2, 3))
    quality, degraded = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))], []
    for strip in strips:
        # During rotation, a delayed camera shifts its image and a rolling shutter shears it.
        timing_warp = rng.normal(0, (0, 0.006, 0.4), misalignment.shape) * rng.random()
        timing_warp[..., 2] -= timing_warp[..., 1] * FACE_PX / 2
        faces = [
            cv2.warpAffine(face, warp, face.shape, borderMode=cv2.BORDER_REPLICATE)
            for face, warp in zip(split_faces(strip), misalignment + timing_warp, strict=True)
        ]
        kernel_x, kernel_y = (np.array([w, 1 - 2 * w, w]) for w in rng.uniform(0, 0.2, 2))
        blurred = cv2.sepFilter2D(np.hstack(faces), -1, kernel_x, kernel_y)
        encoded = cv2.imencode(".jpg", blurred, quality)[1]
        degraded.append(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.uint8))
    return degraded


def vary_sharpness(strips: Sequence[Pixels], rng: Generator) -> list[Pixels]:
    """Sharpen, as a camera's image processor does, or defocus."""
    side = rng.uniform(-0.25, 0.2)
    kernel = np.array([side, 1 - 2 * side, side])
    return [np.asarray(cv2.sepFilter2D(strip, -1, kernel, kernel), np.uint8) for strip in strips]


def add_noise(strip: Pixels, sigma_levels: float, rng: Generator) -> Pixels:
    noisy = strip + sigma_levels * rng.standard_normal(STRIP_SHAPE, np.float32) + 0.5
    return np.asarray(noisy.clip(0, 255), np.uint8)


def move_scenery(reference: Pixels, rng: Generator) -> Pixels:
    """Shift patches of a reference strip and change its exposure: motion alone is not a drone.

    The patches stand for foliage in wind, people, and near scenery in front of far scenery.
    """
    moved = np.asarray(cv2.convertScaleAbs(reference, alpha=np.exp(rng.normal(0, 0.05))), np.uint8)
    sizes_px = np.exp(rng.uniform(1.5, 4.2, (rng.integers(5, 50), 2))).astype(int)
    corners_px = rng.integers(_MAX_SHIFT_PX, np.subtract(STRIP_SHAPE, _MAX_SHIFT_PX) - sizes_px)
    shifts_px = rng.normal(0, (1.5, 3), sizes_px.shape).round().clip(-_MAX_SHIFT_PX, _MAX_SHIFT_PX)
    patches = np.hstack([sizes_px, corners_px, corners_px + shifts_px.astype(int)])
    for height, width, row, column, source_row, source_column in patches.tolist():
        source = moved[source_row : source_row + height, source_column : source_column + width]
        moved[row : row + height, column : column + width] = source
    return moved
