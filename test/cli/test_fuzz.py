"""A reader of a corrupt file returns or raises `SightflockError`. `FUZZ_CASES` sets the count."""

import os
import random
import re
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from bag_writer import generate_messages, write_bag
from sightflock import SightflockError
from sightflock.bags.bag import open_bags
from sightflock.bags.convert import build_datasets, create_jobs
from sightflock.camera.calibration import read_calibrations
from sightflock.datasets.format import find_shards
from sightflock.flocking.environments import QUADROTOR
from sightflock.perception.onnx_model import WEIGHTS_DIRECTORY, PolicyFile, write_checksum
from sightflock.policy.graph_loading import find_controller
from sightflock.report.playback import read_report_strips
from sightflock.settings import Settings, load_settings
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import load_scenario, sample_spawn
from sightflock.training.dagger.checkpoint import load_checkpoint, save_checkpoint
from sightflock.training.data.backgrounds import read_strip

ROOT, CASE_COUNT = Path(__file__).parents[2], int(os.environ.get("FUZZ_CASES", "25"))
FIXTURE_DIRECTORY = ROOT / "test" / "formats" / "1"
EDGE_CASE_TOKENS = (
    "~ [] {} [[1]] {a:1} -1 0 1e308 1e-320 .nan .inf yes '' é 9999999999999999999999 *a &a"
)
EDGE_CASE_TOKENS += " !!binary !!set 2027-13-01 0x 1_0 ? - << [1,2] 1,5"
KALIBR = {
    "camera_model": "omni",
    "intrinsics": [1.2, 500, 500, 320, 240],
    "distortion_model": "radtan",
    "distortion_coeffs": [0.1, 0, 0, 0],
    "resolution": [640, 480],
    "T_cam_imu": np.eye(4).tolist(),
}
CAMERA_INFO = {
    "image_width": 640,
    "image_height": 480,
    "camera_matrix": {"data": [300, 0, 320, 0, 300, 240, 0, 0, 1]},
    "distortion_model": "plumb_bob",
    "distortion_coefficients": {"data": [0, 0, 0, 0, 0]},
}
DOUBLE_SPHERE = {"fx": 150, "fy": 150, "cx": 320, "cy": 240, "xi": -0.2, "alpha": 0.6}
BASALT = {
    "intrinsics": [{"camera_type": "ds", "intrinsics": DOUBLE_SPHERE}],
    "resolution": [[640, 480]],
}
WAYPOINT_SCENARIO = """drones: 4
goal_offset_enu_m: [20, 0, 0]
failures: [{kind: lost, drones: 1, when: 3}]
tour: {waypoints_enu_m: [[0, 0, 0], [0, 10, 2]], leg_s: 15}
forest: {depth_m: 10, m2_per_trunk: 50}
"""
LEADER_SCENARIO = "drones: 2\nleader: {path: circle, radius_m: 2.5, rate_deg_s: 10, rise_m: 0}\n"


def corrupt_bytes(content, rng, is_text):
    for _ in range(rng.randint(1, 3)):
        # Favor both ends of the file, where headers and indexes are.
        margin = min(int(rng.expovariate(1 / 300)), len(content))
        offset = rng.choice([margin, len(content) - margin, rng.randint(0, len(content))])
        if is_text and rng.random() < 0.7 and (tokens := list(re.finditer(rb"[\w.-]+", content))):
            token, replacement = rng.choice(tokens), rng.choice(EDGE_CASE_TOKENS.split()).encode()
            content = content[: token.start()] + replacement + content[token.end() :]
        elif rng.random() < 0.2:
            content = content[:offset] + content[offset + rng.choice([1, 20, len(content)]) :]
        else:
            size = rng.choice([1, 1, 4, 8])
            noise = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size)])
            content = content[:offset] + noise + content[offset + size :]
    return content


def write_file(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else bytes(content))
    return Path(name)


