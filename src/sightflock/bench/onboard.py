"""Image-to-setpoint latency and memory of one drone's ROS nodes, flying in real time."""

import re
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from tqdm import tqdm

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.evaluation.config import ExperimentConfig
from sightflock.pilot.operator_commands import FlightState, select_start_command
from sightflock.pilot.state_machine import TICK_S
from sightflock.ros.interfaces.parameters import PilotParameters
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.launch.processes import Session, make_drone_nodes
from sightflock.ros.launch.supervisor import start_session
from sightflock.ros.px4.message_build import provide_px4_msgs
from sightflock.ros.runtime import open_node
from sightflock.sim.sitl.backend import TICKS_PER_IMAGE
from sightflock.sim.sitl.mock_px4 import SITE_ORIGIN_DEG
from sightflock.utils.errors import SightflockError

_IMAGE_SIZES_PX = (128, 512)  # The vision paper's size and a larger one, alternating by strip.
_START_TIMEOUT_S = 60.0
_WARMUP_FRACTION = 0.25  # Of the flight, for buffers and allocators to reach a steady state.


def _read_rss_mb(pids: list[int]) -> float:
    texts = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(kib) for text in texts for kib in re.findall(r"VmRSS:\s*(\d+)", text)) * 1024e-6


def run_benchmark(experiment: ExperimentConfig) -> BenchmarkResult:
    provide_px4_msgs()
    from sightflock.bench.simulated_vehicle import SimulatedVehicle

    with (
        tempfile.TemporaryDirectory() as directory,
        open_sim_network(shared_memory=True) as environment,
        open_node("simulated_vehicle", environment, []) as (node, executor),
    ):
        settings_path = Path(directory) / "settings.yaml"
        settings_path.write_text(yaml.safe_dump({"site": {"origin_deg": list(SITE_ORIGIN_DEG)}}))
        nodes = make_drone_nodes(PilotParameters(config=str(settings_path)), experiment.policy.name)
        vehicle = SimulatedVehicle(node, experiment.get_scene(0).load_panorama())

        def run_tick() -> float | None:
            return vehicle.run_tick(executor.spin_once, (time.monotonic() // TICK_S + 1) * TICK_S)

        with start_session(Session(nodes, environment, Path(directory))) as children:
            deadline_s = time.monotonic() + _START_TIMEOUT_S
            while (status := vehicle.pilot.status).state is not FlightState.FLOCKING:
                if time.monotonic() > deadline_s:
                    reason = status.reason or "see its log"
                    raise SightflockError(f"the drone is {status.state.value}: {reason}")
                if command := select_start_command([status.state]):
                    vehicle.pilot.send_command(command)
                run_tick()
            pids, warmup_mb = [child.pid for child in children], 0.0
            ticks = round(experiment.scenario.duration_s / TICK_S)
            delays_s: dict[int, list[float]] = {side_px: [] for side_px in _IMAGE_SIZES_PX}
            for index in tqdm(range(ticks), "onboard", unit="tick", leave=False, mininterval=1):
                vehicle.image_px = _IMAGE_SIZES_PX[index // TICKS_PER_IMAGE % len(_IMAGE_SIZES_PX)]
                delays_s[vehicle.image_px] += filter(None, [run_tick()])
                if index == int(_WARMUP_FRACTION * ticks):
                    warmup_mb = _read_rss_mb(pids)
            resident_mb, status = _read_rss_mb(pids), vehicle.pilot.status
    if status.state is not FlightState.FLOCKING:
        raise SightflockError(f"the flight aborted, possibly from CPU load: {status.reason or ''}")
    rows = []
    for side_px, samples_s in delays_s.items():
        median_ms, tail_ms = (np.percentile(samples_s or [np.nan], [50, 99]) * 1e3).tolist()
        rows += [
            Row("onboard", f"ms from {side_px} px images to setpoint, median", median_ms),
            Row("onboard", "ms, 99th percentile", tail_ms, target=Target("<=", 10)),
        ]
    rows += [
        Row("onboard", "MB resident, three nodes", resident_mb, target=Target("<", 400)),
        Row("onboard", "MB gained after the first quarter", resident_mb - warmup_mb),
    ]
    return BenchmarkResult(rows, baselines={})
