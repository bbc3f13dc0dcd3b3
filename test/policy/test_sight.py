import numpy as np
import pytest

import sightflock
from sightflock import OwnMotion, SightflockError
from sightflock.geometry.rotations import (
    attitude_from_thrust,
    limit_norm,
    normalize_vectors,
    to_body,
)
from sightflock.perception import crop_windows, scenery_filter, track_kernels
from sightflock.perception.onnx_model import BUNDLED_POLICIES, write_checksum
from sightflock.policy.batching import step_policies
from sightflock.policy.loading import create_policy, load_policy_file
from sightflock.settings import AirframeSettings, Settings
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.rendering.renderer import Renderer, Skybox

# Across a seam, at a corner of the cube, overhead, and far below.
NEIGHBORS = np.array([[1.6, 1.6, 0.8], [-1.8, 1.8, 1.8], [0, 0, 3.0], [1.0, -2.5, -3.5]])
ZERO_VECTOR = np.zeros(3)


def make_renderer(settings=None):
    renderer = Renderer(
        Skybox.from_panorama(generate_field()), settings or Settings(), np.random.default_rng(0)
    )

    def render_strip(neighbors, attitude=None):
        attitudes = [np.eye(3) if attitude is None else attitude] + [np.eye(3)] * len(neighbors)
        return renderer.render(np.vstack([ZERO_VECTOR, neighbors]), np.array(attitudes), [0])[0]

    return render_strip


def assert_detected(output, neighbors):
    assert output.neighbours.shape == neighbors.shape
    error = np.linalg.norm(output.neighbours[:, None] - neighbors, axis=-1).min(axis=0)
    assert np.all(error < 0.12 * np.linalg.norm(neighbors, axis=1))


@pytest.mark.parametrize("span_m", [0.5, 1.0])
def test_policy_detects_neighbors_in_first_strip_for_configured_span(span_m):
    settings, neighbors = (
        Settings(airframe=AirframeSettings(span_m=span_m)),
        NEIGHBORS * span_m / 0.5,
    )
    assert_detected(
        sightflock.load_policy("sight", settings).step(make_renderer(settings)(neighbors)),
        neighbors,
    )


@pytest.mark.parametrize(("range_m", "sign"), [(1.5, -1), (4.5, 1)])
def test_velocity_sign_depends_on_neighbor_range(range_m, sign):
    output = sightflock.load_policy("sight").step(
        make_renderer()(np.array([[range_m, 0, range_m / 3]]))
    )
    assert output.velocity.shape == (3,) and sign * output.velocity[0] > 1


def test_policy_ramps_gain_after_startup():
    policy, strip = sightflock.load_policy("sight"), make_renderer()(np.array([[4, 0, 1.5]]))
    speeds = [policy.step(strip, OwnMotion(np.eye(3), ZERO_VECTOR)).velocity[0] for _ in range(30)]
    assert 0 < speeds[0] < 0.2 * speeds[-1] and speeds[-1] > 1


def test_tracker_adds_and_removes_neighbors_during_fast_yaw():
    policy, render_strip = sightflock.load_policy("sight"), make_renderer()
    sequence = [NEIGHBORS[:2]] * 10 + [NEIGHBORS] * 6 + [NEIGHBORS[2:]] * 25
    for tick, neighbors in enumerate(sequence):
        attitude = attitude_from_thrust(np.array([0.2, 0, 1]), np.array(0.3 * tick))
        output = policy.step(render_strip(neighbors, attitude), OwnMotion(attitude, ZERO_VECTOR))
        if tick in (9, 15, 40):
            assert_detected(output, to_body(attitude, neighbors))


# Against the ground, the range estimate converges more slowly.
@pytest.mark.parametrize(
    ("offset_m", "extra_steps"), [((0, 3, 1), 0), ((3, 0, 1), 0), ((0, -3, 1), 0), ((0, 0, -3), 7)]
)
def test_policy_scans_all_faces_without_neighbors(offset_m, extra_steps):
    policy, render_strip, neighbor = (
        sightflock.load_policy("sight"),
        make_renderer(),
        np.array([offset_m], float),
    )
    for neighbors in [neighbor[:0]] * 15 + [neighbor] * 3:
        output = policy.step(render_strip(neighbors), OwnMotion(np.eye(3), ZERO_VECTOR))
    [detected] = output.neighbours
    np.testing.assert_allclose(
        normalize_vectors(detected), normalize_vectors(neighbor[0]), atol=0.05
    )
    for _ in range(extra_steps):
        output = policy.step(render_strip(neighbor), OwnMotion(np.eye(3), ZERO_VECTOR))
    assert_detected(output, neighbor)


