"""Textured meshes of flat faces, written as Wavefront OBJ."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sightflock.geometry.rotations import normalize_vectors
from sightflock.utils.arrays import Floats, Pixels

FULL_UV = np.array([(0.0, 0.0), (1, 0), (1, 1), (0, 1)])  # A quad over the full texture.
GRAY_RAMP = np.tile(np.arange(256, dtype=np.uint8), (4, 1))


def get_gray_uv(intensity: float) -> Floats:
    """Return the texture coordinates of `intensity` in `GRAY_RAMP`."""
    return np.array([(np.clip(intensity, 1, 254) + 0.5) / 256, 0.5])


class Mesh:
    """A mesh with one texture, and so one draw call. Faces wind counterclockwise."""

    def __init__(self, texture: Pixels = GRAY_RAMP, *, emissive: bool = False) -> None:
        self._texture, self._emissive = texture, emissive
        self._faces: list[tuple[Floats, Floats]] = []

    def add_face(self, corners_m: ArrayLike, uv: Floats) -> None:
        corners = np.asarray(corners_m, float)
        self._faces.append((corners, np.broadcast_to(uv, (len(corners), 2))))

    def add_box(self, center_m: ArrayLike, half_m: ArrayLike, uv: Floats) -> None:
        for corners_m in compute_box_sides(center_m, half_m):
            self.add_face(corners_m, uv)

    def add_rod(
        self, start_m: ArrayLike, end_m: ArrayLike, radius_m: float, uv: Floats, sides: int = 5
    ) -> None:
        start, end = np.asarray(start_m, float), np.asarray(end_m, float)
        axis = normalize_vectors(end - start)
        radial = normalize_vectors(np.cross(axis, np.eye(3)[np.abs(axis).argmin()]))
        angle = np.arange(sides)[:, None] * (2 * np.pi / sides)
        ring = radius_m * (np.cos(angle) * radial + np.sin(angle) * np.cross(axis, radial))
        for a, b in zip(ring, np.roll(ring, -1, axis=0), strict=True):
            self.add_face([start + a, start + b, end + b, end + a], uv)
        self.add_face(end + ring, uv.reshape(-1, 2)[0])
        self.add_face(start + ring[::-1], uv.reshape(-1, 2)[0])

    def write_obj(self, directory: Path, name: str) -> None:
        lines, first = [f"mtllib {name}.mtl", f"o {name}", f"usemtl {name}"], 1
        for number, (corners, uv) in enumerate(self._faces, 1):
            normal = normalize_vectors(np.cross(*(corners[1:3] - corners[0])) * 1e6)
            lines += ["v {:.4f} {:.4f} {:.4f}".format(*corner) for corner in corners]
            lines += ["vt {:.4f} {:.4f}".format(*point) for point in uv]
            lines.append("vn {:.3f} {:.3f} {:.3f}".format(*normal))
            for second in range(first + 1, first + len(corners) - 1):
                triangle = (f"{i}/{i}/{number}" for i in (first, second, second + 1))
                lines.append(f"f {' '.join(triangle)}")
            first += len(corners)
        (directory / f"{name}.obj").write_text("\n".join(lines) + "\n")
        # An emissive surface reflects no light, which would add to its emission and saturate.
        diffuse, emission = ("0 0 0", "1 1 1") if self._emissive else ("1 1 1", "0 0 0")
        material = f"newmtl {name}\nKa {diffuse}\nKd {diffuse}\nKs 0 0 0\nKe {emission}\n"
        (directory / f"{name}.mtl").write_text(f"{material}map_Kd {name}.png\n")
        color = cv2.cvtColor(self._texture, cv2.COLOR_GRAY2BGR)
        (directory / f"{name}.png").write_bytes(cv2.imencode(".png", color)[1].tobytes())


def compute_box_sides(center_m: ArrayLike, half_m: ArrayLike) -> Floats:
    """Return (6, 4, 3) corners of the outward sides +x, -x, +y, -y, +z, -z, bottom edge first."""
    sides = [
        [(1, -1, -1), (1, 1, -1), (1, 1, 1), (1, -1, 1)],
        [(-1, 1, -1), (-1, -1, -1), (-1, -1, 1), (-1, 1, 1)],
        [(1, 1, -1), (-1, 1, -1), (-1, 1, 1), (1, 1, 1)],
        [(-1, -1, -1), (1, -1, -1), (1, -1, 1), (-1, -1, 1)],
        [(-1, -1, 1), (1, -1, 1), (1, 1, 1), (-1, 1, 1)],
        [(-1, 1, -1), (1, 1, -1), (1, -1, -1), (-1, -1, -1)],
    ]
    return np.asarray(np.add(center_m, np.multiply(sides, half_m)), float)
