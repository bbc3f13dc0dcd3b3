"""The renderer's inner loops, compiled by numba.

All arithmetic is scalar float32, so that the pixel loops vectorize and allocate nothing.
A ray is `right * axes[0] + down * axes[1] + axes[2]`.
The kernels share one file because numba's cache does not detect changes in another file.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy import float32 as f32

from sightflock.geometry.cubemap import FACE_AXES, FACE_PX
from sightflock.settings import AIRFRAME_RADIUS_M
from sightflock.sim.rendering.airframe import Shape
from sightflock.utils.arrays import Floats, Ints, Pixels

SKY_PX = 320  # A skybox face: over twice the camera resolution, so it needs no interpolation.
BARK_PX, BARK_HEIGHT_M = 128, 6.4  # One tile covers the circumference and this height.

# Column indices of the part table.
SHAPE, CENTER, HALF, RADIUS, INTENSITY, OPACITY = 0, 1, 4, 7, 8, 9

_ROD, _BOX, _DISC, _BLADE = (int(shape) for shape in Shape)
_ZERO, _HALF, _ONE, _TINY = f32(0), f32(0.5), f32(1), f32(1e-9)
_NULL = (_ZERO, _ZERO, _ZERO)  # The zero vector.
_PITCH = f32(2 / FACE_PX)
_ORIGIN = f32(1 / FACE_PX - 1)
_BOUNDS_M = f32(AIRFRAME_RADIUS_M), f32(AIRFRAME_RADIUS_M), f32(AIRFRAME_RADIUS_M)
_NEAR_M = f32(0.02)
_FADE_START_M, _FADE_END_M = f32(18), f32(26)  # Trunks fade out over this range.
# An 8-rooks supersampling pattern.
_SAMPLE_RIGHT = (np.arange(8, dtype=f32) - 3.5) / 8 * _PITCH
_SAMPLE_DOWN = _SAMPLE_RIGHT[[2, 5, 0, 3, 6, 1, 7, 4]]

Vector = tuple[Any, Any, Any]
Axes = tuple[Vector, Vector, Vector]
_Pair = tuple[Any, Any]
_Light = tuple[Vector, Any]  # The sun vector and the ambient level.
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _jit_compile(function: _Function) -> _Function:
    # Without forceinline, fastmath rounds differently in freshly compiled and in cached code.
    compile_inline = partial(numba.njit, cache=True, nogil=True, fastmath=True, forceinline=True)
    return cast(_Function, compile_inline(error_model="numpy")(function))


@_jit_compile
def _dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_jit_compile
def _add_scaled(a: Vector, factor: Any, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@_jit_compile
def _load_vector(table: Floats, row: Any, column: int) -> Vector:
    return table[row, column], table[row, column + 1], table[row, column + 2]


@_jit_compile
def _load_axes(matrix: Floats) -> Axes:
    return _load_vector(matrix, 0, 0), _load_vector(matrix, 1, 0), _load_vector(matrix, 2, 0)


@_jit_compile
def _rotate(matrix: Axes, v: Vector) -> Vector:
    return _dot(matrix[0], v), _dot(matrix[1], v), _dot(matrix[2], v)


@_jit_compile
def _unrotate(matrix: Axes, v: Vector) -> Vector:
    total = _add_scaled(_NULL, v[0], matrix[0])
    return _add_scaled(_add_scaled(total, v[1], matrix[1]), v[2], matrix[2])


@_jit_compile
def _rotate_axes(matrix: Axes, axes: Axes) -> Axes:
    return _rotate(matrix, axes[0]), _rotate(matrix, axes[1]), _rotate(matrix, axes[2])


@_jit_compile
def _make_ray(axes: Axes, right: Any, down: Any) -> Vector:
    return _add_scaled(_add_scaled(axes[2], down, axes[1]), right, axes[0])


@_jit_compile
def _intersect_box(ray: Vector, box: Axes) -> Vector:
    """Intersect a ray with the parallax box: (camera position, low corner, high corner)."""
    origin, low, high = box
    inverse_range = max(
        max(ray[0] / (low[0] - origin[0]), ray[0] / (high[0] - origin[0])),
        max(ray[1] / (low[1] - origin[1]), ray[1] / (high[1] - origin[1])),
        max(ray[2] / (low[2] - origin[2]), ray[2] / (high[2] - origin[2])),
    )
    return _add_scaled(ray, inverse_range, origin)


@_jit_compile
def _draw_skybox(canvas: Pixels, sky: Pixels, axes: Axes, box: Axes, index: Ints) -> None:
    """Draw one face. `sky` stacks +x, -x, +y, -y, +z, -z, each indexed by the other two axes."""
    middle, scale_px = f32(SKY_PX / 2), f32(SKY_PX / 2 - 0.01)
    off_center = _dot(box[0], box[0]) > _ZERO
    for row in range(FACE_PX):
        for column in range(FACE_PX):
            x, y, z = _make_ray(axes, _ORIGIN + f32(column) * _PITCH, _ORIGIN + f32(row) * _PITCH)
            if off_center:
                x, y, z = _intersect_box((x, y, z), box)
            on_x = abs(x) >= abs(y)
            major, u = (x if on_x else y), (y if on_x else x)
            face = _ZERO if on_x else f32(2)
            on_z = abs(z) > abs(major)
            u, v = (x if on_z else u), (y if on_z else z)
            major, face = (z if on_z else major), (f32(4) if on_z else face)
            face += _ONE if major < _ZERO else _ZERO
            to_px = scale_px / abs(major)
            sky_row = f32(np.int32(v * to_px + middle)) + face * f32(SKY_PX)
            index[column] = np.int32(sky_row * f32(SKY_PX) + f32(np.int32(u * to_px + middle)))
        for column in range(FACE_PX):
            canvas[row + 1, column + 1] = sky[np.uint32(index[column])]


@_jit_compile
def _project_interval(center: Any, extent: Any, near: Any, far: Any) -> tuple[int, int]:
    """Return the half-open pixel range that a box can cover along one image axis."""
    low, high = center - extent, center + extent
    first = (min(low / near, low / far) - _ORIGIN) / _PITCH + f32(0.4)
    last = (max(high / near, high / far) - _ORIGIN) / _PITCH + f32(1.6)
    return int(min(max(first, _ZERO), f32(FACE_PX))), int(min(max(last, _ZERO), f32(FACE_PX)))


@_jit_compile
def _project_bounds(center: Vector, extent: Vector) -> tuple[int, int, int, int]:
    """Return the column and row ranges of a camera-frame box; empty if behind the camera."""
    near, far = max(center[2] - extent[2], _NEAR_M), center[2] + extent[2]
    if far <= near:
        return 0, 0, 0, 0
    columns = _project_interval(center[0], extent[0], near, far)
    return columns + _project_interval(center[1], extent[1], near, far)


@_jit_compile
def _compute_extent(shape: int, half: Vector, radius: Any, axis: Vector) -> Any:
    if shape == _BOX:
        return _dot(half, (abs(axis[0]), abs(axis[1]), abs(axis[2])))
    if shape == _DISC:
        return radius * math.sqrt(max(_ONE - axis[2] * axis[2], _ZERO))
    return abs(_dot(half, axis)) + radius


@_jit_compile
def _shade_normal(normal: Vector, light: _Light) -> Any:
    sun, ambient = light
    return ambient * (f32(0.85) + f32(0.15) * normal[2]) + max(_dot(normal, sun), _ZERO)


@_jit_compile
def _sample_rod(ray: Vector, center: Vector, half: Vector, radius: Any, light: _Light) -> _Pair:
    """Return a pixel's coverage and shading. Coverage is analytic, so thin rods do not alias."""
    inverse = _ONE / math.sqrt(_dot(ray, ray))
    ray = _add_scaled(_NULL, inverse, ray)
    depth, slant = _dot(center, ray), _dot(half, ray)
    offset, along = _add_scaled(center, -depth, ray), _add_scaled(half, -slant, ray)
    length2 = _dot(along, along) + _TINY
    fraction = min(max(-_dot(offset, along) / length2, -_ONE), _ONE)
    offset = _add_scaled(offset, fraction, along)
    distance = math.sqrt(_dot(offset, offset))
    pixel = max(depth + fraction * slant, _TINY) * _PITCH * inverse * math.sqrt(inverse)
    overlap = min(distance + _HALF * pixel, radius) - max(distance - _HALF * pixel, -radius)
    length, end = f32(2) * math.sqrt(length2), f32(1.6) * radius
    coverage = max(overlap, _ZERO) / pixel * (length + end) / (length + max(end, f32(0.8) * pixel))
    curvature = _ONE / (radius + pixel)
    facing = math.sqrt(max(_ONE - distance * distance * curvature * curvature, _ZERO))
    normal = _add_scaled(_add_scaled(_NULL, -curvature, offset), -facing, ray)
    return coverage, _shade_normal(normal, light)


