"""Expert labels from motion capture."""

from collections.abc import Sequence

import numpy as np

from sightflock.flocking.control_laws import ControlLaw
from sightflock.geometry.rotations import norm, to_body
from sightflock.geometry.timeline import StampedBuffer
from sightflock.pilot.vehicle import Pose
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats

_POSE_BUFFER_SIZE = 240  # A second of fast motion capture.
_POSE_TOLERANCE_S, _POSE_TIMEOUT_S = 0.02, 0.5

Label = tuple[Floats, Floats, Floats]  # Attitude, body-frame velocity and neighbors.


def compute_label(poses: Sequence[Pose], control: ControlLaw, settings: Settings) -> Label | None:
    """Return the label of the first of `poses`."""
    position_m, attitude = np.array([pose.position_enu_m for pose in poses]), poses[0].attitude
    overlap = norm(position_m[:, None] - position_m) < settings.airframe.span_m / 2
    if overlap.sum() > len(poses):  # The tracker reports one drone as two bodies.
        return None
    neighbors_flu_m = to_body(attitude, position_m[1:] - position_m[0])
    return attitude, control.compute_velocity(neighbors_flu_m, settings), neighbors_flu_m


class Labeler:
    """Body 0 is this drone. A time has a label only if every body's pose is known at it."""

    def __init__(self, body_count: int, control_law: ControlLaw, settings: Settings) -> None:
        self._poses = [StampedBuffer[Pose](_POSE_BUFFER_SIZE) for _ in range(body_count)]
        self._control_law, self._settings = control_law, settings

    def add_pose(self, body: int, pose: Pose) -> None:
        self._poses[body].add_sample(pose.time_s, pose)

    @property
    def complete_until_s(self) -> float:
        return min(poses.latest_s for poses in self._poses)

    @property
    def timed_out(self) -> list[bool]:
        """For each body, whether it has no pose or lags another by `_POSE_TIMEOUT_S`."""
        newest_s = max(poses.latest_s for poses in self._poses)
        return [poses.latest_s <= newest_s - _POSE_TIMEOUT_S for poses in self._poses]

    def get_label(self, time_s: float) -> Label | None:
        nearest = (body.find_nearest(time_s, _POSE_TOLERANCE_S) for body in self._poses)
        if len(poses := list(filter(None, nearest))) < len(self._poses):
            return None
        return compute_label(poses, self._control_law, self._settings)
