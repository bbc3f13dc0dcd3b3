"""Finds a cover over a whole face by the loss of its shading, where it had no detail to lose."""

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACES
from sightflock.perception.lens_cover.exposure import SATURATED_LEVEL
from sightflock.utils.arrays import Floats, Mask, Pixels

_CELLS = 4  # Per face side. Large cells average the sensor noise to a fraction of a gray level.
_MAX_FLAT_RANGE, _MIN_SHADED_RANGE = 1.0, 2.0  # In gray levels.


class FlatFaceCheck:
    def __init__(self) -> None:
        self._was_shaded: Mask = np.zeros(len(FACES), bool)

    def score_faces(self, half: Pixels, is_airborne: bool) -> Floats:
        """Return 2 for each face that went from shaded to flat between two calls, and still is."""
        size = len(FACES) * _CELLS, _CELLS
        cells = cv2.resize(half.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        levels = np.sort(cells.T.reshape(len(FACES), -1))
        is_flat = levels[:, -1] - levels[:, 0] < _MAX_FLAT_RANGE
        is_covered = is_flat & self._was_shaded & (levels[:, 0] < SATURATED_LEVEL)
        # The central half of the levels, so that a neighbor against a blank sky is not shading.
        is_shaded = levels[:, -_CELLS - 1] - levels[:, _CELLS] > _MIN_SHADED_RANGE
        self._was_shaded = is_covered | (is_shaded & is_airborne)
        return np.asarray(2.0 * is_covered)
