"""The flock and the skybox as a MuJoCo model, tuned for rendering speed."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sightflock.bench.baselines.opengl import import_mujoco
from sightflock.geometry.cubemap import FACE_AXES, FACE_FOV_DEG, FACE_PX
from sightflock.geometry.rotations import normalize_vectors
from sightflock.sim.rendering.airframe import AirframeAppearance, Part, Shape, build_quadrotor
from sightflock.sim.rendering.rasterizer import SKY_PX
from sightflock.sim.rendering.renderer import Skybox
from sightflock.utils.arrays import Pixels

_MSAA_SAMPLES = 2  # The minimum for anti-aliasing; drivers may round up. Supersampling is slower.
_DISC_HALF_HEIGHT_M = 0.0005


def build_flock_model(skybox: Skybox, drones: int) -> Any:
    """Return a model with one six-camera body per drone, and a framebuffer of one face."""
    # MuJoCo's cameras have y up, and look along -z.
    cameras = "".join(
        f'<camera fovy="{FACE_FOV_DEG[1]}" xyaxes="{_format_numbers([right, -down])}"/>'
        for right, down, _ in FACE_AXES
    )
    geoms = "".join(map(_format_geom, build_quadrotor(AirframeAppearance())))
    body = f'<body mocap="true">{cameras}{geoms}</body>'
    sun = _format_numbers([np.linalg.norm(skybox.sun_enu)] * 3)
    model = import_mujoco().MjModel.from_xml_string(f"""
        <mujoco>
          <statistic extent="1"/>
          <visual>
            <global offwidth="{FACE_PX}" offheight="{FACE_PX}"/>
            <quality offsamples="{_MSAA_SAMPLES}" shadowsize="0"
              numslices="6" numstacks="2" numquads="1"/>
            <map znear="0.02" zfar="100"/>
            <headlight active="0"/>
          </visual>
          <asset>
            <texture type="skybox" builtin="flat" width="{SKY_PX}" height="{6 * SKY_PX}"/>
          </asset>
          <worldbody>
            <light directional="true" castshadow="false" dir="{_format_numbers(-skybox.sun_enu)}"
              diffuse="{sun}" ambient="{_format_numbers([0.85 * skybox.ambient] * 3)}"
              specular="0 0 0"/>
            {body * drones}
          </worldbody>
        </mujoco>""")
    model.tex_data[:] = _convert_skybox(skybox).repeat(3)
    return model


def _format_numbers(values: ArrayLike) -> str:
    return " ".join(map(str, np.ravel(values)))


def _format_geom(part: Part) -> str:
    center_m, half_m = np.array(part.center_flu_m), np.array(part.half_m)
    position = f'pos="{_format_numbers(center_m)}"'
    if part.shape == Shape.BOX:
        geometry = f'type="box" {position} size="{_format_numbers(half_m)}"'
    elif part.shape == Shape.DISC:
        geometry = f'type="cylinder" {position} size="{part.radius_m} {_DISC_HALF_HEIGHT_M}"'
    else:
        # A box of the rod's mean width renders faster than a capsule, and matches at range.
        half_width_m = part.radius_m * np.pi / 4
        half_m = half_m + half_width_m * normalize_vectors(half_m)
        ends_m = _format_numbers([center_m - half_m, center_m + half_m])
        geometry = f'type="box" fromto="{ends_m}" size="{half_width_m} {half_width_m}"'
    rgba = _format_numbers([*[part.intensity / 255] * 3, part.opacity])
    return f'<geom {geometry} rgba="{rgba}" contype="0" conaffinity="0"/>'


def _convert_skybox(skybox: Skybox) -> Pixels:
    """Return the faces in the order and orientation of an OpenGL cube map with y up."""
    east, west, north, south, up, down = skybox.sky.reshape(6, SKY_PX, SKY_PX)
    return np.stack([east[::-1], west[::-1, ::-1], up[::-1], down, south[::-1], north[::-1, ::-1]])
