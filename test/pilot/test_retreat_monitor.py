"""A retreat that does not open the range."""

from dataclasses import replace

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness, override_fields
from sightflock import Tracks
from sightflock.geometry.rotations import attitude_from_thrust, to_body
from sightflock.pilot.operator_commands import OperatorCommand
from sightflock.pilot.retreat_monitor import RetreatMonitor
from sightflock.pilot.vehicle import StampedPolicyOutput
from sightflock.settings import Settings
from sightflock.sim.sitl.session import MissionStage
from stress_flights import fly_until_landed


def make_output(time_s, neighbor_m, attitude=None, policy_m_s=-2.0):
    attitude = np.eye(3) if attitude is None else attitude
    velocity_m_s = np.array([policy_m_s, 0, 0])
    return StampedPolicyOutput(time_s, attitude, velocity_m_s, np.array([neighbor_m], float))


def fly_retreat(create_output, duration_s=7):
    """Move west at 1 m/s."""
    monitor = RetreatMonitor(Settings())
    for time_s in np.arange(0, duration_s, 0.1):
        monitor.add_output(create_output(time_s), np.array([-time_s, 0, 3]), flocking=True)
    return monitor


@pytest.mark.parametrize("frame", ["body", "world"])
@pytest.mark.parametrize("range_m", [0.6, 1.0, 1.7])
def test_detection_fixed_in_either_frame_is_false(frame, range_m):
    def create_output(time_s):
        attitude = attitude_from_thrust(np.array([0.5 * np.sin(5 * time_s), 0, 1]), np.array(0.0))
        offset_m = np.array([range_m, 0, 0])
        neighbor_m = offset_m if frame == "body" else to_body(attitude, offset_m)
        return make_output(time_s, neighbor_m, attitude)

    assert f"{range_m:.1f} m" in str(fly_retreat(create_output).fault)


def test_detection_with_erratic_range_is_false():
    rng = np.random.default_rng(0)
    assert fly_retreat(lambda time_s: make_output(time_s, (rng.uniform(0.9, 1.4), 0, 0)), 2).fault


@pytest.mark.parametrize("frame", ["body", "world"])
@pytest.mark.parametrize("neighbor_x_m", [2.0, -6.0], ids=["repels", "attracts"])
def test_distant_detection_is_false_only_if_it_follows_the_tilt(frame, neighbor_x_m):
    def create_output(time_s):
        thrust = np.array([0.05 * np.sin(5 * time_s), 0, 1])
        attitude = attitude_from_thrust(thrust, np.array(0.0))
        offset_m = np.array([neighbor_x_m, 0, 0])
        neighbor_m = offset_m if frame == "body" else to_body(attitude, offset_m)
        return make_output(time_s, neighbor_m, attitude)

    assert bool(fly_retreat(create_output, duration_s=7).fault) == (frame == "body")


@pytest.mark.parametrize(("range_m", "has_fault"), [(1.0, True), (1.5, False)])
def test_retreat_limit_is_lower_inside_keep_out_distance(range_m, has_fault):
    monitor = fly_retreat(lambda time_s: make_output(time_s, (range_m, 0, 0)), duration_s=2)
    assert bool(monitor.fault) == has_fault


@pytest.mark.parametrize(
    "create_output",
    [
        lambda time_s: make_output(time_s, (1.0 + 0.8 * time_s, 0, 0)),
        lambda time_s: make_output(time_s, (1.6, 0, 0), policy_m_s=0.0),
        lambda time_s: make_output(time_s, (2.2, 0, 0)),
        lambda time_s: make_output(time_s, (max(2.5 - time_s, 1.0), 0, 0)),
    ],
    ids=["the range opens", "both migrate", "a leader pushes", "it does not yield"],
)
def test_real_neighbor_raises_no_fault(create_output):
    assert fly_retreat(create_output).fault is None


