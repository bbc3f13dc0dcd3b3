"""A `SimulatorBackend` that runs Gazebo in lockstep."""

import json
import math
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.random import Generator

from sightflock.gazebo.install import find_gazebo
from sightflock.gazebo.shaders import write_shadowless_resources
from sightflock.gazebo.world import BODY_HEIGHT_M, STEP_S, WORLD_FILE, format_model_name
from sightflock.geometry.cubemap import FACE_PX, FACES, STRIP_SHAPE
from sightflock.geometry.rotations import attitude_from_quaternion, to_body
from sightflock.pilot.state_machine import TICK_S
from sightflock.settings import CameraSettings
from sightflock.sim.sitl.backend import FIRST_TICK, TICKS_PER_IMAGE, Controls
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.children import wrap_with_parent_death_signal
from sightflock.utils.errors import SightflockError

_START_TIMEOUT_S, _RESPONSE_TIMEOUT_S = 120.0, 60.0
# Mesa's software renderer can loop forever in anisotropic filtering.
_MESA_EXTENSIONS = "-GL_EXT_texture_filter_anisotropic"
_ENVIRONMENT = {"GZ_IP": "127.0.0.1", "MESA_EXTENSION_OVERRIDE": _MESA_EXTENSIONS}
_TOUCHDOWN_M = 0.01
_IDLE_M_S = -0.5  # Holds a landed drone down: the velocity controller has no idle state.


