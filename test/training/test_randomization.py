"""Domain randomization keeps the labels valid."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sightflock.geometry.cubemap import project_to_strip
from sightflock.settings import AIRFRAME_RADIUS_M, AirframeSettings, Settings
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.rendering.airframe import AirframeAppearance, Shape, build_quadrotor
from sightflock.sim.rendering.procedural_scenes import generate_white
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.training.data.airframes import sample_airframe
from sightflock.training.data.image_effects import apply_sensor_artifacts
from sightflock.training.data.randomization import SceneSampler
from sightflock.training.data.samplers import SimulatedSampler


@given(seed=st.integers(0, 2**31))
def test_random_airframe_matches_span_and_render_bound(seed):
    parts = sample_airframe(np.random.default_rng(seed), AirframeSettings())
    hubs_m = np.array([part.center_flu_m[:2] for part in parts if part.shape is Shape.DISC])
    np.testing.assert_allclose(np.linalg.norm(hubs_m, axis=1), [0.25] * 4)
    for part in parts:
        center_m, half_m = np.array([part.center_flu_m, part.half_m])
        if part.shape is Shape.BOX:
            center_m = np.abs(center_m)
        farthest_m = np.linalg.norm([center_m + half_m, center_m - half_m], axis=1).max()
        assert farthest_m + part.radius_m < AIRFRAME_RADIUS_M and 0 <= part.opacity <= 1


def test_sensor_artifacts_preserve_drone_position():
    rng, neighbor_m = np.random.default_rng(0), np.array([2.0, 1.0, 0.5])
    parts = build_quadrotor(AirframeAppearance(skids=False, leg_m=0.05, mast_m=0))
    renderer = Renderer(Skybox.from_panorama(generate_white()), Settings(), rng, parts)
    [clean] = renderer.render(np.array([(0, 0, 0), neighbor_m]), np.array([np.eye(3)] * 2), [0])
    for _ in range(10):
        [strip] = apply_sensor_artifacts([clean], rng)
        assert (strip != clean).mean() > 0.3
        np.testing.assert_allclose(
            np.argwhere(strip < 180).mean(0)[::-1], project_to_strip(*neighbor_m), atol=2
        )


def test_sampler_generates_radial_neighbor_motion():
    position_m = np.zeros((40, 2, 3))
    position_m[:, 1, 0], position_m[:, 1, 1] = 3, np.linspace(-4, 4, 40)  # Lateral motion only.
    flight = FlightLog(0, None, position_m, np.tile(np.eye(3), (40, 2, 1, 1)))
    sampler = SimulatedSampler(
        [flight], SceneSampler([("white", generate_white())], AirframeSettings(), randomized=True)
    )
    samples = [
        sample for sample in sampler.draw_samples(80, np.random.default_rng(0)) if sample.reference
    ]
    current_m, previous_m = np.array(
        [(v.neighbors_flu_m[0], v.previous_flu_m[0]) for v in samples if len(v.previous_flu_m)]
    ).swapaxes(0, 1)
    range_m, previous_range_m = (
        np.linalg.norm(offsets_m, axis=1) for offsets_m in (current_m, previous_m)
    )
    collinear = np.linalg.norm(np.cross(current_m, previous_m), axis=1) < 0.2 * range_m
    assert 0.08 < np.mean(collinear & (abs(np.log(range_m / previous_range_m)) > 0.1)) < 0.35
