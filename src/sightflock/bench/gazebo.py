"""The built-in simulator against Gazebo: rendering alone, and a complete `sight` flight.

Gazebo is stepped from this process, without the ROS nodes, which would slow it further.
"""

import math
import os
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sightflock.bench.flight import measure_real_time_factor
from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians
from sightflock.control.pipeline import CommandPipeline, Constraints, PipelineInputs
from sightflock.control.prediction import NeighborPredictor
from sightflock.evaluation.config import ExperimentConfig
from sightflock.flocking.control_laws import stack_neighbors
from sightflock.gazebo.simulation import Gazebo
from sightflock.gazebo.world import compute_free_volume, write_world
from sightflock.geometry.rotations import to_world
from sightflock.pilot.state_machine import TICK_S
from sightflock.policy.batching import step_policies
from sightflock.policy.interface import OwnMotion
from sightflock.policy.loading import load_policy
from sightflock.sim.rendering.scenes import Scene
from sightflock.sim.scenario.launch_positions import LaunchLayout, create_launch_layout
from sightflock.sim.sitl.backend import TICKS_PER_IMAGE, Controls
from sightflock.utils.arrays import Floats
from sightflock.utils.progress import create_progress_bar
from sightflock.utils.workers import count_usable_cores

_CLIMB_FRACTION, _ROUND_FRACTION = 0.2, 0.05  # Of the flight's duration.
_CLIMB_M_S = 2.0
_CPU_TICK_S = 0.01  # The resolution of another process's CPU time on Linux.


class _GazeboFlock:
    def __init__(self, gazebo: Gazebo, layout: LaunchLayout, config: ExperimentConfig) -> None:
        self._gazebo, self._start, self._config = gazebo, layout.start, config
        policy = load_policy(config.policy.name, config.settings)
        self._policies = [policy.fresh() for _ in layout.launch_enu_m]
        steps = math.ceil(_CLIMB_FRACTION * config.tick_count)
        with create_progress_bar("taking off in Gazebo", steps) as progress:
            for _ in range(steps):
                error_m = layout.start.position_enu_m - gazebo.position_enu_m
                self._step(error_m.clip(-_CLIMB_M_S, _CLIMB_M_S))
                progress.update()

    def _step(self, command_enu_m_s: Floats) -> float:
        """Return the rendering CPU time: the image tick's cost minus the previous tick's."""
        drones, costs_s = len(command_enu_m_s), []
        for tick in range(1, TICKS_PER_IMAGE + 1):
            start_s = self._gazebo.cpu_s
            self._gazebo.step(Controls(command_enu_m_s, np.zeros(drones), np.ones(drones, bool)))
            if tick == TICKS_PER_IMAGE:
                self._strips = self._gazebo.capture_strips()
            costs_s.append(self._gazebo.cpu_s - start_s)
        return costs_s[-1] - costs_s[-2]

    def _compute_command_enu_m_s(self) -> Floats:
        backend, settings = self._gazebo, self._config.settings
        states = zip(backend.attitude, backend.velocity_enu_m_s, strict=True)
        motions = [OwnMotion(*state) for state in states]
        outputs = step_policies(self._policies, self._strips, motions, count_usable_cores())
        desired_m_s = np.array([output.velocity for output in outputs])
        neighbors_flu_m = stack_neighbors([output.neighbours for output in outputs])
        predictor = NeighborPredictor(settings)
        predictor.add_neighbors(0.0, to_world(backend.attitude, neighbors_flu_m))
        inputs = PipelineInputs(0.0, backend.position_enu_m, predictor, None)
        return CommandPipeline(settings, (len(outputs),)).compute_flocking_command(
            inputs, desired_m_s, backend.attitude, self._start.goals_enu_m, Constraints()
        )

    def measure_gazebo(self) -> tuple[float, float]:
        """Fly the next segment, and return cube maps per CPU second and the real-time factor."""
        steps, start_s = math.ceil(_ROUND_FRACTION * self._config.tick_count), time.perf_counter()
        render_s = sum(self._step(self._compute_command_enu_m_s()) for _ in range(steps))
        speed = steps * TICKS_PER_IMAGE * TICK_S / (time.perf_counter() - start_s)
        return steps * len(self._policies) / max(render_s, _CPU_TICK_S), speed

    def measure_builtin(self) -> tuple[float, float]:
        config, poses = self._config, (self._gazebo.position_enu_m, self._gazebo.attitude)
        renderer, start_s = config.create_renderer(0, threads=1), time.process_time()
        cube_maps = sum(len(renderer.render(*poses)) for _ in range(config.tick_count // 4 + 1))
        return cube_maps / (time.process_time() - start_s), measure_real_time_factor(config)


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    config, settings = replace(config, scenes=(Scene("hall"),)), config.settings
    layout = create_launch_layout(config.scenario, settings, config.seed)
    launch_m, start = layout.launch_enu_m, layout.start
    os.environ["GZ_PARTITION"] = f"sightflock-bench-{os.getpid()}"  # Isolated from other flights.
    with TemporaryDirectory() as directory:
        volume = compute_free_volume(np.vstack([launch_m, start.extent_enu_m]))
        sdf_path, rng = Path(directory, "world"), np.random.default_rng(config.seed)
        write_world(sdf_path, "hall", volume, launch_m, start.yaw_rad, px4=False)
        with closing(Gazebo(sdf_path, len(launch_m), settings.camera, rng, window=False)) as gazebo:
            flock = _GazeboFlock(gazebo, layout, config)
            metrics = measure_medians("gazebo", flock.measure_builtin, flock.measure_gazebo)
    (rate, speed), (base_rate, base_speed) = metrics
    rows = [
        Row("gazebo", "cube maps / CPU s", rate, "Gazebo", base_rate, Target(">=", 20)),
        Row("gazebo", "times real time", speed, "Gazebo", base_speed, Target(">=", 10)),
    ]
    return BenchmarkResult(rows, {"Gazebo": "Harmonic, ogre, the hall"})