@_jit_compile
def _clip_slab(center: Any, half: Any, direction: Any) -> _Pair:
    inverse = _ONE / (direction if abs(direction) > _TINY else _TINY)
    return center * inverse - half * abs(inverse), center * inverse + half * abs(inverse)


@_jit_compile
def _sample_box(ray: Vector, axes: Axes, center: Vector, half: Vector, lights: Vector) -> _Pair:
    """Return a pixel's coverage and shading; `lights` shades the visible side on each axis."""
    hits, light = _ZERO, _ZERO
    for sample in range(8):
        shifted = _add_scaled(ray, _SAMPLE_RIGHT[sample], axes[0])
        x, y, z = _add_scaled(shifted, _SAMPLE_DOWN[sample], axes[1])
        in_x, out_x = _clip_slab(center[0], half[0], x)
        in_y, out_y = _clip_slab(center[1], half[1], y)
        in_z, out_z = _clip_slab(center[2], half[2], z)
        entry = max(in_x, max(in_y, in_z))
        hit = _ONE if max(entry, _ZERO) < min(out_x, min(out_y, out_z)) else _ZERO
        hits += hit
        light += hit * (lights[0] if entry == in_x else lights[1] if entry == in_y else lights[2])
    return hits * f32(0.125), light / max(hits, _ONE)


