"""The neighbor tracker on constructed measurements, without images."""

import numpy as np
import pytest

from ideal_detector import IdealDetector

EAST, NORTH = (3.0, 0.0, 0.0), (0.0, 3.0, 0.0)


def list_ids(tracks):
    return tracks["id"].tolist()


def test_moving_track_retains_id_and_estimates_velocity():
    detector = IdealDetector()
    ids = list_ids(detector.step([EAST, NORTH], 2))
    assert len(set(ids)) == 2
    for tick in range(1, 30):
        tracks = detector.step([NORTH, (3.0, -0.05 * tick, 0.0)])
        assert list_ids(tracks) == ids
    moving, static = tracks["state"]
    assert moving[:3] == pytest.approx((3, -1.45, 0), abs=0.05)
    assert moving[3:] == pytest.approx((0, -0.5, 0), abs=0.1)
    assert static[3:] == pytest.approx((0, 0, 0), abs=1e-9)


def test_covariance_bounds_the_error_of_a_long_noisy_track():
    detector, chi2, errors_m = IdealDetector(range_error=0.05, is_noisy=True), [], []
    [track_id] = list_ids(detector.step([EAST], 2))
    for time_s in np.arange(1500) / 10:
        range_m = 3 + 0.5 * np.sin(time_s)
        position_m = range_m * np.array([np.cos(time_s / 5), np.sin(time_s / 5), 0])
        [track] = detector.step([position_m])
        error_m, covariance = track["state"][:3] - position_m, track["covariance"]
        assert track["id"] == track_id and np.linalg.eigvalsh(covariance).min() > 0
        chi2.append(error_m @ np.linalg.solve(covariance[:3, :3], error_m))
        errors_m.append(np.linalg.norm(error_m))
    assert 1 < np.mean(chi2) < 4  # 3 for a consistent filter.
    assert np.sqrt(np.mean(np.square(errors_m))) < 0.9 * 1.2 * 0.05 * 3


def test_covariance_follows_the_verifiers_range_error():
    precise, vague = (IdealDetector(range_error=e).step([EAST], 20)[0] for e in (0.02, 0.1))
    assert vague["covariance"][0, 0] > 4 * precise["covariance"][0, 0]
    assert vague["covariance"][0, 0] > 4 * vague["covariance"][1, 1]


def test_ego_acceleration_changes_relative_velocity_without_a_measurement():
    detector = IdealDetector()
    detector.step([EAST], 10)
    [track] = detector.step([], ego_change_m_s=(0.5, 0, 0))
    assert track["state"][3] == pytest.approx(-0.5, abs=0.01)


def test_occluded_track_retains_id_while_its_covariance_grows():
    detector = IdealDetector()
    [before] = detector.step([EAST], 10)
    [occluded] = detector.step([], 30, is_occluded=True)
    assert occluded["covariance"][1, 1] > 100 * before["covariance"][1, 1]
    assert list_ids(detector.step([EAST], 5)) == [before["id"]]


def test_track_behind_another_outlasts_an_unoccluded_one():
    detector, near, far = IdealDetector(), (2.0, 0.0, 0.0), (5.0, 0.0, 0.0)
    near_id, far_id, _ = list_ids(detector.step([near, far, NORTH], 10))
    assert list_ids(detector.step([near], 25)) == [near_id, far_id]


def test_detection_in_the_gate_of_a_missed_track_takes_its_id():
    detector = IdealDetector()
    [track_id] = list_ids(detector.step([EAST], 10))
    detector.step([], 5)
    [track] = detector.step([(3.0, 0.6, 0.0)], 2)
    assert track["id"] == track_id and track["state"][1] == pytest.approx(0.6, abs=0.05)


def test_proposal_just_outside_the_window_replaces_the_missed_track_at_once():
    detector = IdealDetector()
    [track_id] = list_ids(detector.step([EAST], 10))
    [track] = detector.step([(3.0, 0.3, 0.0)], 3)
    assert track["id"] == track_id and track["state"][1] == pytest.approx(0.3, abs=0.02)


def test_detection_outside_every_gate_gets_a_new_id():
    detector = IdealDetector()
    [track_id] = list_ids(detector.step([EAST], 10))
    old_id, new_id = list_ids(detector.step([NORTH], 3))
    assert old_id == track_id != new_id


def test_id_is_not_reused_after_track_loss_or_reset():
    detector = IdealDetector()
    east_id, north_id = list_ids(detector.step([EAST, NORTH], 10))
    assert list_ids(detector.step([NORTH], 13)) == [north_id]
    retained_id, new_id = list_ids(detector.step([EAST, NORTH], 2))
    assert retained_id == north_id and new_id not in (east_id, north_id)
    detector.tracker.reset()
    assert not len(detector.tracker.neighbors)
    assert list_ids(detector.step([EAST], 2))[0] > new_id


@pytest.mark.parametrize(
    ("logit", "expected"), [(3, [0, 1, 1, 1]), (1, [0, 0, 0, 1]), (-1, [0] * 4)]
)
def test_weaker_detections_take_longer_to_confirm(logit, expected):
    detector = IdealDetector(logit)
    assert [len(detector.step([EAST])) for _ in range(4)] == expected