class Gazebo:
    """Runs the world in `directory`. Its processes exit on `close`, or with this process."""

    def __init__(
        self, directory: Path, drones: int, camera: CameraSettings, rng: Generator, *, window: bool
    ) -> None:
        installation = find_gazebo()
        self._environment = os.environ | installation.environment | _ENVIRONMENT
        self._directory, self._camera, self._rng = directory, camera, rng
        self._noise = rng.standard_normal(2 * math.prod(STRIP_SHAPE), np.float32)
        self._noise_starts = np.zeros(1, int)
        self._stack = ExitStack()
        self._log = self._stack.enter_context((directory / "gazebo.log").open("wb"))
        self.tick, self._process_ids = 0, list[int]()
        try:
            resources = Path(self._stack.enter_context(TemporaryDirectory(prefix="sightflock-")))
            installed = installation.rendering_resources
            self._environment |= write_shadowless_resources(installed, resources)
            if not self._environment.get("DISPLAY"):
                self._start_display(window)
            models = [format_model_name(drone) for drone in range(drones)]
            python, bridge = str(installation.python), Path(__file__).with_name("bridge")
            server, transport = ([python, str(bridge / name)] for name in ("server.py", "relay.py"))
            self._server = self._connect_process(server, WORLD_FILE, *models)
            self._transport = self._connect_process(transport, ",".join(models), ",".join(FACES))
            if window:
                self._start_process("gz", "sim", "-g", "--render-engine", "ogre")
            self._wait_for_cameras()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stack.close()

    @property
    def cpu_s(self) -> float:
        """The cumulative user and system CPU time of the child processes."""
        stats = (Path(f"/proc/{pid}/stat").read_text() for pid in self._process_ids)
        ticks = sum(int(part) for stat in stats for part in stat.rpartition(")")[2].split()[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")

    def _start_process(self, *command: str, fd: int | None = None) -> None:
        graceful = command[0] == "Xvfb"  # Xvfb must remove its socket; Gazebo can hang on SIGTERM.
        child = subprocess.Popen(
            wrap_with_parent_death_signal(command, "TERM" if graceful else "KILL"),
            cwd=self._directory,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[] if fd is None else [fd],
        )
        self._process_ids.append(child.pid)
        self._stack.callback(child.wait)
        self._stack.callback(child.terminate if graceful else child.kill)

    def _start_display(self, window: bool) -> None:
        """Start Xvfb, since the ogre engine needs an X server even when headless."""
        if window:
            raise SightflockError(
                "DISPLAY is not set, so Gazebo cannot open a window: omit --window"
            )
        if not shutil.which("Xvfb", path=self._environment["PATH"]):
            raise SightflockError("Gazebo needs Xvfb to run without a display: install xvfb")
        number = self._connect_process(["Xvfb", "-nolisten", "tcp", "-displayfd"]).readline()
        self._environment["DISPLAY"] = f":{int(number or self._raise_error('Xvfb did not start'))}"

    def _connect_process(self, command: list[str], *suffix: str) -> Any:
        """Run `command`, a socket's descriptor and `suffix`; return the socket's parent end."""
        parent_end, child_end = socket.socketpair()
        with parent_end, child_end:
            self._start_process(*command, str(child_end.fileno()), *suffix, fd=child_end.fileno())
            parent_end.settimeout(_RESPONSE_TIMEOUT_S)
            return self._stack.enter_context(parent_end.makefile("rwb", buffering=1 << 16))

    def _raise_error(self, message: str) -> Any:
        raise SightflockError(f"{message}: see {self._directory / 'gazebo.log'}")

    def _send_request(self, bridge: Any, **request: Any) -> Any:
        try:
            bridge.write(json.dumps(request).encode() + b"\n")
            bridge.flush()
            return json.loads(bridge.readline())
        except (OSError, ValueError):
            self._raise_error("Gazebo stopped responding")

    def _wait_for_cameras(self) -> None:
        """Step until images arrive: rendering starts asynchronously, and only once subscribed."""
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        self._advance_ticks(FIRST_TICK)
        while not self._read_images(timeout_s=1.0):
            if time.monotonic() > deadline_s:
                self._raise_error(f"Gazebo sent no image in {_START_TIMEOUT_S:g} s (no OpenGL?)")
            self._advance_ticks(TICKS_PER_IMAGE)

    def _advance_ticks(self, ticks: int) -> None:
        self.tick += ticks
        step = math.ceil(round(self.tick * TICK_S / STEP_S, 6))
        states = np.array(self._send_request(self._server, to_step=step))
        self.position_enu_m: Floats = states[:, :3] - (0, 0, BODY_HEIGHT_M)
        self.position_enu_m[self.position_enu_m[:, 2] < _TOUCHDOWN_M, 2] = 0
        self.velocity_enu_m_s: Floats = states[:, 3:6]
        self.attitude: Floats = np.array([attitude_from_quaternion(q) for q in states[:, 6:]])

    def step(self, controls: Controls | None) -> None:
        if controls:
            desired_m_s = controls.velocity_enu_m_s.copy()
            landed = (self.position_enu_m[:, 2] == 0) & (desired_m_s[:, 2] <= 0)
            desired_m_s[landed] = 0, 0, _IDLE_M_S
            body_m_s = to_body(self.attitude, desired_m_s[:, None])[:, 0]
            commands = np.c_[controls.powered, body_m_s, controls.yaw_rate_rad_s]
            self._send_request(self._transport, commands=commands.tolist())
        self._advance_ticks(1)

    def _read_images(self, timeout_s: float) -> bytes:
        size = self._send_request(self._transport, time_s=self.tick * TICK_S, timeout_s=timeout_s)
        return bytes(self._transport.read(size))

    def capture_strips(self) -> Pixels:
        if not (data := self._read_images(_RESPONSE_TIMEOUT_S / 2)):
            self._raise_error(f"a Gazebo camera timed out after {_RESPONSE_TIMEOUT_S / 2:g} s")
        faces = np.frombuffer(data, np.uint8).reshape(-1, len(FACES), FACE_PX, FACE_PX)
        levels = faces.swapaxes(1, 2).reshape(len(faces), -1) * np.float32(self._camera.exposure)
        # Gazebo's noise model would cost one render pass per camera. A repeated offset would make a
        # motionless camera look frozen.
        size = levels.shape[1]
        self._noise_starts = (self._noise_starts + self._rng.integers(1, size, len(levels))) % size
        for strip, start in zip(levels, self._noise_starts, strict=True):
            noise = self._noise[start : start + size]
            strip += np.float32(self._camera.noise_levels) * noise + np.float32(0.5)
        return np.asarray(levels.clip(0, 255), np.uint8).reshape(-1, *STRIP_SHAPE)
