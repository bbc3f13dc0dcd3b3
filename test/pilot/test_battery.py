"""The pilot lands on a low battery before PX4's failsafe acts."""

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness, drop_signal, override_fields
from sightflock.pilot.battery import BatteryMonitor
from sightflock.pilot.faults import FaultCode
from sightflock.pilot.operator_commands import FlightState, OperatorCommand
from sightflock.pilot.vehicle import BatteryReading
from sightflock.settings import Settings
from sightflock.sim.sitl.mock_battery import MockBattery
from sightflock.sim.sitl.session import MissionStage


def list_fault_codes(charges, height_m=5.0, period_s=0.05, **fields):
    monitor, codes = BatteryMonitor(takeoff_height_m=2.5), []
    for index, charge in enumerate(charges):
        monitor.add_reading(BatteryReading(index * period_s, charge, **fields), height_m)
        fault = monitor.get_fault(index * period_s)
        codes.append(fault and fault.code)
    return codes


@pytest.mark.parametrize("height_m", [2, 20, 50])
@pytest.mark.parametrize(("endurance_s", "has_estimate"), [(300, False), (200, True), (1800, True)])
def test_fault_leaves_charge_for_dispersal_and_descent(height_m, endurance_s, has_estimate):
    monitor, time_s = BatteryMonitor(takeoff_height_m=2.5), 0
    while not (time_s and monitor.get_fault(time_s)):
        time_s += 1
        time_remaining_s = endurance_s - time_s if has_estimate else np.nan
        reading = BatteryReading(time_s, 1 - time_s / endurance_s, False, time_remaining_s)
        monitor.add_reading(reading, height_m)
    assert 0.08 < 1 - (time_s + 20 + height_m / 0.6) / endurance_s < 0.2


@pytest.mark.parametrize("period_s", [0.05, 1.0])
def test_single_outlier_raises_no_fault(period_s):
    assert not any(list_fault_codes([0.6] * 5 + [0.0] + [0.6] * 5, period_s=period_s))


def test_fault_stays_latched_with_noisy_or_recovering_reading():
    noise = np.random.default_rng(0).normal(0, 0.03, 2000)
    codes = list_fault_codes([*(np.linspace(0.4, 0.2, 2000) + noise), *[0.9] * 100])
    onset = codes.index(FaultCode.LOW_BATTERY)
    assert onset > 1400 and set(codes[onset:]) == {FaultCode.LOW_BATTERY}


def test_px4_warning_raises_fault_above_own_threshold():
    assert list_fault_codes([0.6], has_warning=True) == [FaultCode.LOW_BATTERY]


def test_px4_sitl_battery_raises_no_fault_up_to_default_ceiling():
    charges = np.maximum(1 - np.arange(120) / 60, 0.5)  # SIM_BAT_DRAIN and SIM_BAT_MIN_PCT
    assert not any(list_fault_codes(charges, Settings().safety.ceiling_m, period_s=1.0))


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (override_fields(charge=0.3), FaultCode.LOW_BATTERY),
        (override_fields(charge=-1.0), FaultCode.NO_BATTERY),
        (override_fields(charge=np.nan), FaultCode.NO_BATTERY),
        (drop_signal, FaultCode.NO_BATTERY),
    ],
)
def test_low_or_unreadable_battery_blocks_arming(transform, expected):
    harness = ClosedLoopHarness()
    harness.drone.signal_faults["battery"] = transform
    harness.run_for(4, OperatorCommand.TAKE_OFF)
    assert harness.drone.pilot.state is FlightState.WAITING
    assert harness.drone.pilot.fault.code is expected


@pytest.mark.parametrize("expected", [FaultCode.LOW_BATTERY, FaultCode.NO_BATTERY])
def test_flock_lands_in_order_before_px4_failsafe(expected):
    harness = ClosedLoopHarness(drones=3)
    harness.run_mission(until=MissionStage.FLOCKING)
    for drone in harness.drones:
        drone.autopilot.battery = MockBattery(0.26, endurance_s=300, min_charge=0)
        if expected is FaultCode.NO_BATTERY:
            drone.signal_faults["battery"] = drop_signal
    harness.run_for(50)
    for drone in harness.drones:
        assert drone.pilot.state is FlightState.LANDED and drone.pilot.fault.code is expected
        assert drone.autopilot.battery.charge > 0.1
    assert harness.closest_m > 1.3
