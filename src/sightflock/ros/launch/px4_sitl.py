"""The processes and the startup script of PX4 SITL in Gazebo. None of them serves the network."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from sightflock.gazebo.install import find_gazebo
from sightflock.gazebo.world import WORLD_NAME, format_model_name
from sightflock.ros.launch import xrce_agent
from sightflock.ros.launch.processes import Program
from sightflock.utils.errors import SightflockError
from sightflock.utils.paths import parse_path

_STOCK_SCRIPT = "etc/init.d-posix/rcS"
_TERMINAL_LINK = "agent_tty"  # Relative, as PX4 truncates a device path to 31 characters.
# For a simulation without an RC link or a ground station. They are unsafe on a real drone.
SITL_PARAMETERS = {
    "NAV_DLL_ACT": 0,
    "COM_RC_IN_MODE": 4,
    "COM_RCL_EXCEPT": 4,
    "COM_OBL_RC_ACT": 4,
    "UXRCE_DDS_SYNCT": 0,  # Timestamps stay in simulated time.
    "UXRCE_DDS_PTCFG": 2,  # The agent uses the profile in network.xml.
    # PX4 v1.16 mirrors Gazebo's magnetometer: the heading is 6 degrees off, and varies with tilt.
    "SENS_EN_MAGSIM": 1,
    "EKF2_GPS_DELAY": 0,  # Gazebo's GNSS has no latency, and the default expects 110 ms.
}


def find_px4_build(directory: str) -> Path:
    """Return the SITL build directory of a PX4 checkout."""
    root = parse_path(directory or os.environ.get("PX4_DIR") or "~/PX4-Autopilot").absolute()
    if not shutil.which(xrce_agent.AGENT_PROGRAM):
        hint = "install the Micro XRCE-DDS agent 2.4, or choose the builtin autopilot"
        raise SightflockError(f"{xrce_agent.AGENT_PROGRAM} is not on the PATH: {hint}")
    for build in (root / "build" / "px4_sitl_default", root):
        if (build / "bin" / "px4").is_file() and (build / _STOCK_SCRIPT).is_file():
            make_startup_script(build, {})  # Rejects an unsupported script before any output.
            return build
    hint = "run 'make px4_sitl' in a PX4 checkout and set PX4_DIR, or choose the builtin autopilot"
    raise SightflockError(f"{root} has no PX4 SITL build: {hint}")


def make_startup_script(build: Path, parameters: Mapping[str, float]) -> str:
    """Return PX4's script without its network links, and with a serial link to the agent.

    Its MAVLink instances bind every interface, and would accept commands from any host.
    """
    script = (path := build / _STOCK_SCRIPT).read_text(errors="replace")
    for command in ("uxrce_dds_client start", ". px4-rc.mavlink"):
        script, count = re.subn(rf"(?m)^{re.escape(command)}\b.*$", "", script)
        if not count:
            hint = "build PX4 v1.16 with its stock startup script"
            raise SightflockError(f"{path} has no line '{command}' to replace: {hint}")
    # Set again, as the airframe file overrides a value that equaled the default.
    lines = [f"param set {name} {value}" for name, value in parameters.items()]
    lines.append(f"uxrce_dds_client start -t serial -d {_TERMINAL_LINK} $uxrce_dds_ns")
    return "\n".join([script, *lines, ""])


def make_agent_program(drone: int, directory: Path) -> Program:
    """Return the agent for the PX4 instance whose working directory is `directory`."""
    link = str(directory / _TERMINAL_LINK)
    return Program(f"agent_{drone}", (sys.executable, "-m", xrce_agent.__name__, link))


def create_px4_programs(build: Path, drone_count: int, logs: Path) -> list[Program]:
    """Write each instance's directory under `logs`, and return an agent and a PX4 per drone."""
    script, programs = make_startup_script(build, SITL_PARAMETERS), []
    common = {f"PX4_PARAM_{name}": str(value) for name, value in SITL_PARAMETERS.items()}
    common |= {"PX4_GZ_STANDALONE": "1", "PX4_SYS_AUTOSTART": "4001", "PX4_GZ_WORLD": WORLD_NAME}
    common["PATH"] = find_gazebo().environment.get("PATH", os.environ.get("PATH", ""))  # For `gz`.
    for drone in range(drone_count):
        directory = logs / f"px4_{drone}"
        directory.mkdir()
        (directory / "startup.sh").write_text(script)
        options = ("-d", "-i", str(drone), "-w", str(directory), "-s", "startup.sh", f"{build}/etc")
        environment = common | {"PX4_GZ_MODEL_NAME": format_model_name(drone)}
        programs.append(make_agent_program(drone, directory))
        programs.append(Program(f"px4_{drone}", (f"{build}/bin/px4", *options), environment))
    return programs
