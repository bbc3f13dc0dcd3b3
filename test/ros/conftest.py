import os
from unittest import mock

import pytest

from manual_clocks import ManualClocks
from node_harness import NodeTestHarness
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.px4.message_build import provide_px4_msgs
from sightflock.ros.runtime import open_node


@pytest.fixture
def px4():
    provide_px4_msgs()
    from px4_msgs import msg

    return msg


@pytest.fixture
def harness(px4, tmp_path):
    with (
        mock.patch.dict(os.environ),
        pytest.MonkeyPatch.context() as patch,
        open_sim_network() as environment,
        open_node("test_harness", environment, [], is_simulator=True) as (node, executor),
    ):
        yield NodeTestHarness(node, executor, tmp_path, ManualClocks(patch))
        for active_node in executor.get_nodes():
            active_node.destroy_node()
