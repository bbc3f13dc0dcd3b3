"""Random airframes, so that the detector learns what quadrotors share and not one model's shape.

All have four rotors at the default span, because range comes from apparent size. The hexacopter
stays unseen, as a test of generalization.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from sightflock.settings import DEFAULT_SPAN_M, AirframeSettings
from sightflock.sim.rendering.airframe import (
    AirframeAppearance,
    Part,
    Point,
    Shape,
    make_propeller,
    make_rod,
)
from sightflock.sim.rendering.mesh_fit import build_airframe_parts

_DEFAULT_PROBABILITY, _GENERIC_PROBABILITY = 0.2, 0.55


def sample_airframe(rng: Generator, settings: AirframeSettings) -> list[Part]:
    """Sample the configured airframe, a variant of it or, for the X500, any other quadrotor."""
    if (kind := rng.random()) < _DEFAULT_PROBABILITY:
        return build_airframe_parts(settings, AirframeAppearance())
    if kind > 1 - _GENERIC_PROBABILITY and settings.mesh is None and settings.shape == "x500":
        parts = _sample_generic_quadrotor(rng)
    else:
        parts = build_airframe_parts(settings, _sample_appearance(rng))
    # Markings, highlights and the airframe's own shadow, which the renderer does not model.
    gains = np.exp(rng.normal(0, rng.uniform(0, 0.35), len(parts))).tolist()
    return [replace(p, intensity=p.intensity * gain) for p, gain in zip(parts, gains, strict=True)]


def _sample_intensity(rng: Generator) -> float:
    """Most airframes are black or white."""
    low, high = ((10, 60), (10, 60), (50, 150), (140, 250))[rng.integers(4)]
    return rng.uniform(low, high)


def _sample_appearance(rng: Generator) -> AirframeAppearance:
    skids, opacity = rng.random() < 0.6, rng.uniform(0.1, 0.9)
    return AirframeAppearance(
        body_size=rng.uniform(0.7, 1.3),
        rod_size=rng.uniform(0.8, 1.8),
        skids=skids,
        leg_m=rng.uniform(0.1, 0.25) if skids else rng.uniform(0.01, 0.12),
        mast_m=rng.uniform(0.06, 0.16) * (rng.random() < 0.6),
        payload_size=rng.uniform(0.3, 1.3),
        arm_angle_deg=rng.uniform(42, 50),
        frame_intensity=rng.uniform(10, 60) if rng.random() < 0.5 else _sample_intensity(rng),
        front_arm_intensity=_sample_intensity(rng) if rng.random() < 0.3 else None,
        motor_intensity=rng.uniform(20, 140),
        propeller_size=rng.uniform(0.85, 1.15),
        propeller_intensity=rng.uniform(15, 70) if rng.random() < 0.7 else rng.uniform(20, 200),
        payload_intensity=rng.uniform(30, 200),
        propeller_blur=opacity * rng.uniform(0, 0.8) ** 2,
        propeller_opacity=opacity,
    )


def _sample_generic_quadrotor(rng: Generator) -> list[Part]:
    """Sample a kit frame, a molded shell or a folding frame, with any landing gear."""
    intensity, is_shell = _sample_intensity(rng), rng.random() < 0.55
    arm_intensity = intensity if rng.random() < (0.8 if is_shell else 0.5) else None
    # The body can hang below the rotors.
    body_z_m = -rng.uniform(0.0, 0.11) if rng.random() < 0.25 else -rng.uniform(-0.01, 0.035)
    half_length_m = rng.uniform(0.0, 0.03) if rng.random() < 0.5 else rng.uniform(0.03, 0.12)
    root_radius_m = rng.uniform(0.01, 0.035) if is_shell else rng.uniform(0.006, 0.02)
    tip_radius_m = max(root_radius_m * rng.uniform(0.45, 1), 0.006)
    motor_radius_m = max(rng.uniform(0.012, 0.024), tip_radius_m)
    motor_intensity = intensity if is_shell and rng.random() < 0.6 else rng.uniform(15, 120)
    angle_rad, stagger_m = rng.uniform(0.68, 0.98), rng.uniform(0, 0.03) * (rng.random() < 0.3)
    parts, hubs_m = _sample_body(rng, is_shell, half_length_m, body_z_m, intensity), list[Point]()
    for end in (1, -1):  # The front and the rear pair of arms can differ.
        pair_rad = angle_rad + rng.normal(0, 0.05)
        pair_intensity = arm_intensity or _sample_intensity(rng)
        for side in (1, -1):
            x, y = end * math.cos(pair_rad), side * math.sin(pair_rad)
            hub_m = x * DEFAULT_SPAN_M / 2, y * DEFAULT_SPAN_M / 2, end * stagger_m
            root_m = end * half_length_m, side * 0.02, body_z_m
            middle_m = tuple(np.add(root_m, hub_m) / 2)
            motor_top_m = *hub_m[:2], hub_m[2] + 0.025
            parts += [
                make_rod(root_m, middle_m, root_radius_m, pair_intensity),
                make_rod(middle_m, hub_m, tip_radius_m, pair_intensity),
                make_rod(hub_m, motor_top_m, motor_radius_m, motor_intensity),
            ]
            hubs_m.append(hub_m)
    gear_intensity = intensity if rng.random() < 0.7 else _sample_intensity(rng)
    parts += _sample_landing_gear(rng, hubs_m, body_z_m, gear_intensity)
    return parts + _sample_propellers(rng, hubs_m, intensity)


def _sample_body(
    rng: Generator, is_shell: bool, half_length_m: float, z_m: float, intensity: float
) -> list[Part]:
    width_m = rng.uniform(0.035, 0.08)
    if is_shell and rng.random() < 0.7:
        radius_m = min(width_m, rng.uniform(0.04, 0.07))
        parts = [make_rod((-half_length_m, 0, z_m), (half_length_m, 0, z_m), radius_m, intensity)]
    else:
        height_m = rng.uniform(0.025, 0.045) if is_shell else rng.uniform(0.008, 0.035)
        half_m = half_length_m + 0.045, width_m, height_m
        parts = [Part(Shape.BOX, (0, 0, z_m), half_m, 0, intensity)]
    for _ in range(rng.integers(0, 2 if is_shell else 4)):  # A battery or a computer.
        center_m = rng.normal(0, 0.025), 0, z_m + rng.uniform(-0.07, 0.06)
        half_m = tuple(rng.uniform(0.012, (0.07, 0.045, 0.03)))
        parts.append(Part(Shape.BOX, center_m, half_m, 0, _sample_intensity(rng)))
    if rng.random() < 0.5:  # A camera on a gimbal.
        x_m, bottom_m = rng.uniform(0, half_length_m + 0.04), z_m - rng.uniform(0.04, 0.13)
        ends_m = (x_m, 0, bottom_m + 0.03), (x_m + 0.01, 0, bottom_m)
        parts.append(make_rod(*ends_m, rng.uniform(0.014, 0.035), _sample_intensity(rng)))
    if rng.random() < (0.08 if is_shell else 0.4):  # An antenna on a mast.
        x_m, top_m = rng.uniform(-0.08, 0), rng.uniform(0.07, 0.18)
        parts.append(make_rod((x_m, 0, z_m), (x_m, 0, top_m), 0.004, intensity))
        parts.append(make_rod((x_m - 0.02, 0, top_m), (x_m + 0.02, 0, top_m), 0.012, intensity))
    return parts


def _sample_landing_gear(
    rng: Generator, hubs_m: list[Point], body_z_m: float, intensity: float
) -> list[Part]:
    """Sample no gear, or one leg per arm, at the body or the motor, with or without skids."""
    if rng.random() < 0.2:
        return []
    is_at_motor, radius_m = rng.random() < 0.4, rng.uniform(0.004, 0.012)
    top = rng.uniform(0.8, 1) if is_at_motor else rng.uniform(0.2, 0.5)
    bottom = min(top + rng.uniform(0, 0.45), 1.05)
    length_m = rng.uniform(0.03, 0.13) if is_at_motor else rng.uniform(0.09, 0.26)
    top_z_m, foot_z_m = body_z_m * (1 - top), max(body_z_m * (1 - top) - length_m, -0.26)
    tops_m = [(x * top, y * top, top_z_m) for x, y, _ in hubs_m]
    feet_m = [(x * bottom, y * bottom, foot_z_m) for x, y, _ in hubs_m]
    rods = list(zip(tops_m, feet_m, strict=True))
    if not is_at_motor and rng.random() < 0.6:
        rods += [(feet_m[0], feet_m[2]), (feet_m[1], feet_m[3])]
    return [make_rod(*ends_m, radius_m, intensity) for ends_m in rods]


def _sample_propellers(rng: Generator, hubs_m: list[Point], body_intensity: float) -> list[Part]:
    """A short exposure shows the blades, a long one a faint disc."""
    radius_m, opacity = rng.uniform(0.09, 0.145), rng.uniform(0.05, 1)
    blur, has_guards = opacity * rng.uniform(0, 0.7) ** 2, rng.random() < 0.1
    intensity = body_intensity if rng.random() < 0.5 else rng.uniform(15, 80)
    parts = []
    for x, y, z in hubs_m:
        parts += make_propeller((x, y, z + 0.045), radius_m, intensity, blur, opacity)
        if has_guards:
            angles_rad, ring_m = math.atan2(y, x) + np.linspace(-1.5, 1.5, 4), radius_m + 0.01
            arc_m = [(x + ring_m * np.cos(a), y + ring_m * np.sin(a), z + 0.04) for a in angles_rad]
            parts += [make_rod(*ends_m, 0.005, body_intensity) for ends_m in pairwise(arc_m)]
    return parts
