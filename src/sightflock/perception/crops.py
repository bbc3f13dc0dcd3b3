"""The detector's input geometry, and the proposer's inputs and outputs.

Positions are in the body frame, in meters at the default span.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from sightflock.geometry import cubemap
from sightflock.geometry.cubemap import FACE_AXES, FACE_NORMALS, FACE_PX, FACES, split_faces
from sightflock.geometry.rotations import norm
from sightflock.geometry.vector3 import Vector3, normalize, rotate, stack_vectors
from sightflock.utils.arrays import Floats, Ints, Pixels

NetworkInputs = dict[str, Any]  # Arrays by ONNX input name.

ALL_FACES = range(len(FACES))
CROP_PX, CROP_WIDTH_M = 36, 1.0
# The reference frame is old, so that a slow neighbor has moved. Beyond the baseline a newer one is
# used, down to the minimum age, because near scenery shifts too.
MIN_REFERENCE_STRIPS, MAX_REFERENCE_STRIPS, REFERENCE_BASELINE_M = 8, 25, 1.0
MIN_RANGE_M, MAX_RANGE_M = 0.5, 8.0
EMPTY_CROP_INPUTS: NetworkInputs = {
    "crops": np.empty((0, 2, CROP_PX, CROP_PX), np.uint8),
    "context": np.empty((0, 4), np.float32),
}

NOMINAL_RANGE_M = 3.0
MAGNIFICATION_EXPONENT = 1.5  # Off-center, a face magnifies by this power of the ray length.
_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_WARP_MASK = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
_FACE_MASK = np.ones((FACE_PX, FACE_PX), np.uint8)
_CENTER_PX = (FACE_PX - 1) / 2
_INTRINSICS = np.array([[FACE_PX / 2, 0, _CENTER_PX], [0, FACE_PX / 2, _CENTER_PX], [0, 0, 1]])
_BODY_TO_FACE_PX = _INTRINSICS @ FACE_AXES
_FACE_PX_TO_BODY = np.linalg.inv(_BODY_TO_FACE_PX)
_FACE_PX_TO_BODY_ROWS = _FACE_PX_TO_BODY.tolist()


@dataclass(frozen=True)
class ReferenceFrame:
    """An older strip from the same drone."""

    strip: Pixels
    rotation: Floats  # (3, 3), from the current body frame to that of `strip`


def _overlay_face(image: Pixels, face: Pixels, warp: Floats) -> None:
    """Warp only where `face` has pixels. BORDER_TRANSPARENT differs between OpenCV releases."""
    layer = cv2.warpPerspective(face, warp, image.shape, None, _WARP, cv2.BORDER_REPLICATE)
    mask = cv2.warpPerspective(_FACE_MASK, warp, image.shape, flags=_WARP_MASK)
    cv2.copyTo(layer, mask, image)


def make_face_pairs(
    strip: Pixels, reference: ReferenceFrame | None, faces: Sequence[int]
) -> Pixels:
    """Return (n, 2, 128, 128): each face, and the rotated reference face where they overlap."""
    pairs = np.empty((len(faces), 2, FACE_PX, FACE_PX), np.uint8)
    for face, pair in zip(faces, pairs, strict=True):
        pair[:] = split_faces(strip)[face]
        # After a half turn, a homography would also map the rays behind the reference camera.
        if reference and FACE_NORMALS[face] @ reference.rotation @ FACE_NORMALS[face] > 0:
            warp = _BODY_TO_FACE_PX[face] @ reference.rotation @ _FACE_PX_TO_BODY[face]
            _overlay_face(pair[1], split_faces(reference.strip)[face], warp)
    return pairs


def decode_peak(face: int, column: float, row: float, log_apparent_range: float) -> Vector3:
    """Return the position that one proposer peak encodes."""
    ray = rotate(_FACE_PX_TO_BODY_ROWS[face], (column, row, 1))
    magnification = math.hypot(*ray) ** MAGNIFICATION_EXPONENT
    range_m = NOMINAL_RANGE_M * math.exp(log_apparent_range) * magnification
    return normalize(ray, min(max(range_m, MIN_RANGE_M), MAX_RANGE_M))


def decode_proposals(faces: Sequence[int], peaks: Floats, min_logit: float = -math.inf) -> Floats:
    """Return the positions of the `peaks` above `min_logit`, by descending logit."""
    candidates = [
        (-peak[0], face, peak[1:])
        for face, face_peaks in zip(faces, peaks.tolist(), strict=True)
        for peak in face_peaks
        if peak[0] > min_logit
    ]
    return stack_vectors(decode_peak(face, *peak) for _, face, peak in sorted(candidates))


def encode_peaks(position_m: Floats) -> tuple[Ints, Floats]:
    """Invert `decode_peak` for (k, 3) positions."""
    column, row = cubemap.project_to_strip(*position_m.T)
    face, column = (column // FACE_PX).astype(int), column % FACE_PX
    magnification = norm(cubemap.compute_face_rays(face, column, row)) ** MAGNIFICATION_EXPONENT
    apparent_range = norm(position_m) / magnification / NOMINAL_RANGE_M
    return face, np.stack([column, row, np.log(apparent_range[:, 0])], axis=-1)
