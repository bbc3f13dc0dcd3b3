"""Reprojection and rotation of a strip, which covers the full sphere."""

from functools import cache
from typing import Any

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACE_AXES, FACE_FOV_DEG, FACE_PX, FACES, project_to_strip
from sightflock.utils.arrays import Pixels

_SUPERSAMPLING = 2  # Horizontal samples per pixel, so that wide faces do not alias thin arms.


@cache
def _build_remap_table(fov_deg: tuple[float, float]) -> Any:
    right, down = (
        ((np.arange(count) + 0.5) * (2 / count) - 1) * np.tan(np.radians(angle_deg) / 2)
        for count, angle_deg in zip((_SUPERSAMPLING * FACE_PX, FACE_PX), fov_deg, strict=True)
    )
    u, v = np.meshgrid(right, down)
    rays = np.stack([u, v, np.ones_like(u)], axis=-1) @ FACE_AXES[:, None]
    column, row = project_to_strip(*np.hstack(list(rays)).astype(np.float32).transpose(2, 0, 1))
    return cv2.convertMaps(column, row, cv2.CV_16SC2)


def reproject_strip(strip: Pixels, fov_deg: tuple[float, float]) -> Pixels:
    """Return the strip as seen by six cameras with the (horizontal, vertical) `fov_deg`."""
    if fov_deg == FACE_FOV_DEG:
        return strip
    integer, fraction = _build_remap_table(fov_deg)
    supersampled = cv2.remap(strip, integer, fraction, cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(supersampled, strip.shape[::-1]), np.uint8)


def rotate_strip(strip: Pixels, quadrants: int) -> Pixels:
    """Return the strip after a left yaw of `quadrants` times 90 degrees."""
    *sides, top, bottom = np.hsplit(strip, len(FACES))
    rolled = np.roll(np.hstack(sides), quadrants * FACE_PX, axis=1)
    return np.hstack([rolled, np.rot90(top, quadrants), np.rot90(bottom, -quadrants)])
