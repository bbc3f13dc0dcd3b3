"""Supervision of a camera's `v4l2_camera` process, which does not exit when its device fails."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sightflock.settings import RigCamera
from sightflock.utils.errors import SightflockError

RESTART_TIMEOUT_S = 10.0  # Also the time that a driver has to start.
_MIN_RESPAWN_GAP_S = 1.0  # The launch respawns a process after 2 s.
_CONTROL_TIMEOUT_S, _CONTROL_RETRY_S = 1.0, 5.0


def find_driver_pid(namespace: str) -> int | None:
    """Return the process in the ROS `namespace` that the same launch started as this one."""
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # The process has exited.
            parent_pid = int((directory / "stat").read_bytes().rpartition(b")")[2].split()[1])
            if parent_pid == os.getppid():
                arguments = (directory / "cmdline").read_bytes().split(b"\0")
                if f"__ns:={namespace}".encode() in arguments:
                    return int(directory.name)
    return None


def apply_controls(device: str, controls: Mapping[str, int]) -> str:
    """Set `controls` in order, and return the first failure or an empty string.

    The driver ignores an unknown control. It also applies its parameters in no fixed order, and
    skips an exposure time while automatic exposure is still enabled.
    """
    for name, value in controls.items():
        command = ["v4l2-ctl", "--device", device, "--set-ctrl", f"{name}={value:d}"]
        try:
            result = subprocess.run(command, capture_output=True, timeout=_CONTROL_TIMEOUT_S)
        except OSError as error:
            return f"cannot run v4l2-ctl ({error.strerror}): install v4l-utils"
        except subprocess.TimeoutExpired:
            return f"setting control {name} on {device} timed out: check the cable"
        if result.returncode:
            cause = " ".join(result.stderr.decode(errors="replace").split())
            hint = f"compare its controls in rig.cameras with 'v4l2-ctl -d {device} -l'"
            return f"cannot set control {name} to {value:d} ({cause}): {hint}"
    return ""


class DriverMonitor:
    """Terminates a driver that publishes no images, so that the launch respawns it.

    All times are monotonic.
    """

    def __init__(self, camera: RigCamera, namespace: str, now_s: float) -> None:
        self._device, self._controls = camera.device or "", camera.controls
        self._namespace = namespace
        self._image_s = self._controls_s = float("-inf")
        self._restart_due_s = now_s + RESTART_TIMEOUT_S
        self._configured_pid: int | None = 0
        self._signaled_pid: int | None = None
        self._control_fault = self._restart_fault = ""

    def record_image(self, now_s: float) -> None:
        """Apply the controls once per driver process; raise while they are not in effect."""
        is_after_gap = now_s - self._image_s > _MIN_RESPAWN_GAP_S
        self._image_s, self._restart_due_s = now_s, now_s + RESTART_TIMEOUT_S
        self._restart_fault = ""
        should_apply = bool(self._control_fault) and now_s - self._controls_s > _CONTROL_RETRY_S
        if self._controls and is_after_gap:
            pid = find_driver_pid(self._namespace)
            should_apply, self._configured_pid = should_apply or pid != self._configured_pid, pid
        if should_apply:
            self._control_fault = apply_controls(self._device, self._controls)
            self._controls_s = now_s
        if self._control_fault:
            raise SightflockError(self._control_fault)

    def check_driver(self, now_s: float) -> str:
        """Restart the driver if it has timed out, and return its fault or an empty string."""
        if now_s - self._image_s <= _MIN_RESPAWN_GAP_S:
            return ""
        if not Path(self._device).exists():
            return f"{self._device} does not exist: check the cable, and its device in rig.cameras"
        if now_s >= self._restart_due_s and (pid := find_driver_pid(self._namespace)):
            # A driver that is blocked on its device does not finish its shutdown.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL if pid == self._signaled_pid else signal.SIGTERM)
            self._signaled_pid, self._restart_due_s = pid, now_s + RESTART_TIMEOUT_S
            hint = "see the driver's log, and check the USB bandwidth"
            self._restart_fault = f"no images from {self._device}, restarting its driver: {hint}"
        return self._restart_fault
