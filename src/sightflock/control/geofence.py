"""The fence, floor and ceiling, for one drone or a batch."""

import numpy as np

from sightflock.settings import Settings
from sightflock.utils.arrays import Floats, Mask
from sightflock.utils.errors import SightflockError

_GAIN_PER_S = np.array([0.7, 0.7, 1.0])
_MARGIN_M = np.array([0.5, 0.5, 0.0])  # Covers horizontal overshoot from lag and gusts.
_SETTING_NAMES = "safety.fence_east_m", "safety.fence_north_m", "safety.floor_m and ceiling_m"


def get_bounds_enu_m(settings: Settings) -> tuple[Floats, Floats]:
    """Return the lower and the upper corner of the geofence."""
    safety = settings.safety
    heights_m = safety.floor_m, safety.ceiling_m
    low_m, high_m = np.transpose([safety.fence_east_m, safety.fence_north_m, heights_m])
    return low_m, high_m


def check_bounds(label: str, point_enu_m: Floats, settings: Settings) -> None:
    """Raise SightflockError if the point that `label` names is outside the geofence."""
    axes = zip(_SETTING_NAMES, point_enu_m, *get_bounds_enu_m(settings), strict=True)
    for name, value_m, low_m, high_m in axes:
        if not low_m <= value_m <= high_m:
            point = ", ".join(f"{component:.1f}" for component in point_enu_m)
            limits = f"{name} ({low_m:g} to {high_m:g} m)"
            raise SightflockError(f"{label} ({point}) is outside {limits}: change either")


def get_inner_bounds_enu_m(settings: Settings) -> tuple[Floats, Floats]:
    """Return the corners of the volume in which the geofence lets a drone stay."""
    low_m, high_m = get_bounds_enu_m(settings)
    return low_m + _MARGIN_M, high_m - _MARGIN_M


def clip_to_geofence(points_enu_m: Floats, settings: Settings) -> Floats:
    """Return the nearest points at which the geofence lets a drone stay."""
    return np.asarray(np.clip(points_enu_m, *get_inner_bounds_enu_m(settings)))


def compute_velocity_bounds(
    position_enu_m: Floats, inner_bounds_enu_m: tuple[Floats, Floats], has_floor: Mask
) -> tuple[Floats, Floats]:
    """Return the lower and upper velocity that stop a drone at the geofence, or return it."""
    low_m, high_m = inner_bounds_enu_m
    lower_m_s = _GAIN_PER_S * (low_m - position_enu_m)
    upper_m_s = _GAIN_PER_S * (high_m - position_enu_m)
    lower_m_s[~has_floor, 2] = -np.inf
    return np.minimum(lower_m_s, upper_m_s), upper_m_s  # A fence can be narrower than its margins.
