"""Renders each drone's six cameras as a cube-map strip."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACE_PX, FACES, STRIP_SHAPE
from sightflock.geometry.rotations import normalize_vectors
from sightflock.settings import Settings
from sightflock.sim.rendering.airframe import AirframeAppearance, Part
from sightflock.sim.rendering.mesh_fit import build_airframe_parts
from sightflock.sim.rendering.procedural_scenes import compute_panorama_rays
from sightflock.sim.rendering.rasterizer import BARK_PX, SKY_PX, draw_strips
from sightflock.sim.scenario.forest import CENTER_XY, NO_TRUNKS, RADIUS
from sightflock.utils.arrays import Floats, Ints, Pixels
from sightflock.utils.workers import count_usable_cores, run_in_threads

_NOISE_SAMPLES = 1 << 16
_SUN_STRENGTH = 0.5
_PANORAMA_BLUR_PX = 0.6  # Prefilters over about one camera pixel, to match the airframes.


@dataclass(frozen=True)
class Skybox:
    """A background at infinity, and the lighting derived from it."""

    sky: Pixels  # (6 * SKY_PX, SKY_PX)
    sun_enu: Floats  # Toward the light; its length is the strength.
    ambient: float
    rotation: Floats = field(default_factory=lambda: np.eye(3))  # World to panorama.

    @staticmethod
    def from_panorama(panorama: Pixels, blur_px: float = _PANORAMA_BLUR_PX) -> "Skybox":
        height, width = panorama.shape
        padded = np.pad(panorama, ((0, 0), (8, 8)), mode="wrap")
        blurred = cv2.GaussianBlur(padded, (0, 0), blur_px)
        column, row = _build_skybox_map()
        x_px, y_px = column * width + 7.5, row * height - 0.5
        sky = cv2.remap(blurred, x_px, y_px, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        level = cv2.resize(panorama, (32, 16), interpolation=cv2.INTER_AREA)[:8] / 255
        weighted_rays = level[..., None] ** 6 * compute_panorama_rays(16)[:8]
        sun_enu = _SUN_STRENGTH * normalize_vectors(weighted_rays.sum((0, 1)))
        return Skybox(np.asarray(sky, np.uint8), sun_enu, 0.45 + float(panorama.mean()) / 255)


@dataclass(frozen=True)
class ParallaxBox:
    """A box onto which the skybox is projected to create parallax, in the skybox's axes."""

    low_m: Floats  # (3,), negative
    high_m: Floats  # (3,), positive
    camera_enu_m: Floats  # (3,), relative to the skybox's center


_NO_PARALLAX = ParallaxBox(-np.ones(3), np.ones(3), np.zeros(3))


@cache
def _build_skybox_map() -> tuple[Floats, Floats]:
    """Return each skybox pixel's panorama coordinates, as fractions of width and height."""
    v, u = (np.indices((SKY_PX, SKY_PX), np.float32) + 0.5) * (2 / SKY_PX) - 1
    faces = [np.insert([u, v], axis, sign, axis=0) for axis in range(3) for sign in (1, -1)]
    x, y, z = np.concatenate(faces, axis=1)
    return 0.5 - np.arctan2(y, x) / (2 * np.pi), np.arctan2(np.hypot(x, y), z) / np.pi


@cache
def _generate_noise() -> Floats:
    """Return a noise table. Reading it at random offsets is far cheaper than new samples."""
    return np.random.default_rng(0).standard_normal(_NOISE_SAMPLES + FACE_PX**2, np.float32)


@cache
def _generate_bark() -> Floats:
    """Return a bark texture with unit variance that tiles along both axes."""
    v, u = np.meshgrid(*[np.fft.fftfreq(BARK_PX, 1 / BARK_PX)] * 2, indexing="ij")
    spectrum = np.fft.fft2(np.random.default_rng(0).standard_normal((BARK_PX, BARK_PX)))
    levels = np.fft.ifft2(spectrum * np.exp(-np.hypot(v / 9, u / 7))).real
    return np.asarray((levels - levels.mean()) / levels.std(), np.float32)


def _build_part_table(parts: Sequence[Part]) -> Floats:
    geometry = [(part.shape, *part.center_flu_m, *part.half_m, part.radius_m) for part in parts]
    return np.asarray(np.c_[geometry, [(p.intensity, p.opacity) for p in parts]], np.float32)


class Renderer:
    """The cameras of one flock. The images depend on `rng`, never on the thread count."""

    def __init__(
        self,
        skybox: Skybox,
        settings: Settings,
        rng: np.random.Generator,
        parts: Sequence[Part] = (),
        threads: int | None = None,
    ) -> None:
        self._rng, self._scale, self._rotation = rng, settings.airframe.scale, skybox.rotation
        self._noise_starts: dict[int, list[int]] = {}  # The last ones, by observer.
        self.threads = threads or count_usable_cores()
        camera = settings.camera
        parts = parts or build_airframe_parts(settings.airframe, AirframeAppearance())
        self._static_args: tuple[Any, ...] = (
            _build_part_table(parts),
            skybox.sky.reshape(-1),
            np.ascontiguousarray(skybox.rotation, np.float32),
            np.array([*skybox.sun_enu, skybox.ambient], np.float32),
            np.array([camera.blur_px**2 / 2, camera.exposure, camera.noise_levels], np.float32),
            _generate_noise(),
            _generate_bark(),
        )

    def _sample_noise_starts(self, observers: list[int]) -> Ints:
        """Never repeat a face's noise: on a motionless drone its camera would look frozen."""
        starts = self._rng.integers(_NOISE_SAMPLES, size=(len(observers), len(FACES)))
        for observer, row in zip(observers, starts, strict=True):
            row += row == self._noise_starts.get(observer, -1)  # The table has one spare sample.
            self._noise_starts[observer] = row.tolist()
        return starts

    def render(
        self,
        position_enu_m: Floats,
        attitude: Floats,
        observers: Sequence[int] | None = None,
        trunks: Floats = NO_TRUNKS,
        parallax_box: ParallaxBox = _NO_PARALLAX,
    ) -> Pixels:
        """Return the (observers, 128, 768) strips of `observers`, by default of all drones."""
        drone_count = len(position_enu_m)
        indices = np.arange(drone_count) if observers is None else np.array(observers, np.int64)
        strips = np.empty((len(indices), *STRIP_SHAPE), np.uint8)
        noise_starts = self._sample_noise_starts(indices.tolist())
        low_m, high_m = parallax_box.low_m, parallax_box.high_m
        camera_m = (self._rotation @ parallax_box.camera_enu_m).clip(0.8 * low_m, 0.8 * high_m)
        bases_enu_m = np.column_stack([trunks[:, CENTER_XY], np.zeros(len(trunks))])
        objects_m = np.concatenate([position_enu_m, bases_enu_m]) - position_enu_m[0]
        trunk_params = trunks[:, RADIUS:] / (self._scale, self._scale, 1, 1)
        spin_rad = self._rng.random(drone_count, np.float32) * np.float32(np.pi)
        box_m = np.array([camera_m, low_m, high_m])
        arrays = objects_m / self._scale, trunk_params, attitude, spin_rad, box_m
        args = tuple(np.ascontiguousarray(array, np.float32) for array in arrays), self._static_args
        size = -(-len(indices) // self.threads)
        chunks = [slice(first, first + size) for first in range(0, len(indices), size)]
        jobs = [partial(draw_strips, strips[c], indices[c], noise_starts[c], *args) for c in chunks]
        run_in_threads(jobs, self.threads)
        return strips
