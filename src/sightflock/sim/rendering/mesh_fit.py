"""Fits the renderer's primitives to a user's airframe mesh."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from sightflock.geometry.rotations import norm
from sightflock.settings import AIRFRAME_RADIUS_M, DEFAULT_SPAN_M, AirframeSettings
from sightflock.sim.rendering import airframe
from sightflock.sim.rendering.airframe import AirframeAppearance, Part, Shape
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError

MAX_MESH_BYTES = 256 * 2**20
_POINT_COUNT, _PART_COUNT = 8000, 48
_ROD_ASPECT, _FLAT_ASPECT = 2.0, 1.5
_MIN_HALF_M = 0.003


def _sample_surface(path: Path) -> Floats:
    import trimesh

    hint = "export the airframe as STL, OBJ, PLY or GLB, at most 256 MiB, with z up"
    if not path.is_file() or path.stat().st_size > MAX_MESH_BYTES:
        raise SightflockError(f"{path} is missing or too large: {hint}")
    try:
        mesh = trimesh.load_mesh(path, skip_materials=True)
        points = np.asarray(trimesh.sample.sample_surface(mesh, _POINT_COUNT, seed=0)[0])
        if not (np.isfinite(points).all() and np.ptp(points[:, :2]) > 0):
            raise ValueError("the surface is non-finite or has zero extent")
    except Exception as error:  # Each trimesh loader raises different exception types.
        raise SightflockError(f"{path} contains no mesh that can be parsed: {hint}") from error
    return points


def _fit_primitive(points_m: Floats) -> Part:
    center_m, intensity = points_m.mean(axis=0), AirframeAppearance().frame_intensity
    axes = np.linalg.svd(points_m - center_m, full_matrices=False)[2]
    half_m = np.percentile(abs((points_m - center_m) @ axes.T), 95, axis=0)
    if len(half_m) == 3 and half_m[0] > _ROD_ASPECT * half_m[1]:
        radius_m = max(half_m[1:].mean(), _MIN_HALF_M)
        return Part(Shape.ROD, tuple(center_m), tuple(axes[0] * half_m[0]), radius_m, intensity)
    half_m = np.maximum(np.percentile(abs(points_m - center_m), 90, axis=0), _MIN_HALF_M)
    return Part(Shape.BOX, tuple(center_m), tuple(half_m), 0, intensity)


@cache
def _fit_mesh(path: Path, span_m: float) -> tuple[Part, ...]:
    """Return primitives at the default span, inferring a power-of-ten unit from `span_m`."""
    points = _sample_surface(path)
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    length, width, height = np.ptp(points, axis=0)
    if min(length, height) > _FLAT_ASPECT * width:  # A multirotor is flat along its up axis.
        cause = f"{path} is on its side (y is up, the default of GLB and OBJ)"
        raise SightflockError(f"{cause}: export it with x forward and z up")
    unit_m = 10 ** np.round(np.log10(span_m / (2 * norm(points).max())))
    points_m = points * unit_m * DEFAULT_SPAN_M / span_m
    if not DEFAULT_SPAN_M / 2.5 < (reach_m := norm(points_m).max()) < AIRFRAME_RADIUS_M:
        raise SightflockError(
            f"{path} is {2 * reach_m / DEFAULT_SPAN_M * span_m:.2f} m across, which does not suit "
            f"airframe.span_m = {span_m:g}: correct it, or export the mesh in meters or millimeters"
        )
    cv2.setRNGSeed(0)
    samples, criteria = points_m.astype(np.float32), (cv2.TERM_CRITERIA_MAX_ITER, 20, 0)
    labels = cv2.kmeans(samples, _PART_COUNT, None, criteria, 1, cv2.KMEANS_PP_CENTERS)[1].ravel()
    return tuple(_fit_primitive(points_m[labels == label]) for label in np.unique(labels))


def build_airframe_parts(settings: AirframeSettings, appearance: AirframeAppearance) -> list[Part]:
    """Return the built-in shape with `appearance`, or the fitted mesh in its frame intensity."""
    if settings.mesh is None:
        build = airframe.build_quadrotor if settings.shape == "x500" else airframe.build_hexacopter
        return build(appearance)
    parts = _fit_mesh(settings.mesh, settings.span_m)
    return [replace(part, intensity=appearance.frame_intensity) for part in parts]
