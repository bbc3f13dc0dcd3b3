"""Driver supervision, with this process as the launch and idle children as drivers."""

import os
import signal
import subprocess

import pytest

from sightflock import SightflockError
from sightflock.camera.driver_monitor import RESTART_TIMEOUT_S, DriverMonitor
from sightflock.settings import RigCamera

NAMESPACE = "/drone0/camera/top"
CONTROLS = {"auto_exposure": 1, "exposure_time_absolute": 50, "white_balance_automatic": False}


@pytest.fixture
def start_driver(monkeypatch):
    monkeypatch.setattr(os, "getppid", os.getpid)
    children = []

    def start_process(namespace=NAMESPACE, setup=":"):
        command = ["sh", "-c", f"{setup}; echo; read line", "-r", f"__ns:={namespace}"]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        children[-1].stdout.readline()
        return children[-1]

    yield start_process
    for child in children:
        child.communicate()


@pytest.fixture
def device(tmp_path):
    (tmp_path / "video0").touch()
    return tmp_path / "video0"


@pytest.fixture
def control_log(tmp_path, monkeypatch):
    """Install a `v4l2-ctl` that logs each control, and rejects the name `typo`."""
    script = f'echo "$4" >> {tmp_path}/log\n[ "$4" != typo=1 ] || ! echo "unknown control" >&2\n'
    (tmp_path / "v4l2-ctl").write_text(f"#!/bin/sh\n{script}")
    (tmp_path / "v4l2-ctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "log"


def create_monitor(device, **options):
    return DriverMonitor(RigCamera(device=str(device), **options), NAMESPACE, 0)


def is_running(process):
    try:
        process.wait(0.05)
    except subprocess.TimeoutExpired:
        return True
    return False


def test_late_device_is_reported_and_restarts_only_its_driver(start_driver, device):
    other, driver = start_driver(f"{NAMESPACE}2"), start_driver()
    device.unlink()
    monitor = create_monitor(device)
    assert f"{device} does not exist" in monitor.check_driver(30) and is_running(driver)
    device.touch()
    assert "restarting its driver" in monitor.check_driver(31)
    assert driver.wait(5) == -signal.SIGTERM and is_running(other)
    respawned = start_driver()
    assert monitor.check_driver(35) and is_running(respawned)
    monitor.record_image(36)
    assert not monitor.check_driver(36.1)


def test_driver_is_killed_only_after_timeouts_without_images(start_driver, device):
    driver, monitor = start_driver(setup="trap '' TERM"), create_monitor(device)
    for now_s in range(5, 60):
        assert not monitor.check_driver(now_s)
        monitor.record_image(now_s)
    assert monitor.check_driver(60 + RESTART_TIMEOUT_S) and is_running(driver)
    monitor.check_driver(60 + 2 * RESTART_TIMEOUT_S)
    assert driver.wait(5) == -signal.SIGKILL


def test_driver_of_another_launch_is_not_signaled(start_driver, device, monkeypatch):
    driver = start_driver()
    monkeypatch.setattr(os, "getppid", lambda: driver.pid)
    assert not create_monitor(device).check_driver(60) and is_running(driver)


def test_controls_are_applied_in_order_once_per_driver(start_driver, device, control_log):
    driver, monitor = start_driver(), create_monitor(device, controls=CONTROLS)
    for now_s in (1, 1.1, 8):
        monitor.record_image(now_s)
    expected = ["auto_exposure=1", "exposure_time_absolute=50", "white_balance_automatic=0"]
    assert control_log.read_text().split() == expected
    driver.kill()
    driver.wait()
    start_driver()
    monitor.record_image(11)
    assert control_log.read_text().split() == expected * 2


def test_unknown_control_rejects_images_and_is_retried(device, control_log):
    monitor = create_monitor(device, controls={"typo": 1})
    for tick in range(70):
        with pytest.raises(SightflockError, match=r"control typo to 1 \(unknown control\)"):
            monitor.record_image(tick / 10)
    assert len(control_log.read_text().split()) == 2


def test_missing_control_program_is_reported(device, monkeypatch):
    monkeypatch.setenv("PATH", str(device.parent))
    with pytest.raises(SightflockError, match="install v4l-utils"):
        create_monitor(device, controls=CONTROLS).record_image(0)
