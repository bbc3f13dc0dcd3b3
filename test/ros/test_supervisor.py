"""Test the shutdown of a session whose nodes hang."""

import pytest

from sightflock import SightflockError
from sightflock.ros.launch import supervisor
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.launch.processes import Node, Program, Session
from sightflock.ros.launch.supervisor import run_session
from sightflock.ros.nodes.__main__ import _SHUTDOWN_TIMEOUT_S

pytestmark = pytest.mark.ros

# Replaces a node's run function, to simulate middleware that hangs.
NODE_SOURCE = """
import atexit, pathlib, sys, time, types
def run(node, spin):
    pathlib.Path({ready!r}).touch()
    {hang}
    while True:
        spin()
sys.modules["sightflock.ros.nodes.{name}"] = types.SimpleNamespace(run=run)
"""
HANG_IN_RUN, HANG_ON_EXIT = "time.sleep(600)", "atexit.register(time.sleep, 600)"


def run_hung_node(directory, name, hang):
    ready = str(directory / "ready")
    (directory / "sitecustomize.py").write_text(
        NODE_SOURCE.format(ready=ready, hang=hang, name=name)
    )
    flight = Program("flight", ("sh", "-c", 'until [ -e "$0" ]; do sleep 0.1; done', ready))
    with open_sim_network() as environment:
        environment = {**environment, "PYTHONPATH": str(directory)}
        run_session(Session([flight, Node(name, "/drone0", {"drone": 0})], environment, directory))


def test_hung_node_fails_session_only_if_labels_may_be_lost(px4, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(supervisor, "_TERMINATE_TIMEOUT_S", 0.1)
    run_hung_node(tmp_path_factory.mktemp("pilot"), "pilot", HANG_IN_RUN)
    with pytest.raises(SightflockError, match="expert stopped: exit status -9"):
        run_hung_node(tmp_path_factory.mktemp("unwritten"), "expert", HANG_IN_RUN)


def test_node_that_hangs_on_exit_stops_itself_first(px4, tmp_path, monkeypatch):
    assert _SHUTDOWN_TIMEOUT_S < supervisor._TERMINATE_TIMEOUT_S
    monkeypatch.setattr(supervisor, "_TERMINATE_TIMEOUT_S", 60)
    run_hung_node(tmp_path, "expert", HANG_ON_EXIT)
