"""The pilot passes tracks and obstacles to the safety filter, in every airborne state."""

import numpy as np
import pytest

from ideal_vehicle import IdealVehicle
from sightflock import Tracks
from sightflock.pilot.faults import Action, Fault, FaultCode
from sightflock.pilot.operator_commands import FlightState, OperatorCommand
from sightflock.pilot.state_machine import TICK_S


def make_tracks(closing_m_s):
    return Tracks(np.array([0]), np.array([[-closing_m_s, 0, 0]]), 0.01 * np.eye(3)[None])


def hold_beside_false_track(range_m, tracks=None):
    """Return the vehicle and its retreat after 10 s."""
    vehicle = IdealVehicle()
    vehicle.run_for(2, OperatorCommand.HOLD)
    start_m, vehicle.tracks = vehicle.position_m, tracks
    for _ in range(200):
        vehicle.neighbors_m = vehicle.position_m + np.array([[range_m, 0, 0]])
        vehicle.run_for(TICK_S)
    return vehicle, start_m[0] - vehicle.position_m[0]


@pytest.mark.parametrize("range_m", [1.38, 1.42, 1.45])
def test_retreat_from_false_track_at_margin_is_bounded(range_m):
    assert hold_beside_false_track(range_m)[1] < 2.5


def test_retreat_that_filter_commands_beyond_keep_out_distance_raises_fault():
    vehicle, retreat_m = hold_beside_false_track(1.6, make_tracks(1.0))
    assert vehicle.pilot.fault.code is FaultCode.FALSE_DETECTION and retreat_m < 3


@pytest.mark.parametrize(("closing_m_s", "retreats"), [(2.0, True), (0.0, False), (np.nan, False)])
def test_pilot_uses_tracked_velocity(closing_m_s, retreats):
    vehicle = IdealVehicle()
    vehicle.neighbors_m = vehicle.position_m + np.array([[2.5, 0, 0]])
    vehicle.tracks = make_tracks(closing_m_s)
    vehicle.run_for(0.2)
    assert (vehicle.velocity_m_s[0] < -0.5) == retreats and not vehicle.pilot.fault


def test_blind_drone_avoids_last_known_obstacle():
    vehicle = IdealVehicle()
    vehicle.obstacles_m = vehicle.position_m + np.array([[1.5, 0, 0]])
    vehicle.run_for(1)
    vehicle.has_output = False
    vehicle.run_for(0.5)
    vehicle.position_m = vehicle.position_m + (0.4, 0, 0)  # A gust, while the hold still brakes.
    for _ in range(6):
        vehicle.position_m = vehicle.position_m + (0.1, 0, 0)
        vehicle.run_for(TICK_S)
    vehicle.run_for(2)
    assert vehicle.obstacles_m[0, 0] - vehicle.position_m[0] > 0.68


def test_landing_avoids_neighbor_until_px4_takes_over():
    vehicle = IdealVehicle()
    code = next(code for code in FaultCode if code.action is Action.LAND)
    vehicle.pilot.inputs.connection_faults = [Fault(code)]
    vehicle.neighbors_m = vehicle.position_m + np.array([[0.8, 0, -0.8]])
    vehicle.run_for(0.2)
    assert vehicle.pilot.state is FlightState.LANDING
    assert vehicle.velocity_m_s[0] < -0.3 and vehicle.velocity_m_s[2] <= 0
