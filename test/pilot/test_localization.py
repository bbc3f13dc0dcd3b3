"""Dead reckoning and estimator resets, in closed loop with the mock autopilot."""

from dataclasses import replace

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness, drop_signal
from sightflock.pilot.faults import FaultCode
from sightflock.pilot.operator_commands import FlightState, OperatorCommand
from sightflock.pilot.site_frame import SiteFrame
from sightflock.pilot.state_machine import TICK_S
from sightflock.pilot.vehicle import Mode, Pose, PositionEstimate
from sightflock.sim.sitl.session import MissionStage


def start_holding(drones=1, tracked=False):
    harness = ClosedLoopHarness(drones, tracked=tracked)
    harness.run_mission(until=MissionStage.FLOCKING)
    harness.run_for(2, OperatorCommand.HOLD)
    return harness


def set_aiding(harness, has_aiding):
    for drone in harness.drones:
        drone.autopilot.estimator.has_aiding = has_aiding
        drone.signal_faults = {} if has_aiding else {"pose": drop_signal}


@pytest.mark.parametrize("tracked", [False, True], ids=["GNSS", "motion capture"])
def test_position_follows_corrective_reset(tracked):
    harness = start_holding(tracked=tracked)
    pilot, backend = harness.drone.pilot, harness.backend
    set_aiding(harness, False)
    harness.run_for(2.5)
    assert np.linalg.norm(pilot.position_enu_m - backend.position_enu_m[0]) > 1
    set_aiding(harness, True)
    harness.run_for(0.2)
    assert np.linalg.norm(pilot.position_enu_m - backend.position_enu_m[0]) < 0.15
    harness.run_for(1.5)  # The estimator's error peaks again.
    error_m = np.linalg.norm(pilot.position_enu_m - backend.position_enu_m[0])
    assert error_m < (0.15 if tracked else 0.45)
    harness.run_for(20)
    assert pilot.state is FlightState.LANDED and pilot.fault.code is FaultCode.DEAD_RECKONING


@pytest.mark.parametrize("tracked", [False, True], ids=["GNSS", "motion capture"])
def test_dead_reckoning_ends_hold_and_descends_until_px4_takes_over(tracked):
    harness = start_holding(tracked=tracked)
    drone, start_m = harness.drone, harness.backend.position_enu_m[0]
    set_aiding(harness, False)
    harness.run_for(0.5)
    while drone.autopilot.mode is Mode.OFFBOARD:
        assert drone.pilot.state is FlightState.DESCENDING
        assert drone.pilot.fault.code is FaultCode.DEAD_RECKONING
        harness.step(OperatorCommand.HOLD)
    assert drone.autopilot.mode is Mode.DESCEND
    displacement_m = harness.backend.position_enu_m[0] - start_m
    assert displacement_m[2] < -2 and np.linalg.norm(displacement_m[:2]) > 1.5


@pytest.mark.parametrize("is_correction", [False, True], ids=["lost reset", "correction"])
def test_jump_outside_geofence_does_not_move_drone(is_correction):
    harness = start_holding()
    drone, jump_m = harness.drone, np.array([300.0, 0, 0])
    start_m = harness.backend.position_enu_m[0]
    if is_correction:
        set_aiding(harness, False)
        harness.run_for(0.5)
    reported_m = jump_m if is_correction else jump_m / 1000
    drone.signal_faults["estimate"] = lambda estimate: replace(
        estimate,
        position_enu_m=estimate.position_enu_m + jump_m,
        resets_enu_m=estimate.resets_enu_m + reported_m,
    )
    drone.autopilot.estimator.has_aiding = True
    harness.run_for(8)
    assert drone.pilot.position_enu_m[0] > harness.settings.safety.fence_east_m[1]
    assert np.linalg.norm(harness.backend.position_enu_m[0, :2] - start_m[:2]) < 1
    expected = FaultCode.DEAD_RECKONING if is_correction else FaultCode.ESTIMATOR_RESET
    assert drone.pilot.fault.code is expected


@pytest.mark.parametrize(
    ("was_dead_reckoning", "origin_deg", "pose_east_m", "expected_east_m"),
    [
        (False, (0, 0), None, 0.0),
        (True, (0, 0), None, 0.8),
        (True, (1, 0), None, 0.0),
        (False, (0, 0), 0.8, 0.8),
        (True, (0, 0), 0.0, 0.0),
    ],
    ids=["aided", "recovery", "new origin", "toward pose", "away from pose"],
)
def test_reset_is_classified(was_dead_reckoning, origin_deg, pose_east_m, expected_east_m):
    zero_m, jump_m = np.zeros(3), np.array([0.8, 0, 0])
    estimate = PositionEstimate(0, zero_m, 0, True, (0, 0), zero_m, 0)
    site = SiteFrame(zero_m, zero_m, estimate, 0.0, 1.0)
    site.update_position(replace(estimate, time_s=5, dead_reckoning=was_dead_reckoning), None)
    pose = None if pose_east_m is None else Pose(5, np.array([pose_east_m, 0, 0]), np.eye(3))
    site.update_position(PositionEstimate(5 + TICK_S, jump_m, 0, True, origin_deg, jump_m, 0), pose)
    assert site.position_enu_m[0] == pytest.approx(expected_east_m)
    assert site.get_localization_fault(pose) is None
