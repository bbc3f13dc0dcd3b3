"""Run the onboard code with the Docker image's aarch64 wheels, under QEMU's Cortex-A57 (TX1)."""

import compileall
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness
from replay import replay_recording
from sightflock.pilot.operator_commands import FlightState

pytestmark = pytest.mark.slow

REPOSITORY_ROOT = Path(__file__).parents[2]
UNUSED_PACKAGES = re.compile(
    "/wheels/(sympy|mpmath|google|pydantic/v1|numpy/(distutils|f2py|.*tests)|numba/.*tests"
    "|onnxruntime/(quantization|tools|transformers))/"
)


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr


def build_arm_sysroot(directory):
    """Install conda-forge's aarch64 Python and the pinned wheels; return their two directories.

    The host compiles the imported modules' bytecode, which is far faster than under emulation.
    """
    run_command(
        *("micromamba", "create", "--yes", "--prefix", directory / "root", "--channel=conda-forge"),
        *("--platform=linux-aarch64", "python=3.11", "sysroot_linux-aarch64=2.28", "libstdcxx"),
    )
    requirements_path = REPOSITORY_ROOT / "docker" / "onboard-requirements.txt"
    run_command(
        *(sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--python-version=3.11"),
        *("--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"),
        *("--no-compile", "--target", directory / "wheels", "-r", requirements_path),
    )
    compileall.compile_dir(directory / "wheels", rx=UNUSED_PACKAGES, quiet=2)
    return directory / "root", directory / "wheels"


def record_flight():
    """Return drone 0's inputs for 100 strips of a simulated flight, as arrays by name."""
    harness, rows = ClosedLoopHarness(3, seed=70002), []
    backend, px4 = harness.backend, harness.drone.autopilot
    while len(rows) < 100:
        if harness.session.is_image_tick:
            ego = backend.position_enu_m[0], backend.velocity_enu_m_s[0], backend.attitude[0]
            strip = backend.capture_strips()[0]
            rows.append((harness.session.now_s, strip, *ego, px4.armed, px4.mode))
        harness.step(supervised=True)
    names = ("time_s", "strip", "position", "velocity", "attitude", "armed", "mode")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    columns["position"] -= columns["position"][0]
    return columns | {"height_m": harness.layout.start.position_enu_m[0, 2]}


def test_cortex_a57_commands_match_host(tmp_path, record_property):
    recorded = record_flight()
    native, status = replay_recording(recorded)
    assert status.state is FlightState.FLOCKING and np.isfinite(native[:, 0]).sum() > 60
    np.savez(tmp_path / "in.npz", **recorded)
    root, wheels = build_arm_sysroot(tmp_path / "arm")
    run_command(
        *("qemu-aarch64", "-cpu", "cortex-a57", "-L", root / "aarch64-conda-linux-gnu/sysroot"),
        *(root / "bin/python3.11", "-B"),
        *(REPOSITORY_ROOT / "test/support/replay.py", tmp_path / "in.npz", tmp_path / "out.npy"),
        env={
            "PATH": "/usr/bin",
            "LD_LIBRARY_PATH": str(root / "lib"),
            "PYTHONPATH": f"{wheels}:{REPOSITORY_ROOT / 'src'}",
            "OPENBLAS_CORETYPE": "ARMV8",
            "NUMBA_CPU_NAME": "generic",
            "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
        },
    )
    emulated = np.load(tmp_path / "out.npy")
    differences = np.linalg.norm(emulated - native, axis=1)[np.isfinite(native[:, 0])]
    record_property("median_and_max_m_s", np.percentile(differences, [50, 100]).tolist())
    # The tolerances allow for rounding differences between OpenCV releases.
    np.testing.assert_allclose(emulated, native, atol=0.05)
    assert np.median(differences) < 0.005
