"""What the pilot assumes of PX4, checked on the mock autopilot and on the build in `PX4_DIR`."""

import numpy as np
import pytest

from sightflock.pilot.vehicle import Mode, PilotOutput, Request
from sightflock.sim.sitl.mock_px4 import CommandResult

pytestmark = [pytest.mark.px4, pytest.mark.ros, pytest.mark.slow]

ACCEPTED, REJECTED = CommandResult.ACCEPTED, CommandResult.REJECTED
HOVER = PilotOutput(True, np.zeros(3))
UNSUPPORTED_COMMAND = 31010  # MAV_CMD_USER_1


def test_commands_are_acknowledged_on_the_ground(harness):
    harness.start_operator()
    assert harness.send_command(*Request.LAND.value, target_system=2) is None
    assert harness.send_command(UNSUPPORTED_COMMAND) == CommandResult.UNSUPPORTED
    assert harness.send_request(Request.OFFBOARD) == ACCEPTED
    assert harness.send_request(Request.ARM) == REJECTED  # There is no heartbeat.
    assert harness.send_request(Request.LAND) == ACCEPTED
    assert harness.send_request(Request.ARM) == REJECTED
    assert not harness.px4.status.armed


def test_late_heartbeat_or_request_cancels_land_and_disarming_is_late(harness, record_property):
    harness.start_operator()
    harness.take_off(2.5)
    assert harness.send_request(Request.DISARM) == REJECTED
    assert harness.send_request(Request.HOLD) == REJECTED  # There is no global position.

    harness.output = PilotOutput()
    record_property("failsafe_delay_s", delay_s := harness.wait_for_mode(Mode.LAND, 1.3))
    assert delay_s > 0.85 and harness.px4.status.failsafe
    harness.output = HOVER
    harness.wait_for_mode(Mode.OFFBOARD, 0.4)

    assert harness.send_request(Request.LAND) == ACCEPTED
    assert harness.run_for(0.6)[-1].status.mode == Mode.LAND  # In spite of the heartbeat.
    assert harness.send_request(Request.OFFBOARD) == ACCEPTED
    harness.wait_for_mode(Mode.OFFBOARD, 0.4)

    assert harness.send_request(Request.LAND) == ACCEPTED
    record_property("disarming_delay_s", delay_s := harness.wait_for_disarming())
    assert 2 < delay_s < 11
    harness.wait_for_mode(Mode.OFFBOARD, 0.6)


@pytest.mark.parametrize(("indoors", "expected_s"), [(True, 0), (False, 5)], ids=["mocap", "gnss"])
def test_critical_battery_lands_after_hover_only_outdoors(harness, expected_s, record_property):
    harness.start_operator()
    harness.take_off(1)
    harness.vehicle.drain_battery(endurance_s=3, min_charge=0.06)
    harness.wait_until(lambda: harness.px4.status.failsafe, 15)
    assert harness.px4.battery.has_warning and harness.px4.battery.charge < 0.15
    record_property("hover_s", hover_s := harness.wait_for_mode(Mode.LAND, 6))
    assert hover_s == pytest.approx(expected_s, abs=0.5)
