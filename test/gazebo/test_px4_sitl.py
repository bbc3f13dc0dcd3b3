"""Test how PX4 SITL and its agent start, with a fake build."""

import os
import re
import stat
import subprocess
import time
from pathlib import Path

import pytest

from fake_px4_build import write_fake_px4_build
from sightflock import SightflockError
from sightflock.ros.launch import px4_sitl
from sightflock.ros.launch.dds_config import open_sim_network


@pytest.fixture
def build(tmp_path, monkeypatch):
    directory = write_fake_px4_build(tmp_path)
    monkeypatch.setenv("PATH", f"{directory / 'bin'}:{os.environ['PATH']}")
    return directory


def test_startup_script_opens_only_the_serial_link(build):
    stubs = "".join(f"alias {name}='echo {name}'\n" for name in ("navigator", "uxrce_dds_client"))
    script = stubs + "alias param=echo\n" + px4_sitl.make_startup_script(build, {"NAV_DLL_ACT": 0})
    result = subprocess.run(["sh"], input=script, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == [
        "navigator start",
        "set NAV_DLL_ACT 0",
        "uxrce_dds_client start -t serial -d agent_tty -n px4_1",
    ]


def test_unknown_startup_script_is_rejected(build, tmp_path):
    write_fake_px4_build(tmp_path, "uxrce_dds_client start\nmavlink start -u 14580\n")
    with pytest.raises(SightflockError, match=r"rcS has no line '\. px4-rc.mavlink'.*stock"):
        px4_sitl.find_px4_build(str(tmp_path))


def test_agent_link_is_private_and_relays_every_byte_after_reconnecting(build, tmp_path):
    link, data = tmp_path / "agent_tty", bytes(range(256)) * 8
    with subprocess.Popen(px4_sitl.make_agent_program(0, tmp_path).command) as agent:
        try:
            while not link.exists() and agent.poll() is None:
                time.sleep(0.02)
            assert stat.S_IMODE(link.stat().st_mode) == 0o600
            for _ in range(2):
                with os.fdopen(os.open(link, os.O_RDWR | os.O_NOCTTY), "rb") as terminal:
                    os.write(terminal.fileno(), data)
                    assert terminal.read(len(data)) == data
        finally:
            agent.terminate()


@pytest.mark.gazebo
def test_px4_finds_gz_and_requests_the_loopback_profile(build, tmp_path, monkeypatch):
    monkeypatch.delenv("ROS_DOMAIN_ID", raising=False)
    _, px4 = px4_sitl.create_px4_programs(build, 1, tmp_path)
    # The first command of PX4's `px4-rc.gzsim`.
    command, environment = ["sh", "-c", "gz sim --versions"], os.environ | px4.environment
    assert subprocess.check_output(command, env=environment, text=True).startswith("8.")
    assert px4.environment["PX4_PARAM_UXRCE_DDS_PTCFG"] == "2"
    with open_sim_network() as network:
        profile = Path(network["FASTRTPS_DEFAULT_PROFILES_FILE"]).read_text()
    assert 'profile_name="px4_participant"' in profile
    assert set(re.findall(r"<address>(.*?)<", profile)) == {"127.0.0.1"}
