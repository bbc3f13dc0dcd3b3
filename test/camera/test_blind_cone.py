"""The largest blind cone of a rig, and the flight check on it."""

import cv2
import numpy as np
import pytest

from sightflock import SightflockError
from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.cubemap import FACES, compute_strip_rays
from sightflock.geometry.rotations import normalize_vectors
from sightflock.ros.launch.onboard import check_rig_coverage
from sightflock.settings import Settings


def make_masked_settings(directory, axis, width_deg, **sections):
    """Return settings whose six masks together occlude a cone around `axis`."""
    cosines = normalize_vectors(compute_strip_rays()) @ normalize_vectors(np.array(axis, float))
    visible = np.degrees(np.arccos(cosines.clip(-1, 1))) >= width_deg / 2
    cameras = {face: {"mask": directory / f"{face}.png"} for face in FACES}
    for camera, mask in zip(cameras.values(), np.hsplit(visible, len(FACES)), strict=True):
        cv2.imwrite(str(camera["mask"]), mask.astype(np.uint8) * 255)
    return Settings(rig={"cameras": cameras, "max_unseen": 1}, **sections)


@pytest.mark.slow
@pytest.mark.parametrize("axis", [(0, 0, -1), (-1, 1, 0), (1, -1, 1)])  # Face, edge and corner.
@pytest.mark.parametrize("width_deg", [10, 40, 120])
def test_blind_cone_matches_mask_across_faces(tmp_path, axis, width_deg):
    rig = make_masked_settings(tmp_path, axis, width_deg).rig
    actual_axis, half_angle_rad = Stitcher(rig).remap.find_largest_blind_cone()
    assert np.degrees(2 * half_angle_rad) == pytest.approx(width_deg, abs=1.5)
    np.testing.assert_allclose(actual_axis, axis / np.linalg.norm(axis), atol=0.02)


@pytest.mark.parametrize("span_m", [0.25, 1.0])
def test_cone_limit_depends_on_keep_out_and_not_on_span(tmp_path, span_m):
    airframe = {"span_m": span_m}
    check_rig_coverage(make_masked_settings(tmp_path, (0, 1, 0), 32, airframe=airframe))
    for width_deg, keep_out_m in ((38, 1.4), (32, 2)):
        sections = {"airframe": airframe, "safety": {"keep_out_m": keep_out_m}}
        with pytest.raises(SightflockError, match=r"toward left \(azimuth 90, elevation 0\)"):
            check_rig_coverage(make_masked_settings(tmp_path, (0, 1, 0), width_deg, **sections))


def test_full_coverage_passes_and_no_coverage_fails(tmp_path):
    assert check_rig_coverage(Settings()) == "0% of all directions are unseen"
    with pytest.raises(SightflockError, match="blind cone of 360 degrees"):
        check_rig_coverage(make_masked_settings(tmp_path, (1, 0, 0), 361))
