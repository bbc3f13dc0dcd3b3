import os
from contextlib import ExitStack
from unittest import mock

import pytest

from conformance_harness import ConformanceHarness
from conformance_vehicles import MockVehicle, Px4Vehicle
from node_harness import NodeTestHarness
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.px4.message_build import provide_px4_msgs
from sightflock.ros.runtime import open_node


@pytest.fixture
def indoors():
    """Whether motion capture replaces GNSS. Tests override it by parametrization."""
    return True


@pytest.fixture(params=["mock", "real"])
def harness(request, indoors, tmp_path):
    if request.param == "real" and not os.environ.get("PX4_DIR"):
        pytest.skip("PX4_DIR is not set")
    provide_px4_msgs()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        environment = stack.enter_context(open_sim_network())
        node, executor = stack.enter_context(
            open_node("conformance", environment, [], is_simulator=True)
        )
        is_real = request.param == "real"
        vehicle = Px4Vehicle(tmp_path, stack, indoors) if is_real else MockVehicle(node)
        yield ConformanceHarness(NodeTestHarness(node, executor, tmp_path), vehicle, indoors)
        for active_node in executor.get_nodes():
            active_node.destroy_node()
