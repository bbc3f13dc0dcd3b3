"""Decomposition of a velocity label over the cells of DroNet's final feature maps.

The output layer sums over cells and Reynolds' law sums over neighbors, so each cell can be
supervised with the terms of the drones that it covers. One strip then yields many labels.
"""

import numpy as np

from sightflock.flocking.control_laws import compute_reynolds_velocity
from sightflock.geometry.cubemap import FACE_AXES
from sightflock.geometry.rotations import norm
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

_DEFAULTS = Settings()
# In face half-widths: a drone's weight on a face falls to zero as it crosses to the next face.
_FADE_END, _FADE_WIDTH = 1.05, 0.2


def compute_cell_labels(neighbors_flu_m: Floats, fov_deg: tuple[float, float], side: int) -> Floats:
    """Return (3, side, 6 * side) body-frame velocities that sum to the output of `reynolds`."""
    in_range_count = max(int((norm(neighbors_flu_m) < _DEFAULTS.flocking.range_m).sum()), 1)
    terms_m_s = compute_reynolds_velocity(neighbors_flu_m[:, None], _DEFAULTS) / in_range_count
    in_face_m = np.einsum("fij,kj->kfi", FACE_AXES, neighbors_flu_m)
    half_width_m = np.maximum(in_face_m[..., 2:], 1e-6) * np.tan(np.radians(fov_deg) / 2)
    image_xy = in_face_m[..., :2] / half_width_m
    face_weights = ((_FADE_END - np.abs(image_xy).max(axis=-1)) / _FADE_WIDTH).clip(0, 1)
    face_weights *= in_face_m[..., 2] > 0
    face_weights /= face_weights.sum(axis=1, keepdims=True)
    # With strided, padded convolutions, a cell's receptive field is centered on its first pixel.
    cell = ((image_xy + 1) * side / 2).clip(0, side - 1)
    bilinear = np.maximum(1 - np.abs(cell[..., None] - np.arange(side)), 0)
    weights = np.einsum("kf,kfr,kfc->krfc", face_weights, bilinear[:, :, 1], bilinear[:, :, 0])
    return np.asarray(np.tensordot(terms_m_s, weights, (0, 0)).reshape(3, side, -1))
