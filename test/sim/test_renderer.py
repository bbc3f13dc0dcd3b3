import numpy as np
import pytest

from sightflock.geometry.cubemap import compute_strip_rays, project_to_strip
from sightflock.geometry.rotations import attitude_from_quaternion, normalize_vectors, to_world
from sightflock.settings import AirframeSettings, CameraSettings, Settings
from sightflock.sim.rendering.procedural_scenes import (
    compute_panorama_rays,
    generate_field,
    generate_white,
)
from sightflock.sim.rendering.renderer import ParallaxBox, Renderer, Skybox

IDEAL_CAMERA = Settings(camera=CameraSettings(noise_levels=0, blur_px=0))
TILTED = attitude_from_quaternion(np.array([0.8, 0.1, -0.2, 0.5]))


def render_strip(others, attitude=None, settings=IDEAL_CAMERA, panorama=None):
    skybox = Skybox.from_panorama(generate_white() if panorama is None else panorama)
    attitudes = np.array([np.eye(3) if attitude is None else attitude] + [np.eye(3)] * len(others))
    renderer = Renderer(skybox, settings, np.random.default_rng(0))
    return renderer.render(np.array([(0, 0, 0), *others], float), attitudes, [0])[0].astype(float)


def compute_darkness(strip):
    return strip.max() - strip


@pytest.mark.parametrize("direction", [*np.eye(3), *-np.eye(3)])
def test_renderer_projects_drone_with_tilted_attitude(direction):
    target_flu = 4 * direction + 0.8
    darkness = compute_darkness(render_strip([TILTED @ target_flu], TILTED))
    row, column = (np.indices(darkness.shape) * darkness).sum(axis=(1, 2)) / darkness.sum()
    np.testing.assert_allclose(
        [column, row], np.ravel(project_to_strip(*target_flu[:, None])), atol=1.0
    )


def test_skybox_rotates_with_attitude_without_mirroring():
    spot_enu = normalize_vectors(np.array([0.5, 0.7, 0.3]))
    panorama = np.where(compute_panorama_rays(512) @ spot_enu > 0.999, 255, 60).astype(np.uint8)
    bright = render_strip([], TILTED, panorama=panorama) > 200
    direction_enu = normalize_vectors(to_world(TILTED, compute_strip_rays()[bright]).mean(axis=0))
    assert direction_enu @ spot_enu > 0.9999
    assert compute_panorama_rays(512)[256, 256, 1] > 0.99  # A quarter of the width is +y (left).


def test_renderer_antialiases_distant_drone():
    near = compute_darkness(render_strip([(3, 0, 1)])).sum()
    far = [
        compute_darkness(render_strip([(12, shift, 4)])).sum() for shift in np.linspace(0, 0.2, 8)
    ]
    assert np.std(far) < 0.1 * np.mean(far)
    assert 0.8 < 16 * np.mean(far) / near < 1.5


def test_parallax_box_shifts_skybox_with_camera_position():
    spot = np.where(compute_panorama_rays(512)[..., 0] > 0.9995, 255, 60).astype(np.uint8)
    renderer = Renderer(Skybox.from_panorama(spot), IDEAL_CAMERA, np.random.default_rng(0))
    box = ParallaxBox(np.full(3, -10), np.full(3, 5), camera_enu_m=np.array([1, 2, 0]))
    [strip] = renderer.render(np.zeros((1, 3)), np.eye(3)[None], parallax_box=box)
    direction = normalize_vectors(compute_strip_rays()[strip > 200].mean(axis=0))
    assert direction @ normalize_vectors(np.array([4, -2, 0])) > 0.9999


def test_near_drone_occludes_far_drone_in_any_order():
    near, far = (0, 0, -0.6), (0, 0, -7)
    np.testing.assert_array_equal(
        render_strip([near, far])[60:68, 700:708], render_strip([near])[60:68, 700:708]
    )
    np.testing.assert_array_equal(
        render_strip([far, near])[62:66, 702:706], render_strip([near])[62:66, 702:706]
    )


def test_renderer_scales_airframe_with_span():
    large = IDEAL_CAMERA.model_copy(update={"airframe": AirframeSettings(span_m=1)})
    np.testing.assert_array_equal(
        render_strip([(4, 2, 0)], settings=large), render_strip([(2, 1, 0)])
    )


def test_renderer_applies_noise_blur_and_exposure():
    def render_field(**camera):
        settings = Settings(camera=CameraSettings(**{"noise_levels": 0} | camera))
        return render_strip([], settings=settings, panorama=generate_field())

    assert 2 < (render_field(noise_levels=2.5) - render_field()).std() < 3.5
    assert np.diff(render_field(blur_px=0.8)).std() < 0.85 * np.diff(render_field(blur_px=0)).std()
    assert render_field(exposure=0.5).mean() == pytest.approx(render_field().mean() / 2, rel=0.02)


def test_renderer_output_is_independent_of_thread_count():
    position, attitude = np.random.default_rng(0).normal(0, 2, (7, 3)), np.array([TILTED] * 7)
    one, three = (
        Renderer(
            Skybox.from_panorama(generate_field()),
            Settings(),
            np.random.default_rng(1),
            threads=threads,
        ).render(position, attitude)
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(one, three)
