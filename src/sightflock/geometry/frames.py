"""Conversions between PX4's frames (NED, FRD) and ROS's (ENU, FLU). Each is its own inverse."""

from typing import TypeVar

import numpy as np

from sightflock.utils.arrays import Floats

_Angle = TypeVar("_Angle", float, Floats)

_METERS_PER_DEGREE = np.radians(6_371_000)  # PX4's spherical Earth radius.
_ENU_TO_NED = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
_FLU_TO_FRD = np.diag([1.0, -1.0, -1.0])


def swap_enu_ned(vector: Floats) -> Floats:
    """Convert ENU to NED or back. A NaN (PX4's "unused") does not propagate to other axes."""
    return np.array([vector[1], vector[0], -vector[2]], float)


def convert_attitude(attitude: Floats) -> Floats:
    """Convert an FLU-to-ENU rotation matrix to FRD-to-NED, or back."""
    return np.asarray(_ENU_TO_NED @ attitude @ _FLU_TO_FRD)


def convert_heading(angle_rad: float) -> float:
    """Convert yaw (counterclockwise from east) to heading (clockwise from north), or back."""
    return wrap_angle(np.pi / 2 - angle_rad)


def get_meters_per_degree(latitude_deg: float) -> Floats:
    """Return meters east per degree of longitude, and meters north per degree of latitude."""
    return np.asarray(_METERS_PER_DEGREE * np.array([np.cos(np.radians(latitude_deg)), 1]))


def get_yaw(attitude: Floats) -> float:
    return float(np.arctan2(attitude[1, 0], attitude[0, 0]))


def wrap_angle(angle_rad: _Angle) -> _Angle:
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi
