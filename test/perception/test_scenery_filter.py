"""The static-scenery test, on tracks of constructed measurements."""

import numpy as np
import pytest

from ideal_detector import STEP_S, IdealDetector
from sightflock.geometry.rotations import limit_norm
from sightflock.perception.scenery_filter import SceneryFilter, SceneryParameters
from sightflock.policy.controller import compute_track_velocity
from sightflock.settings import Settings

STRIP_COUNT, WEAK_LOGIT, STRONG_LOGIT = 80, 2.0, 12.0
TIMES_S = STEP_S * np.arange(STRIP_COUNT)
EASTWARD_M = np.outer(TIMES_S, (1, 0, 0))
HOVER_M = np.zeros((STRIP_COUNT, 3))
RACK_ENU_M, HORIZON_ENU_M = np.array([-2.0, -13.0, 1.0]), np.array([3e3, -4e3, 500])


def project_scenery(point_enu_m, ego_m, apparent_range_m):
    offsets_m = point_enu_m - ego_m
    return offsets_m * np.reshape(apparent_range_m / np.linalg.norm(offsets_m, axis=1), (-1, 1))


def classify_offsets(offsets_m, ego_m, logit, is_noisy=False, command_m_s=(0, 0, 0)):
    """Return per strip whether any track is reported, and whether any steers. NaN is a miss."""
    detector = IdealDetector(logit, 0.03 if logit == STRONG_LOGIT else 0.1, is_noisy)
    scenery, flags = SceneryFilter(SceneryParameters()), []
    detector.logit = max(logit, WEAK_LOGIT)
    detector.step(offsets_m[:1], 3)
    detector.logit = logit
    for offset_m, position_m in zip(offsets_m, ego_m, strict=True):
        tracks = detector.step([] if np.isnan(offset_m[0]) else [offset_m])
        masks = scenery.classify_tracks(tracks, position_m, np.array(command_m_s, float), STEP_S)
        flags.append([mask.any() for mask in masks])
    return np.transpose(flags)


@pytest.mark.parametrize("apparent_range_m", [1.0, 2.1, 4.5])
@pytest.mark.parametrize(
    ("point_enu_m", "ego_m"),
    [(HORIZON_ENU_M, 0.3 * EASTWARD_M), (HORIZON_ENU_M, EASTWARD_M), (RACK_ENU_M, EASTWARD_M)],
)
def test_weak_static_track_is_rejected_within_a_second(point_enu_m, ego_m, apparent_range_m):
    offsets_m = project_scenery(point_enu_m, ego_m, apparent_range_m)
    is_reported, steers = classify_offsets(offsets_m, ego_m, WEAK_LOGIT)
    assert is_reported[0] and not (is_reported[10:] | steers[10:]).any()


@pytest.mark.parametrize(("logit", "range_error"), [(1, 0.1), (3, 0.05), (12, 0.03)])
@pytest.mark.parametrize(
    "wander", [(0, 0), (0.015, 0), (0, 0.1)], ids=["noise", "bearing", "range"]
)
@pytest.mark.parametrize("range_m", [2.0, 4.5])
def test_false_positive_that_wanders_causes_bounded_drift(logit, range_error, wander, range_m):
    detector = IdealDetector(logit, range_error, is_noisy=True)
    scenery = SceneryFilter(SceneryParameters())
    position_m, velocity_m_s, change_m_s, command_m_s = np.zeros((4, 3))
    for time_s in STEP_S * np.arange(300):
        angle_rad, log_range = np.multiply(wander, np.sin(time_s))
        offset_m = range_m * np.exp(log_range) * np.array([1, angle_rad, 0])
        tracks = detector.step([offset_m], ego_change_m_s=change_m_s)
        _, steers = scenery.classify_tracks(tracks, position_m, command_m_s, STEP_S)
        command_m_s = compute_track_velocity(tracks["state"][steers], Settings())
        change_m_s = 0.2 * (limit_norm(command_m_s, 2) - velocity_m_s)
        velocity_m_s = velocity_m_s + change_m_s
        position_m = position_m + velocity_m_s * STEP_S
    assert np.linalg.norm(position_m) < 2 * SceneryParameters().max_induced_m + 1


