import numpy as np
import pytest

from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.cubemap import FACES

RNG = np.random.default_rng(0)


def make_face(level, size=128):
    return (level + RNG.integers(0, 4, (size, size))).astype(np.uint8)


def test_stitcher_concatenates_faces_in_any_arrival_order():
    stitcher, faces = Stitcher(), RNG.integers(0, 256, (6, 128, 128), np.uint8)
    *pending, (time_s, strip) = (
        stitcher.add_image(FACES[i], 7.0, faces[i]) for i in RNG.permutation(6)
    )
    assert not any(pending) and time_s == 7
    np.testing.assert_array_equal(strip, np.hstack(faces))


@pytest.mark.parametrize("rate_hz", [10, 30])
def test_stitcher_reports_camera_timeout_and_drops_stale_frame(rate_hz):
    stitcher, stitched = Stitcher(), []
    for frame in range(4 * rate_hz):
        time_s = frame / rate_hz
        for name in FACES:
            dropped = name == "back" and 1 <= time_s < 3
            if not dropped and (
                result := stitcher.add_image(name, time_s, make_face(40 + 10 * (frame % 20)))
            ):
                assert result[0] == time_s and np.ptp(result[1]) < 4
                stitched.append(time_s)
        if not 1 <= time_s < 1.6:
            assert stitcher.describe_faults(time_s).startswith("camera back:") == (1 <= time_s < 3)
    np.testing.assert_allclose(stitched, np.r_[0:10, 30:40] / 10)


@pytest.mark.slow
@pytest.mark.parametrize("rates_hz", [[10] * 6, [30] * 6, [20] * 6, [30, 30, 15, 20, 30, 60]])
@pytest.mark.parametrize("seed", range(3))
def test_stitcher_sustains_rate_with_unsynchronized_cameras(rates_hz, seed):
    phases = np.random.default_rng(seed).random(6)
    arrivals = sorted(
        ((frame + phase) / rate, name)
        for name, rate, phase in zip(FACES, rates_hz, phases, strict=True)
        for frame in range(3 * rate)
    )
    stitcher = Stitcher()
    strips = [
        (now, s[0]) for now, name in arrivals if (s := stitcher.add_image(name, now, make_face(90)))
    ]
    sent_s, stamps_s = np.transpose(strips)
    assert 22 <= len(strips) <= 36 and (sent_s[1:] - stamps_s[:-1]).max() < 0.2


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (make_face(2), "black"),
        (make_face(16), "black"),
        (make_face(90)[:96], "128 x 96"),
        (make_face(90), "frozen"),
    ],
)
def test_stitcher_rejects_invalid_image_and_reports_fault(image, cause):
    stitcher = Stitcher()
    for time_s in (0.0, 0.1):
        results = [
            stitcher.add_image(name, time_s, image if name == "top" else make_face(90))
            for name in FACES
        ]
    assert not any(results) and stitcher.describe_faults(0.1).startswith("camera top:")
    assert cause in stitcher.describe_faults(0.1)
