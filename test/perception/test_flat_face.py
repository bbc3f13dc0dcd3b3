"""A cover over a whole face that shows only shading."""

import numpy as np
import pytest

from sightflock.perception.lens_cover.flat_face import FlatFaceCheck

SHADED = np.tile(np.linspace(110, 124, 64), (64, 1))
WITH_NEIGHBOR = np.pad(np.zeros((10, 10)), 27, constant_values=128)


@pytest.mark.parametrize(
    ("before", "after", "expected_faces"),
    [(SHADED, 128, [5]), (SHADED, SHADED + 9, []), (WITH_NEIGHBOR, 128, []), (SHADED, 300, [])],
    ids=["covered", "exposure changes", "neighbor leaves", "saturates"],
)
def test_face_is_covered_while_flat_after_shading(before, after, expected_faces):
    check, rng = FlatFaceCheck(), np.random.default_rng(0)
    for bottom in (before, after, after, after):
        half = np.hstack([*[SHADED] * 5, np.broadcast_to(bottom, SHADED.shape)])
        scores = check.score_faces(rng.normal(half, 1.5).clip(0, 255).astype(np.uint8), True)
    assert np.flatnonzero(scores > 1).tolist() == expected_faces
