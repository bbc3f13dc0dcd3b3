"""Procedural Gazebo scenes, built around the flock's obstacle-free volume."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from sightflock.gazebo.mesh import FULL_UV, Mesh, compute_box_sides, get_gray_uv
from sightflock.sim.rendering.procedural_scenes import sample_noise
from sightflock.sim.scenario.forest import INTENSITY
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.errors import UnknownNameError

_TEXTURE_PX = 1024
_SHELF_M, _BAY_M = 1.2, 2.6  # A rack's depth, and the width of one bay.
_TRUSS_M = 1.6
_TRUNK_TEXTURES, _TRUNK_SIDES = 32, 12


@dataclass(frozen=True)
class Volume:
    """An obstacle-free, axis-aligned box. The ground is z = 0."""

    low_enu_m: Floats
    high_enu_m: Floats

    def add_margin(self, lateral_m: float, up_m: float) -> "Volume":
        margin_m = np.array([lateral_m, lateral_m, 0])
        return Volume(self.low_enu_m - margin_m, self.high_enu_m + margin_m + (0, 0, up_m))

    def compute_inner_sides(self) -> Floats:
        """Return the inward-facing sides: four walls, the roof and the floor."""
        low_m, high_m = self.low_enu_m, self.high_enu_m
        return compute_box_sides((low_m + high_m) / 2, (high_m - low_m) / 2)[:, [1, 0, 3, 2]]

    def sample_perimeter(self, step_m: float) -> Iterator[tuple[Floats, Floats]]:
        """Yield ground points along the walls, each with the displacement to the next."""
        for wall in self.compute_inner_sides()[:4]:
            count = max(round(float(np.linalg.norm(wall[1] - wall[0])) / step_m), 1)
            along_m = (wall[1] - wall[0]) / count
            yield from ((wall[0] + index * along_m, along_m) for index in range(count))


def _make_texture(rng: np.random.Generator, level: float, contrast: float, features: int) -> Pixels:
    v, u = np.indices((_TEXTURE_PX, _TEXTURE_PX), np.float32) * (features / _TEXTURE_PX)
    return (level + contrast * sample_noise(rng, u, v, 5)).clip(0, 255).astype(np.uint8)


def _add_clutter(rng: np.random.Generator, image: Pixels, count: int, max_size_px: int) -> Pixels:
    """Draw `count` random rectangles and lines that resemble mats, signs and cables."""
    for _ in range(count):
        corner, size = rng.integers(_TEXTURE_PX, size=2), rng.integers(4, max_size_px, 2)
        ends, intensity = (corner.tolist(), (corner + size).tolist()), rng.uniform(25, 230)
        if rng.random() < 0.3:
            cv2.line(image, ends[0], ends[1], intensity, 2, cv2.LINE_AA)
        else:
            cv2.rectangle(image, ends[0], ends[1], intensity, int(rng.choice([-1, -1, 2])))
    return image


def _sample_uv(rng: np.random.Generator, size: float) -> Floats:
    """Return the texture coordinates of a random square patch."""
    return np.asarray(rng.uniform(0, 1 - size, 2) + size * FULL_UV)


def _build_enclosure(volume: Volume, wall: Mesh, roof: Mesh, floor: Mesh) -> dict[str, Mesh]:
    sides_m = volume.compute_inner_sides()
    for mesh, corners_m in zip([wall] * 4 + [roof, floor], sides_m, strict=True):
        mesh.add_face(corners_m, FULL_UV)
    return {"walls": wall, "roof": roof, "floor": floor}


def build_white(rng: np.random.Generator, volume: Volume) -> dict[str, Mesh]:
    """Build the vision paper's uncluttered white room."""
    blank = [Mesh(np.full((4, 4), 245, np.uint8), emissive=True) for _ in range(3)]
    return _build_enclosure(volume, *blank)


def build_hall(rng: np.random.Generator, volume: Volume) -> dict[str, Mesh]:
    """Build a warehouse with racks and windows along the walls, and trusses and lamps above."""
    building = volume.add_margin(_SHELF_M + 0.2, _TRUSS_M)
    wall = _add_clutter(rng, _make_texture(rng, rng.uniform(130, 190), 9, 6), 60, 50)
    for left in range(40, _TEXTURE_PX - 100, 128):
        wall[200:370, left : left + 90] = 250
        wall[200:370, left + 29 : left + 90 : 30] = wall[282:288, left : left + 90] = 50
    floor = _add_clutter(rng, _make_texture(rng, rng.uniform(85, 150), 12, 14), 170, 36)
    floor[::64] = floor[:, ::64] = 70
    roof = _make_texture(rng, rng.uniform(150, 230), 8, 5)
    roof[::16] = 110
    meshes = _build_enclosure(building, Mesh(wall), Mesh(roof), Mesh(floor))
    steel, lamps = Mesh(), Mesh(emissive=True)
    goods = Mesh(_add_clutter(rng, _make_texture(rng, 130, 55, 12), 900, 30))
    _add_racks(rng, volume, steel, goods)
    _add_trusses(rng, building, steel, lamps)
    return meshes | {"steel": steel, "goods": goods, "lamps": lamps}


