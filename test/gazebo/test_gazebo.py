"""Tests against Gazebo Harmonic. They fail, rather than skip, if it is not installed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from process_search import find_processes
from sightflock.gazebo import shaders, simulation
from sightflock.gazebo.install import find_gazebo
from sightflock.gazebo.simulation import Gazebo
from sightflock.gazebo.world import compute_free_volume, write_world
from sightflock.geometry.cubemap import compute_strip_rays
from sightflock.geometry.rotations import normalize_vectors, to_body
from sightflock.perception.image_quality import ImageQualityMonitor
from sightflock.settings import CameraSettings
from sightflock.sim.sitl.backend import Controls

pytestmark = [pytest.mark.gazebo, pytest.mark.slow]

LAUNCH_ENU_M = np.array([[0.0, 0, 0], [2, 1, 0], [-1.5, -2, 0]])


@contextmanager
def start_gazebo(directory, scene, px4=False):
    volume, yaw_rad = compute_free_volume(LAUNCH_ENU_M), np.array([0.7, 0, 2])
    write_world(directory, scene, volume, LAUNCH_ENU_M, yaw_rad, px4=px4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GZ_PARTITION", f"test-{os.getpid()}")
        camera, rng = CameraSettings(noise_levels=0), np.random.default_rng(0)
        with closing(Gazebo(directory, len(LAUNCH_ENU_M), camera, rng, window=False)) as gazebo:
            yield gazebo


def test_cameras_render_neighbors_and_exclude_ego_airframe(tmp_path):
    desired = np.array([[0, 0, 3.0], [0.3, 0.4, 5.2], [-1.5, -1, 2]])
    with start_gazebo(tmp_path / "world", "white") as gazebo:
        for _ in range(160):
            command = (desired - gazebo.position_enu_m).clip(-1.5, 1.5)
            gazebo.step(Controls(command, np.zeros(3), np.ones(3, bool)))
        np.testing.assert_allclose(gazebo.position_enu_m, desired, atol=0.1)
        others = to_body(gazebo.attitude[0], gazebo.position_enu_m[1:] - gazebo.position_enu_m[0])
        strip, quality = gazebo.capture_strips()[0], ImageQualityMonitor()
    assert not any(quality.check_strip(strip) for _ in range(6))
    dark = normalize_vectors(compute_strip_rays()[strip < 150])
    cosines = dark @ normalize_vectors(others).T
    assert cosines.max(axis=1).min() > 0.98 and (cosines > 0.999).any(axis=0).all()


def test_shadowless_shader_renders_identical_images(tmp_path, monkeypatch):
    def render_hall(name):
        with start_gazebo(tmp_path / name, "hall") as gazebo:
            return gazebo.capture_strips()

    shaders.write_shadowless_resources(find_gazebo().rendering_resources, tmp_path / "resources")
    [patched] = [path for path in tmp_path.rglob("*.glsl") if not path.is_symlink()]
    assert "texture(" not in patched.read_text()
    actual = render_hall("patched")
    monkeypatch.setattr(simulation, "write_shadowless_resources", lambda *_: {})
    assert actual.std() > 10 and np.abs(actual - render_hall("stock").astype(int)).mean() < 0.1


def test_gazebo_advertises_px4_sensor_topics(tmp_path):
    with start_gazebo(tmp_path / "world", "field", px4=True) as gazebo:
        gazebo.step(None)
        environment = os.environ | find_gazebo().environment | {"GZ_IP": "127.0.0.1"}
        result = subprocess.run(["gz", "topic", "-l"], env=environment, capture_output=True)
    prefix = "/world/sightflock/model/drone2/link/base_link/sensor"
    sensors = ("imu", "air_pressure", "navsat")
    expected = {f"{prefix}/{name}_sensor/{name}" for name in sensors} | {"/world/sightflock/clock"}
    assert expected <= set(result.stdout.decode().split())
    assert b"magnetometer" not in result.stdout  # PX4 would read it mirrored.


def test_up_stops_children_on_sigterm_and_passes_next_run(cli_runner, tmp_path):
    options = ["up", "--sim", "gazebo", "--place", "hall-2", "--drones", "3", "--seed", "70000"]
    options += ["--duration", "10"]
    command = [sys.executable, "-m", "sightflock", *options, "--out", tmp_path / "first"]
    with (
        subprocess.Popen(["sleep", "1000"]) as unrelated,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as up,
    ):
        assert any("taking off" in line for line in up.stderr)
        assert any("server.py" in line for line in find_processes(tmp_path).values())
        up.send_signal(signal.SIGTERM)
        deadline_s = time.monotonic() + 60
        while find_processes(tmp_path) and time.monotonic() < deadline_s:
            time.sleep(0.1)
        assert not find_processes(tmp_path) and unrelated.poll() is None
        unrelated.kill()

    result = cli_runner(*options, "--out", tmp_path / "second")
    assert result.returncode == 0, result.stderr
    summary = json.loads((tmp_path / "second" / "summary.json").read_text())
    assert summary["verdict"] == "pass"
    assert summary["progress_m"] > 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--place", "moon"], "unknown Gazebo world"), (["--set", "airframe.span_m=1"], "X500")],
)
def test_up_rejects_unsupported_gazebo_options(cli_runner, tmp_path, options, cause):
    result = cli_runner("up", "--sim", "gazebo", *options, "--out", tmp_path / "out")
    assert result.returncode == 2 and cause in result.stderr and not (tmp_path / "out").exists()
