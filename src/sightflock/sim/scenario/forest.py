"""Trees and pillars: vertical cylinders on the ground, as rows of an (n, 6) world-frame table."""

import numpy as np
from pydantic import Field

from sightflock.flocking.control_laws import select_nearest
from sightflock.geometry.rotations import norm, normalize_vectors
from sightflock.settings import DEFAULT_SPAN_M, Section
from sightflock.utils.arrays import Floats, Mask

# Intensity is the gray level in uniform daylight; roughness is the bark's relative contrast.
CENTER_XY, RADIUS, HEIGHT, INTENSITY, ROUGHNESS = slice(0, 2), 2, 3, 4, 5
NO_TRUNKS: Floats = np.empty((0, 6))

_MIN_SPACING_M = 1.5
_MAX_SURFACES = 10
_TREE_BOUNDS = (0.12, 18, 25, 0.1), (0.35, 25, 150, 0.4)  # Min and max of the columns from RADIUS.
_PILLAR_BOUNDS = (0.15, 18, 80, 0.0), (0.35, 25, 220, 0.06)
_OCCLUDED_FRACTION = 0.6  # Of a drone's span.


class Forest(Section):
    """A rectangle of trunks across the eastward path, too wide for the flock to bypass."""

    from_m: float = Field(default=3.0, ge=0, le=1000)  # East of the spawn and launch area.
    depth_m: float = Field(default=30.0, gt=0, le=200)
    width_m: float = Field(default=40.0, gt=0, le=100)
    m2_per_trunk: float = Field(default=25.0, ge=8)
    pillar_share: float = Field(default=0.2, ge=0, le=1)

    def sample_trunks(self, rng: np.random.Generator) -> Floats:
        count = round(self.depth_m * self.width_m / self.m2_per_trunk)
        low_m = np.array([self.from_m, -self.width_m / 2])
        centers_m: Floats = np.empty((0, 2))
        for candidate_m in low_m + rng.random((20 * count, 2)) * (self.depth_m, self.width_m):
            if len(centers_m) == count:
                break
            if np.all(norm(centers_m - candidate_m) >= _MIN_SPACING_M):
                centers_m = np.vstack([centers_m, candidate_m])
        pillar = rng.random((len(centers_m), 1, 1)) < self.pillar_share
        lower, upper = np.where(pillar, _PILLAR_BOUNDS, _TREE_BOUNDS).swapaxes(0, 1)
        return np.hstack([centers_m, rng.uniform(lower, upper)])


def compute_clearance_m(position_enu_m: Floats, trunks: Floats) -> Floats:
    """Return the (..., trunks) distances from (..., 3) points to each trunk's surface."""
    to_axis_m = norm(position_enu_m[..., None, :2] - trunks[:, CENTER_XY])[..., 0]
    lateral_m = to_axis_m - trunks[:, RADIUS]
    vertical_m = position_enu_m[..., 2:] - trunks[:, HEIGHT]
    return np.where(vertical_m > 0, np.hypot(np.maximum(lateral_m, 0), vertical_m), lateral_m)


def compute_surface_offsets_m(position_enu_m: Floats, trunks: Floats, max_range_m: float) -> Floats:
    """Return (..., k, 3) horizontal offsets to the nearest trunks; NaN beyond `max_range_m`."""
    gap_m = compute_clearance_m(position_enu_m, trunks)[..., None]
    direction = normalize_vectors(trunks[:, CENTER_XY] - position_enu_m[..., None, :2])
    horizontal_m = direction * np.where(gap_m < max_range_m, np.maximum(gap_m, 0.05), np.nan)
    offsets_m = np.concatenate([horizontal_m, 0 * horizontal_m[..., :1]], axis=-1)
    return select_nearest(offsets_m, _MAX_SURFACES)


def is_occluded(camera_enu_m: Floats, targets_enu_m: Floats, trunks: Floats) -> Mask:
    """Return which of (k, 3) drones a trunk mostly occludes. Lengths are at the default span."""
    ray_m = (targets_enu_m - camera_enu_m)[:, :2]
    to_trunk_m = trunks[:, CENTER_XY] - camera_enu_m[:2]
    range_m = np.maximum(norm(ray_m), 1e-6)
    along_m = ray_m @ to_trunk_m.T / range_m
    lateral_m = np.abs(ray_m @ (to_trunk_m[:, ::-1] * (1, -1)).T) / range_m
    between = (along_m > 0) & (along_m < range_m)
    scale = range_m / np.where(between, along_m, np.inf)  # Projects to the drone's range.
    near_m, far_m = ((lateral_m + sign * trunks[:, RADIUS]) * scale for sign in (-1, 1))
    covered_m = np.minimum(far_m, DEFAULT_SPAN_M / 2) - np.maximum(near_m, -DEFAULT_SPAN_M / 2)
    return np.asarray((covered_m > _OCCLUDED_FRACTION * DEFAULT_SPAN_M).any(axis=1))
