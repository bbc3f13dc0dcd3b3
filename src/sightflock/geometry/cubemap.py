"""The cube-map strip: six square faces side by side. Pixel centers have integer coordinates."""

from typing import Any

import numpy as np

from sightflock.utils.arrays import Floats, Ints, Pixels

FACES = ("left", "front", "right", "back", "top", "bottom")
FACE_PX = 128
FACE_FOV_DEG = (90.0, 90.0)
STRIP_SHAPE = (FACE_PX, len(FACES) * FACE_PX)

# Per face, the body (FLU) directions of image right, image down and the optical axis.
FACE_AXES = np.array(
    [
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
        [[0, -1, 0], [0, 0, -1], [1, 0, 0]],
        [[-1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[0, 1, 0], [0, 0, -1], [-1, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 1]],
        [[0, -1, 0], [-1, 0, 0], [0, 0, -1]],
    ],
    dtype=np.float32,
)
FACE_NORMALS = FACE_AXES[:, 2].astype(float)


def compute_face_rays(face: Ints, column_px: Floats, row_px: Floats) -> Floats:
    """Return unnormalized body-frame rays (..., 3) through pixel coordinates of `face`."""
    right = (column_px + 0.5) * (2 / FACE_PX) - 1
    down = (row_px + 0.5) * (2 / FACE_PX) - 1
    axes = FACE_AXES[face]
    offset = right[..., None] * axes[..., 0, :] + down[..., None] * axes[..., 1, :]
    return np.asarray(offset + axes[..., 2, :])


def compute_strip_rays() -> Floats:
    """Return the body-frame ray of every strip pixel, shape (128, 768, 3)."""
    rows, columns = np.indices(STRIP_SHAPE)
    face_columns = (columns % FACE_PX).astype(np.float32)
    return compute_face_rays(columns // FACE_PX, face_columns, rows.astype(np.float32))


def project_to_strip(x: Floats, y: Floats, z: Floats, xp: Any = np) -> tuple[Floats, Floats]:
    """Return the strip (column, row) of body-frame rays, clamped to the face's pixel centers.

    `FACE_AXES` is unrolled, and faces are selected by multiplying with 0/1 masks, which is
    several times faster in NumPy than indexing. `xp` is the array library: NumPy or torch.
    """
    abs_x, abs_y, abs_z = abs(x), abs(y), abs(z)
    abs_side = xp.maximum(abs_x, abs_y)
    abs_major = xp.maximum(abs_side, abs_z)
    pole = xp.sign(abs_major - abs_side)
    side = 1 - pole
    on_x = (abs_x >= abs_y) * side
    on_y = side - on_x
    sign_x, sign_y, sign_z = xp.sign(x) * on_x, xp.sign(y) * on_y, xp.sign(z) * pole
    to_px = (FACE_PX / 2) / abs_major
    center = (FACE_PX - 1) / 2
    right = ((sign_y * x - (sign_x + pole) * y) * to_px).clip(-center, center)
    down = ((sign_z * x - side * z) * to_px).clip(-center, center)
    face = 2 * on_x - sign_x + on_y - sign_y + 4.5 * pole - 0.5 * sign_z
    return right + (face * FACE_PX + center), down + center


def split_faces(strip: Pixels) -> Pixels:
    """A view of the strip as (6, 128, 128)."""
    return strip.reshape(FACE_PX, len(FACES), FACE_PX).swapaxes(0, 1)
