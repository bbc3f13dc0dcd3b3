"""The in-process simulator and the pilot turn the same inputs into the same setpoints."""

import numpy as np
import pytest

from sightflock.flocking.control_laws import CONTROL_LAWS, drop_empty_slots
from sightflock.pilot.inputs import PilotInputs
from sightflock.pilot.operator_commands import FlightState, Mission, select_start_command
from sightflock.pilot.state_machine import FlightStateMachine
from sightflock.pilot.vehicle import (
    AutopilotStatus,
    BatteryReading,
    Mode,
    PositionEstimate,
    StampedPolicyOutput,
)
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.sim.batch import loop
from sightflock.sim.dynamics import STEP_S, Quadrotors
from sightflock.sim.scenario.definition import load_scenario, sample_spawn

SEED, DRONE_COUNT, DURATION_S = 5, 4, 16
# No latency, so that the dynamics receive each setpoint in the step that computed it.
SETTINGS = Settings(
    camera={"latency_s": 0},
    safety={"fence_east_m": (-20, 50), "floor_m": 3.0, "fault_hold_s": 3.05},
    site={"origin_deg": (0, 0)},
)
# The policy steps with an image-quality fault, by drone. Drones 2 and 3 abort.
FAULT_TICKS = {0: {*range(20, 38), 80}, 1: {50, 55, 61}, 2: range(100, 200), 3: range(5, 99, 12)}


class NoisyFaultyController:
    """The expert with a velocity that jumps, and scripted image-quality faults."""

    def __init__(self, control_law):
        self._controller = loop.GroundTruthController(CONTROL_LAWS[control_law], SETTINGS)
        self._rng, self.steps = np.random.default_rng(SEED), []

    def compute_output(self, snapshot):
        output = self._controller.compute_output(snapshot)
        output = loop.BatchPolicyOutput(
            output.velocity_flu_m_s + self._rng.normal(0, 0.8, (1, DRONE_COUNT, 3)),
            output.neighbors_flu_m,
            output.obstacles_flu_m,
            {(0, drone): "dark" for drone, ticks in FAULT_TICKS.items() if snapshot.tick in ticks},
            needs_parallax=True,
        )
        self.steps.append((snapshot.position_enu_m[0].copy(), snapshot.attitude[0], output))
        return output


def step_pilot(pilot, time_s, position_m, output):
    inputs, is_armed = pilot.inputs, pilot.state is not FlightState.WAITING
    inputs.status = AutopilotStatus(time_s, is_armed, Mode.OFFBOARD, True, False, inputs.drone + 1)
    inputs.add_battery_reading(BatteryReading(time_s, 1.0))
    inputs.estimate = PositionEstimate(time_s, position_m, 0, True, (0, 0), np.zeros(3), 0)
    inputs.policy.add_output(StampedPolicyOutput(time_s, *output), time_s)
    return pilot.step(time_s).velocity_enu_m_s


def create_hovering_pilot(drone, scenario, safety_filter):
    """Take a pilot through takeoff, so that it hovers at its start just before time zero."""
    spawn = sample_spawn(scenario, SETTINGS, SEED)
    start_m, goal_m = spawn.position_enu_m[drone], spawn.goals_enu_m[drone]
    mission = Mission(None, start_m, None if scenario.leader else goal_m, scenario.leader)
    inputs = PilotInputs(drone, SETTINGS)
    pilot = FlightStateMachine(inputs, mission, SETTINGS, safety_filter=safety_filter)
    for tick in range(-200, 0):
        if pilot.state is not FlightState.GATHERED and (c := select_start_command([pilot.state])):
            pilot.submit_command(c)
        on_ground = pilot.state in (FlightState.WAITING, FlightState.ARMING)
        empty_output = np.eye(3), np.zeros(3), np.empty((0, 3))
        step_pilot(pilot, tick * POLICY_PERIOD_S, start_m * (1, 1, not on_ground), empty_output)
    assert pilot.state is FlightState.GATHERED
    # The simulator has no history before time zero from which to estimate velocities.
    inputs.policy.predictor.reset()
    pilot._pipeline._positions.clear()
    pilot.submit_command(select_start_command([pilot.state]))
    return pilot


@pytest.mark.parametrize(
    ("scenario_name", "control_law"),
    [("migrate", "expert"), ("forest", "expert"), ("circle", "expert"), ("migrate", "reynolds")],
)
def test_simulator_and_pilot_produce_equal_setpoints(monkeypatch, scenario_name, control_law):
    setpoints, step_dynamics = [], Quadrotors.step

    def record_setpoint(quadrotors, setpoint_m_s):
        setpoints.append(setpoint_m_s[0])
        step_dynamics(quadrotors, setpoint_m_s)

    monkeypatch.setattr(Quadrotors, "step", record_setpoint)
    scenario = load_scenario(scenario_name, DRONE_COUNT, DURATION_S)
    controller = NoisyFaultyController(control_law)
    safety_filter = CONTROL_LAWS[control_law].safety_filter
    [flight] = loop.simulate_flights(
        controller, scenario, SETTINGS, [SEED], safety_filter=safety_filter
    )
    substep_count = round(POLICY_PERIOD_S / STEP_S)
    expected_m_s = np.array(setpoints[substep_count - 1 :: substep_count])

    step_counts = []
    for drone in range(DRONE_COUNT):
        pilot, actual_m_s = create_hovering_pilot(drone, scenario, safety_filter), []
        for tick, (position_m, attitude, output) in enumerate(controller.steps):
            obstacles_m = output.obstacles_flu_m
            parts = (
                attitude[drone],
                output.velocity_flu_m_s[0, drone],
                drop_empty_slots(output.neighbors_flu_m[0, drone]),
                np.empty((0, 3))
                if obstacles_m is None
                else drop_empty_slots(obstacles_m[0, drone]),
                output.image_faults.get((0, drone)),
            )
            setpoint_m_s = step_pilot(pilot, tick * POLICY_PERIOD_S, position_m[drone], parts)
            if pilot.state is not FlightState.FLOCKING:  # Only the pilot can land.
                break
            actual_m_s.append(setpoint_m_s)
        step_counts.append(len(actual_m_s))
        np.testing.assert_allclose(actual_m_s, expected_m_s[: len(actual_m_s), drone], atol=1e-6)

    assert step_counts == [161, 161, 131, 63]
    assert [reason.split()[1] for reason in flight.abort_reasons] == ["3", "2"]


class BlindedController:
    def compute_output(self, snapshot):
        neighbors_m = np.full((1, 1, 1, 3), np.nan)
        return loop.BatchPolicyOutput(np.ones((1, 1, 3)), neighbors_m, None, {(0, 0): "dark"})


def test_simulator_holds_aborted_drone_to_end():
    settings = Settings(weather={"wind_m_s": 0, "gust_m_s": 0})
    scenario = load_scenario("migrate", 1, 20)
    [flight] = loop.simulate_flights(BlindedController(), scenario, settings, [SEED])
    assert flight.abort_reasons == ("drone 0 would have landed: dark",)
    assert np.ptp(flight.position_enu_m, axis=0).max() < 0.005
