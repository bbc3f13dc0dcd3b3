"""Pilots against the mock PX4 and the dynamics, on ground truth and without ROS."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness, drop_signal, override_fields
from sightflock import SightflockError
from sightflock.evaluation.flight_metrics import compute_run_metrics
from sightflock.pilot.faults import FaultCode
from sightflock.pilot.operator_commands import FlightState, Mission, OperatorCommand, PilotStatus
from sightflock.pilot.vehicle import Mode, Request
from sightflock.settings import SafetySettings, Settings, SiteSettings
from sightflock.sim.sitl.session import MissionStage


def get_position(harness):
    return harness.backend.position_enu_m[0]


def start_flocking(harness):
    harness.run_mission(until=MissionStage.FLOCKING)
    harness.step(supervised=True)
    return harness


@pytest.fixture
def flocking_harness():
    harness = start_flocking(ClosedLoopHarness())
    harness.run_for(4)
    yield harness
    assert not harness.drone.autopilot.stray_setpoint_count


@pytest.mark.slow
@pytest.mark.parametrize(("drones", "seed"), [(9, 0), (9, 1), (20, 2)])
def test_flock_completes_mission_without_collision(drones, seed):
    harness = ClosedLoopHarness(drones, seed)
    harness.run_mission()
    flight_log = harness.session.build_flight_log()
    result = compute_run_metrics(flight_log, harness.settings)
    assert result.closest_m > 1.2 and not (result.split or result.gave_up)
    assert result.progress_m > 17 and len(flight_log.position_enu_m) == 201
    assert np.abs(flight_log.position_enu_m[0] - harness.layout.start.position_enu_m).max() < 0.4
    assert not harness.backend.position_enu_m[:, 2].any()
    assert not any(autopilot.armed for autopilot in harness.session.autopilots)


def test_pilot_requires_takeoff_command_and_drops_premature_command():
    harness = ClosedLoopHarness()
    harness.drone.signal_faults["decision"] = drop_signal
    harness.run_for(1, OperatorCommand.TAKE_OFF)
    assert harness.drone.pilot.fault.code is FaultCode.STALE_OUTPUT
    harness.drone.signal_faults.clear()
    harness.run_for(5, OperatorCommand.FLOCK)
    assert (
        harness.drone.pilot.status == PilotStatus(FlightState.WAITING)
        and not harness.drone.autopilot.armed
    )


def test_pilot_retries_dropped_requests():
    harness = ClosedLoopHarness()
    harness.drone.autopilot.drops_input = True
    harness.run_for(4, OperatorCommand.TAKE_OFF)
    harness.drone.autopilot.drops_input = False
    harness.run_for(2)
    assert harness.drone.pilot.state is FlightState.CLIMBING


def override_mission(**points):
    return lambda drone: setattr(drone.pilot, "mission", replace(drone.pilot.mission, **points))


def make_injector(signal, transform):
    return lambda drone: drone.signal_faults.update({signal: transform})


ARMING_FAULTS = {
    FaultCode.PX4_CHECKS: lambda drone: setattr(drone.autopilot, "checks_pass", False),
    FaultCode.WRONG_SYSTEM_ID: make_injector("status", override_fields(system_id=2)),
    FaultCode.HIGH_LATENCY: make_injector(
        "decision", lambda output: replace(output, time_s=output.time_s - 0.1)
    ),
    FaultCode.LAUNCH_OFFSET: override_mission(launch_enu_m=np.array([3.0, 0, 0])),
    FaultCode.OUTSIDE_GEOFENCE: override_mission(goal_enu_m=np.array([0, 300, 5.0])),
    FaultCode.NEIGHBOR_TOO_CLOSE: make_injector(
        "decision", override_fields(neighbors_flu_m=np.array([[0.6, 0, 1]]))
    ),
    FaultCode.NO_GLOBAL_ORIGIN: make_injector("estimate", override_fields(origin_deg=None)),
    FaultCode.HEADING_MISMATCH: make_injector(
        "estimate", lambda estimate: replace(estimate, yaw_rad=estimate.yaw_rad + 1.5)
    ),
}
EXPECTED_HINTS = {
    FaultCode.WRONG_SYSTEM_ID: "MAV_SYS_ID to 1",
    FaultCode.OUTSIDE_GEOFENCE: "the goal .* is outside safety.fence_north_m",
}


@pytest.mark.slow
@pytest.mark.parametrize("code", ARMING_FAULTS)
def test_pilot_blocks_arming_and_reports_fault(code):
    harness = ClosedLoopHarness(tracked=code is FaultCode.HEADING_MISMATCH)
    ARMING_FAULTS[code](harness.drone)
    for _ in range(14):
        harness.run_for(1, OperatorCommand.TAKE_OFF)
        assert not harness.drone.autopilot.armed
    fault = harness.drone.pilot.fault
    assert (fault.cause or fault).code is code
    assert re.search(EXPECTED_HINTS.get(code, ""), harness.drone.pilot.status.reason)


def test_false_positive_below_ground_does_not_block_arming():
    harness = ClosedLoopHarness()
    underground = override_fields(neighbors_flu_m=np.array([[1.0, 0, -3]]))
    harness.drone.signal_faults["decision"] = underground
    harness.run_for(4, OperatorCommand.TAKE_OFF)
    assert harness.drone.pilot.state is FlightState.CLIMBING


def test_site_frame_aligns_origins_without_launch_positions():
    harness = ClosedLoopHarness(3)
    for drone in harness.drones:
        drone.pilot.mission = Mission()
    harness.run_for(12, OperatorCommand.TAKE_OFF)
    estimated = [drone.pilot.position_enu_m for drone in harness.drones]
    np.testing.assert_allclose(estimated, harness.backend.position_enu_m, atol=0.02)
    assert np.abs(harness.backend.position_enu_m[:, 2] - SiteSettings().take_off_m).max() < 0.2


def test_pilot_resumes_if_policy_recovers_before_timeout(flocking_harness):
    drone = flocking_harness.drone
    drone.signal_faults["decision"] = drop_signal
    flocking_harness.run_for(1.5)
    hold_position = get_position(flocking_harness)
    flocking_harness.run_for(1.5)
    assert (
        drone.pilot.fault and np.linalg.norm(get_position(flocking_harness) - hold_position) < 0.3
    )
    drone.signal_faults.clear()
    flocking_harness.run_for(1.5)
    assert not drone.pilot.fault and drone.output.velocity_enu_m_s[0] > 0.9


def test_recurring_fault_triggers_landing(flocking_harness):
    count = itertools.count()
    flocking_harness.drone.signal_faults["decision"] = lambda output: (
        output if next(count) % 20 > 1 else None
    )
    flocking_harness.run_for(80)
    assert (
        flocking_harness.drone.pilot.state is FlightState.LANDED
        and flocking_harness.drone.pilot.fault.code is FaultCode.STALE_OUTPUT
    )


@pytest.mark.slow
def test_landing_completes_despite_false_positive_below(flocking_harness):
    flocking_harness.drone.signal_faults["decision"] = override_fields(
        neighbors_flu_m=np.array([[0, 0, -1.2]])
    )
    heights = []
    for _ in range(75):
        flocking_harness.run_for(1, OperatorCommand.LAND)
        heights.append(get_position(flocking_harness)[2])
    assert (
        max(heights) < heights[0] + 0.4 and flocking_harness.drone.pilot.state is FlightState.LANDED
    )


def test_climb_resumes_after_hold_and_stops_below_neighbor():
    harness = ClosedLoopHarness()
    while harness.drone.pilot.state is not FlightState.CLIMBING:
        harness.step(OperatorCommand.TAKE_OFF)
    harness.run_for(1, OperatorCommand.HOLD)
    harness.run_for(2, OperatorCommand.FLOCK)
    assert (
        harness.drone.pilot.state is FlightState.CLIMBING
        and np.abs(get_position(harness)[:2]).max() < 0.5
    )
    harness.drone.signal_faults["decision"] = override_fields(
        neighbors_flu_m=np.array([[0, 0, 1.3]])
    )
    harness.run_for(1)
    assert harness.drone.output.velocity_enu_m_s[2] == 0


def test_pilot_disarms_if_canceled_during_arming():
    harness = ClosedLoopHarness()
    while not harness.drone.autopilot.armed:
        harness.step(OperatorCommand.TAKE_OFF)
    harness.drone.signal_faults["status"] = drop_signal
    harness.run_for(0.3, OperatorCommand.LAND)
    harness.drone.signal_faults.clear()
    harness.run_for(2)
    assert harness.drone.pilot.state is FlightState.LANDED and not harness.drone.autopilot.armed


def test_altitude_drift_from_mocap_triggers_fault():
    harness = start_flocking(ClosedLoopHarness(tracked=True))
    harness.drone.signal_faults["estimate"] = lambda e: replace(
        e, position_enu_m=e.position_enu_m + (0, 0, 2)
    )
    harness.run_for(0.1)
    assert harness.drone.pilot.fault.code is FaultCode.ESTIMATOR_DRIFT


def test_landing_uses_mocap_neighbors_during_image_quality_fault():
    harness = start_flocking(ClosedLoopHarness(tracked=True))
    below_m, distances_m = get_position(harness) + (0.2, 0, -2), []
    harness.drone.signal_faults["decision"] = override_fields(quality_fault="too dark")
    harness.drone.signal_faults["label"] = lambda label: (
        *label[:2],
        (below_m - get_position(harness))[None] @ harness.backend.attitude[0],
    )
    for _ in range(150):
        harness.run_for(0.2)
        distances_m.append(np.linalg.norm(below_m - get_position(harness)))
    assert harness.drone.pilot.state is FlightState.LANDED and min(distances_m) > 1.5


def test_small_estimator_reset_preserves_position(flocking_harness):
    flocking_harness.drone.autopilot.reset_estimate(np.array([0.5, -0.4, 0.3]))
    flocking_harness.run_for(1)
    assert not flocking_harness.drone.pilot.fault
    np.testing.assert_allclose(
        flocking_harness.drone.pilot.position_enu_m, get_position(flocking_harness), atol=0.1
    )


def test_pilot_executes_hold_resume_and_goal_commands(flocking_harness):
    pilot = flocking_harness.drone.pilot
    flocking_harness.run_for(2, OperatorCommand.HOLD)
    hold_position = get_position(flocking_harness)
    flocking_harness.run_for(20)
    assert (
        pilot.state is FlightState.HOLDING
        and np.linalg.norm(get_position(flocking_harness) - hold_position) < 0.3
    )
    with pytest.raises(SightflockError, match="floor"):
        pilot.set_goal(np.array([0, 5, 0.2]))
    pilot.set_goal(np.array([0, 5, 3.0]))
    flocking_harness.run_for(20, OperatorCommand.FLOCK)
    assert np.linalg.norm(get_position(flocking_harness) - (0, 5, 3)) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("direction", [*np.eye(3), *-np.eye(3)])
def test_geofence_constrains_divergent_policy(direction):
    safety = SafetySettings(fence_east_m=(-6, 6), fence_north_m=(-6, 6), ceiling_m=9)
    harness = start_flocking(
        ClosedLoopHarness(settings=Settings(safety=safety), goal_offset_enu_m=(0, 0, 0))
    )
    harness.drone.signal_faults["decision"] = lambda s: replace(
        s, velocity_flu_m_s=50 * direction @ s.attitude
    )
    offsets = []
    for _ in range(300):
        harness.step()
        offsets.append(np.abs(get_position(harness) - (0, 0, 5)) @ np.abs(direction))
    bound = 4 if direction[2] else 6
    assert bound - 0.6 < max(offsets) < bound + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("can_override", [True, False])
def test_expert_overrides_colliding_policy(can_override):
    harness = start_flocking(ClosedLoopHarness(5, 3, tracked=can_override))
    for drone in harness.drones:
        drone.signal_faults["decision"] = lambda output: replace(
            output,
            velocity_flu_m_s=0.3 * output.neighbors_flu_m.mean(axis=0),
            neighbors_flu_m=np.tile([0, 0, 3.0], (4, 1)),  # With fewer, the pilot would hold.
        )
    harness.run_for(25)
    assert (harness.closest_m > 1) == can_override


def test_manual_takeover_releases_control_permanently(flocking_harness):
    drone = flocking_harness.drone
    drone.autopilot.trigger_rc_override()
    flocking_harness.run_for(0.1)
    drone.autopilot.intended_mode = Mode.OFFBOARD
    for command in OperatorCommand:
        flocking_harness.run_for(0.5, command)
        assert drone.pilot.state is FlightState.RELEASED and not drone.output.heartbeat


def test_status_timeout_triggers_px4_failsafe(flocking_harness):
    flocking_harness.drone.signal_faults["status"] = drop_signal
    flocking_harness.run_for(20)
    assert (
        flocking_harness.drone.pilot.fault.code is FaultCode.NO_STATUS
        and not flocking_harness.drone.autopilot.armed
    )


def test_shutdown_zeroes_velocity_and_requests_landing(flocking_harness):
    output = flocking_harness.drone.pilot.shut_down()
    assert output.request is Request.LAND and not output.velocity_enu_m_s.any()
    assert ClosedLoopHarness().drone.pilot.shut_down().request is None