@_jit_compile
def _sample_disc(ray: Vector, axes: Axes, center: Vector, radius: Any) -> Any:
    hits = _ZERO
    for sample in range(8):
        shifted = _add_scaled(ray, _SAMPLE_RIGHT[sample], axes[0])
        x, y, z = _add_scaled(shifted, _SAMPLE_DOWN[sample], axes[1])
        # The intersection with the disc's plane, multiplied by z to avoid a division.
        x, y = x * center[2] - center[0] * z, y * center[2] - center[1] * z
        inside = (x * x + y * y < radius * radius * z * z) & (z * center[2] > _ZERO)
        hits += _ONE if inside else _ZERO
    return hits * f32(0.125)


@_jit_compile
def _draw_airframe(
    canvas: Pixels, axes: Axes, offset: Vector, parts: Floats, order: Ints, spin: Any, light: _Light
) -> None:
    """Draw the parts in `order` on one face. All vectors are in the airframe's body frame."""
    for part in order:
        shape, radius = int(parts[part, SHAPE]), parts[part, RADIUS]
        intensity, opacity = parts[part, INTENSITY], parts[part, OPACITY]
        center = _add_scaled(offset, _ONE, _load_vector(parts, part, CENTER))
        half = _load_vector(parts, part, HALF)
        if shape == _BLADE:
            angle = spin * f32(part)
            half = (half[0] * math.cos(angle), half[0] * math.sin(angle), _ZERO)
        extent = (
            _compute_extent(shape, half, radius, axes[0]),
            _compute_extent(shape, half, radius, axes[1]),
            _compute_extent(shape, half, radius, axes[2]),
        )
        left, right, top, bottom = _project_bounds(_rotate(axes, center), extent)
        lights = (
            _shade_normal((-math.copysign(_ONE, center[0]), _ZERO, _ZERO), light),
            _shade_normal((_ZERO, -math.copysign(_ONE, center[1]), _ZERO), light),
            _shade_normal((_ZERO, _ZERO, -math.copysign(_ONE, center[2])), light),
        )
        for row in range(top, bottom):
            for column in range(left, right):
                ray = _make_ray(axes, _ORIGIN + f32(column) * _PITCH, _ORIGIN + f32(row) * _PITCH)
                if shape == _BOX:
                    coverage, shading = _sample_box(ray, axes, center, half, lights)
                elif shape == _DISC:
                    coverage, shading = _sample_disc(ray, axes, center, radius), lights[2]
                else:
                    coverage, shading = _sample_rod(ray, center, half, radius, light)
                background = f32(canvas[row + 1, column + 1])
                delta = (min(intensity * shading, f32(255)) - background) * coverage * opacity
                canvas[row + 1, column + 1] = np.uint8(background + delta + _HALF)


@_jit_compile
def _clip_interval(interval: _Pair, bound: Vector, down: Any) -> _Pair:
    """Clip a row's interval to the half-plane where `bound` . (right, down, 1) >= 0."""
    low, high = interval
    edge = -(bound[1] * down + bound[2]) / (bound[0] if abs(bound[0]) > _TINY else _TINY)
    return (low, min(high, edge)) if bound[0] < -_TINY else (max(low, edge), high)


