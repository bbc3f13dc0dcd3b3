"""The files and the processes of one simulated flight."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import yaml

from sightflock import topics
from sightflock.evaluation.config import ExperimentConfig
from sightflock.gazebo.scenery import Volume
from sightflock.gazebo.world import compute_free_volume, write_world
from sightflock.ros.interfaces.parameters import PilotParameters, SimulatorParameters
from sightflock.ros.launch.processes import Process, Session, make_drone_nodes, make_node
from sightflock.ros.launch.px4_sitl import create_px4_programs
from sightflock.settings import REAL_DRONE_SECTIONS, Settings
from sightflock.sim.scenario.launch_positions import LaunchLayout, create_launch_layout
from sightflock.sim.sitl.mock_px4 import SITE_ORIGIN_DEG

RESULT_NAME = "flight.npz"

_WALL_MARGIN_M = 1.0
_GNSS_ERROR_M = 2.5


@dataclass(frozen=True)
class SitlOptions:
    gazebo: bool = False
    window: bool = False
    px4_build: Path | None = None  # None selects the mock autopilot.
    expert: bool = False
    dataset: bool = False
    bag: bool = False


def make_sitl_settings(
    settings: Settings, layout: LaunchLayout, free_volume: Volume | None = None, px4: bool = False
) -> Settings:
    """Return `settings` with the simulated site and devices, and a geofence inside the walls."""
    values = settings.model_dump(exclude=REAL_DRONE_SECTIONS)
    launch_m = dict(enumerate(layout.launch_enu_m[:, :2].tolist()))
    values["site"] = {"origin_deg": SITE_ORIGIN_DEG, "drones": list(launch_m), "pads_m": launch_m}
    values["site"] |= {"tolerance_m": _GNSS_ERROR_M} if px4 else {}
    if free_volume:
        bounds, safety = free_volume.add_margin(-_WALL_MARGIN_M, -_WALL_MARGIN_M), values["safety"]
        for axis, name in enumerate(("fence_east_m", "fence_north_m")):
            safety[name] = np.clip(safety[name], bounds.low_enu_m[axis], bounds.high_enu_m[axis])
        safety["ceiling_m"] = min(safety["ceiling_m"], bounds.high_enu_m[2])
    return Settings.model_validate(values)


def create_sitl_session(
    experiment: ExperimentConfig, run: int, options: SitlOptions, root: Path, env: Mapping[str, str]
) -> Session:
    """Write a run's input files under the absolute `root`. The simulator is the first process."""
    logs, datasets, bag = (root / kind / f"run{run}" for kind in ("nodes", "dataset", "bags"))
    # Archive the files of an interrupted run: a recording may be impossible to repeat.
    for path in filter(Path.exists, (logs, datasets, bag)):
        archives = (path.with_name(f"{path.name}-stopped-{index}") for index in count(1))
        path.rename(next(archive for archive in archives if not archive.exists()))
    logs.mkdir(parents=True)
    layout = create_launch_layout(experiment.scenario, experiment.settings, experiment.seed + run)
    scene, policy = experiment.get_scene(run), experiment.policy
    start, px4, free_volume = layout.start, options.px4_build is not None, None
    if options.gazebo:
        free_volume = compute_free_volume(np.vstack([layout.launch_enu_m, start.extent_enu_m]))
        poses = layout.launch_enu_m, start.yaw_rad
        write_world(logs / "world", scene.name, free_volume, *poses, trunks=start.trunks, px4=px4)
    config, scenario = logs / "settings.yaml", logs / "scenario.yaml"
    settings = make_sitl_settings(experiment.settings, layout, free_volume, px4)
    config.write_text(yaml.safe_dump(settings.model_dump(mode="json")))
    scenario.write_text(yaml.safe_dump(experiment.scenario.model_dump(mode="json")))

    simulator = SimulatorParameters(
        config=str(config),
        scenario=str(scenario),
        scene=str(scene.path.absolute()) if scene.path else scene.name,
        seed=layout.seed,
        result=str(logs / RESULT_NAME),
        gazebo_world=str(logs / "world") if options.gazebo else "",
        graph=policy.graph_controller,
        bag=str(bag) if options.bag else "",
        window=options.window,
        px4=px4,
        tracked=bool(policy.is_control_law or options.expert or options.dataset),
    )
    processes: list[Process] = [make_node("simulator", simulator)]
    if options.px4_build:
        processes += create_px4_programs(options.px4_build, experiment.scenario.drones, logs)
    # Under a control law, `sight` runs as the fallback that lands the drone if mocap fails.
    vision, law = ("sight", policy.base) if policy.is_control_law else (str(policy.path), "expert")
    leader, graph = experiment.scenario.leader, policy.graph_controller
    for drone, start_enu_m in enumerate(start.position_enu_m):
        pilot = PilotParameters(
            use_sim_time=True,
            config=str(config),
            drone=drone,
            px4_namespace=topics.get_sitl_namespace(drone),
            start_enu_m=start_enu_m.tolist(),
            goal_enu_m=None if leader else start.goals_enu_m[drone].tolist(),
            leader=leader.model_dump_json() if leader else "",
            schedule=start.schedule.model_dump_json(),
            tracked=simulator.tracked,
            follow_expert=policy.is_control_law,
            safety_filter=policy.safety_filter,
        )
        dataset = datasets / f"drone{drone}" if options.dataset else None
        processes += make_drone_nodes(pilot, vision, graph=graph, control_law=law, dataset=dataset)
    return Session(processes, env, logs)
