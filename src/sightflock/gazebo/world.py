"""Writes a Gazebo world and its drones to a directory, as SDF and meshes."""

from pathlib import Path

import jinja2
import numpy as np

from sightflock.gazebo.mesh import Mesh, get_gray_uv
from sightflock.gazebo.scenery import Volume, build_scene, build_trunk_mesh, parse_scene
from sightflock.geometry.cubemap import FACE_AXES, FACE_PX, FACES
from sightflock.geometry.rotations import quaternion_from_attitude
from sightflock.settings import POLICY_RATE_HZ
from sightflock.sim.rendering.airframe import AirframeAppearance, Shape, build_quadrotor
from sightflock.sim.scenario.forest import HEIGHT, NO_TRUNKS
from sightflock.sim.sitl.mock_px4 import SITE_ORIGIN_DEG
from sightflock.utils.arrays import Floats

WORLD_NAME, WORLD_FILE = "sightflock", "world.sdf"
STEP_S = 0.004  # The physics step that PX4 expects.
BODY_HEIGHT_M = 0.22  # From the bottom of the skids to the body's center.

_MARGIN_M, _HEADROOM_M = 9.0, 6.0


def format_model_name(drone: int) -> str:
    return f"drone{drone}"


def compute_free_volume(visited_enu_m: Floats) -> Volume:
    """Return the bounding box of `visited_enu_m`, rounded out to meters, plus margins."""
    low_m, high_m = np.floor(visited_enu_m.min(axis=0)), np.ceil(visited_enu_m.max(axis=0))
    return Volume(low_m * (1, 1, 0), high_m).add_margin(_MARGIN_M, _HEADROOM_M)


def _write_airframe(directory: Path) -> list[tuple[float, float, float]]:
    """Write the built-in airframe's meshes, and return the rotor hubs in PX4's motor order."""
    body, discs, blade, hubs_m = Mesh(), Mesh(), Mesh(), []
    for part in build_quadrotor(AirframeAppearance()):
        center_m, half_m = np.array(part.center_flu_m), np.array(part.half_m)
        uv = get_gray_uv(part.intensity)
        if part.shape is Shape.BOX:
            body.add_box(center_m, half_m, uv)
        elif part.shape is Shape.ROD:
            body.add_rod(center_m - half_m, center_m + half_m, 1.1 * part.radius_m, uv)
        elif part.shape is Shape.DISC:
            hubs_m.append(part.center_flu_m)
            angle = np.linspace(0, 2 * np.pi, 10, endpoint=False)
            rim_m = center_m + part.radius_m * np.c_[np.cos(angle), np.sin(angle), 0 * angle]
            discs.add_face(rim_m, uv)
            discs.add_face(rim_m[::-1], uv)
        elif len(hubs_m) == 1:
            blade.add_box((0, 0, 0), np.add(half_m, (0, part.radius_m, 0.002)), uv)
    for name, mesh in {"body": body, "discs": discs, "blade": blade}.items():
        mesh.write_obj(directory, name)
    return hubs_m


def write_world(
    directory: Path,
    scene: str,
    volume: Volume,
    launch_enu_m: Floats,
    yaw_rad: Floats,
    *,
    trunks: Floats = NO_TRUNKS,
    px4: bool,
) -> None:
    """Write the world. Drones get PX4's sensors if `px4`, else Gazebo's velocity controller."""
    directory.mkdir()
    meshes = build_scene(scene, volume)
    if len(trunks):
        meshes["trunks"] = build_trunk_mesh(trunks)
    for name, mesh in meshes.items():
        mesh.write_obj(directory, name)
    # A Gazebo camera's frame is FLU, with x as the optical axis.
    mounts = [np.stack([forward, -right, -down], axis=1) for right, down, forward in FACE_AXES]
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.trim_blocks = templates.lstrip_blocks = True
    models = map(format_model_name, range(len(launch_enu_m)))
    text = templates.get_template("world.sdf").render(
        name=WORLD_NAME,
        step_s=STEP_S,
        origin_deg=SITE_ORIGIN_DEG,
        scenery=meshes,
        free_volume=volume,
        has_walls=parse_scene(scene)[0] != "field",
        trunks=trunks[:, : HEIGHT + 1].tolist(),
        px4=px4,
        drones=zip(models, launch_enu_m[:, 0], launch_enu_m[:, 1], yaw_rad, strict=True),
        body_height_m=BODY_HEIGHT_M,
        hubs_m=_write_airframe(directory),
        cameras=dict(zip(FACES, map(quaternion_from_attitude, mounts), strict=True)),
        face_px=FACE_PX,
        rate_hz=POLICY_RATE_HZ,
    )
    (directory / WORLD_FILE).write_text(text)
