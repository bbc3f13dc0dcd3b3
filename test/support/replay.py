"""Runs the onboard code over a recorded flight: `replay.py IN.npz OUT.npy`."""

import sys

import numpy as np

from sightflock import OwnMotion
from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.cubemap import FACES, split_faces
from sightflock.pilot.inputs import PilotInputs
from sightflock.pilot.operator_commands import Mission, select_start_command
from sightflock.pilot.state_machine import FlightStateMachine
from sightflock.pilot.vehicle import (
    AutopilotStatus,
    BatteryReading,
    PositionEstimate,
    StampedPolicyOutput,
)
from sightflock.policy.loading import create_policy, load_policy_file
from sightflock.settings import Settings, SiteSettings


def replay_recording(recording):
    """Return the pilot's setpoint for each strip (NaN where it sent none), and its status."""
    settings = Settings(
        site=SiteSettings(origin_deg=(0, 0), take_off_m=float(recording["height_m"]))
    )
    stitcher, policy, inputs = (
        Stitcher(),
        create_policy(load_policy_file("sight"), settings, for_pilot=True),
        PilotInputs(0, settings),
    )
    pilot, commands = (
        FlightStateMachine(inputs, Mission(goal_enu_m=np.array([20, 0, 5.0])), settings),
        [],
    )
    columns = ("time_s", "strip", "position", "velocity", "attitude", "armed", "mode")
    rows = zip(*(recording[name] for name in columns), strict=True)
    for time_s, strip, position, velocity, attitude, armed, mode in rows:
        inputs.status = AutopilotStatus(time_s, armed, mode, True, False, 1)
        inputs.add_battery_reading(BatteryReading(time_s, 1.0))
        inputs.estimate = PositionEstimate(time_s, position, 0, True, (0, 0), np.zeros(3), 0)
        *_, (_, stitched) = map(stitcher.add_image, FACES, [time_s] * 6, split_faces(strip))
        decision = policy.step(stitched, OwnMotion(attitude, velocity, time_s))
        inputs.policy.add_output(
            StampedPolicyOutput(time_s, attitude, *vars(decision).values()), time_s
        )
        if command := select_start_command([pilot.state]):
            pilot.submit_command(command)
        setpoint = pilot.step(time_s).velocity_enu_m_s
        commands.append(np.full(3, np.nan) if setpoint is None else setpoint)
    return np.array(commands), pilot.status


if __name__ == "__main__":
    np.save(sys.argv[2], replay_recording(dict(np.load(sys.argv[1])))[0])
