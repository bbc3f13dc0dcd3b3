"""Locates Gazebo Harmonic. `python -m sightflock.gazebo.install` installs it if there is none."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from sightflock.utils.errors import SightflockError
from sightflock.utils.files import get_cache_directory

_PACKAGES = (
    *("python=3.11", "gz-sim8", "gz-sim8-python", "gz-math7-python", "sdformat14-python"),
    *("gz-transport14-python", "gz-msgs11-python", "sqlite>=3.45"),
)
_SYSTEM_PYTHON = Path("/usr/bin/python3")  # The one that Gazebo's Ubuntu packages target.
_MARKER_FILE = "sightflock-complete"


@dataclass(frozen=True)
class Installation:
    python: Path
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def rendering_resources(self) -> Path:
        return self.python.absolute().parents[1] / "share" / "gz" / "gz-rendering8"


def find_gazebo() -> Installation:
    prefix = get_cache_directory() / "gazebo"
    if (prefix / _MARKER_FILE).exists():
        environment = {
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
            "OGRE_RESOURCE_PATH": str(prefix / "lib" / "OGRE"),
            "OGRE2_RESOURCE_PATH": str(prefix / "lib" / "OGRE-Next"),
            # A sourced ROS 2 would put its own Python packages and libraries first.
            "PYTHONPATH": "",
            "LD_LIBRARY_PATH": "",
        }
        return Installation(prefix / "bin" / "python", environment)
    probe = [str(_SYSTEM_PYTHON), "-c", "import gz.sim8, gz.transport13"]
    if _SYSTEM_PYTHON.exists() and not subprocess.run(probe, capture_output=True).returncode:
        return Installation(_SYSTEM_PYTHON)
    raise SightflockError(
        "Gazebo Harmonic was not found: run 'make gazebo' in the checkout, or install the "
        "packages gz-harmonic, python3-gz-sim8 and python3-gz-transport13"
    )


def _install_gazebo() -> str | int:
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        return "micromamba, mamba or conda is not on PATH: run 'make gazebo', which installs one"
    prefix = get_cache_directory() / "gazebo"
    print(f"Installing Gazebo Harmonic (3 GB) in {prefix}.", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)  # Left by an interrupted installation.
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    status = subprocess.call([installer, "create", "--prefix", prefix, *options, *_PACKAGES])
    if status == 0:
        (prefix / _MARKER_FILE).touch()
    return status


if __name__ == "__main__":
    try:
        find_gazebo()
    except SightflockError:
        sys.exit(_install_gazebo())