def test_tracks_give_velocity_and_covariance_in_the_body_frame():
    settings = Settings(airframe=AirframeSettings(span_m=1.0))
    policy, render_strip = sightflock.load_policy("sight", settings), make_renderer(settings)
    attitude = attitude_from_thrust(np.array([0, 0, 1.0]), np.array(np.pi / 2))
    for tick in range(20):
        strip = render_strip(np.array([[6, 0.1 * (tick - 19), 2]]), attitude)
        output = policy.step(strip, OwnMotion(attitude, ZERO_VECTOR))
    assert isinstance(output.tracks, sightflock.Tracks)
    np.testing.assert_allclose(output.tracks.velocities_m_s, [(1, 0, 0)], atol=0.4)
    variances_m2, axes = np.linalg.eigh(output.tracks.covariances_m2[0])
    assert 0.03 < variances_m2[2] ** 0.5 < 0.4
    assert abs(axes[:, 2] @ normalize_vectors(output.neighbours[0])) > 0.99


def test_kernels_are_compiled_before_the_first_step():
    kernels = [
        value
        for module in (crop_windows, scenery_filter, track_kernels)
        for value in vars(module).values()
        if hasattr(value, "signatures")
    ]
    policy = create_policy(load_policy_file("sight"), Settings(), for_pilot=True)
    signatures = [list(kernel.signatures) for kernel in kernels]
    assert len(kernels) > 4 and all(signatures)
    strip = np.asfortranarray(make_renderer()(NEIGHBORS))
    strip.flags.writeable = False
    attitude = np.asfortranarray(attitude_from_thrust(np.array([0.1, 0, 1]), np.array(0)), "f4")
    for time_s in (0, 1, np.float32(1.1), 1.2, 9):
        policy.step(strip, OwnMotion(attitude, [0, 1, 0], time_s))
    policy.step(strip)
    assert [kernel.signatures for kernel in kernels] == signatures


@pytest.mark.slow
@pytest.mark.parametrize("range_m", [1.6, 4.0])
def test_image_of_a_drone_in_distant_scenery_causes_bounded_drift(range_m):
    policy, render_strip = sightflock.load_policy("sight"), make_renderer()
    velocity_m_s, position_m = np.zeros((2, 3))
    for _ in range(80):
        strip = render_strip(range_m * np.array([[0.96, 0, 0.28]]))
        output = policy.step(strip, OwnMotion(np.eye(3), velocity_m_s))
        velocity_m_s = velocity_m_s + 0.2 * (limit_norm(output.velocity, 2) - velocity_m_s)
        position_m += velocity_m_s / 10
    assert len(output.neighbours) == 1 and not output.velocity.any()
    assert 3 < np.linalg.norm(position_m) < 5  # The budget, plus the braking distance.


def test_policy_clears_tracks_after_clone_or_timeout():
    policy, render_strip = sightflock.load_policy("sight"), make_renderer()
    policy.step(render_strip(NEIGHBORS), OwnMotion(np.eye(3), ZERO_VECTOR, 0.0))
    empty = render_strip(NEIGHBORS[:0])
    for output in (
        policy.fresh().step(empty),
        policy.step(empty, OwnMotion(np.eye(3), ZERO_VECTOR, 5.0)),
    ):
        assert output.neighbours.shape == (0, 3) and not output.velocity.any()


@pytest.mark.parametrize("strip", [np.zeros((128, 768)), np.zeros((768, 128), np.uint8), None])
def test_step_rejects_invalid_strip(strip):
    with pytest.raises(SightflockError, match=r"\(128, 768\) uint8"):
        sightflock.load_policy("sight").step(strip)


