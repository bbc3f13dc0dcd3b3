"""Random events in any order never cause an unsafe pilot output."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sightflock.pilot.faults import Action, Fault, FaultCode
from sightflock.pilot.inputs import PilotInputs
from sightflock.pilot.operator_commands import FlightState, Mission, OperatorCommand
from sightflock.pilot.state_machine import TICK_S, FlightStateMachine
from sightflock.pilot.vehicle import (
    AutopilotStatus,
    BatteryReading,
    Mode,
    PositionEstimate,
    Request,
    StampedPolicyOutput,
)
from sightflock.settings import SafetySettings, Settings, SiteSettings

SETTINGS = Settings(
    site=SiteSettings(origin_deg=(0, 0)),
    safety=SafetySettings(
        fence_east_m=(-5, 5), fence_north_m=(-5, 5), ceiling_m=6, fault_hold_s=1.5
    ),
)
FAULTS = (
    "no status",
    "no position",
    "invalid",
    "blind",
    "nan",
    "publisher",
    "no requests",
    "reset",
)


def simulate_random_flight(seed):
    """Yield each step's command and output, with a vehicle that usually follows the output."""
    rng, inputs = np.random.default_rng(seed), PilotInputs(0, SETTINGS)
    pilot = FlightStateMachine(inputs, Mission(goal_enu_m=np.array([4.0, 0, 3])), SETTINGS)
    now_s, position, armed, mode, faults = 1.0, np.zeros(3), False, Mode.HOLD, set()
    fault_rate, sigma_m = 10 ** rng.uniform(-2.7, -1.3), rng.choice([2, 20])
    for _ in range(400):
        now_s += (step_s := rng.choice([TICK_S, rng.uniform(0.001, TICK_S)], p=[0.8, 0.2]))
        faults = {fault for fault in sorted(faults) if rng.random() > 0.05}
        faults |= {rng.choice(FAULTS)} if rng.random() < fault_rate else set()
        if rng.random() < fault_rate / 8:
            mode, armed = rng.choice(list(Mode)), rng.random() < 0.8
        if rng.random() < fault_rate and armed:
            position = rng.uniform((-7, -7, 0), 8)
        if "no status" not in faults:
            inputs.status = AutopilotStatus(now_s, armed, mode, True, False, 1)
            inputs.add_battery_reading(BatteryReading(now_s, 1.0))
        if "no position" not in faults:
            reset_offset = np.full(3, 9.0 * ("reset" in faults))
            inputs.estimate = PositionEstimate(
                now_s, position, 0, "invalid" not in faults, (0, 0), reset_offset, 0
            )
        if "blind" not in faults:
            neighbor_count = (
                rng.integers(4)
                if pilot.state not in (FlightState.WAITING, FlightState.ARMING)
                else 0
            )
            velocity = rng.normal(0, 10 ** rng.uniform(-1, 6), 3) + (
                np.nan if "nan" in faults else 0
            )
            neighbors = rng.normal(0, sigma_m, (neighbor_count, 3)) * rng.choice(
                [0, 1], p=[0.005, 0.995]
            )
            inputs.policy.add_output(
                StampedPolicyOutput(now_s, np.eye(3), velocity, neighbors), now_s
            )
        inputs.connection_faults = [Fault(FaultCode.COMPETING_PUBLISHER)] * ("publisher" in faults)
        command = rng.choice([None, *OperatorCommand], p=[0.785, 0.05, 0.05, 0.105, 0.006, 0.004])
        if command:
            pilot.submit_command(command)
        output = pilot.step(now_s)
        yield pilot, now_s, step_s, command, output
        if output.velocity_enu_m_s is not None:
            position = position + output.velocity_enu_m_s * step_s
        if output.request and "no requests" not in faults:
            armed = armed or output.request is Request.ARM
            mode = {Request.OFFBOARD: Mode.OFFBOARD, Request.LAND: Mode.LAND}.get(
                output.request, mode
            )


@pytest.mark.slow
@given(st.integers(0, 2**32))
def test_pilot_output_satisfies_safety_invariants(seed):
    takeoff_requested = released = False
    previous = np.zeros(3)
    for pilot, now_s, step_s, command, output in simulate_random_flight(seed):
        inputs, velocity = pilot.inputs, output.velocity_enu_m_s
        takeoff_requested = takeoff_requested or command is OperatorCommand.TAKE_OFF
        if released or not takeoff_requested:
            assert (output.heartbeat, velocity, output.request) == (False, None, None)
        released = released or pilot.state is FlightState.RELEASED
        assert output.request is not Request.DISARM or (
            pilot.state is FlightState.ARMING and not previous.any()
        )
        if output.request in (Request.ARM, Request.OFFBOARD):
            assert not inputs.status.armed and not inputs.list_faults(now_s)
        if velocity is None:
            continue
        assert inputs.status.armed and inputs.status.mode == Mode.OFFBOARD
        assert np.linalg.norm(velocity) <= SETTINGS.flocking.max_speed_m_s + 1e-9
        if released:  # PX4 keeps flying the last setpoint.
            assert not velocity.any()
            continue
        delta, position = velocity - previous, pilot.position_enu_m
        assert np.linalg.norm(delta) <= SETTINGS.safety.max_acceleration_m_s2 * step_s + 1e-9
        outward = np.sign(position) * (np.abs(position) > (5, 5, 6))
        if pilot.state is FlightState.LANDING:  # It must descend, whatever the estimated height.
            outward[2] = max(outward[2], 0)
        assert np.all((velocity * outward <= 1e-9) | (delta * outward < 0))
        is_faulty = any(f.code.action is not Action.NONE for f in inputs.list_faults(now_s))
        if is_faulty and not (pilot.state.is_descent or pilot.state is FlightState.LANDING):
            assert pilot.fault
        if inputs.get_estimate_fault(now_s) and pilot.state is not FlightState.LANDING:
            assert np.linalg.norm(velocity) < max(np.linalg.norm(previous), 1e-9)
        previous = velocity


@pytest.mark.slow
def test_random_events_cover_all_states_except_gathering():
    reached = {pilot.state for seed in range(25) for pilot, *_ in simulate_random_flight(seed)}
    assert set(FlightState) - reached == {FlightState.CLIMBED, FlightState.GATHERING}