@pytest.mark.parametrize(
    ("neighbor_m", "expected_count"), [((1.3, 0.1, 0), 0), ((0.85, 0, 0), 1), ((0, 1.3, 0), 1)]
)
def test_only_false_detection_is_ignored(neighbor_m, expected_count):
    monitor = fly_retreat(lambda time_s: make_output(time_s, (1.3, 0, 0)))
    output = monitor.remove_false_detections(make_output(3, neighbor_m))
    assert len(output.neighbors_flu_m) == expected_count


@pytest.mark.parametrize("row_count", [2, 1])
def test_track_of_false_detection_is_removed_with_it(row_count):
    monitor = fly_retreat(lambda time_s: make_output(time_s, (1.3, 0, 0)))
    tracks = Tracks(np.arange(row_count), np.zeros((row_count, 3)), np.zeros((row_count, 3, 3)))
    output = replace(make_output(3, (0, 0, 0)), neighbors_flu_m=1.3 * np.eye(3)[:2], tracks=tracks)
    actual = monitor.remove_false_detections(output).tracks
    assert actual.ids.tolist() == [1] if row_count == 2 else actual is None


def test_intermittent_detection_accumulates():
    def create_output(time_s):
        is_detected = round(10 * time_s) % 25 < 5
        return make_output(time_s, (1.3, 0, 0) if is_detected else (0, 4, 0))

    assert fly_retreat(create_output).fault


def test_return_between_detections_undoes_retreat():
    monitor = RetreatMonitor(Settings())
    for index in range(200):
        phase = index % 25
        output = make_output(index / 10, (1.3, 0, 0) if phase < 5 else (0, 4, 0))
        east_m = np.interp(phase, (0, 5, 20), (0, -0.5, 0))
        monitor.add_output(output, np.array([east_m, 0, 3]), flocking=True)
    assert monitor.fault is None


@pytest.mark.parametrize(("range_m", "has_fault"), [(1.0, True), (1.35, False)])
def test_motion_across_bearing_counts_only_for_very_near_detection(range_m, has_fault):
    monitor = fly_retreat(lambda time_s: make_output(time_s, (0, range_m, 0)), duration_s=2)
    assert bool(monitor.fault) == has_fault


def make_obstacle_output(time_s, obstacle_m):
    return replace(make_output(time_s, (0, 4, 0)), obstacles_flu_m=np.array([obstacle_m], float))


@pytest.mark.parametrize(
    ("compute_offset_m", "has_fault"),
    [
        (lambda time_s: (0.6, 0, 0), True),
        (lambda time_s: (0.7 + (time_s + 0.01) % 0.4, 0, 0), True),
        (lambda time_s: (0.1 + time_s, 0, 0), False),
        (lambda time_s: ((time_s + 0.01) % 1.2 - 0.2, 0.6, 0), False),
        (lambda time_s: (2.0, 0, 0), False),
    ],
    ids=["fixed", "remeasured", "static", "a row of trunks", "beyond the clearance"],
)
def test_obstacle_is_false_if_retreat_does_not_open_range(compute_offset_m, has_fault):
    monitor = fly_retreat(lambda time_s: make_obstacle_output(time_s, compute_offset_m(time_s)))
    assert bool(monitor.fault) == has_fault


@pytest.mark.slow
def test_false_obstacle_lands_within_three_meters():
    harness = ClosedLoopHarness()
    harness.run_mission(until=MissionStage.FLOCKING)
    harness.run_for(3, OperatorCommand.FLOCK)
    obstacle_m = harness.backend.attitude[0].T @ (-0.4, 0, 0)
    harness.drone.signal_faults["decision"] = override_fields(obstacles_flu_m=obstacle_m[None])
    result = fly_until_landed(harness, harness.drones)
    assert result.faults == ["false_detection"]
    assert result.has_ended and result.max_displacement_m < 3


def test_migration_past_rare_near_detections_raises_no_fault():
    monitor = RetreatMonitor(Settings())
    for index in range(600):
        output = make_output(index / 10, (0, 1.2 if index % 50 < 3 else 4, 0))
        monitor.add_output(output, np.array([index / 10, 0, 3]), flocking=True)
    assert monitor.fault is None
