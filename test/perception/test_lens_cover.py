from functools import cache

import cv2
import numpy as np
import pytest

import sightflock
from sightflock.camera.remap import Remapper
from sightflock.camera.rig import load_rig
from sightflock.geometry.cubemap import FACES, split_faces
from sightflock.geometry.rotations import attitude_from_degrees
from sightflock.perception.image_quality import ImageQualityMonitor
from sightflock.perception.lens_cover.detector import StampedPose
from sightflock.settings import Settings
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.forest import NO_TRUNKS, Forest

ROW, COLUMN = np.indices((128, 128)) / 127
REGIONS = {
    "all": ROW >= 0,
    "90%": COLUMN < 0.9,
    "edge": COLUMN < 0.35,
    "corner": ROW + 1 - COLUMN > 1.1,
    "middle": np.hypot(ROW - 0.5, COLUMN - 0.5) < 0.33,
}
LEVELS = {"black": 5, "gray": 128, "white": 250}
FOREST = Forest(from_m=0, m2_per_trunk=8, pillar_share=0.5).sample_trunks(np.random.default_rng(0))


@cache
def render_flight(scene, velocity_m_s=(0, 0, 0), tilt_deg=2, count=30, in_forest=False):
    """Return the poses and strips of a drone with a neighbor at 1 m, oscillating by `tilt_deg`."""
    skybox = Skybox.from_panorama(find_scenes(scene)[0].load_panorama())
    renderer, samples = Renderer(skybox, Settings(), np.random.default_rng(0), threads=1), []
    for time_s in np.arange(count) / 10:
        roll, pitch = tilt_deg * np.sin([2.3 * time_s, 1.7 * time_s + 1])
        attitude = attitude_from_degrees(roll, pitch, 20)
        position_m = np.add((0, 0, 3), np.multiply(velocity_m_s, time_s))
        flock_m = np.array([position_m, position_m + (0.6, 0.2, 0.8)])
        trunks = FOREST if in_forest else NO_TRUNKS
        [strip] = renderer.render(flock_m, np.array([attitude] * 2), [0], trunks)
        samples.append((StampedPose(time_s, attitude, tuple(position_m)), strip))
    return samples


def cover_face(samples, face, kind, region, start=0):
    rng, covered = np.random.default_rng(0), []
    opacity = cv2.GaussianBlur(REGIONS[region].astype(float), (0, 0), 2)
    for pose, strip in samples[start:]:
        covered.append((pose, strip.copy()))
        image = split_faces(covered[-1][1])[FACES.index(face)]
        cover = cv2.GaussianBlur(image, (0, 0), 5) if kind == "blur" else LEVELS[kind]
        image[:] = (image + opacity * (rng.normal(cover, 3, image.shape) - image)).clip(0, 255)
    return samples[:start] + covered


def check_flight(samples, rig=None):
    monitor = ImageQualityMonitor(rig)
    return [monitor.check_strip(strip, pose) for pose, strip in samples]


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("kind", [*LEVELS, "blur"])
def test_cover_in_flight_is_reported_within_one_second(kind, region):
    flight = render_flight("hall", (1, 0, 0))
    faults = check_flight(cover_face(flight, "front", kind, region, start=12))
    assert not any(faults[:12]) and all("front face" in fault for fault in faults[22:])


@pytest.mark.parametrize("face", FACES)
@pytest.mark.parametrize(("kind", "region"), [("gray", "all"), ("black", "90%")])
def test_fault_names_covered_face(face, kind, region):
    faults = check_flight(cover_face(render_flight("field", (1, 0, 0)), face, kind, region, 12))
    assert all(f"{face} face" in fault for fault in faults[22:])


@pytest.mark.parametrize(
    ("face", "kind", "region"),
    [("front", "black", "90%"), ("left", "black", "edge"), ("top", "gray", "all")],
)
def test_seams_reveal_cover_before_takeoff(face, kind, region):
    samples = cover_face(render_flight("field", tilt_deg=0, count=10), face, kind, region)
    assert f"{face} face" in check_flight(samples)[-1]


@pytest.mark.parametrize("kind", ["black", "white"])
def test_rotation_reveals_cover_that_touches_no_seam(kind):
    faults = check_flight(cover_face(render_flight("field"), "back", kind, "middle"))
    assert all("back face" in fault for fault in faults[20:])


def test_fault_ends_when_cover_is_removed():
    flight = render_flight("hall", (1, 0, 0))
    faults = check_flight(cover_face(flight, "top", "black", "middle", 12)[:24] + flight[24:])
    assert "top face" in faults[23] and not any(faults[25:])


def test_dark_bottom_face_is_fault_only_above_ground():
    climb = cover_face(render_flight("field", (0, 0, 1)), "bottom", "black", "all")
    faults = check_flight(climb)
    assert not any(faults[:5]) and "bottom face" in faults[15]
    landing = cover_face(render_flight("field", (0, 0, -1)), "bottom", "black", "all", start=20)
    assert not any(check_flight(landing))


@pytest.mark.parametrize("scene", ["field", "hall", "white"])
@pytest.mark.parametrize("in_forest", [False, True])
def test_ordinary_flight_with_unequal_exposures_has_no_fault(scene, in_forest):
    flight = render_flight(scene, (2, 0, 0), 6, in_forest=in_forest)
    gains = np.repeat([0.8, 1.0, 0.8, 1.0, 0.5, 0.9], 128)
    assert not any(check_flight(flight))
    scaled = [(pose, np.uint8(strip * gains)) for pose, strip in flight]
    assert not any(check_flight(scaled))


def test_attitude_estimate_drift_on_ground_is_not_fault():
    poses, strips = render_flight("field"), render_flight("field", tilt_deg=0, count=10) * 3
    samples = [(pose, strip) for (pose, _), (_, strip) in zip(poses, strips, strict=True)]
    assert not any(check_flight(samples))


def test_rig_masks_and_seams_inside_faces_are_not_faults(tmp_path):
    """The rig is yawed by 45 degrees, and a mask hides a third of the top camera."""
    cv2.imwrite(str(tmp_path / "mask.png"), np.uint8(255 * ~REGIONS["middle"]))
    angles = [(0, 0, 135), (0, 0, 45), (0, 0, -45), (0, 0, -135), (0, -90, 45), (0, 90, 45)]
    cameras = {f"camera{index}": {"rpy_deg": rpy_deg} for index, rpy_deg in enumerate(angles)}
    cameras["camera4"]["mask"] = str(tmp_path / "mask.png")
    rig = Settings(rig={"cameras": cameras}).rig
    remapper, gains = Remapper(load_rig(rig)), np.array([0.6, 1, 0.6, 1, 1, 0.7])[:, None, None]

    def stitch_flight(samples):
        for pose, strip in samples:
            attitude = pose.attitude @ attitude_from_degrees(0, 0, -45)
            stitched = remapper.assemble_strip(list(np.uint8(split_faces(strip) * gains)))
            yield StampedPose(pose.time_s, attitude, pose.position_enu_m), stitched

    flight = render_flight("field")
    assert not any(check_flight(stitch_flight(flight), rig))
    assert any(check_flight(stitch_flight(flight)))  # The default rig has no mask.
    assert check_flight(stitch_flight(cover_face(flight, "front", "black", "90%")), rig)[9]


def test_policy_passes_ego_motion_to_monitor():
    policy = sightflock.load_policy("sight")
    for pose, strip in cover_face(render_flight("field"), "back", "black", "middle"):
        output = policy.step(strip, sightflock.OwnMotion(pose.attitude, np.zeros(3)))
    assert "back face is covered" in output.doubt