def flip_bit(model):
    return model[:100_000] + bytes([model[100_000] ^ 1]) + model[100_001:]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (flip_bit, "damaged"),
        (lambda model: model[: len(model) // 2], "damaged"),
        (lambda model: b"", "damaged"),
        (
            lambda model: write_checksum(
                model.replace(b'"format_version":1', b'"format_version":2')
            ),
            "upgrade",
        ),
        (
            lambda model: write_checksum(model.replace(b"[90.0,90.0]", b"[99.0,90.0]")),
            "other faces",
        ),
    ],
)
def test_load_policy_rejects_corrupted_file(tmp_path, corrupt, message):
    path = tmp_path / "policy.onnx"
    path.write_bytes(corrupt(BUNDLED_POLICIES["sight"].read_bytes()))
    with pytest.raises(SightflockError, match=message):
        sightflock.load_policy(path)


@pytest.mark.parametrize("attitude", [np.zeros((3, 3)), np.full((3, 3), np.nan), np.eye(4)])
def test_step_rejects_invalid_attitude(attitude):
    with pytest.raises(SightflockError, match="rotation"):
        sightflock.load_policy("sight").step(
            make_renderer()(NEIGHBORS), OwnMotion(attitude, ZERO_VECTOR)
        )


def test_step_accepts_motion_as_lists():
    motion = OwnMotion(np.eye(3).tolist(), [0, 0, 0])
    assert_detected(
        sightflock.load_policy("sight").step(make_renderer()(NEIGHBORS), motion), NEIGHBORS
    )


def test_immediate_and_deferred_proposals_retain_same_nearest_neighbors():
    neighbors = normalize_vectors(
        np.random.default_rng(0).normal(size=(20, 3)) * (1, 1, 0.3) + (0, 0, 0.7)
    )
    neighbors *= np.linspace(2, 4.5, 20)[:, None]
    file, render_strip = load_policy_file("sight"), make_renderer()
    policies = [create_policy(file, Settings(), for_pilot=defer) for defer in (False, True)]
    for tick in range(15):
        strip = render_strip(neighbors + (0, 0.02 * tick, 0))
        immediate, deferred = (
            policy.step(strip, OwnMotion(np.eye(3), ZERO_VECTOR)) for policy in policies
        )
        np.testing.assert_allclose(immediate.neighbours, deferred.neighbours, atol=1e-3)
    assert (
        len(immediate.neighbours) == 11 and np.linalg.norm(immediate.neighbours, axis=1).max() < 4
    )


def test_track_ids_persist_during_yaw_and_are_not_reused_after_timeout():
    policy, render_strip, ids = sightflock.load_policy("sight"), make_renderer(), []
    for tick, time_s in enumerate([*np.arange(15) / 10, 9.0]):
        attitude = attitude_from_thrust(np.array([0.2, 0, 1]), np.array(0.3 * tick))
        strip = render_strip(NEIGHBORS, attitude)
        output = policy.step(strip, OwnMotion(attitude, ZERO_VECTOR, time_s))
        offsets = output.neighbours - to_body(attitude, NEIGHBORS)[:, None]
        ids.append(output.tracks.ids[np.linalg.norm(offsets, axis=-1).argmin(axis=1)].tolist())
    assert ids[:-1] == [ids[0]] * 15
    assert len({*ids[0], *ids[-1]}) == 2 * len(NEIGHBORS)


@pytest.mark.parametrize("name", ["sight", "dronet"])
def test_batched_step_matches_individual_steps(name):
    policy, render_strip = sightflock.load_policy(name), make_renderer()
    strips = np.array([render_strip(NEIGHBORS[: index % 5]) for index in range(7)])
    motion = OwnMotion(np.eye(3), ZERO_VECTOR)
    outputs = step_policies([policy.fresh() for _ in strips], strips, [motion] * 7, threads=2)
    for strip, output in zip(strips, outputs, strict=True):
        expected = policy.fresh().step(strip, motion)
        np.testing.assert_allclose(output.velocity, expected.velocity, atol=1e-3)
        np.testing.assert_allclose(output.neighbours, expected.neighbours, atol=1e-3)
