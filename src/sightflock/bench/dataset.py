"""Speed and peak memory of `sightflock dataset build`, for one drone of nine."""

import itertools
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from sightflock import topics
from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_runs
from sightflock.geometry.cubemap import FACES, split_faces
from sightflock.geometry.rotations import quaternion_from_attitude
from sightflock.policy.loading import parse_policy
from sightflock.settings import POLICY_PERIOD_S
from sightflock.utils.errors import SightflockError
from sightflock.utils.progress import create_progress_bar

_DURATION_FACTORS = (3, 30)  # Times the flight's duration: 1 and 10 minutes by default.
_POSES_PER_IMAGE = 10
_CHILD_SCRIPT = (
    "from sightflock.bench.memory import get_peak_rss_bytes; from sightflock.cli.main import main;"
    "status = main(); print(get_peak_rss_bytes()); raise SystemExit(status)"
)


def _write_bag(path: Path, config: ExperimentConfig) -> None:
    """Write a bag with the vision paper's rates: cameras at 10 Hz, motion capture at 100 Hz."""
    [flight], renderer = (
        fly_runs(replace(config, policy=parse_policy("expert"))),
        config.create_renderer(0),
    )
    store, connections = get_typestore(Stores.ROS2_HUMBLE), {}
    types = {name.split("/")[-1]: cls for name, cls in store.types.items()}
    cameras = topics.get_camera_topics(config.settings, 0, list(FACES)).values()
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as writer:

        def write_message(topic: str, time_s: float, kind: str, *fields: Any) -> None:
            time_ns = round(time_s * 1e9)
            header = types["Header"](types["Time"](*divmod(time_ns, 10**9)), "")
            message, name = types[kind](header, *fields), types[kind].__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=store)
            writer.write(connections[topic], time_ns, store.serialize_cdr(message, name))

        with create_progress_bar("writing a bag", config.tick_count - 1) as progress:
            for tick, (current_m, next_m) in enumerate(itertools.pairwise(flight.position_enu_m)):
                [strip] = renderer.render(current_m, flight.attitude[tick], [0])
                for topic, face in zip(cameras, split_faces(strip), strict=True):
                    layout = *face.shape, "mono8", 0, face.shape[1], face.ravel()
                    write_message(topic, tick * POLICY_PERIOD_S, "Image", *layout)
                for drone, attitude in enumerate(flight.attitude[tick]):
                    rotation = types["Quaternion"](*np.roll(quaternion_from_attitude(attitude), -1))
                    topic = topics.get_pose_topic(config.settings, drone)
                    for fraction in np.arange(_POSES_PER_IMAGE) / _POSES_PER_IMAGE:
                        position_m = current_m[drone] + fraction * (next_m - current_m)[drone]
                        pose = types["Pose"](types["Point"](*position_m), rotation)
                        time_s = (tick + fraction) * POLICY_PERIOD_S
                        write_message(topic, time_s, "PoseStamped", pose)
                progress.update()


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    rows = []
    command = [sys.executable, "-c", _CHILD_SCRIPT, "dataset", "build", "bag", "--out=out"]
    for factor in _DURATION_FACTORS:
        duration_s = factor * config.scenario.duration_s
        scenario = config.scenario.model_copy(update={"duration_s": duration_s})
        with tempfile.TemporaryDirectory() as directory:
            _write_bag(Path(directory) / "bag", replace(config, scenario=scenario))
            start_s = time.perf_counter()
            child = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE)
            speed = duration_s / (time.perf_counter() - start_s)
        if child.returncode:
            raise SightflockError(f"'sightflock dataset build' exited with {child.returncode}")
        peak_mb = int(child.stdout.split()[-1]) / 1e6
        rows += [
            Row("dataset", f"times real time, {duration_s:g} s", speed, target=Target(">=", 20)),
            Row("dataset", "MB, peak resident", peak_mb, target=Target("<", 500)),
        ]
    return BenchmarkResult(rows, baselines={})
