from dataclasses import replace

import numpy as np
import pytest

import sightflock
from closed_loop import ClosedLoopHarness
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_run
from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.perception.image_quality import ImageQualityMonitor
from sightflock.pilot.operator_commands import FlightState
from sightflock.policy.loading import parse_policy
from sightflock.settings import Settings
from sightflock.sim.batch.loop import GroundTruthController, simulate_flights
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import Scenario
from sightflock.sim.scenario.forest import Forest
from sightflock.sim.sitl.session import MissionStage

RNG = np.random.default_rng(0)
UNDEREXPOSED = Settings(camera={"exposure": 0.1})


def render_strip(scene="field", face=None, level=0, **camera):
    renderer = Renderer(
        Skybox.from_panorama(find_scenes(scene)[0].load_panorama()), Settings(camera=camera), RNG
    )
    [strip] = renderer.render(np.array([(0, 0, 0), (1.5, 0, 0)]), np.array([np.eye(3)] * 2), [0])
    if face is not None:
        strip[:, 128 * face : 128 * face + 128] = make_covered_face(level)
    return strip


def make_covered_face(level):
    return RNG.normal(level, 3, (128, 128)).clip(0, 255).astype(np.uint8)


def check_strips(strips):
    monitor = ImageQualityMonitor()
    return [monitor.check_strip(strip) for strip in strips]


@pytest.mark.parametrize(
    ("strip", "cause"),
    [
        (render_strip() // 10, "too dark"),
        (render_strip(exposure=4), "overexposed"),
        (render_strip(noise_levels=20), "too noisy"),
        (render_strip(face=2, level=255), "right face is saturated by glare"),
        (render_strip(face=0, level=90), "left face is blank"),
        (
            np.hstack([make_covered_face(90), make_covered_face(120), render_strip()[:, 256:]]),
            "left face is blank",
        ),
        (render_strip(face=4, level=3), "top face is blank"),
        (np.hstack([make_covered_face(120)] * 6), "all side faces are blank"),
        (
            np.hstack([*[make_covered_face(60)] * 4, render_strip()[:, 512:]]),
            "all side faces are blank",
        ),
    ],
)
def test_monitor_detects_persistent_fault_and_ignores_transient(strip, cause):
    faults = check_strips(
        [render_strip()] + [strip] * 5 + [render_strip()] + [strip] * 2 + [render_strip()]
    )
    assert cause in faults[5] and not any(faults[6:])


def test_monitor_accepts_white_scene_white_sky_and_ground_shadow():
    white = np.maximum(render_strip("white"), 252 * (render_strip("white") > 200)).astype(np.uint8)
    for strip in (
        render_strip(),
        render_strip("white"),
        white,
        render_strip(face=4, level=255),
        render_strip(face=5),
    ):
        assert not any(check_strips([strip] * 6))


@pytest.mark.parametrize("camera", [{"exposure": 0.25}, {"exposure": 2}, {"noise_levels": 10}])
def test_monitor_accepts_images_within_envelope(camera):
    assert not any(check_strips([render_strip("hall", **camera)] * 6))


def test_monitor_accepts_uniform_face_between_obstacles_in_white_scene():
    renderer = Renderer(
        Skybox.from_panorama(find_scenes("white")[0].load_panorama()), Settings(), RNG
    )
    obstacles, level = Forest().sample_trunks(RNG), np.eye(3)[None]
    path = np.linspace((0, 0, 5), (40, 3, 5), 200)
    assert not any(
        check_strips(
            renderer.render(position[None], level, trunks=obstacles)[0] for position in path
        )
    )


def test_policy_output_includes_image_quality_fault():
    policy = sightflock.load_policy("sight")
    assert "too dark" in [policy.step(render_strip() // 10).doubt for _ in range(3)][-1]


def test_simulated_flock_holds_position_and_logs_underexposure():
    config = ExperimentConfig(
        "",
        Scenario(drones=2, duration_s=6),
        UNDEREXPOSED,
        parse_policy("sight"),
        tuple(find_scenes("hall")),
    )
    flight = fly_run(config, 0)
    assert np.abs(flight.position_enu_m[-1] - flight.position_enu_m[0]).max() < 0.8
    assert "would have landed: the images are too dark" in flight.abort_reasons[0]


def test_intermittent_image_fault_aborts_simulated_flight():
    class IntermittentFaultController(GroundTruthController):
        def compute_output(self, snapshot):
            faults = {(0, 1): "too noisy"} if snapshot.tick % 6 == 0 else {}
            return replace(super().compute_output(snapshot), image_faults=faults)

    controller = IntermittentFaultController(CONTROL_LAWS["expert"], Settings())
    [flight] = simulate_flights(controller, Scenario(drones=2, duration_s=8), Settings(), [0])
    assert flight.abort_reasons == ("drone 1 would have landed: too noisy",)


@pytest.mark.slow
def test_covered_lens_triggers_hold_then_landing():
    harness = ClosedLoopHarness(1, 70_000, render_images=True, duration_s=60)
    harness.run_mission(until=MissionStage.FLOCKING)
    harness.step(supervised=True)
    harness.run_for(3)
    harness.drone.signal_faults["back"] = lambda frame: (frame[0], make_covered_face(90))
    harness.run_for(3)
    assert "back face is blank" in harness.drone.pilot.status.reason
    assert np.linalg.norm(harness.backend.velocity_enu_m_s) < 0.3
    harness.run_for(6)
    assert harness.drone.pilot.state is FlightState.DESCENDING
