"""The real pilot node, on the mock autopilot and on the PX4 build in `PX4_DIR`."""

import numpy as np
import pytest

from sightflock.pilot.operator_commands import FlightState
from sightflock.pilot.vehicle import Mode

pytestmark = [pytest.mark.px4, pytest.mark.ros, pytest.mark.slow]

STATUS_DELAY_S = 0.15  # From PX4's message to the pilot's status.


def compute_error_m(sample):
    return float(np.linalg.norm(sample.pilot_position_enu_m - sample.position_enu_m))


def assert_no_hold_while_dead_reckoning(samples):
    """Return the time at which dead reckoning began."""
    unaided = [sample for sample in samples if sample.estimate.dead_reckoning]
    onset_s = unaided[0].time_s
    states = {s.pilot_status.state for s in unaided if s.time_s > onset_s + STATUS_DELAY_S}
    assert states and states <= {FlightState.DESCENDING, FlightState.LANDING, FlightState.RELEASED}
    return onset_s


def test_position_recovers_after_motion_capture_dropout(harness, record_property):
    harness.launch_pilot()
    harness.has_mocap = False
    dropout = harness.run_for(2.5)
    harness.has_mocap = True
    assert_no_hold_while_dead_reckoning(dropout)
    harness.wait_until(lambda: not harness.px4.estimate.dead_reckoning, 1)
    harness.run_for(STATUS_DELAY_S)
    error_m = max(map(compute_error_m, harness.run_for(2)))
    record_property("drift_m", compute_error_m(dropout[-1]))
    record_property("recovered_error_m", error_m)
    assert error_m < 0.3
    record_property("disarming_delay_s", harness.wait_for_disarming())
    harness.wait_until(lambda: harness.pilot.status.state is FlightState.LANDED, 1)
    assert harness.pilot.values["fault"] == "dead_reckoning"


def test_pilot_descends_when_motion_capture_is_lost_for_good(harness, record_property):
    harness.launch_pilot()
    harness.has_mocap, start = False, harness.samples[-1]
    samples = harness.run_for(6)
    onset_s = assert_no_hold_while_dead_reckoning(samples)
    invalid_s = next(sample.time_s for sample in samples if not sample.estimate.valid)
    record_property("dead_reckoning_s", onset_s - start.time_s)
    record_property("invalid_s", invalid_s - start.time_s)
    assert onset_s - start.time_s < 0.8 and 3 < invalid_s - onset_s < 5
    assert harness.px4.status.mode == Mode.DESCEND or not harness.px4.status.armed
    harness.wait_until(lambda: harness.vehicle.position_enu_m[2] < 0.02, 5)
    drift_m = np.linalg.norm((harness.vehicle.position_enu_m - start.position_enu_m)[:2])
    record_property("touchdown_drift_m", float(drift_m))


def test_healthy_start_reports_no_mismatch_and_stall_leaves_land_alone(harness):
    harness.launch_pilot()
    assert not [s for s in harness.samples if "px4_msgs" in (s.pilot_status.reason or "")]
    node = harness.nodes.nodes["/drone0/pilot"]
    harness.nodes.executor.remove_node(node)
    harness.wait_for_mode(Mode.LAND, 1.3)
    harness.run_for(0.1)
    harness.nodes.executor.add_node(node)
    assert {sample.status.mode for sample in harness.run_for(1.5)} == {Mode.LAND}
    assert harness.pilot.status.state is FlightState.RELEASED


def test_pilot_lands_on_low_battery_before_px4_acts(harness):
    harness.launch_pilot()
    harness.vehicle.drain_battery(endurance_s=2, min_charge=0.2)
    harness.wait_until(lambda: harness.pilot.status.state.is_descent, 6)
    assert harness.pilot.values["fault"] == "low_battery" and not harness.px4.battery.has_warning
    harness.wait_for_mode(Mode.LAND, 10)
    assert not any(sample.status.failsafe for sample in harness.samples if sample.status)
