"""Position holds of one pilot, on a vehicle that tracks its setpoint exactly."""

import numpy as np
import pytest

from ideal_vehicle import SETTINGS, IdealVehicle
from sightflock.pilot.operator_commands import FlightState, OperatorCommand
from sightflock.pilot.state_machine import TICK_S


@pytest.mark.parametrize("cause", ["operator", "image quality"])
def test_blind_drone_does_not_return_to_occupied_hold_position(cause):
    vehicle = IdealVehicle()
    vehicle.quality_fault = "dark" if cause == "image quality" else None
    vehicle.run_for(1.1, OperatorCommand.HOLD if cause == "operator" else None)
    vehicle.neighbors_m = vehicle.position_m[None] + (1.6, 0, 0)
    vehicle.run_for(1.6, neighbor_m_s=(-1, 0, 0))
    vehicle.run_for(0.4)
    vehicle.has_output = False
    vehicle.run_for(1.8)
    assert vehicle.pilot.state in (FlightState.HOLDING, FlightState.FLOCKING)
    assert np.linalg.norm(vehicle.neighbors_m - vehicle.position_m) > 1.3


def test_fault_hold_keeps_floor_in_state_entered_below_floor():
    vehicle = IdealVehicle()
    vehicle.run_for(TICK_S, OperatorCommand.LAND)
    while vehicle.position_m[2] > 0.8:
        vehicle.run_for(TICK_S)
    vehicle.run_for(2, OperatorCommand.HOLD)
    assert vehicle.position_m[2] < SETTINGS.safety.floor_m
    vehicle.run_for(2, OperatorCommand.FLOCK)
    vehicle.quality_fault = "dark"
    vehicle.run_for(1.1)
    vehicle.neighbors_m = vehicle.position_m[None] + (0, 0, 2)
    vehicle.run_for(3.5, neighbor_m_s=(0, 0, -0.7))
    assert vehicle.position_m[2] >= SETTINGS.safety.floor_m


def test_braking_without_position_limits_acceleration_of_unfiltered_policy():
    vehicle = IdealVehicle(np.array([20, 0, 2.5]), safety_filter=False)
    vehicle.run_for(1)
    vehicle.has_position = False
    vehicle.run_for(TICK_S)
    expected_m_s = 1 - SETTINGS.safety.max_acceleration_m_s2 * TICK_S
    assert np.linalg.norm(vehicle.velocity_m_s) == pytest.approx(expected_m_s)
