"""Finds the processes that a test's flight has started."""

from contextlib import suppress
from pathlib import Path


def find_processes(root):
    """Return command lines by pid, for processes that run in `root` or name `root/nodes`."""
    commands = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command, cwd = (path / "cmdline").read_text(), (path / "cwd").readlink()
            if cwd.is_relative_to(root) or f"{root}/nodes" in command:
                commands[int(path.name)] = command
    return commands
