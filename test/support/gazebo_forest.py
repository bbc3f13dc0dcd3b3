"""Scores one `forest` flight in Gazebo without ROS: `python gazebo_forest.py SCENE SEED OUTPUT`.

It is the flight of `sightflock up`, with every stitcher, policy and pilot in this one process.
"""

import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from closed_loop import ClosedLoopHarness
from sightflock.evaluation.flight_metrics import compute_run_metrics
from sightflock.gazebo.simulation import Gazebo
from sightflock.gazebo.world import compute_free_volume, write_world
from sightflock.ros.launch.sitl import make_sitl_settings
from sightflock.sim.flight_log import save_flight
from sightflock.sim.scenario.definition import RandomStream, load_scenario
from sightflock.sim.sitl.session import MissionStage


class GazeboHarness(ClosedLoopHarness):
    def __init__(self, scene, seed, directory):
        self.scene, self.directory = scene, directory
        super().__init__(seed=seed, render_images=True, **load_scenario("forest").model_dump())

    def create_backend(self, settings):
        launch_m, start, sdf_directory = (
            self.layout.launch_enu_m,
            self.layout.start,
            self.directory / "world",
        )
        free_volume = compute_free_volume(np.vstack([launch_m, start.extent_enu_m]))
        write_world(
            sdf_directory,
            self.scene,
            free_volume,
            launch_m,
            start.yaw_rad,
            trunks=start.trunks,
            px4=False,
        )
        rng = RandomStream.CAMERA.create_rng(self.layout.seed)
        gazebo = Gazebo(sdf_directory, len(launch_m), settings.camera, rng, window=False)
        return make_sitl_settings(settings, self.layout, free_volume), gazebo


if __name__ == "__main__":
    scene, seed, output_directory = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]).absolute()
    output_directory.mkdir()
    os.environ["GZ_PARTITION"] = f"sightflock-harness-{os.getpid()}"  # Isolates this flight.
    harness = GazeboHarness(scene, seed, output_directory)
    with closing(harness.backend):
        for stage in MissionStage:
            harness.run_mission(until=stage)
            print(f"{harness.session.now_s:6.1f} s  {stage.name.lower()}", flush=True)
    flight_log = harness.session.build_flight_log()
    save_flight(flight_log, output_directory / "flight.npz")
    print(compute_run_metrics(flight_log, harness.settings))