@_jit_compile
def _draw_trunk(
    canvas: Pixels, axes: Axes, base: Vector, params: Floats, bark: Floats, light: _Light
) -> None:
    """Draw a trunk on one face."""
    radius, height, intensity, roughness = params[0], params[1], params[2], params[3]
    range_m = max(math.sqrt(base[0] * base[0] + base[1] * base[1]), f32(1.05) * radius)
    opacity = min((_FADE_END_M - range_m) / (_FADE_END_M - _FADE_START_M), _ONE)
    radial = base[0] / range_m, base[1] / range_m, _ZERO
    left = -base[1] / range_m, base[0] / range_m, _ZERO
    # The dot product of each with (right, down, 1) is one component of that pixel's ray.
    forward, lateral = _rotate(axes, radial), _rotate(axes, left)
    up = _rotate(axes, (_ZERO, _ZERO, _ONE))
    slope = radius / math.sqrt(range_m * range_m - radius * radius)
    pixel = math.sqrt(lateral[0] * lateral[0] + lateral[1] * lateral[1]) * _PITCH + _TINY
    edge = _add_scaled((_ZERO, _ZERO, _HALF * pixel), slope, forward)
    bounds = (
        _add_scaled(edge, -_ONE, lateral),
        _add_scaled(edge, _ONE, lateral),
        _add_scaled(up, -base[2] / range_m, forward),
        _add_scaled((-up[0], -up[1], -up[2]), (base[2] + height) / range_m, forward),
    )
    for bound in bounds:
        if opacity <= _ZERO or abs(bound[0]) + abs(bound[1]) + bound[2] < _ZERO:
            return
    center_px = f32(BARK_PX) * (math.atan2(base[1], base[0]) / f32(math.tau) + f32(2) + intensity)
    contrast = roughness * min(f32(25) * radius / range_m, _ONE)  # Fades with range.
    for row in range(FACE_PX):
        down, interval = _ORIGIN + f32(row) * _PITCH, (_ORIGIN, -_ORIGIN)
        for bound in bounds:
            interval = _clip_interval(interval, bound, down)
        if interval[0] > interval[1]:
            continue
        first = math.ceil((interval[0] - _ORIGIN) / _PITCH - f32(1e-3))
        for column in range(first, int((interval[1] - _ORIGIN) / _PITCH + f32(1e-3)) + 1):
            point = (_ORIGIN + f32(column) * _PITCH, down, _ONE)
            along, across = max(_dot(forward, point), f32(1e-3)), _dot(lateral, point)
            half = slope * along
            overlap = min(across + _HALF * pixel, half) - max(across - _HALF * pixel, -half)
            side = min(max(across / half, -_ONE), _ONE)
            front = math.sqrt(_ONE - side * side)
            normal = _add_scaled(_add_scaled(_NULL, side, left), -front, radial)
            z_m = _dot(up, point) / along * (range_m - radius * front) - base[2]
            u_px = center_px - side * (f32(1.5) - _HALF * front) * f32(BARK_PX / math.tau)
            v_px = z_m * f32(BARK_PX / BARK_HEIGHT_M)
            texel = bark[np.int32(v_px) & (BARK_PX - 1), np.int32(u_px) & (BARK_PX - 1)]
            shading = _shade_normal(normal, light)
            level = intensity * shading * max(_ONE + contrast * texel, f32(0.1))
            background = f32(canvas[row + 1, column + 1])
            delta = (min(level, f32(255)) - background) * max(overlap, _ZERO) / pixel * opacity
            canvas[row + 1, column + 1] = np.uint8(background + delta + _HALF)


@_jit_compile
def _sort_far_to_near(
    points: Floats, column: int, offset: Vector, horizontal: bool, order: Ints, keys: Floats
) -> None:
    """Fill `order` by insertion sort, which is fastest for lists this short.

    `horizontal` sorts by horizontal distance, which decides whether a trunk occludes a drone.
    """
    for index in range(len(order)):
        x, y, z = _add_scaled(offset, _ONE, _load_vector(points, index, column))
        key, slot = x * x + y * y + (_ZERO if horizontal else z * z), index
        while slot > 0 and keys[slot - 1] < key:
            keys[slot], order[slot] = keys[slot - 1], order[slot - 1]
            slot -= 1
        keys[slot], order[slot] = key, index


