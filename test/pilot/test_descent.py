"""Landings of one pilot with a second fault or command, on a vehicle that tracks its setpoint."""

import numpy as np

from ideal_vehicle import IdealVehicle
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.operator_commands import FlightState, OperatorCommand
from sightflock.pilot.state_machine import TICK_S


def test_short_position_gap_keeps_contingency_plan():
    vehicle = IdealVehicle()
    vehicle.neighbors_m = vehicle.position_m[None] + (-0.1, 0, 2.2)
    vehicle.run_for(2)
    vehicle.has_output = False
    vehicle.run_for(4.5)
    vehicle.has_position = False
    vehicle.run_for(0.35)
    vehicle.has_position = True
    vehicle.run_for(15)
    assert vehicle.pilot.state is FlightState.LANDING and vehicle.position_m[0] > 1.4


def test_hold_command_does_not_delay_low_battery_landing():
    vehicle = IdealVehicle()
    vehicle.pilot.inputs.connection_faults = [Fault(FaultCode.LOW_BATTERY, 0.2)]
    for _ in range(40):
        vehicle.run_for(2 * TICK_S, OperatorCommand.HOLD)
    assert vehicle.pilot.state is FlightState.DESCENDING


def test_hold_near_ground_does_not_yield_sideways():
    vehicle = IdealVehicle()
    vehicle.position_m = np.array([0, 0, 0.1])
    vehicle.neighbors_m = np.array([[1.5, 0, 0.1]])
    vehicle.run_for(2, OperatorCommand.HOLD)
    assert not vehicle.position_m[:2].any()


def test_dispersal_stays_near_position_of_false_detection():
    vehicle = IdealVehicle()
    for offset_m, step_count in (((1.0, 0, 0), 60), ((1.0, 0.1, 1.9), 300)):
        for _ in range(step_count):
            vehicle.neighbors_m = vehicle.position_m[None] + offset_m
            vehicle.run_for(TICK_S)
    assert vehicle.pilot.fault.code is FaultCode.FALSE_DETECTION
    assert vehicle.pilot.state is FlightState.DISPERSING
    assert np.linalg.norm(vehicle.position_m[:2]) < 3
