import numpy as np

from sightflock.geometry.cubemap import split_faces
from sightflock.settings import Settings
from sightflock.sim.rendering import renderer
from sightflock.sim.rendering.procedural_scenes import generate_hall


def test_motionless_camera_never_repeats_image(monkeypatch):
    skybox = renderer.Skybox.from_panorama(generate_hall())
    cameras = renderer.Renderer(skybox, Settings(), np.random.default_rng(0), threads=1)
    monkeypatch.setattr(renderer, "_NOISE_SAMPLES", 2)  # Half of the random offsets repeat.
    strips = [cameras.render(np.array([[0, 0, 2.0]]), np.eye(3)[None])[0] for _ in range(10)]
    faces = np.array([split_faces(strip) for strip in strips])
    assert (faces[1:] != faces[:-1]).any(axis=(2, 3)).all()
