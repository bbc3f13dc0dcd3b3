"""The bundled px4_msgs subset builds, matches PX4 v1.16 and works with real rclpy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.px4 import message_build
from sightflock.ros.px4.message_build import provide_px4_msgs
from sightflock.utils.errors import SightflockError

pytestmark = pytest.mark.ros

PX4_V1_16_HASHES = {
    "BatteryStatus": "6e223662be66b8bc7f04a210f1c38c23206062125588a6dd74189d4975d8b28f",
    "FailsafeFlags": "a3b231a285771d620f31efa501aa3b440c9e66e95d2950fbe8617056b33d585f",
    "OffboardControlMode": "e87463f252f320d2f197d1feadd643b8645e5ef53a2b158dccfdf11372e00f9f",
    "TrajectorySetpoint": "9a7deb0cb7db5e52b441169a284b90188c4efdf06b302d55cb1db33ca0358c1a",
    "VehicleCommand": "1f0ab537807e2e20e04826633ea2c52e5431bea8eb0187152ff23bd07f1dd30b",
    "VehicleCommandAck": "36038d69f9db90980fb8fe154f27f22dffed0c35e530b32413cf0456aa8a29e2",
    "VehicleStatus": "828bddbb7d4c2aa6ad93757955f6893be1ec5d8f11885ec7715bcdd76b5226c9",
    "VehicleLocalPosition": "690ad535169297241c696494adbd98bbdc45566645026fe7963513a29a1bf144",
    "VehicleOdometry": "4295b96ad312084aa35c84bdcec65ba2f57eb4f6a293d57d52d95acbe99ff817",
    "VehicleLandDetected": "ced22fc1699e2a3746a1fa86aa4b5463b42f5b9c97e7913063365a04d8324901",
}

# Prints the type hashes that the middleware announces, which remote endpoints compare.
TYPE_HASH_SCRIPT = """
import json, os, sys, time
import px4_msgs.msg, rclpy

rclpy.init()
node = rclpy.create_node("announcer", namespace=f"test_{os.getpid()}")
hashes = {}
for name in sys.argv[1:]:
    topic = node.create_publisher(getattr(px4_msgs.msg, name), name, 1).topic_name
    while not (publishers := node.get_publishers_info_by_topic(topic)):
        time.sleep(0.01)
    hashes[name] = str(publishers[0].topic_type_hash)
print(json.dumps(hashes))
"""

ROUND_TRIP_SCRIPT = """
import json, os
import rclpy
from px4_msgs.msg import TrajectorySetpoint
from rclpy.qos import qos_profile_sensor_data as qos

rclpy.init()
sender = rclpy.create_node("sender", namespace=f"test_{os.getpid()}")
receiver = rclpy.create_node("receiver", namespace=sender.get_namespace())
received = []
receiver.create_subscription(TrajectorySetpoint, "setpoint", received.append, qos)
publisher = sender.create_publisher(TrajectorySetpoint, "setpoint", qos)
while not received:
    publisher.publish(TrajectorySetpoint(timestamp=2**40, velocity=[1.0, -2.0, 0.5], yaw=0.25))
    rclpy.spin_once(receiver, timeout_sec=0.05)
print(json.dumps([received[0].timestamp, received[0].velocity.tolist(), received[0].yaw]))
"""


def run_px4_msgs_script(script: str, *arguments: str) -> object:
    preamble = "from sightflock.ros.px4.message_build import provide_px4_msgs; provide_px4_msgs()"
    command = [sys.executable, "-c", preamble + script, *arguments]
    with open_sim_network() as environment:
        child = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=90
        )
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout.splitlines()[-1])


def test_type_hashes_match_px4() -> None:
    expected = {name: f"RIHS01_{digest}" for name, digest in PX4_V1_16_HASHES.items()}
    assert run_px4_msgs_script(TYPE_HASH_SCRIPT, *expected) == expected
    assert set(expected) == {
        path.stem for path in Path(message_build.__file__).parent.rglob("*.msg")
    }


def test_message_round_trips_between_nodes() -> None:
    assert run_px4_msgs_script(ROUND_TRIP_SCRIPT) == [2**40, [1.0, -2.0, 0.5], 0.25]


def test_user_px4_msgs_takes_precedence(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "px4_msgs").mkdir()
    (tmp_path / "px4_msgs" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "px4_msgs", raising=False)
    provide_px4_msgs()
    assert sys.path[0] == str(tmp_path)


def test_missing_ros_raises_error(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "rclpy", None)
    with pytest.raises(SightflockError, match="rclpy was not found"):
        provide_px4_msgs()


@pytest.mark.parametrize(
    ("compiler", "explanation"),
    [("no-such-compiler", "no-such-compiler not found"), ("false", r"the log is .*build\.log")],
)
def test_failed_build_raises_error_and_is_not_cached(
    compiler: str, explanation: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(sys.modules, "px4_msgs", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", compiler)
    for _ in range(2):
        with pytest.raises(SightflockError, match=explanation):
            provide_px4_msgs()


def test_subset_contains_no_colcon_manifest() -> None:
    names = {path.name for path in Path(message_build.__file__).parent.rglob("*")}
    assert not names & {"package.xml", "CMakeLists.txt"}