@_jit_compile
def _apply_camera_model(
    canvas: Pixels, out: Pixels, face: int, camera: Floats, noise: Floats, line: Floats
) -> None:
    """Apply a low-cost camera's lens blur, per-face auto exposure and noise to one face."""
    side_weight, exposure, noise_levels = camera[0], camera[1], camera[2]
    center_weight = _ONE - f32(2) * side_weight
    total = _ZERO
    for index in range(1, FACE_PX + 1):
        canvas[index, 0], canvas[index, FACE_PX + 1] = canvas[index, 1], canvas[index, FACE_PX]
    for index in range(FACE_PX + 2):
        canvas[0, index], canvas[FACE_PX + 1, index] = canvas[1, index], canvas[FACE_PX, index]
    for row in range(4, FACE_PX, 8):
        for column in range(FACE_PX):
            total += f32(canvas[row, column + 1])
    mean = total / f32(FACE_PX * FACE_PX / 8) + _ONE
    gain = exposure * min(max(math.sqrt(f32(118) / mean), f32(0.9)), f32(1.6))
    read_noise, shot_noise = f32(0.6) * noise_levels * gain, f32(0.8 / 255) * noise_levels
    start = np.uint64(face * FACE_PX)
    for row in range(FACE_PX):
        for column in range(FACE_PX + 2):
            adjacent = f32(canvas[row, column]) + f32(canvas[row + 2, column])
            center = f32(canvas[row + 1, column])
            line[column] = gain * (center_weight * center + side_weight * adjacent)
        for column in range(FACE_PX):
            center = center_weight * line[column + 1]
            level = center + side_weight * (line[column] + line[column + 2])
            level += noise[row * FACE_PX + column] * (read_noise + shot_noise * level) + _HALF
            out[row, start + np.uint64(column)] = np.int32(min(max(level, _ZERO), f32(255)))


@_jit_compile
def draw_strips(out: Pixels, observers: Ints, noise_starts: Ints, state: Any, static: Any) -> None:
    """Draw each observer's strip. Positions are in meters at the default span.

    `position` holds the drones, then the bases of the `trunks`. `lighting` holds the sun vector,
    then the ambient level. `camera` holds the blur's side weight, the exposure and the noise
    level. Objects are drawn far to near (painter's algorithm).
    """
    position, trunks, attitude, spin, box = state
    parts, sky, sky_rotation, lighting, camera, noise, bark = static
    canvas = np.empty((6, FACE_PX + 2, FACE_PX + 2), np.uint8)  # A border for the blur.
    index, line = np.empty(FACE_PX, np.int32), np.empty(FACE_PX + 2, f32)
    object_order, part_order = np.empty(len(position), np.int32), np.empty(len(parts), np.int32)
    keys = np.empty(len(position) + len(parts), f32)
    rotation = _load_axes(sky_rotation)
    for slot in range(len(observers)):
        body = _load_axes(attitude[observers[slot]])
        shift = _add_scaled(_NULL, -_ONE, _load_vector(position, observers[slot], 0))
        for face in range(6):
            sky_axes = _rotate_axes(rotation, _rotate_axes(body, _load_axes(FACE_AXES[face])))
            _draw_skybox(canvas[face], sky, sky_axes, _load_axes(box), index)
        _sort_far_to_near(position, 0, shift, len(trunks) > 0, object_order, keys)
        for item in object_order:
            if item == observers[slot]:
                continue
            offset = _add_scaled(shift, _ONE, _load_vector(position, item, 0))
            sun, ambient = (lighting[0], lighting[1], lighting[2]), lighting[3]
            if item >= len(attitude):
                trunk = trunks[item - len(attitude)]
                for face in range(6):
                    axes_enu = _rotate_axes(body, _load_axes(FACE_AXES[face]))
                    _draw_trunk(canvas[face], axes_enu, offset, trunk, bark, (sun, ambient))
                continue
            frame = _load_axes(attitude[item])
            offset, light = _unrotate(frame, offset), (_unrotate(frame, sun), ambient)
            _sort_far_to_near(parts, CENTER, offset, False, part_order, keys)
            for face in range(6):
                x, y, z = _rotate_axes(body, _load_axes(FACE_AXES[face]))
                axes = _unrotate(frame, x), _unrotate(frame, y), _unrotate(frame, z)
                left, right, top, bottom = _project_bounds(_rotate(axes, offset), _BOUNDS_M)
                if left < right and top < bottom:
                    _draw_airframe(canvas[face], axes, offset, parts, part_order, spin[item], light)
        for face in range(6):
            face_noise = noise[noise_starts[slot, face] :]
            _apply_camera_model(canvas[face], out[slot], face, camera, face_noise, line)
