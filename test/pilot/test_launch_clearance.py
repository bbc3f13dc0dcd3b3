"""Close tracks before takeoff."""

import itertools
from dataclasses import replace

import numpy as np

from closed_loop import ClosedLoopHarness, override_fields
from sightflock.pilot.faults import FaultCode
from sightflock.pilot.operator_commands import FlightState, OperatorCommand

CLOSE_M = np.array([[0.6, 0, 1]])


def start_arming():
    harness = ClosedLoopHarness()
    while harness.drone.pilot.state is not FlightState.ARMING:
        harness.step(OperatorCommand.TAKE_OFF)
    harness.run_for(0.8)
    return harness


def test_brief_close_track_delays_arming_without_fault():
    harness = start_arming()
    harness.drone.signal_faults["decision"] = override_fields(neighbors_flu_m=CLOSE_M)
    for _ in range(30):
        harness.step()
        assert not harness.drone.pilot.fault and not harness.drone.autopilot.armed
    harness.drone.signal_faults.clear()
    harness.run_for(2)
    assert harness.drone.pilot.state is FlightState.CLIMBING


def test_flickering_close_track_prevents_arming():
    harness, count = start_arming(), itertools.count()
    harness.drone.signal_faults["decision"] = lambda output: (
        output if next(count) % 4 else replace(output, neighbors_flu_m=CLOSE_M)
    )
    for _ in range(120):
        harness.run_for(0.1)
        assert not harness.drone.autopilot.armed
    assert harness.drone.pilot.fault.cause.code is FaultCode.NEIGHBOR_TOO_CLOSE
