"""Domain randomization of poses, scenes, lighting and cameras."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sightflock.geometry.rotations import attitude_from_quaternion, normalize_vectors
from sightflock.settings import AIRFRAME_RADIUS_M, AirframeSettings, CameraSettings, Settings
from sightflock.sim.rendering.airframe import AirframeAppearance
from sightflock.sim.rendering.mesh_fit import build_airframe_parts
from sightflock.sim.rendering.renderer import ParallaxBox, Renderer, Skybox
from sightflock.sim.scenario.forest import CENTER_XY, RADIUS, Forest, compute_clearance_m
from sightflock.training.data.airframes import sample_airframe
from sightflock.training.data.panoramas import sample_panorama
from sightflock.utils.arrays import Floats, Pixels

_FOREST_SIZE_M = 30.0


def sample_rotation(rng: np.random.Generator, tilt_rad: float) -> Floats:
    """Sample a uniform yaw and a tilt of about `tilt_rad`. A large tilt covers all attitudes."""
    half_yaw = rng.uniform(0, np.pi)
    x, y = rng.normal(0, tilt_rad / 2, 2)
    return attitude_from_quaternion(np.array([np.cos(half_yaw), x, y, np.sin(half_yaw)]))


def sample_small_rotation(rng: np.random.Generator, angle_rad: float) -> Floats:
    return attitude_from_quaternion(np.array([1, *rng.normal(0, angle_rad / 2, 3)]))


def sample_parallax_box(rng: np.random.Generator, offset_enu_m: Floats) -> ParallaxBox:
    """Sample a box from a small hall to open ground, with the camera at `offset_enu_m`."""
    low_m, high_m = np.exp(rng.uniform(np.log(3), np.log(40), (2, 3)))
    low_m[2] = rng.uniform(1.5, 8)
    return ParallaxBox(-low_m, high_m, offset_enu_m)


def sample_trunks(rng: np.random.Generator, drones_enu_m: Floats, camera_enu_m: Floats) -> Floats:
    """Sample a forest around the camera, with no trunk touching the (..., 3) drone positions."""
    size_m, m2_per_trunk = _FOREST_SIZE_M, rng.uniform(15, 80)
    forest = Forest(from_m=0, depth_m=size_m, width_m=size_m, m2_per_trunk=m2_per_trunk)
    trunks = forest.sample_trunks(rng)
    trunks[:, CENTER_XY] += camera_enu_m[:2] - (size_m / 2, 0)
    trunks[:, RADIUS] *= np.exp(rng.normal(0, 0.25))
    clearance_m = compute_clearance_m(drones_enu_m.reshape(-1, 3), trunks).min(axis=0)
    return np.compress(clearance_m > AIRFRAME_RADIUS_M, trunks, axis=0)


class SceneSampler:
    """Creates renderers from named panoramas, with domain randomization if `randomized`."""

    def __init__(
        self, panoramas: Sequence[tuple[str, Pixels]], airframe: AirframeSettings, randomized: bool
    ) -> None:
        self.names, self.randomized = [name for name, _ in panoramas], randomized
        self._panoramas, self._airframe = [pixels for _, pixels in panoramas], airframe
        self._skyboxes = [] if randomized else list(map(Skybox.from_panorama, self._panoramas))

    def sample_skybox(self, rng: np.random.Generator) -> Skybox:
        if not self.randomized:
            return self._skyboxes[rng.integers(len(self._skyboxes))]
        return Skybox.from_panorama(sample_panorama(rng, self._panoramas), rng.uniform(0.25, 1.0))

    def sample_renderer(self, rng: np.random.Generator, skybox: Skybox | None = None) -> Renderer:
        """Return a renderer for one flock at the default span. Reusing `skybox` saves time."""
        skybox = skybox or self.sample_skybox(rng)
        if not self.randomized:
            skybox, camera = replace(skybox, rotation=sample_rotation(rng, 0)), CameraSettings()
            parts = build_airframe_parts(self._airframe, AirframeAppearance())
        else:
            skybox = Skybox(
                skybox.sky,
                sun_enu=normalize_vectors(rng.normal((0, 0, 0.9), 0.7)) * rng.uniform(0.1, 0.7),
                ambient=skybox.ambient * rng.uniform(0.65, 1.25),
                rotation=sample_rotation(rng, tilt_rad=0.1 if rng.random() < 0.6 else 2.0),
            )
            degraded = rng.random() < 0.12
            camera = CameraSettings(
                noise_levels=rng.uniform(0, 10 if degraded else 4),
                blur_px=rng.uniform(0, 0.7),
                exposure=float(2 ** (rng.uniform(-2.5, 1) if degraded else rng.normal(0, 0.22))),
            )
            parts = sample_airframe(rng, self._airframe)
        return Renderer(skybox, Settings(camera=camera), rng, parts, threads=1)
