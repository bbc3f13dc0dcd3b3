"""A pilot that resumes from a stall leaves PX4's failsafe alone."""

import pytest

from closed_loop import ClosedLoopHarness, drop_signal
from sightflock.pilot.faults import FaultCode
from sightflock.pilot.operator_commands import FlightState
from sightflock.pilot.vehicle import Mode
from sightflock.sim.sitl.session import MissionStage


def stall_pilot(duration_s):
    """Stall a flying pilot, whose status from PX4 then remains stale for another 0.2 s."""
    harness = ClosedLoopHarness()
    harness.run_mission(until=MissionStage.FLOCKING)
    drone, modes = harness.drone, []
    drone.alive, drone.signal_faults["status"] = False, drop_signal
    harness.run_for(duration_s)
    drone.alive = True
    for index in range(30):
        modes.append(drone.autopilot.mode)
        if index == 4:
            drone.signal_faults.clear()
        harness.step()
    return drone, modes


@pytest.mark.parametrize("duration_s", [0.45, 1.2])
def test_resumed_pilot_never_cancels_land(duration_s):
    drone, modes = stall_pilot(duration_s)
    assert set(modes[modes.index(Mode.LAND) :]) == {Mode.LAND}
    assert drone.pilot.state is FlightState.RELEASED
    assert drone.pilot.fault.code is FaultCode.PILOT_STALLED
    assert not drone.autopilot.stray_setpoint_count


def test_short_stall_keeps_control():
    drone, modes = stall_pilot(0.3)
    assert set(modes) == {Mode.OFFBOARD} and drone.pilot.fault is None
