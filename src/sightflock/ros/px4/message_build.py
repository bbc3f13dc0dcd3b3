"""Builds a subset of `px4_msgs`, which is in no package index, if the user has none."""

import ctypes
import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

from sightflock.utils.errors import SightflockError
from sightflock.utils.files import get_cache_directory

_SUBSET = Path(__file__).with_name("px4_subset")
_TYPE_SUPPORTS = ("typesupport_introspection_c", "typesupport_fastrtps_c", "typesupport_c")
_LIBRARIES = ("generator_c", *_TYPE_SUPPORTS, "generator_py")  # In dependency order.


def require_ros() -> Path:
    if (rclpy := _find_module_file("rclpy")) is None:
        hint = 'source a ROS 2 installation, or run `pip install ".[ros]"` in the checkout'
        raise SightflockError(f"ROS 2 is not available (rclpy was not found): {hint}")
    return rclpy


def provide_px4_msgs() -> None:
    """Make `px4_msgs` importable: the user's, or else the bundled PX4 v1.16 subset."""
    rclpy = require_ros()
    if _find_module_file("px4_msgs") is not None:
        return
    # rclpy's path distinguishes the wheels from a sourced installation.
    key = (_read_sources(), sys.prefix, sys.version, os.environ.get("ROS_DISTRO"), str(rclpy))
    root = get_cache_directory() / f"px4_msgs-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    prefix = root / "install"
    try:
        if not prefix.is_dir():
            _build_if_missing(root)
    except OSError as error:
        hint = "set XDG_CACHE_HOME to a writable directory with free space"
        raise SightflockError(f"cannot build px4_msgs in {root} ({error}): {hint}") from error
    sys.path.insert(0, str(prefix / "python"))
    # The dynamic loader's search path is fixed at start-up, but it resolves preloaded libraries.
    for library in _LIBRARIES:
        ctypes.CDLL(str(prefix / "lib" / f"libpx4_msgs__rosidl_{library}.so"))


def _find_module_file(name: str) -> Path | None:
    # An unbuilt checkout on sys.path is found too, as a namespace package without an origin.
    spec = importlib.util.find_spec(name)
    return Path(spec.origin) if spec and spec.origin else None


def _prepend_path(variable: str, path: Path | str) -> str:
    return os.pathsep.join(filter(None, [str(path), os.environ.get(variable)]))


def _read_sources() -> dict[str, bytes]:
    files = sorted([*_SUBSET.glob("*.in"), *_SUBSET.glob("msg/*.msg")])
    return {str(file.relative_to(_SUBSET)).removesuffix(".in"): file.read_bytes() for file in files}


def _build_if_missing(root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process to build px4_msgs.", file=sys.stderr, flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "install").is_dir():
            _build_messages(root, lock.fileno())


def _build_messages(root: Path, lock_fd: int) -> None:
    environment = _make_build_environment()
    print("Building px4_msgs, once; this takes about ten seconds.", file=sys.stderr, flush=True)
    staging, log_path = root / "work", root / "build.log"
    shutil.rmtree(staging, ignore_errors=True)
    (staging / "source" / "msg").mkdir(parents=True)
    for name, content in _read_sources().items():
        (staging / "source" / name).write_bytes(content)
    configure = [
        *("cmake", "-S", "source", "-B", "build"),
        "-DCMAKE_BUILD_TYPE=None",  # Unoptimized code compiles faster, and messages are small.
        f"-DCMAKE_INSTALL_PREFIX={staging / 'install'}",
        "-DPYTHON_INSTALL_DIR=python",
        *(f"-D{name}_EXECUTABLE={sys.executable}" for name in ("Python3", "PYTHON")),
    ]
    jobs = str(len(os.sched_getaffinity(0)))
    install = ["cmake", "--build", "build", "--target", "install", "--parallel", jobs]
    # The compilers inherit the lock, so it stays held if they outlive a killed parent.
    run_command = partial(subprocess.run, cwd=staging, env=environment, pass_fds=[lock_fd])
    with log_path.open("w") as log:
        for command in (configure, install):
            print("$", shlex.join(command), file=log, flush=True)
            if run_command(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode:
                raise SightflockError(
                    f"building px4_msgs failed; the log is {log_path}. The build needs Python's "
                    "headers (python3-dev) and ROS 2's message generators. Install what the log "
                    "reports missing, or source a workspace with PX4's own px4_msgs."
                )
    # The rename is atomic, so an interrupted build is never taken for a finished one.
    (staging / "install").rename(root / "install")
    shutil.rmtree(staging)


def _make_build_environment() -> dict[str, str]:
    # The wheels and their cmake are in the Python prefix, which may not be activated.
    path = _prepend_path("PATH", sysconfig.get_path("scripts"))
    tools = ["cmake", "make", os.environ.get("CC") or "cc", os.environ.get("CXX") or "c++"]
    missing = [tool for tool in tools if not shutil.which(tool.split()[0], path=path)]
    if missing:
        raise SightflockError(
            f"cannot build px4_msgs: {', '.join(missing)} not found. Install a C++ toolchain "
            "(`sudo apt install build-essential cmake python3-dev`), or source a workspace with "
            "PX4's own px4_msgs."
        )
    prefixes = [os.environ.get("AMENT_PREFIX_PATH")]
    if Path(sys.prefix, "share", "ament_index").is_dir():
        prefixes.append(sys.prefix)
    ament_path = os.pathsep.join(filter(None, prefixes))
    environment = {**os.environ, "PATH": path, "AMENT_PREFIX_PATH": ament_path}
    environment["CMAKE_PREFIX_PATH"] = _prepend_path("CMAKE_PREFIX_PATH", ament_path)
    return environment | {"CMAKE_GENERATOR": "Unix Makefiles"}
