import numpy as np
import pytest

from sightflock.pilot.vehicle import Mode, Request
from sightflock.sim.sitl.mock_battery import MockBattery
from sightflock.sim.sitl.mock_px4 import CommandResult, MockAutopilot, Setpoint

NAN, GROUND, AIR = np.full(3, np.nan), np.zeros(3), np.array([0, 0, 5.0])
CLIMB = Setpoint(NAN, np.array([0, 0, -1.0]))


def send_request(px4, request):
    return px4.handle_command(2, *request.value)


def advance_to(px4, now_s, position=AIR):
    """Advance to `now_s` with a valid heartbeat, and return the commanded ENU velocity."""
    px4.compute_controls(now_s, position, 0.0)
    px4.on_heartbeat(0, True)
    return px4.compute_controls(now_s, position, 0.0)[0]


@pytest.fixture
def px4():
    return MockAutopilot(system_id=2, origin_enu_m=np.array([1.0, 2, 0]))


@pytest.fixture
def armed_px4(px4):
    advance_to(px4, 1, GROUND)
    assert send_request(px4, Request.OFFBOARD) is CommandResult.ACCEPTED
    assert send_request(px4, Request.ARM) is CommandResult.ACCEPTED
    return px4


@pytest.fixture
def airborne_px4(armed_px4):
    armed_px4.on_setpoint(0, CLIMB)
    advance_to(armed_px4, 1.1, GROUND)
    advance_to(armed_px4, 10)
    return armed_px4


def test_autopilot_acknowledges_only_matching_or_broadcast_id(px4):
    assert px4.handle_command(1, *Request.ARM.value) is None and not px4.armed
    assert px4.handle_command(0, 999, 0, 0, 0) is CommandResult.UNSUPPORTED


def test_offboard_requires_heartbeat_only_when_armed(px4):
    assert send_request(px4, Request.OFFBOARD) is CommandResult.ACCEPTED
    assert send_request(px4, Request.ARM) is CommandResult.REJECTED
    assert send_request(px4, Request.HOLD) is CommandResult.ACCEPTED
    assert send_request(px4, Request.ARM) is CommandResult.ACCEPTED
    assert send_request(px4, Request.OFFBOARD) is CommandResult.REJECTED


def test_arming_fails_in_land_mode_or_on_failed_checks(px4):
    px4.checks_pass = False
    assert send_request(px4, Request.ARM) is CommandResult.REJECTED
    px4.checks_pass = True
    send_request(px4, Request.LAND)
    assert send_request(px4, Request.ARM) is CommandResult.REJECTED


def test_airborne_disarm_requires_force_code(airborne_px4):
    assert send_request(airborne_px4, Request.DISARM) is CommandResult.REJECTED
    assert airborne_px4.handle_command(2, 400, 0, 21196, 0) is CommandResult.ACCEPTED
    assert not airborne_px4.armed


def test_stale_heartbeat_triggers_recoverable_failsafe(airborne_px4):
    airborne_px4.on_heartbeat(8_000_000, True)
    assert airborne_px4.failsafe and airborne_px4.mode is Mode.LAND
    airborne_px4.on_heartbeat(0, True)
    assert airborne_px4.mode is Mode.OFFBOARD
    airborne_px4.estimate_valid = False
    assert airborne_px4.failsafe


def test_autopilot_tracks_last_ned_setpoint_without_timeout(airborne_px4):
    airborne_px4.on_setpoint(0, Setpoint(NAN, np.array([0, 1, -0.5])))
    np.testing.assert_allclose(advance_to(airborne_px4, 100), [1, 0, 0.5])
    airborne_px4.on_setpoint(0, Setpoint(NAN, NAN))
    np.testing.assert_allclose(advance_to(airborne_px4, 101), 0)


def test_zero_position_setpoint_targets_local_origin(airborne_px4):
    airborne_px4.on_setpoint(0, Setpoint(np.zeros(3), np.zeros(3)))
    np.testing.assert_allclose(advance_to(airborne_px4, 11), 0.95 * np.array([1, 2, -5]))


def test_autopilot_counts_stray_setpoint_after_status_latency(airborne_px4):
    airborne_px4.trigger_rc_override()
    airborne_px4.on_setpoint(0, CLIMB)
    assert airborne_px4.stray_setpoint_count == 0
    advance_to(airborne_px4, 11)
    airborne_px4.on_setpoint(0, CLIMB)
    assert airborne_px4.stray_setpoint_count == 1


def test_autopilot_ignores_stale_climb_and_disarms_on_timeout(armed_px4):
    armed_px4.on_setpoint(1, CLIMB)
    assert advance_to(armed_px4, 5, GROUND)[2] == advance_to(armed_px4, 11.9, GROUND)[2] == 0
    assert armed_px4.armed
    advance_to(armed_px4, 12.1, GROUND)
    assert not armed_px4.armed


def test_autopilot_disarms_late_and_returns_to_offboard(airborne_px4):
    send_request(airborne_px4, Request.LAND)
    advance_to(airborne_px4, 13.9, GROUND)
    assert airborne_px4.armed and airborne_px4.mode is Mode.LAND
    advance_to(airborne_px4, 20, GROUND)
    assert not airborne_px4.armed and airborne_px4.mode is Mode.OFFBOARD


def test_land_is_accepted_without_position_and_becomes_descend(airborne_px4):
    airborne_px4.estimate_valid = False
    assert send_request(airborne_px4, Request.LAND) is CommandResult.ACCEPTED
    assert airborne_px4.mode is Mode.DESCEND


@pytest.mark.parametrize(("uses_vision", "expected"), [(False, Mode.HOLD), (True, Mode.LAND)])
def test_ground_station_loss_hovers_only_with_global_position(airborne_px4, uses_vision, expected):
    airborne_px4.has_ground_station, modes = False, []
    for index in range(1, 45):
        if uses_vision:
            airborne_px4.estimator.on_visual_odometry()
        advance_to(airborne_px4, 10 + index / 4)
        modes.append(airborne_px4.mode)
    assert modes == [Mode.OFFBOARD] * 39 + [expected] * 5


def test_critical_battery_holds_then_lands_and_blocks_arming(airborne_px4):
    airborne_px4.battery = MockBattery(0.1, endurance_s=100, min_charge=0)
    advance_to(airborne_px4, 12.9)
    assert not airborne_px4.failsafe
    advance_to(airborne_px4, 13.1)
    assert airborne_px4.failsafe and airborne_px4.mode is Mode.HOLD
    assert advance_to(airborne_px4, 18.2)[2] < 0 and airborne_px4.mode is Mode.LAND
    airborne_px4.armed = False
    assert send_request(airborne_px4, Request.ARM) is CommandResult.REJECTED
