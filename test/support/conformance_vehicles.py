"""The two autopilots of the conformance suite, each with a simulated airframe.

Both talk over PX4's ROS topics, and expose `now_s`, the true `position_enu_m` and `attitude`.
"""

import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np

from sightflock.geometry.frames import convert_heading, swap_enu_ned
from sightflock.geometry.rotations import attitude_from_degrees
from sightflock.ros.launch import px4_sitl
from sightflock.settings import Settings
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.scenario.definition import Scenario
from sightflock.sim.scenario.launch_positions import create_launch_layout
from sightflock.sim.sitl.backend import BuiltinBackend
from sightflock.sim.sitl.session import SitlSession
from sightflock.utils.children import wrap_with_parent_death_signal

MOCAP_PARAMETER_FILE = Path(__file__).parents[2] / "config" / "px4" / "mocap.params"
SIH_AIRFRAME = "10040"
SHELL_SOCKET = "/tmp/px4-sock-0"
STEP_S, GROUND_TRUTH_TIMEOUT_S = 0.03, 30
GROUND_TRUTH_PATTERN = re.compile(
    r"timestamp: (\d+).*?\bx: (\S+)\s+y: (\S+)\s+z: (\S+).*?\bheading: (\S+)", re.DOTALL
)


class MockVehicle:
    def __init__(self, node):
        from sightflock.ros.sim.px4_endpoint import Px4Endpoint

        layout = create_launch_layout(Scenario(drones=1), Settings(), 0)
        backend = BuiltinBackend(layout, generate_field(), Settings())
        self._session = SitlSession(backend, layout, duration_s=0)
        [self._autopilot] = self._session.autopilots
        self._endpoint = Px4Endpoint(node, "", self._autopilot)

    def step(self):
        self._session.step()
        backend, self.now_s = self._session.backend, self._session.now_s
        self.position_enu_m, self.attitude = backend.position_enu_m[0], backend.attitude[0]
        velocity_enu_m_s = backend.velocity_enu_m_s[0]
        self._endpoint.publish_state(
            self.now_s, self.position_enu_m, velocity_enu_m_s, self.attitude
        )

    def drain_battery(self, endurance_s, min_charge):
        battery = self._autopilot.battery
        battery.endurance_s, battery.min_charge = endurance_s, min_charge


def read_parameter_file(path):
    rows = (line.split() for line in path.read_text().splitlines() if not line.startswith("#"))
    return {name: value for _, _, name, value, _ in rows}


class Px4Vehicle:
    """PX4 SITL with its SIH simulator, in lockstep with the caller. `stack` ends its processes."""

    def __init__(self, directory, stack, indoors):
        self._build, self._stack = px4_sitl.find_px4_build(""), stack
        parameters = px4_sitl.SITL_PARAMETERS | {"COM_LOW_BAT_ACT": 2}
        parameters |= read_parameter_file(MOCAP_PARAMETER_FILE) if indoors else {}
        script = px4_sitl.make_startup_script(self._build, parameters)
        # The file proves that this process owns `SHELL_SOCKET`, and is ready for clients.
        self._started_file = directory / "started"
        (directory / "startup.sh").write_text(f"touch {self._started_file.name}\n{script}")
        environment = {f"PX4_PARAM_{name}": str(value) for name, value in parameters.items()}
        environment |= {"PX4_SYS_AUTOSTART": SIH_AIRFRAME, "PX4_SIMULATOR": "sihsim"}
        log = stack.enter_context((directory / "px4.log").open("w"))
        self._start_process(px4_sitl.make_agent_program(0, directory).command, stdout=log)
        options = "-d", "-w", directory, "-s", "startup.sh", self._build / "etc"
        command = [self._build / "bin" / "px4", *options]
        self._px4 = self._start_process(command, env=os.environ | environment, stdout=log)

    def _start_process(self, command, **options):
        command = wrap_with_parent_death_signal([str(part) for part in command], "KILL")
        process = subprocess.Popen(command, stderr=subprocess.STDOUT, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def _run_command(self, command):
        """Return the output of a PX4 shell command. PX4's own clients start too slowly."""
        self._px4.send_signal(signal.SIGCONT)
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(GROUND_TRUTH_TIMEOUT_S)
            client.connect(SHELL_SOCKET)
            client.sendall(command.encode() + b"\0")  # The last byte means "not a terminal".
            output = b"".join(iter(lambda: client.recv(1 << 16), b""))
        self._px4.send_signal(signal.SIGSTOP)
        return output.decode(errors="replace")

    def step(self):
        """Run PX4 for about `STEP_S`, and pause it. Its clock stops while it is paused."""
        deadline_s, sample = time.monotonic() + GROUND_TRUTH_TIMEOUT_S, None
        while not sample:
            is_running = self._px4.poll() is None and time.monotonic() < deadline_s
            assert is_running, "PX4 did not start, or another one runs: see px4.log in tmp_path"
            self._px4.send_signal(signal.SIGCONT)
            time.sleep(STEP_S)
            if self._started_file.exists():  # PX4 does not export the ground truth over DDS.
                output = self._run_command("listener vehicle_local_position_groundtruth")
                sample = GROUND_TRUTH_PATTERN.search(output)
        stamp_us, *position_ned_m, heading_rad = map(float, sample.groups())
        self.now_s, self.position_enu_m = stamp_us * 1e-6, swap_enu_ned(np.array(position_ned_m))
        self.attitude = attitude_from_degrees(0, 0, np.degrees(convert_heading(heading_rad)))

    def drain_battery(self, endurance_s, min_charge):
        self._run_command(f"param set SIM_BAT_DRAIN {endurance_s}")
        self._run_command(f"param set SIM_BAT_MIN_PCT {100 * min_charge}")
