import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sightflock
from sightflock import OwnMotion, SightflockError
from sightflock.geometry.cubemap import STRIP_SHAPE
from sightflock.geometry.frames import wrap_angle
from sightflock.geometry.rotations import attitude_from_degrees, to_world
from sightflock.perception.horizon import (
    SECTORS,
    decode_measurements,
    encode_measurements,
    to_measurements,
    to_obstacles,
)
from sightflock.perception.obstacle_detector import ObstacleDetector, load_obstacle_model
from sightflock.perception.obstacle_tracker import ObstacleParameters, ObstacleTracker
from sightflock.perception.onnx_model import BUNDLED_OBSTACLE_MODEL, BUNDLED_POLICIES
from sightflock.settings import Settings
from sightflock.sim.rendering.procedural_scenes import generate_hall
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.scenario.forest import NO_TRUNKS, compute_surface_offsets_m

OBSTACLES = np.array([[6.0, 0.1, 0.25, 20, 60, 0.3], [4.5, -2, 0.15, 20, 180, 0]])


def simulate_detection(obstacles, speeds, settings=None, without_motion=()):
    """Return a yawing drone's last detected obstacles and the ground truth, in ENU axes."""
    renderer = Renderer(Skybox.from_panorama(generate_hall()), Settings(), np.random.default_rng(0))
    policy, position = sightflock.load_policy("sight", settings), np.array([[0, 0, 4.0]])
    for tick, speed in enumerate(speeds):
        position[0, 0] += speed / 10
        attitude = attitude_from_degrees(5, 8, 3 * tick)
        [strip] = renderer.render(position, attitude[None], trunks=obstacles)
        motion = OwnMotion(attitude, np.array([speed, 0, 0]))
        output = policy.step(strip, None if tick in without_motion else motion)
    return to_world(attitude, output.obstacles), compute_surface_offsets_m(
        position[0], obstacles, 4
    )


@pytest.mark.parametrize("speeds", [[1] * 40, [2] * 20, [1] * 40 + [0] * 30])
def test_detector_localizes_obstacles_and_retains_tracks_in_hover(speeds):
    detected, expected = simulate_detection(OBSTACLES, speeds)
    assert len(detected) == 2
    assert np.linalg.norm(detected[:, None] - expected, axis=-1).min(axis=0).max() < 0.5


def test_near_obstacle_is_detected_on_short_first_baseline():
    [detected], [expected] = simulate_detection(np.array([[1.4, 0, 0.25, 20, 60, 0.3]]), [0.5] * 5)
    assert np.linalg.norm(detected - expected) < 0.6


def test_drift_does_not_end_short_first_baselines():
    detector = ObstacleDetector(load_obstacle_model(BUNDLED_OBSTACLE_MODEL), ObstacleParameters())
    strip, pass_count = np.zeros(STRIP_SHAPE, np.uint8), 0
    for east_m in np.r_[0:2:0.01, 2:2.45:0.05]:
        if detector.is_detection_due((east_m, 0, 0)):
            detector.detect_obstacles(strip, np.eye(3), (east_m, 0, 0))
            pass_count += east_m > 2
    assert pass_count >= 4


def test_motion_dropout_preserves_obstacle_positions():
    (expected, _), (detected, _) = (
        simulate_detection(OBSTACLES, [2] * 20, without_motion=ticks) for ticks in ((), [18])
    )
    np.testing.assert_allclose(detected, expected, atol=0.25)


def test_detector_returns_no_obstacles_for_skybox_or_when_disabled():
    assert not len(simulate_detection(NO_TRUNKS, [1] * 40)[0])
    assert not len(simulate_detection(OBSTACLES, [1] * 40, Settings(obstacles={"avoid": False}))[0])


@given(bearing=st.floats(-3.14, 3.14), radius=st.floats(0.1, 0.4), range_m=st.floats(1, 7))
def test_measurement_decoding_inverts_encoding(bearing, radius, range_m):
    obstacle = np.array([[range_m * np.cos(bearing), range_m * np.sin(bearing), radius]])
    [(sector, *sizes)] = encode_measurements(to_measurements(obstacle))
    outputs = np.full((4, SECTORS), -9.0)
    outputs[:, round(sector) % SECTORS] = 3, sector - round(sector), *sizes
    np.testing.assert_allclose(to_obstacles(decode_measurements(outputs)[1]), obstacle, atol=1e-6)


@given(seed=st.integers(0, 2**31), range_bias=st.sampled_from([0.7, 1.4]))
def test_tracker_corrects_range_bias_from_ego_motion(seed, range_bias):
    rng, tracker, obstacle = (
        np.random.default_rng(seed),
        ObstacleTracker(ObstacleParameters()),
        np.array([[-5.5, 1.0, 0.2]]),
    )
    for _ in range(16):
        obstacle[0, 0] += 0.25
        tracker.predict(np.array([-0.25, 0, 0]))
        measurement = to_measurements(obstacle) + rng.normal(
            (0, 0, np.log(range_bias)), (0.005, 0.003, 0.05)
        )
        measurement[:, 0] = wrap_angle(measurement[:, 0])
        tracker.update(np.array([3.0]), measurement)
    ratio = np.linalg.norm(tracker.get_obstacles_m()) / np.linalg.norm(obstacle)
    assert 0.75 < ratio < 1.1  # The safety margin shortens the range.
    for _ in range(9):
        tracker.update(np.empty(0), np.empty((0, 3)))
    assert not tracker


def test_tracker_retains_thin_trunk_that_merges_with_wider_one():
    tracker, obstacles = (
        ObstacleTracker(ObstacleParameters()),
        np.array([[3, 0, 0.1], [5, 0, 0.35]]),
    )
    for visible in [obstacles] * 5 + [obstacles[1:]] * 16:
        tracker.update(np.full(len(visible), 3.0), to_measurements(visible))
    assert len(tracker.get_obstacles_m()) == 2


def test_load_policy_rejects_wrong_network_kind():
    with pytest.raises(SightflockError, match="only finds obstacles"):
        sightflock.load_policy(BUNDLED_OBSTACLE_MODEL)
    with pytest.raises(SightflockError, match="not an obstacle model"):
        sightflock.load_policy("sight", Settings(obstacles={"network": BUNDLED_POLICIES["sight"]}))
