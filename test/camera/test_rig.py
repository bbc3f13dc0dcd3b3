"""Calibrated camera rigs, compared with OpenCV's lens models."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from sightflock import SightflockError, load_policy
from sightflock.camera.calibration import read_calibrations
from sightflock.camera.lens import Lens
from sightflock.camera.rig import load_rig
from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.cubemap import FACE_AXES, compute_strip_rays, project_to_strip
from sightflock.geometry.rotations import attitude_from_degrees, normalize_vectors
from sightflock.settings import Settings, load_settings
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.rendering.renderer import Renderer, Skybox

CALIBRATION_DIRECTORY = Path(__file__).parents[3] / "shared" / "real" / "calibration"
MATRIX = np.array([[190.0, 0, 322], [0, 191, 236], [0, 0, 1]])
FISHEYE = {
    "camera_model": "pinhole",
    "intrinsics": [190, 191, 322, 236],
    "distortion_model": "equidistant",
    "distortion_coeffs": [-0.01, -0.005, 0.001, 0],
    "resolution": [640, 480],
}
# Six fisheye cameras whose optical axes are not aligned with the cube faces.
ROTATIONS = [attitude_from_degrees(20, 25, 40) @ axes.T for axes in FACE_AXES]


def make_rig(directory, chain, cameras, **overrides):
    (directory / "chain.yaml").write_text(yaml.safe_dump(chain))
    cameras = {name: {"calibration": "chain.yaml", **config} for name, config in cameras.items()}
    rig = {"cameras": cameras, **overrides}
    (directory / "drone.yaml").write_text(yaml.safe_dump({"rig": rig}, sort_keys=False))
    return load_settings(directory / "drone.yaml").rig


def make_transform(rotation):
    return np.block([[rotation, np.zeros((3, 1))], [np.zeros(3), 1]]).tolist()


@pytest.fixture
def rotated_rig(tmp_path):
    chain = {
        f"cam{i}": FISHEYE | {"T_cam_imu": make_transform(rotation.T)}
        for i, rotation in enumerate(ROTATIONS)
    }
    return make_rig(tmp_path, chain, {name: {} for name in chain})


def render_fisheye(scene, to_body):
    """Render a fisheye image of `scene`, a function from body-frame rays to gray levels."""
    grid = np.indices((480, 640), float)[::-1].reshape(2, -1).T
    plane = (grid - MATRIX[:2, 2]) / np.diag(MATRIX)[:2]
    radius = np.linalg.norm(plane, axis=1, keepdims=True) + 1e-9
    table = np.linspace(0, 2.2, 500)
    distorted = table * np.polyval([*FISHEYE["distortion_coeffs"][::-1], 1], table**2)
    angle = np.interp(radius, distorted, table)
    rays = np.c_[plane / radius * np.sin(angle), np.cos(angle)] @ to_body.T
    return scene(rays.reshape(480, 640, 3)).astype(np.uint8)


def stitch_scene(rig, scene):
    stitcher = Stitcher(rig)
    mounts = zip(stitcher.cameras, ROTATIONS, strict=True)
    return [
        stitcher.add_image(name, 1.0, render_fisheye(scene, rotation)) for name, rotation in mounts
    ][-1][1]


def test_lens_projection_matches_opencv():
    rays, zeros = np.random.default_rng(0).normal((0, 0, 2), 0.4, (200, 1, 3)), np.zeros(3)
    coeffs = np.array([-0.2, 0.05, 0.001, -0.002, 0.01, 0.02, 0.003, 0.001])
    for equidistant, count, reference in ((False, 8, cv2), (True, 4, cv2.fisheye)):
        lens = Lens((640, 480), (190, 191), (322, 236), 0, 0, equidistant, tuple(coeffs[:count]))
        expected = reference.projectPoints(rays, zeros, zeros, MATRIX, coeffs[:count])[0]
        np.testing.assert_allclose(lens.project_rays(rays), expected, atol=1e-6)


def test_lens_rejects_rays_beyond_monotonic_range():
    lens = Lens((640, 480), (300, 300), (320, 240), distortion=(-0.3, 0, 0, 0))
    pixels = lens.project_rays(np.array([[0.5, 0, 1], [1.7, 0, 1], [0, 0, -1.0]]))
    assert np.isnan(pixels[:, 0]).tolist() == [False, True, True]


def test_rotated_rig_reproduces_reference_strip(rotated_rig):
    def sample_sine(rays):
        return 128 + 100 * np.sin(normalize_vectors(rays) @ (5.0, -3, 4))

    assert (
        np.abs(stitch_scene(rotated_rig, sample_sine) - sample_sine(compute_strip_rays())).max() < 5
    )


def test_policy_detects_neighbors_with_fisheye_rig(rotated_rig):
    others = np.array([[1.6, 1.6, 0.8], [-1.8, 0.3, 1.2], [0.5, -2.0, -1.0]])
    renderer = Renderer(
        Skybox.from_panorama(generate_field()), Settings(), np.random.default_rng(0)
    )
    [strip] = renderer.render(np.vstack([np.zeros(3), others]), np.array([np.eye(3)] * 4), [0])

    def sample_strip(rays):
        return cv2.remap(strip, *project_to_strip(*np.moveaxis(rays.astype(np.float32), -1, 0)), 2)

    detections = load_policy().step(stitch_scene(rotated_rig, sample_strip)).neighbours
    assert len(detections) == 3
    assert np.linalg.norm(detections[:, None] - others, axis=-1).min(axis=0).max() < 0.3


def test_stitcher_fills_masked_pixels_or_reports_blind_fraction(tmp_path):
    mask = np.full((240, 320), 255, np.uint8)
    mask[:, 120:200] = 0
    cv2.imwrite(str(tmp_path / "arm.png"), mask)
    sides = {name: {} for name in ("left", "front", "right", "back")}
    with pytest.raises(SightflockError, match=r"unseen \(.* of top, .* of bottom\).*max_unseen"):
        Stitcher(make_rig(tmp_path, {"cam0": FISHEYE}, sides, max_unseen=0.01))
    rig = make_rig(tmp_path, {"cam0": FISHEYE}, sides | {"front": {"mask": "arm.png"}})
    stitcher, image = Stitcher(rig), np.full((480, 640), 200, np.uint8)
    occluded = np.where(cv2.resize(mask, (640, 480), interpolation=0), image, 0)
    *_, (_, strip) = (stitcher.add_image(n, 1, occluded if n == "front" else image) for n in sides)
    assert strip.min() > 90 and stitcher.remap.blind_fractions["left"] == 0
    assert stitcher.remap.blind_fractions["front"] < 0.1 < stitcher.remap.blind_fractions["top"]


def test_rig_resolves_rotation_from_angles_imu_chain_or_name(tmp_path):
    front, left, _ = FACE_AXES[[1, 0, 2]].swapaxes(1, 2).astype(float)
    upside_down = attitude_from_degrees(180, 0, 0)
    chain = {
        "cam0": FISHEYE,
        "cam1": FISHEYE | {"T_cn_cnm1": make_transform(left.T @ front)},
        "cam2": FISHEYE | {"T_imu_cam": make_transform(upside_down @ left)},
    }
    cameras = {
        "front": {"entry": "cam0"},
        "cam1": {},
        "cam2": {},
        "angled": {"entry": "CAM0", "rpy_deg": [0, 0, 90]},
    }
    loaded = load_rig(make_rig(tmp_path, chain, cameras, imu_rpy_deg=[180, 0, 0]))
    mounts = [camera.to_body for camera in loaded.values()]
    np.testing.assert_allclose(mounts, [front, left, left, left], atol=1e-9)
    with pytest.raises(SightflockError, match="over 60 degrees from that face"):
        load_rig(make_rig(tmp_path, chain, {"left": {"entry": "cam2"}}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"camera_model": "eucm"}, "'eucm' is not one of"),
        ({"intrinsics": [1, 2, 3]}, "wrong parameter count"),
        ({"intrinsics": [190, 191, 922, 236]}, "principal point is outside"),
        ({"resolution": None}, "missing"),
        ({"T_cam_imu": np.ones((4, 4)).tolist()}, "does not contain a rotation"),
    ],
)
def test_rig_rejects_invalid_calibration(tmp_path, change, cause):
    with pytest.raises(SightflockError, match=cause):
        load_rig(make_rig(tmp_path, {"cam0": FISHEYE | change}, {"front": {}}))


@pytest.mark.skipif(
    not CALIBRATION_DIRECTORY.is_dir(), reason="../shared/real/calibration is missing"
)
def test_rig_loads_third_party_calibrations(tmp_path):
    files = [path for path in CALIBRATION_DIRECTORY.iterdir() if path.suffix != ".jpg"]
    assert len(files) >= 8
    for path in files:
        for calibration in read_calibrations(path).values():
            lens = calibration.lens
            center, right = lens.project_rays(np.array([[0, 0, 1], [1e-3, 0, 1]]))
            np.testing.assert_allclose(center, lens.center_px)
            assert (right - center)[0] * 1e3 == pytest.approx(lens.px_per_rad, rel=0.02)
    sides = {name: {} for name in ("front", "right", "back", "left")}
    chain = yaml.safe_load((CALIBRATION_DIRECTORY / "vswarm_jetson_1.yaml").read_text())
    blind = Stitcher(make_rig(tmp_path, chain, sides)).remap.blind_fractions
    assert blind["front"] == 0 < blind["top"]

    # This file stores the inverse transform as T_cam_imu, which aligns all four optical axes.
    text = (CALIBRATION_DIRECTORY / "d2slam_quadcam_omni.yaml").read_text()
    cameras = {f"cam{i}": {} for i in range(4)}
    with pytest.raises(SightflockError, match="really a T_imu_cam"):
        Stitcher(make_rig(tmp_path, yaml.safe_load(text), cameras))
    corrected = yaml.safe_load(text.replace("T_cam_imu", "T_imu_cam"))
    assert Stitcher(make_rig(tmp_path, corrected, cameras)).remap.blind_fractions["right"] == 0
