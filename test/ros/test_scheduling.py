"""A drone's node processes get real-time priority where the system allows it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sightflock.ros.interfaces.parameters import PilotParameters
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.launch.processes import Session, get_log_path, make_drone_nodes
from sightflock.ros.launch.supervisor import start_session

pytestmark = pytest.mark.ros


def get_thread_priorities(child):
    threads = Path(f"/proc/{child.pid}/task").iterdir()
    return {os.sched_getparam(int(thread.name)).sched_priority for thread in threads}


def test_nodes_set_realtime_priority_or_log_warning(tmp_path):
    probe = "import os; os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(9))"
    allowed = subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0
    expected = [({level}, False) for level in (8, 5, 6, 7)] if allowed else [({0}, True)] * 4
    nodes = make_drone_nodes(PilotParameters(tracked=True), "sight")
    deadline_s = time.monotonic() + 180
    with (
        open_sim_network() as environment,
        start_session(Session(nodes, environment, tmp_path)) as children,
    ):
        while expected != [
            (get_thread_priorities(child), "ulimit -r" in get_log_path(tmp_path, node).read_text())
            for child, node in zip(children, nodes, strict=True)
        ]:
            assert time.monotonic() < deadline_s
            time.sleep(0.1)
