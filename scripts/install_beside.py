"""Install sightflock's onboard packages, keeping any installed NumPy, OpenCV and PyTorch.

Only a vendor's builds of those may run on the board, and `pip install .` could replace them.
"""

import argparse
import re
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

# Distribution name to module name. Each is installed only if its module is missing.
MODULE_NAMES = {"numpy": "numpy", "opencv-python-headless": "cv2", "onnxruntime": "onnxruntime"}
UPGRADABLE_PACKAGES = ("numba", "pydantic", "pyyaml", "ruamel.yaml")


def install_packages(*arguments: str) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    if exit_code := subprocess.call([*pip, *arguments]):
        sys.exit(exit_code)


argparse.ArgumentParser(description=__doc__).parse_args()
install_packages("--no-deps", str(Path(__file__).resolve().parents[1]))
requirements = [f"numpy=={metadata.version('numpy')}"] if find_spec("numpy") else []
for requirement in metadata.requires("sightflock") or ():
    name = re.split(r"[^\w.-]", requirement)[0].lower()
    if name in UPGRADABLE_PACKAGES or (name in MODULE_NAMES and not find_spec(MODULE_NAMES[name])):
        requirements.append(requirement)
install_packages(*requirements)
print("Installed the onboard packages, without simulator or bags. Next: sightflock doctor --help")
