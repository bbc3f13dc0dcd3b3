import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightflock.geometry.cubemap import compute_strip_rays, project_to_strip
from sightflock.geometry.frames import convert_attitude, convert_heading, swap_enu_ned
from sightflock.geometry.rotations import (
    attitude_from_quaternion,
    attitude_from_thrust,
    quaternion_from_attitude,
)


def test_projection_inverts_strip_rays():
    column, row = project_to_strip(*np.moveaxis(compute_strip_rays(), -1, 0))
    np.testing.assert_allclose([row, column], np.indices((128, 768)), atol=1e-3)


@pytest.mark.parametrize(
    ("direction_flu", "face", "column", "row"),
    [
        ((0.5, 1, 0.5), 0, 95.5, 31.5),  # Left: image right is body forward.
        ((1, 0.5, 0.5), 1, 31.5, 31.5),
        ((0.5, -1, 0), 2, 31.5, 63.5),
        ((-1, 0.5, -0.5), 3, 95.5, 95.5),
        ((-0.5, 0.5, 1), 4, 31.5, 31.5),  # Top: image up is body back.
        ((0.5, 0.5, -1), 5, 31.5, 31.5),  # Bottom: image up is body forward.
    ],
)
def test_projection_matches_documented_face_layout(direction_flu, face, column, row):
    actual = project_to_strip(*np.array(direction_flu, float)[:, None])
    np.testing.assert_allclose(np.ravel(actual), (128 * face + column, row))


@given(st.integers(0, 2**32))
def test_quaternion_round_trip_preserves_attitude(seed):
    rng = np.random.default_rng(seed)
    wxyz = rng.normal(size=4) * (rng.random(4) < 0.8) + (0, 1e-3, 0, 0)  # Includes w = 0.
    attitude = attitude_from_quaternion(wxyz)
    np.testing.assert_allclose(attitude @ attitude.T, np.eye(3), atol=1e-9)
    restored = attitude_from_quaternion(quaternion_from_attitude(attitude))
    np.testing.assert_allclose(restored, attitude, atol=1e-9)


def test_frame_conversion_maps_east_to_90_degree_heading():
    east = attitude_from_thrust(np.array([0, 0, 1.0]), np.array(0.0))
    half = 0.5**0.5
    np.testing.assert_allclose(quaternion_from_attitude(convert_attitude(east)), [half, 0, 0, half])
    assert convert_heading(0.0) == pytest.approx(np.pi / 2)
    np.testing.assert_array_equal(swap_enu_ned(np.array([1, np.nan, 0.5])), [np.nan, 1, -0.5])
