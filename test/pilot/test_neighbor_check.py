"""The takeoff check that the detector sees the flock, and the dropout check in flight."""

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness, override_fields
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.neighbor_check import NeighborCheck
from sightflock.pilot.operator_commands import FlightState, OperatorCommand, PilotStatus
from sightflock.settings import Settings
from sightflock.sim.sitl.session import MissionStage

NEIGHBORS_M = np.array([[3.0, 0, 0.5], [0, 3, -1]])
FALSE_POSITIVES_M = np.array([[-3.0, 0, 0], [0, 6, 0]])
SURVEYED = {"pads_m": {0: (0, 0), 1: (3, 0), 2: (0, 3)}}
LISTED = {"drones": (0, 1, 2)}
DROP_NEIGHBORS = override_fields(neighbors_flu_m=np.empty((0, 3)))


@pytest.mark.parametrize(
    ("site", "true_m", "detected_m", "output_count", "expected"),
    [
        (SURVEYED, None, NEIGHBORS_M * 1.1, 10, True),
        (SURVEYED, None, NEIGHBORS_M, 5, False),
        (SURVEYED, None, NEIGHBORS_M * 2, 50, False),  # A wrong airframe span.
        (SURVEYED, None, FALSE_POSITIVES_M, 50, False),
        (SURVEYED | {"drones": (0,)}, None, NEIGHBORS_M[:0], 1, True),
        (LISTED, NEIGHBORS_M, NEIGHBORS_M, 10, True),
        (LISTED, NEIGHBORS_M, FALSE_POSITIVES_M, 50, False),
        (LISTED, NEIGHBORS_M * 3, NEIGHBORS_M[:0], 50, False),  # All are out of range.
        (LISTED, None, NEIGHBORS_M, 10, True),
        (LISTED, None, NEIGHBORS_M[:1], 50, False),
    ],
)
def test_takeoff_check_needs_expected_neighbors(site, true_m, detected_m, output_count, expected):
    check = NeighborCheck(0, Settings(site=site))
    for index in range(output_count):
        check.add_output(0.1 * index, np.array([0, 0, 2.0]), detected_m, true_m)
    assert check.has_passed == expected == (check.takeoff_fault is None)


def test_resumed_descent_cannot_bypass_takeoff_check():
    harness = ClosedLoopHarness(2)
    for drone in harness.drones:
        drone.signal_faults["decision"] = DROP_NEIGHBORS
    harness.run_for(8, OperatorCommand.TAKE_OFF)
    for command in (OperatorCommand.LAND, OperatorCommand.HOLD, OperatorCommand.FLOCK):
        harness.run_for(0.2, command)
    assert harness.drone.pilot.fault.code is FaultCode.NEIGHBORS_UNSEEN
    assert harness.drone.pilot.state is FlightState.DESCENDING


@pytest.mark.slow
def test_drone_that_sees_nobody_holds_until_it_sees_again():
    harness = ClosedLoopHarness(2)
    harness.run_mission(until=MissionStage.FLOCKING)
    harness.run_for(3, OperatorCommand.FLOCK)
    harness.drone.signal_faults["decision"] = DROP_NEIGHBORS
    harness.run_for(3.5)
    assert harness.drone.pilot.fault.code is FaultCode.NO_NEIGHBORS
    assert np.linalg.norm(harness.backend.velocity_enu_m_s[0]) < 0.3
    harness.drone.signal_faults.clear()
    harness.run_for(1.5)
    assert harness.drone.pilot.state is FlightState.FLOCKING and not harness.drone.pilot.fault


@pytest.mark.parametrize(
    ("before_count", "after_count", "expected_delay_s"),
    [(8, 1, 0), (8, 3, None), (2, 1, None), (2, 0, 1)],
)
def test_dropout_is_relative_to_recent_track_count(before_count, after_count, expected_delay_s):
    check, fault_times_s = NeighborCheck(0, Settings(site=LISTED)), []
    for index in range(-50, 100):
        tracks_m = np.ones((before_count if index < 0 else after_count, 3))
        check.add_output(index / 10, np.zeros(3), tracks_m, None)
        fault_times_s += [index / 10] if check.get_dropout_fault(index / 10) else []
    assert fault_times_s[:: len(fault_times_s) - 1] == (
        [] if expected_delay_s is None else [expected_delay_s, 9.9]
    )


def test_distant_false_positive_does_not_hide_dropout_in_small_flock():
    check = NeighborCheck(0, Settings(site=LISTED))
    for index in range(50):
        tracks_m = NEIGHBORS_M if index < 30 else FALSE_POSITIVES_M[1:]
        check.add_output(index / 10, np.zeros(3), tracks_m, None)
    assert check.get_dropout_fault(5).code is FaultCode.NO_NEIGHBORS


def lose_neighbors_above_launch_position(state):
    harness = ClosedLoopHarness(2)
    drone = harness.drone
    while not (drone.inputs.neighbor_check.has_passed and drone.pilot.state is state):
        harness.step(OperatorCommand.TAKE_OFF)
    drone.signal_faults["decision"] = DROP_NEIGHBORS
    return harness


@pytest.mark.parametrize("state", [FlightState.CLIMBING, FlightState.CLIMBED])
def test_drone_waits_above_launch_position_for_lost_neighbors(state):
    harness = lose_neighbors_above_launch_position(state)
    harness.run_for(1.3)
    for _ in range(70):
        harness.run_for(0.1, OperatorCommand.GATHER)
        assert harness.drone.pilot.status == PilotStatus(FlightState.CLIMBING)
    harness.drone.signal_faults.clear()
    harness.run_for(0.5)
    assert harness.drone.pilot.status == PilotStatus(FlightState.CLIMBED)


def test_drone_lands_if_neighbors_stay_lost_above_launch_position():
    harness = lose_neighbors_above_launch_position(FlightState.CLIMBED)
    harness.run_for(17)
    assert harness.drone.pilot.state.is_descent
    assert harness.drone.pilot.fault.code is FaultCode.NO_NEIGHBORS


def test_drone_that_waits_for_lost_neighbors_still_avoids_a_detected_one():
    harness = lose_neighbors_above_launch_position(FlightState.CLIMBED)
    harness.run_for(1.3)
    assert harness.drone.pilot.state is FlightState.CLIMBING
    harness.drone.inputs.neighbor_check.get_dropout_fault = lambda _: Fault(FaultCode.NO_NEIGHBORS)
    neighbor_m = harness.backend.position_enu_m[0] + (1, 0, 0)
    for _ in range(30):
        offset_m = (neighbor_m - harness.backend.position_enu_m[0]) @ harness.backend.attitude[0]
        harness.drone.signal_faults["decision"] = override_fields(neighbors_flu_m=offset_m[None])
        harness.run_for(0.1)
    assert harness.drone.pilot.state is FlightState.CLIMBING and np.linalg.norm(offset_m) > 1.4
