"""Which camera supplies each strip pixel, and where the seams between the cameras are."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from sightflock.camera.remap import Remapper
from sightflock.camera.rig import CalibratedCamera, load_rig
from sightflock.geometry.cubemap import FACE_PX, STRIP_SHAPE, project_to_strip
from sightflock.geometry.rotations import normalize_vectors
from sightflock.settings import RigSettings
from sightflock.utils.arrays import Floats, Ints, Mask
from sightflock.utils.errors import SightflockError

SEAM_SAMPLES = 64
_CIRCLE_SAMPLES, _ARC_SAMPLES = 720, 141  # An arc is about one cube edge long: 70.5 degrees.
_OFFSETS_RAD = np.radians([0.2, 1.0, 2.0])  # Tried in order, to find a pixel of only one camera.
_DEPTHS_RAD = np.radians([2.0, 4.5])  # Of two more rows of samples, beyond the one at the seam.
_VERTICAL_SINE = 0.3
_MARGIN_PX = 2  # At quarter resolution: the radius of a blur followed by a gradient.


@dataclass(frozen=True)
class CameraLayout:
    """Seams are split into arcs, and each arc has two sides: one per camera."""

    seam_pixels: Ints  # (depths, arcs, 2, SEAM_SAMPLES) indices into the half-resolution strip.
    seam_cameras: Ints  # (arcs, 2)
    seam_faces: Ints  # (arcs, 2)
    is_vertical: Mask  # (arcs,)
    cell_cameras: Ints  # At one eighth of the resolution; -1 where mixed or unseen.
    interior: Mask  # Quarter-resolution pixels away from seams, face edges and unseen directions.


def _map_cameras(cameras: Mapping[str, CalibratedCamera]) -> Ints:
    """Return a strip of camera indices. Unseen pixels hold -1."""
    remapper = Remapper(cameras)
    images = (np.full(c.lens.size_px[::-1], i, np.uint8) for i, c in enumerate(cameras.values()))
    strip = remapper.assemble_strip(
        [remapper.downsample_image(*pair) for pair in enumerate(images)]
    )
    return np.where(strip < len(cameras), strip.astype(np.int16), -1)


def _downsample_indices(indices: Ints, factor: int) -> Ints:
    """Return the camera index of each block of `factor` pixels, or -1 for a mixed block."""
    offsets = itertools.product(range(factor), repeat=2)
    blocks = np.array([indices[row::factor, column::factor] for row, column in offsets])
    return np.where(np.ptp(blocks, axis=0) == 0, blocks[0], -1)


def _find_pixels(rays: Floats, normal: Floats, is_camera: Mask) -> Ints:
    """Return (depths, rays) `is_camera` pixels from `rays` toward `normal`, or -1 for none."""
    shifted = rays + np.r_[_OFFSETS_RAD, _DEPTHS_RAD][:, None, None] * normal
    column, row = np.rint(project_to_strip(*np.moveaxis(shifted, -1, 0))).astype(int) // 2
    pixels = np.where(is_camera[row, column], row * is_camera.shape[1] + column, -1)
    nearest, deeper = np.split(pixels, [len(_OFFSETS_RAD)])
    return np.vstack([np.choose((nearest >= 0).argmax(axis=0), nearest), deeper])


def _sample_seam(middle: Floats, normal: Floats, first: Mask, second: Mask) -> list[Ints]:
    """Return (depths, 2, SEAM_SAMPLES) pixels per arc of the great circle around `normal`."""
    basis = np.linalg.svd(normal[None])[2][1:]
    angle_rad = np.linspace(-np.pi, np.pi, _CIRCLE_SAMPLES, endpoint=False)
    angle_rad += np.arctan2(*(basis @ middle)[::-1])
    rays = np.c_[np.cos(angle_rad), np.sin(angle_rad)] @ basis
    pixels = np.stack([_find_pixels(rays, normal, first), _find_pixels(rays, -normal, second)], 1)
    valid = np.flatnonzero(pixels.min(axis=(0, 1)) >= 0)
    arcs = np.array_split(valid, count) if (count := round(len(valid) / _ARC_SAMPLES)) else []
    return [pixels[..., a[np.linspace(0, len(a) - 1, SEAM_SAMPLES).astype(int)]] for a in arcs]


def _find_interior(quarter: Ints) -> Mask:
    regions = quarter + 256.0 * (np.arange(0, STRIP_SHAPE[1], 4) // FACE_PX)
    kernel = np.ones((2 * _MARGIN_PX + 1,) * 2, np.uint8)
    interior = cv2.morphologyEx(regions, cv2.MORPH_GRADIENT, kernel, borderValue=-1) == 0
    return np.asarray(interior & (quarter >= 0))


def _compute_layout(cameras: Mapping[str, CalibratedCamera]) -> CameraLayout:
    indices = _map_cameras(cameras)
    half, axes = _downsample_indices(indices, 2), [c.to_body[:, 2] for c in cameras.values()]
    arcs, pairs, is_vertical = [], [], []
    for first, second in itertools.combinations(range(len(axes)), 2):
        # The stitcher switches cameras on the plane that bisects their axes.
        normal = normalize_vectors(axes[first] - axes[second])
        for arc in _sample_seam(axes[first], normal, half == first, half == second):
            arcs.append(arc)
            pairs.append((first, second))
            is_vertical.append(abs(normal[2]) < _VERTICAL_SINE)
    pixels = np.array(arcs, int).reshape(-1, 1 + len(_DEPTHS_RAD), 2, SEAM_SAMPLES)
    return CameraLayout(
        pixels.swapaxes(0, 1).copy(),
        np.array(pairs, int).reshape(-1, 2),
        pixels[:, -1, :, SEAM_SAMPLES // 2] % half.shape[1] // (FACE_PX // 2),
        np.array(is_vertical, bool),
        _downsample_indices(indices, 8),
        _find_interior(_downsample_indices(indices, 4)),
    )


@cache
def get_default_layout() -> CameraLayout:
    """Return the layout of one camera per face."""
    return _compute_layout(load_rig(RigSettings()))


def load_layout(rig: RigSettings) -> CameraLayout:
    try:
        return _compute_layout(load_rig(rig)) if rig.cameras else get_default_layout()
    except SightflockError:  # The stitcher rejects this rig, so the strips can only be simulated.
        return get_default_layout()