def test_strong_track_on_near_scenery_stops_steering_and_is_still_reported():
    offsets_m = project_scenery(RACK_ENU_M, EASTWARD_M, 4.0)
    is_reported, steers = classify_offsets(offsets_m, EASTWARD_M, STRONG_LOGIT, False, (0, -2, 0))
    assert is_reported.all() and steers[:25].all() and not steers[35:].any()


def test_strong_neighbor_in_steady_formation_steers_indefinitely():
    assert classify_offsets(HOVER_M + (2, 0, 1), EASTWARD_M, STRONG_LOGIT).all()


@pytest.mark.parametrize("logit", [WEAK_LOGIT, STRONG_LOGIT])
def test_hovering_neighbor_of_a_drone_in_a_calm_hold_is_not_scenery(logit):
    assert classify_offsets(HOVER_M + (2, 0, 1), HOVER_M, logit, command_m_s=(-1, 0, 0)).all()


@pytest.mark.parametrize("miss_distance_m", [0, 0.6])
def test_barely_detected_neighbor_is_reported_when_it_comes_near(miss_distance_m):
    offsets_m = np.array([(4 - 0.7 * time_s, miss_distance_m, 0) for time_s in TIMES_S[:48]])
    is_near = np.linalg.norm(offsets_m, axis=1) < 2.5
    assert classify_offsets(offsets_m, EASTWARD_M[:48], -0.5)[:, is_near].all()


def test_landmark_outlasts_a_flickering_track():
    offsets_m = project_scenery(RACK_ENU_M, EASTWARD_M, 4.0)
    offsets_m[20:45] = np.nan
    assert not classify_offsets(offsets_m, EASTWARD_M, WEAK_LOGIT)[0, 10:].any()


@pytest.mark.parametrize("logit", [WEAK_LOGIT, STRONG_LOGIT])
@pytest.mark.parametrize("range_m", [1.3, 2.7])
def test_track_that_closes_on_a_constant_bearing_is_avoided(logit, range_m):
    factor = np.interp(TIMES_S, (5, 7), (1, 0.5))
    offsets_m = project_scenery(HORIZON_ENU_M, EASTWARD_M, range_m * factor)
    flags = classify_offsets(offsets_m, EASTWARD_M, logit, command_m_s=-offsets_m[0])
    assert not flags[1, 49] and flags[:, (factor < 0.78) & (TIMES_S < 7)].all()


@pytest.mark.parametrize("logit", [WEAK_LOGIT, STRONG_LOGIT])
def test_neighbor_that_leaves_the_bearing_is_restored(logit):
    offsets_m = project_scenery(RACK_ENU_M, EASTWARD_M, 4.0)
    offsets_m[70:, 2] += np.minimum(0.1 * np.arange(1, 11), 0.4)
    flags = classify_offsets(offsets_m, EASTWARD_M, logit, command_m_s=(0, -2, 0))
    assert not flags[1, 69] and flags[:, 75:].all()


@pytest.mark.parametrize("logit", [WEAK_LOGIT, STRONG_LOGIT])
@pytest.mark.parametrize("neighbor_m_s", [(0.3, 0, 0), (0.7, 0, 0), (1, 0, 0), (1.3, 0, 0.1)])
def test_neighbor_that_wanders_by_10_cm_is_not_scenery(logit, neighbor_m_s):
    wander_m = 0.1 * np.column_stack([np.sin(TIMES_S), 0 * TIMES_S, np.sin(1.5 * TIMES_S)])
    offsets_m = (1, -3, 0.5) + np.outer(TIMES_S, neighbor_m_s) + wander_m - EASTWARD_M
    assert classify_offsets(offsets_m, EASTWARD_M, logit, is_noisy=True).mean(axis=1).min() > 0.95
