"""Finds a lens cover by its outline, which stays on the same pixels while the drone rotates."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACE_AXES, FACE_PX, FACES, compute_face_rays
from sightflock.utils.arrays import Floats, Ints, Mask, Pixels

_SIDE_PX = FACE_PX // 4  # All pixel counts here are at quarter resolution.
_MIN_ROTATION_RAD, _KEYFRAME_TIMEOUT_S = np.radians(0.6), 2.0
_MIN_RANGE_M = 0.4  # No scenery is nearer in flight.
_EDGE_GRADIENT, _BLANK_GRADIENT = 4.0, 3.0  # Gray levels per pixel.
_MIN_SHIFT_PX, _MIN_CHANGE_LEVELS = 0.1, 1.5
_FIXED_FRACTION, _MOVED_FRACTION = 0.25, 0.6  # Of the change that the rotation predicts.
_MIN_VOTES, _MOVED = 2, -1
_MOVED_WEIGHT = 0.3
_MIN_BLANK_PX, _MIN_OUTLINE_PX = 90, 15
_MAX_FIXED_FACES = 2
_OUTLINE_KERNEL = np.ones((7, 7), np.uint8)


@dataclass(frozen=True)
class _Keyframe:
    image: Floats
    attitude: Floats
    position_enu_m: Floats
    time_s: float


@cache
def _build_flow_basis() -> Floats:
    """Return (2, 3, 2 * pixels) x and y flow per body rotation, and per translation over range."""
    rows, columns = np.indices((_SIDE_PX, len(FACES) * _SIDE_PX)).reshape(2, -1)
    face = columns // _SIDE_PX
    rays = compute_face_rays(face, 4 * (columns % _SIDE_PX) + 1.5, 4 * rows + 1.5)
    image_axes, optical_axis = FACE_AXES[face, :2].swapaxes(0, 1), FACE_AXES[face, 2]
    jacobian = image_axes - (image_axes * rays).sum(axis=-1, keepdims=True) * optical_axis
    translation = -jacobian * np.linalg.norm(rays, axis=-1, keepdims=True)
    basis = np.array([np.cross(jacobian, rays), translation]).reshape(2, -1, 3).swapaxes(1, 2)
    return np.ascontiguousarray(basis * _SIDE_PX / 2, np.float32)


def _count_by_face(pixels: Ints) -> Ints:
    return np.bincount(pixels // _SIDE_PX % len(FACES), minlength=len(FACES))


class FixedEdgeCheck:
    def __init__(self, interior: Mask) -> None:
        self._interior, self._votes = interior, np.zeros(interior.size, np.int8)
        self._keyframe: _Keyframe | None = None

    def score_faces(
        self, quarter: Pixels, attitude: Floats, position_enu_m: Floats, time_s: float
    ) -> Floats:
        """Return a score per face of the quarter-resolution strip; above 1, it is covered."""
        rotation_rad, keyframe = np.zeros(3), self._keyframe
        if keyframe and 0 <= time_s - keyframe.time_s < _KEYFRAME_TIMEOUT_S:
            rotation_rad = cv2.Rodrigues(keyframe.attitude.T @ attitude)[0].ravel().astype(float)
        else:
            keyframe = None
        has_rotated = rotation_rad @ rotation_rad > _MIN_ROTATION_RAD**2
        if keyframe and not has_rotated and self._votes.max() < _MIN_VOTES:
            return np.zeros(len(FACES))
        # The median removes thin parts of the airframe.
        median = cv2.medianBlur(quarter, 5).astype(np.float32)
        image: Floats = np.asarray(cv2.GaussianBlur(median, (3, 3), 0), np.float32)
        gradient = [cv2.Sobel(image, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]
        magnitude: Floats = np.asarray(cv2.magnitude(*gradient), np.float32)
        is_edge = ((magnitude > _EDGE_GRADIENT) & self._interior).ravel()
        self._votes *= is_edge
        if keyframe and has_rotated:
            edges = np.flatnonzero(is_edge)
            parallax_rad = (position_enu_m - keyframe.position_enu_m) @ attitude / _MIN_RANGE_M
            motion_rad = np.array([rotation_rad, parallax_rad], np.float32)[:, None]
            flow_px = (motion_rad @ _build_flow_basis()).reshape(2, 2, -1).take(edges, axis=-1)
            predicted = flow_px[:, 0] * gradient[0].take(edges) + flow_px[:, 1] * gradient[1].take(
                edges
            )
            change = (image - keyframe.image).take(edges)
            self._update_votes(edges, magnitude.take(edges), change, *predicted)
        if has_rotated or not keyframe:
            self._keyframe = _Keyframe(image, attitude, position_enu_m, time_s)
        return self._score_outlines(magnitude)

    def _update_votes(
        self,
        edges: Ints,
        gradient: Floats,
        change: Floats,
        by_rotation: Floats,
        by_parallax: Floats,
    ) -> None:
        """Compare the `change` of each edge pixel with the changes that the ego motion predicts."""
        expected, change = np.minimum(np.abs(by_rotation), 1.5 * gradient), np.abs(change)
        is_testable = expected > np.maximum(_MIN_SHIFT_PX * gradient, _MIN_CHANGE_LEVELS)
        is_fixed = is_testable & (change < _FIXED_FRACTION * expected)
        has_moved = change > _MOVED_FRACTION * np.maximum(expected, 2 * _MIN_CHANGE_LEVELS)
        self._votes[edges[has_moved]] = _MOVED
        fixed_counts = _count_by_face(edges[is_fixed])
        if (
            np.count_nonzero(2 * fixed_counts > _count_by_face(edges[is_testable]))
            > _MAX_FIXED_FACES
        ):
            return  # The attitude estimate changed, and the attitude did not.
        # At some range, opposing parallax cancels the rotation, as on a ceiling in hover.
        can_cancel = by_rotation * by_parallax < -0.5 * by_rotation**2
        voters = edges[is_fixed & ~can_cancel]
        self._votes[voters] = np.minimum(np.maximum(self._votes[voters], 0) + 1, _MIN_VOTES)

    def _score_outlines(self, magnitude: Floats) -> Floats:
        """Score each large blank region by the fixed pixels around it, less those that moved."""
        scores, votes = np.zeros(len(FACES)), self._votes.reshape(magnitude.shape)
        counts = _count_by_face(np.flatnonzero(votes >= _MIN_VOTES))
        for face in np.flatnonzero(counts > _MIN_OUTLINE_PX / 2):
            window = np.s_[:, face * _SIDE_PX : (face + 1) * _SIDE_PX]
            is_blank = (magnitude[window] < _BLANK_GRADIENT) & self._interior[window]
            labels = cv2.connectedComponents(is_blank.view(np.uint8), connectivity=4)[1]
            for label in 1 + np.flatnonzero(np.bincount(labels.ravel())[1:] >= _MIN_BLANK_PX):
                region = cv2.dilate((labels == label).view(np.uint8), _OUTLINE_KERNEL)
                outline = votes[window][region > 0]
                count = np.sum(outline >= _MIN_VOTES) - _MOVED_WEIGHT * np.sum(outline == _MOVED)
                scores[face] = max(scores[face], count / _MIN_OUTLINE_PX)
        return scores
