"""The airframe as a list of geometric primitives, shared by all renderers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from sightflock.settings import DEFAULT_SPAN_M

Point = tuple[float, float, float]

PROPELLER_RADIUS_M = 0.125


class Shape(IntEnum):
    ROD = 0  # A capsule from center - half to center + half.
    BOX = 1  # Aligned with the body axes; `half_m` holds its half extents.
    DISC = 2  # Horizontal: the motion blur of a propeller.
    BLADE = 3  # A rod that rotates about its center.


@dataclass(frozen=True)
class Part:
    shape: Shape
    center_flu_m: Point
    half_m: Point
    radius_m: float
    intensity: float  # The gray level in uniform daylight, 0 to 255.
    opacity: float = 1.0


@dataclass(frozen=True)
class AirframeAppearance:
    """The visual parameters of an airframe. The defaults are an X500 with a computer."""

    body_size: float = 1.0
    rod_size: float = 1.0
    leg_m: float = 0.21
    skids: bool = True  # False gives one leg under each motor.
    mast_m: float = 0.13  # The height of the GPS antenna; 0 for none.
    payload_size: float = 1.0
    arm_angle_deg: float = 45  # From the forward axis.
    frame_intensity: float = 36
    front_arm_intensity: float | None = None  # Many frames mark their front with a color.
    motor_intensity: float = 70
    propeller_size: float = 1.0
    propeller_intensity: float = 45
    payload_intensity: float = 140
    propeller_blur: float = 0.3  # The opacity of the disc that the blades sweep.
    propeller_opacity: float = 0.8  # The opacity of disc and blades combined.


def make_rod(start: Point, end: Point, radius_m: float, intensity: float) -> Part:
    center, half = np.add(end, start) / 2, np.subtract(end, start) / 2
    return Part(Shape.ROD, tuple(center), tuple(half), radius_m, intensity)


def make_propeller(
    hub: Point, radius_m: float, intensity: float, blur: float, opacity: float
) -> list[Part]:
    return [
        Part(Shape.DISC, hub, (0, 0, 0), radius_m, intensity, blur),
        Part(Shape.BLADE, hub, (radius_m - 0.01, 0, 0), 0.008, intensity, opacity - blur),
    ]


def _make_body(style: AirframeAppearance, rod_m: float) -> list[Part]:
    size, frame, payload = style.body_size, style.frame_intensity, style.payload_intensity
    battery_half_m = (0.075 * size, 0.028 * size, 0.025 * size)
    payload_half_m = (0.045 * size, 0.04 * size, 0.021 * style.payload_size)
    parts = [
        Part(Shape.BOX, (0, 0, 0), (0.075 * size, 0.075 * size, 0.016), 0, frame),
        Part(Shape.BOX, (0, 0, -0.05), battery_half_m, 0, (frame + payload) / 2),
        Part(Shape.BOX, (0.015, 0, 0.017 + payload_half_m[2]), payload_half_m, 0, payload),
    ]
    if top_m := style.mast_m:
        parts += [make_rod((-0.06, 0, 0.02), (-0.06, 0, top_m), rod_m / 2, frame)]
        parts += [make_rod((-0.075, 0, top_m), (-0.045, 0, top_m), 0.014, style.motor_intensity)]
    return parts


def _make_arm(style: AirframeAppearance, x: float, y: float, rod_m: float) -> list[Part]:
    front_intensity = style.front_arm_intensity
    arm_intensity = style.frame_intensity if x < 0 or front_intensity is None else front_intensity
    hub, intensity, blur = (x, y, 0.055), style.propeller_intensity, style.propeller_blur
    radius_m = PROPELLER_RADIUS_M * style.propeller_size
    parts = [
        make_rod((0.3 * x, 0.3 * y, 0), (x, y, 0), 1.2 * rod_m, arm_intensity),
        make_rod((x, y, 0), (x, y, 0.035), 0.017, style.motor_intensity),
        *make_propeller(hub, radius_m, intensity, blur, style.propeller_opacity),
    ]
    if not style.skids:
        parts.append(make_rod((0.9 * x, 0.9 * y, 0), (x, y, -style.leg_m), rod_m, arm_intensity))
    return parts


def build_quadrotor(appearance: AirframeAppearance) -> list[Part]:
    """Return the parts at the default span; the renderer scales them."""
    angle_deg = appearance.arm_angle_deg
    return _build_multirotor(appearance, (-angle_deg, 180 - angle_deg, angle_deg, 180 + angle_deg))


def build_hexacopter(appearance: AirframeAppearance) -> list[Part]:
    """Return an airframe that no shipped network was trained on, to test generalization."""
    appearance = replace(appearance, propeller_size=0.85, body_size=1.2)
    return _build_multirotor(appearance, range(30, 360, 60))


def _build_multirotor(appearance: AirframeAppearance, arms_deg: Iterable[float]) -> list[Part]:
    rod_m = 0.008 * appearance.rod_size
    parts = _make_body(appearance, rod_m)
    for angle_rad in map(math.radians, arms_deg):
        x, y = (DEFAULT_SPAN_M / 2 * trig(angle_rad) for trig in (math.cos, math.sin))
        parts += _make_arm(appearance, x, y, rod_m)
    for side in (-1, 1) if appearance.skids else ():
        y, z = side * (0.05 + 0.35 * appearance.leg_m), -appearance.leg_m
        for start, end in ((0, 0.05 * side, -0.02), (0, y, z)), ((-0.12, y, z), (0.12, y, z)):
            parts.append(make_rod(start, end, rod_m, appearance.frame_intensity))
    return parts
