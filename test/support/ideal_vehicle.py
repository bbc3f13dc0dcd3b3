"""One pilot on a vehicle that tracks its setpoint exactly."""

import numpy as np

from sightflock.pilot.inputs import PilotInputs
from sightflock.pilot.operator_commands import (
    FlightState,
    Mission,
    select_start_command,
)
from sightflock.pilot.state_machine import TICK_S, FlightStateMachine
from sightflock.pilot.vehicle import (
    AutopilotStatus,
    BatteryReading,
    Mode,
    PositionEstimate,
    StampedPolicyOutput,
)
from sightflock.settings import Settings

SETTINGS = Settings(site={"origin_deg": (0, 0)})


class IdealVehicle:
    """Starts flocking above its launch position, toward `goal_m`."""

    def __init__(self, goal_m=None, safety_filter=True):
        inputs, mission = PilotInputs(0, SETTINGS), Mission(goal_enu_m=goal_m)
        self.pilot = FlightStateMachine(inputs, mission, SETTINGS, safety_filter=safety_filter)
        self.time_s, self.position_m, self.velocity_m_s = 0.0, np.zeros(3), np.zeros(3)
        self.neighbors_m, self.quality_fault = np.empty((0, 3)), None
        self.obstacles_m, self.tracks = np.empty((0, 3)), None
        self.has_output = self.has_position = True
        while self.pilot.state is not FlightState.FLOCKING:
            self.run_for(TICK_S, select_start_command([self.pilot.state]))

    def run_for(self, duration_s, command=None, neighbor_m_s=(0, 0, 0)):
        pilot, inputs = self.pilot, self.pilot.inputs
        if command:
            pilot.submit_command(command)
        for _ in range(round(duration_s / TICK_S)):
            self.time_s = now_s = self.time_s + TICK_S
            is_armed = pilot.state is not FlightState.WAITING
            inputs.status = AutopilotStatus(now_s, is_armed, Mode.OFFBOARD, True, False, 1)
            inputs.add_battery_reading(BatteryReading(now_s, 1.0))
            frame = (0, 0), np.zeros(3), 0
            inputs.estimate = PositionEstimate(now_s, self.position_m, 0, self.has_position, *frame)
            if self.has_output:
                vectors = (
                    np.zeros(3),
                    self.neighbors_m - self.position_m,
                    self.obstacles_m - self.position_m,
                )
                output = StampedPolicyOutput(
                    now_s, np.eye(3), *vectors, self.quality_fault, self.tracks
                )
                inputs.policy.add_output(output, now_s)
            if (setpoint_m_s := pilot.step(now_s).velocity_enu_m_s) is not None:
                self.velocity_m_s = setpoint_m_s
            self.position_m = self.position_m + self.velocity_m_s * TICK_S
            self.neighbors_m = self.neighbors_m + np.multiply(neighbor_m_s, TICK_S)
