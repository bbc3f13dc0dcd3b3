"""Finds a lens cover as it arrives: part of one face loses its detail, or its level, at once."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACE_PX, FACES, compute_face_rays, project_to_strip
from sightflock.perception.lens_cover.exposure import SATURATED_LEVEL, estimate_contrast_gain
from sightflock.utils.arrays import Floats, Ints, Mask, Pixels

_CELLS = 16  # Per face side.
_CELL_PX = FACE_PX // _CELLS
_INTERVAL_S, _TIMEOUT_S = 0.25, 1.0
_LOSS_RATIO, _DETAIL_FLOOR = 1.6, 2.0
_MAX_GAIN = 1.5  # Of auto-exposure in one interval.
_MIN_LOST_CELLS = 24
_RECOVERY_RATIO, _RECOVERY_FRACTION = 1.2, 0.5
_BOTTOM = FACES.index("bottom")
_JUMP_RATIO, _STEADY_RATIO, _LEVEL_FLOOR = 1.2, 1.05, 10.0
_BLANK_DETAIL, _MIN_STEADY_CELLS = 11.0, 30
_NEIGHBOR_KERNEL, _OUTLINE_KERNEL = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)


@dataclass
class _Loss:
    face: int
    detail_limits: Floats  # Above its limit, a cell has recovered. Zero for unaffected cells.
    jumped_levels: Floats  # The level that a cell jumped to, or NaN.
    cell_count: int  # Net of the changes that moving scenery explains.
    is_confirmed: bool = False

    def has_recovered(self, level: Floats, detail: Floats) -> bool:
        has_returned = _compute_ratio(level, self.jumped_levels) > _JUMP_RATIO**0.5
        remaining_count = np.count_nonzero((detail < self.detail_limits) & ~has_returned)
        return bool(remaining_count < _RECOVERY_FRACTION * np.count_nonzero(self.detail_limits))


def _compute_ratio(first: Floats, second: Floats) -> Floats:
    """Return the larger gray level over the smaller."""
    return np.asarray(
        (np.maximum(first, second) + _LEVEL_FLOOR) / (np.minimum(first, second) + _LEVEL_FLOOR)
    )


@cache
def _compute_cell_rays() -> Floats:
    rows, columns = (np.indices((_CELLS, len(FACES) * _CELLS)) + 0.5) * _CELL_PX - 0.5
    rays = compute_face_rays((columns // FACE_PX).astype(int), columns % FACE_PX, rows)
    return rays.reshape(-1, 3).T.astype(np.float32, order="C")


def _rotate_cells(cells: Floats, rotation: Floats) -> Floats:
    """Resample `cells` along the body-frame rays rotated by `rotation`."""
    column_px, row_px = project_to_strip(*(rotation.astype(np.float32) @ _compute_cell_rays()))
    first = np.floor(column_px / FACE_PX) * _CELLS
    column, row = (column_px + 0.5) / _CELL_PX - 0.5, (row_px + 0.5) / _CELL_PX - 0.5
    column = np.minimum(np.maximum(column, first), first + (_CELLS - 1))
    maps = column.reshape(_CELLS, -1), row.reshape(_CELLS, -1)
    return np.asarray(cv2.remap(cells, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


def _average_cells(half: Pixels) -> Floats:
    for _ in range(2):  # Exact halving is OpenCV's fast path.
        half = np.asarray(cv2.resize(half, None, fx=0.5, fy=0.5), np.uint8)
    return half.astype(np.float32)


def _count_by_face(cells: Mask) -> Ints:
    return np.bincount(np.flatnonzero(cells) // _CELLS % len(FACES), minlength=len(FACES))


class DetailLossCheck:
    def __init__(self, cell_cameras: Ints) -> None:
        # Scenery that rotates into an unseen cell, or into another camera, is not a loss.
        self._cameras, self._is_visible = np.maximum(cell_cameras, 0).astype(int), cell_cameras >= 0
        self._history: Floats | None = None  # Per cell: the level, then the last three details.
        self._attitude: Floats = np.eye(3)
        self._time_s = 0.0
        self._counts: Ints = np.zeros(len(FACES), int)
        self._loss: _Loss | None = None

    def score_faces(
        self, half: Pixels, attitude: Floats, time_s: float, is_airborne: bool
    ) -> Floats:
        """Return a score per face of the half-resolution strip; above 1, it is covered."""
        laplacian = np.asarray(cv2.convertScaleAbs(cv2.Laplacian(half, cv2.CV_16S)), np.uint8)
        level, detail = _average_cells(half), _average_cells(laplacian) + _DETAIL_FLOOR
        if self._loss and self._loss.has_recovered(level, detail):
            self._loss = None
        if not 0 <= time_s - self._time_s < _TIMEOUT_S:
            self._history = None
        if self._history is None or time_s - self._time_s > _INTERVAL_S:
            past = np.array([level, detail, detail])
            if self._history is not None:
                rotated = _rotate_cells(self._history, self._attitude.T @ attitude)
                past = rotated.transpose(2, 0, 1).copy()
                self._update_loss(level, detail, past[0], past[1:], is_airborne)
            self._history = np.asarray(cv2.merge([level, detail, past[1], past[2]]), np.float32)
            self._attitude, self._time_s = attitude, time_s
        scores = np.zeros(len(FACES))
        if self._loss and self._loss.is_confirmed:
            scores[self._loss.face] = self._loss.cell_count / _MIN_LOST_CELLS
        return scores

    def _find_jumps(self, level: Floats, detail: Floats, past_level: Floats) -> Mask:
        """Return the blank cells whose level jumped. Exposure would change the whole camera."""
        ratio = _compute_ratio(level, past_level)
        is_steady = (ratio < _STEADY_RATIO) & (level < SATURATED_LEVEL) & self._is_visible
        steady_counts = np.bincount(self._cameras.ravel(), is_steady.ravel())
        has_steady_exposure = (steady_counts >= _MIN_STEADY_CELLS).take(self._cameras)
        return np.asarray((ratio > _JUMP_RATIO) & (detail < _BLANK_DETAIL) & has_steady_exposure)

    def _update_loss(
        self,
        level: Floats,
        detail: Floats,
        past_level: Floats,
        past_details: Floats,
        is_airborne: bool,
    ) -> None:
        """Moving scenery changes in consecutive intervals and other faces, and gains detail too."""
        gain = estimate_contrast_gain(level, past_level, _MAX_GAIN)
        limits = past_details.min(axis=0) * gain / _LOSS_RATIO
        has_jumped = self._find_jumps(level, detail, past_level)
        # Resampling spreads an edge into adjacent cells, so a loss needs a smooth neighborhood.
        is_core = cv2.dilate(detail, _NEIGHBOR_KERNEL) < limits
        is_near_core = cv2.dilate(is_core.view(np.uint8), _NEIGHBOR_KERNEL) > 0
        is_lost = ((detail < limits) & is_near_core | has_jumped) & self._is_visible
        previous_counts, counts = self._counts, _count_by_face(is_lost)
        self._counts, face = counts, int(counts.argmax())
        if (loss := self._loss) and not loss.is_confirmed:
            loss.cell_count -= counts[loss.face]
            loss.is_confirmed = loss.cell_count > _MIN_LOST_CELLS
            self._loss = loss if loss.is_confirmed else None
        count = int(2 * counts[face] - counts.sum() - previous_counts[face])
        if self._loss or count <= _MIN_LOST_CELLS or (face == _BOTTOM and not is_airborne):
            return
        is_outline = cv2.dilate(is_lost.view(np.uint8), _OUTLINE_KERNEL) > 0
        count -= int(
            np.count_nonzero((detail > _LOSS_RATIO * past_details.max(axis=0)) & ~is_outline)
        )
        limits = _RECOVERY_RATIO * np.where(has_jumped, _BLANK_DETAIL, limits) * is_lost
        self._loss = _Loss(face, limits, np.where(has_jumped, level, np.nan), count)