def create_bag(kind, compression=None):
    prefix = islice(generate_messages(kind == "ros1", cameras=(0,)), 45)
    path = write_bag(Path("a.bag" if kind == "ros1" else "a"), prefix, kind, compression)
    return path if path.is_file() else max(path.iterdir(), key=lambda file: file.stat().st_size)


def create_checkpoint():
    save_checkpoint(Path("a.npz"), {"flights": [np.ones(3)], "history": [{"loss": 1.0}]})
    return Path("a.npz")


def copy_dataset_fixture(name):
    return Path(shutil.copytree(FIXTURE_DIRECTORY / "dataset", "dataset"), name)


def read_scenario(path):
    return sample_spawn(load_scenario(str(path)), Settings(), 0)


def read_dataset(_):
    return [shard.read_samples() for shard in find_shards(Path("dataset"))]


def read_bag(path):
    shutil.rmtree("out", ignore_errors=True)
    return list(build_datasets(create_jobs(open_bags([path]), Settings(), None), Path("out")))


def read_panorama(path):
    return find_scenes(str(path))[0].load_panorama()


def write_image(name, size):
    return write_file(name, cv2.imencode(Path(name).suffix, cv2.resize(generate_field(), size))[1])


READERS = {
    "waypoints": (lambda: write_file("a.yaml", WAYPOINT_SCENARIO), read_scenario),
    "leader": (lambda: write_file("a.yaml", LEADER_SCENARIO), read_scenario),
    "config": (lambda: Path(shutil.copy(ROOT / "config/onboard.yaml", ".")), load_settings),
    "Kalibr": (lambda: write_file("a.yaml", yaml.safe_dump({"cam0": KALIBR})), read_calibrations),
    "camera_info": (lambda: write_file("a.yaml", yaml.safe_dump(CAMERA_INFO)), read_calibrations),
    "Basalt": (lambda: write_file("a.json", yaml.safe_dump({"value0": BASALT})), read_calibrations),
    "gains": (
        lambda: Path(shutil.copy(FIXTURE_DIRECTORY / "gains.yaml", ".")),
        lambda path: find_controller(str(path), QUADROTOR)(),
    ),
    "dataset.json": (lambda: copy_dataset_fixture("dataset.json"), read_dataset),
    "shard": (lambda: copy_dataset_fixture("shard-000000.npz"), read_dataset),
    "policy with a new checksum": (
        lambda: Path(shutil.copy(WEIGHTS_DIRECTORY / "graph-thesis.onnx", ".")),
        lambda path: PolicyFile(path, model=write_checksum(path.read_bytes())),
    ),
    "checkpoint": (create_checkpoint, load_checkpoint),
    "report": (
        lambda: Path(shutil.copy(FIXTURE_DIRECTORY / "run/report.html", ".")),
        lambda path: list(read_report_strips(path)),
    ),
    "JPEG panorama": (lambda: write_image("a.jpg", (128, 64)), read_panorama),
    "PNG panorama": (lambda: write_image("a.png", (128, 64)), read_panorama),
    "TIFF panorama": (lambda: write_image("a.tif", (128, 64)), read_panorama),
    "strip": (lambda: write_image("a.png", (768, 128)), read_strip),
    "ROS 1 bag": (lambda: create_bag("ros1"), read_bag),
    "MCAP bag": (lambda: create_bag("mcap"), read_bag),
    "SQLite bag": (lambda: create_bag("sqlite3"), read_bag),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS)
def test_reader_returns_or_raises_sightflock_error_on_corrupt_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_file, read_file = READERS[name]
    original, unexpected = (path := create_file()).read_bytes(), {}
    assert read_file(path) is not None
    for seed in range(CASE_COUNT // (5 if "bag" in name else 1)):
        path.write_bytes(
            corrupt_bytes(original, random.Random(seed), path.suffix in (".yaml", ".json"))
        )
        try:
            with suppress(SightflockError):
                read_file(path)
        except Exception as error:
            unexpected.setdefault(repr(error)[:60], seed)
    assert not unexpected
