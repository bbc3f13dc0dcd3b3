"""Converts PX4's `VehicleOdometry`, from a topic or a bag, to ego motion."""

from typing import Any

import numpy as np

from sightflock.geometry.frames import convert_attitude, swap_enu_ned
from sightflock.geometry.rotations import attitude_from_quaternion
from sightflock.policy.interface import OwnMotion

MOTION_TOLERANCE_S = 0.06  # Maximum offset between the stamps of odometry and a strip.
_VELOCITY_FRAME_BODY_FRD = 3


def to_ego_motion(odometry: Any, time_s: float) -> OwnMotion | None:
    if not np.isfinite([*odometry.q, *odometry.velocity]).all():
        return None
    attitude_frd = attitude_from_quaternion(odometry.q.astype(float))
    velocity = odometry.velocity
    if odometry.velocity_frame == _VELOCITY_FRAME_BODY_FRD:
        velocity = attitude_frd @ velocity
    return OwnMotion(convert_attitude(attitude_frd), swap_enu_ned(velocity), time_s)
