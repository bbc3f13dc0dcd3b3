import numpy as np
import pytest

from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.geometry.rotations import attitude_from_degrees, quaternion_from_attitude
from sightflock.mocap.labeler import Labeler
from sightflock.mocap.pose_filter import PoseFilter
from sightflock.pilot.vehicle import Pose
from sightflock.settings import MocapSettings, Settings

IDENTITY, POSITION = np.array([1.0, 0, 0, 0]), np.array([1.0, 2, 3])


def test_pose_filter_converts_y_up_millimeters_only_if_configured():
    position_mm, rotation_y = (
        1000 * POSITION,
        quaternion_from_attitude(attitude_from_degrees(0, 30, 0)),
    )
    pose = PoseFilter(Settings(mocap=MocapSettings(up="Y", unit="mm"))).filter_pose(
        0, position_mm, rotation_y
    )
    np.testing.assert_allclose(pose.position_enu_m, [1, -3, 2])
    np.testing.assert_allclose(pose.attitude, attitude_from_degrees(0, 0, 30), atol=1e-9)
    pose_filter = PoseFilter(Settings())
    assert pose_filter.filter_pose(0, position_mm, rotation_y) is None
    assert (
        "outside the arena" in pose_filter.rejection_reason
        and "mocap.unit" in pose_filter.rejection_reason
    )


@pytest.mark.parametrize(
    ("position", "wxyz", "cause"),
    [
        (POSITION * np.nan, IDENTITY, "lost"),
        (POSITION * 0, IDENTITY, "lost"),
        (POSITION, IDENTITY * 0, "lost"),
        (POSITION, IDENTITY, "frozen"),
        (POSITION + 1, IDENTITY, "jumped"),
        (POSITION + 0.001, IDENTITY[::-1], "jumped"),
    ],
)
def test_pose_filter_rejects_invalid_pose_and_recovers(position, wxyz, cause):
    pose_filter = PoseFilter(Settings())
    assert pose_filter.filter_pose(0.00, POSITION, IDENTITY)
    assert (
        pose_filter.filter_pose(0.01, position, wxyz) is None
        and cause in pose_filter.rejection_reason
    )
    assert (
        pose_filter.filter_pose(0.02, POSITION + 0.01, IDENTITY)
        and not pose_filter.rejection_reason
    )


def test_pose_filter_rejects_persistent_marker_swap():
    pose_filter = PoseFilter(Settings())
    swapped = [100 <= frame < 400 for frame in range(500)]
    poses = [
        pose_filter.filter_pose(i / 100, POSITION + i * 1e-3 + swap, IDENTITY)
        for i, swap in enumerate(swapped)
    ]
    assert [pose is None for pose in poses] == swapped


def test_labeler_requires_distinct_pose_per_drone():
    labeler = Labeler(2, CONTROL_LAWS["expert"], Settings())
    for time_s, offset_m in ((1, 2.0), (2, None), (3, 0.05)):
        labeler.add_pose(0, Pose(time_s, POSITION, np.eye(3)))
        if offset_m:
            labeler.add_pose(1, Pose(time_s, POSITION + offset_m, np.eye(3)))
    assert [labeler.get_label(time_s) is not None for time_s in (1, 2, 3)] == [True, False, False]
