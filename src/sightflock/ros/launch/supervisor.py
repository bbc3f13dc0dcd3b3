"""Start and monitor the processes of a flight, and terminate all of them at the end."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sightflock.ros.launch.processes import Node, Process, Session, get_log_path
from sightflock.utils.children import wrap_with_parent_death_signal
from sightflock.utils.errors import SightflockError

_TERMINATE_TIMEOUT_S = 10.0
_SUCCESS_CODES = (0, -signal.SIGALRM)  # A node arms SIGALRM once its work is done.


def _start_process(process: Process, session: Session) -> "subprocess.Popen[bytes]":
    """Start `process` with a log file. A node's stdout goes to this process's stderr."""
    environment = {**os.environ, **session.environment}
    if isinstance(process, Node):
        parameters, namespace = process.write_parameters(session.logs), process.namespace or "/"
        command = [sys.executable, "-m", "sightflock.ros.nodes", process.node, "--ros-args"]
        command += ["-r", f"__ns:={namespace}", "--params-file", str(parameters)]
    else:
        command, environment = list(process.command), {**environment, **process.environment}
    with get_log_path(session.logs, process).open("wb") as log:
        return subprocess.Popen(
            wrap_with_parent_death_signal(command),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__ if isinstance(process, Node) else log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches only the supervisor, which stops the nodes.
        )


def _stop_processes(children: Sequence["subprocess.Popen[bytes]"]) -> None:
    try:
        for child in children:
            child.terminate()
        deadline_s = time.monotonic() + _TERMINATE_TIMEOUT_S
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(max(deadline_s - time.monotonic(), 0))
    finally:  # A second Ctrl-C only shortens the grace period.
        for child in children:
            child.kill()
        for child in children:
            child.wait()


@contextmanager
def start_session(session: Session) -> Iterator[list["subprocess.Popen[bytes]"]]:
    children: list[subprocess.Popen[bytes]] = []
    try:
        for process in session.processes:  # One at a time, so that a failed start stops the others.
            children.append(_start_process(process, session))
        yield children
    finally:
        _stop_processes(children)


def run_session(session: Session) -> None:
    """Run until the first process succeeds. Any other exit raises an error with its cause."""
    with start_session(session) as children:
        while children[0].poll() not in _SUCCESS_CODES:
            for process, child in zip(session.processes, children, strict=True):
                allowed = _SUCCESS_CODES if child is children[0] else ()
                if (status := child.poll()) is not None and status not in allowed:
                    raise _make_exit_error(process, status, session.logs)
            time.sleep(0.1)
    for process, child in zip(session.processes, children, strict=True):
        if isinstance(process, Node):
            # After the flight a kill loses no data, except in an expert, which writes at shutdown.
            is_ignorable = child.returncode == -signal.SIGKILL and process.node != "expert"
            if child.returncode not in _SUCCESS_CODES and not is_ignorable:
                raise _make_exit_error(process, child.returncode, session.logs)


def _make_exit_error(process: Process, status: int, logs: Path) -> SightflockError:
    log = get_log_path(logs, process)
    lines = log.read_text(errors="replace").strip().splitlines()
    cause = lines[-1] if status > 0 and lines else f"exit status {status}"
    return SightflockError(f"{process.name} stopped: {cause} (its log is {log})")
