"""The verifier's inputs and outputs. Positions are in the body frame, at the default span.

A crop is the image of a virtual camera pointed at a position and zoomed to its range, across face
seams, so a real drone has a constant size in it. A second crop in the same world direction, from an
older strip, shows motion.
"""

import math
from typing import Any

import numpy as np
from numpy import float32 as f32

from sightflock.geometry.cubemap import FACE_PX, STRIP_SHAPE
from sightflock.geometry.rotations import norm
from sightflock.geometry.vector3 import (
    Vector3,
    add_scaled,
    compute_length,
    cross,
    get_vector,
    rotate,
    scale_vector,
)
from sightflock.perception.crops import (
    CROP_PX,
    CROP_WIDTH_M,
    MIN_RANGE_M,
    NOMINAL_RANGE_M,
    NetworkInputs,
    ReferenceFrame,
)
from sightflock.perception.kernels import compile_kernel, compile_subroutine
from sightflock.utils.arrays import Floats, Pixels

_PIXEL_COUNT, _STRIP_WIDTH_PX = CROP_PX**2, STRIP_SHAPE[1]
_DOWN_M, _RIGHT_M = (
    ((np.indices((CROP_PX, CROP_PX)) + 0.5) / CROP_PX - 0.5).reshape(2, -1) * CROP_WIDTH_M
).astype(f32)
_HALF_FACE_PX, _CENTER_PX = f32(FACE_PX / 2), f32((FACE_PX - 1) / 2)
_MAX_PX = f32(FACE_PX - 1.001)  # Leaves a next pixel to interpolate with.
_IDENTITY = np.eye(3)


@compile_subroutine
def _compute_window_axes(position_m: Vector3) -> tuple[Vector3, Vector3]:
    """Return the right and down axes of a window that is upright in the body frame."""
    heading_rad = math.atan2(position_m[1], position_m[0])
    right = math.sin(heading_rad), -math.cos(heading_rad), 0.0
    return right, scale_vector(1 / compute_length(position_m), cross(position_m, right))


@compile_subroutine
def _project_window(position_m: Vector3, rotation: Any, columns: Any, rows: Any) -> None:
    """Fill each pixel's strip coordinates, as `project_to_strip` would, in a vectorizable loop."""
    right, down = _compute_window_axes(position_m)
    right, down = rotate(rotation, right), rotate(rotation, down)
    center_m = rotate(rotation, position_m)
    for i in range(_PIXEL_COUNT):
        x = f32(center_m[0]) + _RIGHT_M[i] * f32(right[0]) + _DOWN_M[i] * f32(down[0])
        y = f32(center_m[1]) + _RIGHT_M[i] * f32(right[1]) + _DOWN_M[i] * f32(down[1])
        z = f32(center_m[2]) + _RIGHT_M[i] * f32(right[2]) + _DOWN_M[i] * f32(down[2])
        if abs(z) > abs(x) and abs(z) > abs(y):
            u, v, depth, face = -y, (x if z > 0 else -x), abs(z), (4 if z > 0 else 5)
        elif abs(x) >= abs(y):
            u, v, depth, face = (-y if x > 0 else y), -z, abs(x), (1 if x > 0 else 3)
        else:
            u, v, depth, face = (x if y > 0 else -x), -z, abs(y), (0 if y > 0 else 2)
        scale = _HALF_FACE_PX / depth
        u, v = u * scale + _CENTER_PX, v * scale + _CENTER_PX
        # The comparisons also keep NaN from becoming an index.
        u, v = (u if u > 0 else f32(0)), (v if v > 0 else f32(0))
        columns[i] = (u if u < _MAX_PX else _MAX_PX) + f32(face * FACE_PX)
        rows[i] = v if v < _MAX_PX else _MAX_PX


@compile_kernel
def _sample_crops(
    positions_m: Any, strip: Any, rotation: Any, coordinates: Any, crops: Any, channel: int
) -> None:
    """Fill one `channel` of flat `crops` from a flat `strip`, whose body frame `rotation` gives."""
    columns, rows = coordinates
    for index in range(len(positions_m)):
        _project_window(get_vector(positions_m[index]), rotation, columns, rows)
        crop = crops[index, channel]
        for i in range(_PIXEL_COUNT):
            left, top = np.int32(columns[i]), np.int32(rows[i])
            x, y = columns[i] - f32(left), rows[i] - f32(top)
            first = top * _STRIP_WIDTH_PX + left
            # Unsigned indices need no wraparound test.
            upper = f32(strip[np.uint32(first)])
            upper += x * (f32(strip[np.uint32(first + 1)]) - upper)
            lower = f32(strip[np.uint32(first + _STRIP_WIDTH_PX)])
            lower += x * (f32(strip[np.uint32(first + _STRIP_WIDTH_PX + 1)]) - lower)
            crop[i] = np.int32(upper + y * (lower - upper) + f32(0.5))


def make_verifier_inputs(
    positions_m: Floats, strip: Pixels, reference: ReferenceFrame | None
) -> NetworkInputs:
    """Return (k, 2, 36, 36) current and reference `crops`, which are equal without `reference`.

    `context` is (k, 4): elevation, two cues to sharpness, and whether there is a reference.
    """
    crops = np.empty((len(positions_m), 2, _PIXEL_COUNT), np.uint8)
    buffers = np.empty(_PIXEL_COUNT, f32), np.empty(_PIXEL_COUNT, f32)
    _sample_crops(positions_m, strip.ravel(), _IDENTITY, buffers, crops, 0)
    if reference:
        _sample_crops(positions_m, reference.strip.ravel(), reference.rotation, buffers, crops, 1)
    else:
        crops[:, 1] = crops[:, 0]
    context = np.empty((len(positions_m), 4), f32)
    range_m = norm(positions_m)[:, 0]
    context[:, 0] = positions_m[:, 2] / range_m
    context[:, 1] = np.abs(positions_m).max(axis=1) / range_m * 4 - 3
    context[:, 2], context[:, 3] = np.log(range_m / NOMINAL_RANGE_M), reference is not None
    return {"crops": crops.reshape(-1, 2, CROP_PX, CROP_PX), "context": context}


@compile_kernel
def apply_corrections(positions_m: Any, outputs: Any) -> None:
    """Move each position by the verifier's right, down and log range ratio `outputs`."""
    for index in range(len(positions_m)):
        position_m = get_vector(positions_m[index])
        right, down = _compute_window_axes(position_m)
        ray_m = add_scaled(position_m, np.float64(outputs[index, 1]), right)
        ray_m = add_scaled(ray_m, np.float64(outputs[index, 2]), down)
        range_m = max(compute_length(position_m) * math.exp(outputs[index, 3]), MIN_RANGE_M)
        for axis in range(3):
            positions_m[index, axis] = ray_m[axis] * range_m / compute_length(ray_m)