def _add_racks(rng: np.random.Generator, volume: Volume, steel: Mesh, goods: Mesh) -> None:
    frame, up = get_gray_uv(rng.uniform(30, 70)), np.array([0.0, 0, 1])
    for base_m, along_m in volume.add_margin(0.1, 0).sample_perimeter(_BAY_M):
        outward = np.cross(up, along_m) / np.linalg.norm(along_m)
        shelves = int(rng.integers(2, 6))
        steel.add_rod(base_m, base_m + 1.3 * shelves * up, 0.06, frame, 3)
        if rng.random() < 0.3:  # A pipe up to the roof.
            pipe_m, uv = base_m + outward, get_gray_uv(rng.uniform(40, 200))
            steel.add_rod(pipe_m, pipe_m + (volume.high_enu_m - volume.low_enu_m) * up, 0.14, uv, 3)
        for shelf, fraction in itertools.product(range(shelves), (0.27, 0.73)):
            edge_m = base_m + 1.3 * shelf * up
            if fraction < 0.5:
                steel.add_rod(edge_m, edge_m + along_m, 0.06, frame, 3)
            if rng.random() < 0.7:
                half_m = rng.uniform(0.2, 0.52, 3)
                center_m = edge_m + fraction * along_m + _SHELF_M / 2 * outward + half_m * up
                sides_m = compute_box_sides(center_m, half_m)
                for side_m in sides_m[(sides_m.mean(axis=1) - center_m) @ outward < 0.1]:
                    goods.add_face(side_m, _sample_uv(rng, 0.04))


def _add_trusses(rng: np.random.Generator, building: Volume, steel: Mesh, lamps: Mesh) -> None:
    (west, south, _), (east, north, top) = building.low_enu_m, building.high_enu_m
    frame, low = get_gray_uv(rng.uniform(30, 80)), top - _TRUSS_M + 0.3
    for x in np.arange(west + rng.uniform(1, 4), east, 5.5):
        steel.add_rod((x, south, low), (x, north, low), 0.09, frame, 3)
        joints = [(x, y, (low, top)[i % 2]) for i, y in enumerate(np.arange(south, north, 1.8))]
        for start, end in itertools.pairwise(joints):
            steel.add_rod(start, end, 0.05, frame, 3)
        for y in np.arange(south + rng.uniform(1, 4), north, 4.5):
            steel.add_box((x + 2, y, low + 0.1), (0.55, 0.2, 0.08), frame)
            lamps.add_box((x + 2, y, low), (0.45, 0.12, 0.04), get_gray_uv(255))


def build_field(rng: np.random.Generator, volume: Volume) -> dict[str, Mesh]:
    """Build a meadow under cloud, surrounded by trees, sheds and poles."""
    horizon, sky = (Mesh(_make_texture(rng, 205, 22, 4), emissive=True) for _ in range(2))
    ground = Mesh(_make_texture(rng, 115, 22, 40))
    meshes = _build_enclosure(volume.add_margin(45, 40), horizon, sky, ground)
    objects, leaves, up = Mesh(), Mesh(_make_texture(rng, 75, 34, 60)), np.array([0.0, 0, 1])
    for distance_m in (4, 14):
        for base_m, along_m in volume.add_margin(distance_m, 0).sample_perimeter(5):
            base_m, kind = base_m + rng.random() * along_m, rng.random()
            height_m = rng.uniform(4, 11)
            if kind < 0.15:
                half_m = rng.uniform(1.5, 2.5, 3)
                objects.add_box(base_m + 1.5 * up, half_m, get_gray_uv(rng.uniform(60, 220)))
                continue
            objects.add_rod(base_m, base_m + height_m * up, 0.16, get_gray_uv(45), 3)
            for _ in range(5 if kind > 0.3 else 0):
                center_m, tilt_m = base_m + 0.8 * height_m * up + rng.uniform(-1.2, 1.2, (2, 3))
                half_m = 0.4 * (tilt_m - center_m)
                leaves.add_rod(center_m - half_m, center_m + half_m, 1.0, _sample_uv(rng, 0.12))
    return meshes | {"objects": objects, "leaves": leaves}


def build_trunk_mesh(trunks: Floats) -> Mesh:
    """Build the trunks. All share a texture atlas made from the first `_TRUNK_TEXTURES`."""
    materials = np.resize(trunks[:_TRUNK_TEXTURES, INTENSITY:], (_TRUNK_TEXTURES, 2))
    intensity, roughness = materials.repeat(_TEXTURE_PX // _TRUNK_TEXTURES, axis=0).T
    v, u = np.indices((_TEXTURE_PX, _TEXTURE_PX), np.float32)
    levels = intensity * (1 + roughness * sample_noise(np.random.default_rng(0), u / 6, v / 24, 3))
    mesh = Mesh(levels.clip(0, 255).astype(np.uint8))
    for index, (east_m, north_m, radius_m, height_m) in enumerate(trunks[:, :INTENSITY]):
        fractions = np.linspace(0, 1, _TRUNK_SIDES + 1)
        angle = 2 * np.pi * fractions
        ring_m = (east_m, north_m, 0) + radius_m * np.c_[np.cos(angle), np.sin(angle), 0 * angle]
        across = (index % _TRUNK_TEXTURES + 0.1 + 0.8 * fractions) / _TRUNK_TEXTURES
        for side in range(_TRUNK_SIDES):
            corners, up = side + np.array([0, 1, 1, 0]), FULL_UV[:, 1:]
            mesh.add_face(ring_m[corners] + up * (0, 0, height_m), np.c_[across[corners], up])
    return mesh


_SCENE_BUILDERS = {"field": build_field, "hall": build_hall, "white": build_white}


def parse_scene(name: str) -> tuple[str, int]:
    """Split `KIND[-SEED]`, such as `hall` or `hall-2`, into the kind and the seed (default 0)."""
    kind, dash, number = name.lower().partition("-")
    if kind not in _SCENE_BUILDERS or (dash and not (number.isdecimal() and len(number) < 10)):
        raise UnknownNameError("Gazebo world", name, _SCENE_BUILDERS, "add a seed, as in hall-1")
    return kind, int(number or 0)


def build_scene(name: str, volume: Volume) -> dict[str, Mesh]:
    kind, number = parse_scene(name)
    return _SCENE_BUILDERS[kind](np.random.default_rng(number), volume)
