"""Runs the XRCE-DDS agent on a virtual serial link, whose other end becomes the path `argv[1]`.

The agent's UDP and TCP transports bind every interface and authenticate nobody, so any host could
publish into the flight. A pseudo-terminal has no port, and only its owner can open it.
"""

import os
import subprocess
import sys
import threading
import tty
from pathlib import Path

from sightflock.utils.children import wrap_with_parent_death_signal

AGENT_PROGRAM = "MicroXRCEAgent"


def _open_terminal() -> tuple[int, str]:
    """Return a raw pseudo-terminal's master descriptor and its device."""
    master_fd, device_fd = os.openpty()  # `device_fd` stays open, so that a client may reconnect.
    tty.setraw(device_fd)
    os.fchmod(device_fd, 0o600)
    return master_fd, os.ttyname(device_fd)


def _relay_bytes(source_fd: int, target_fd: int) -> None:
    while data := os.read(source_fd, 1 << 16):
        while data:
            data = data[os.write(target_fd, data) :]


def run_agent(link: Path) -> int:
    """Run the agent until it exits, and return its exit status."""
    # Two relayed terminals: in its own `pseudoterminal` mode, agent 2.4 never polls for input.
    (agent_fd, agent_device), (px4_fd, px4_device) = _open_terminal(), _open_terminal()
    for descriptors in ((agent_fd, px4_fd), (px4_fd, agent_fd)):
        threading.Thread(target=_relay_bytes, args=descriptors, daemon=True).start()
    link.symlink_to(px4_device)
    command = [AGENT_PROGRAM, "serial", "--dev", agent_device]
    return subprocess.call(wrap_with_parent_death_signal(command))


if __name__ == "__main__":
    sys.exit(f"{AGENT_PROGRAM} exited with status {run_agent(Path(sys.argv[1]))}")
