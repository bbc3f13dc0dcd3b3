"""A strip's stamp is the time of exposure, not that of the driver's dequeue."""

import numpy as np
import pytest

from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.cubemap import FACES
from sightflock.settings import RigSettings, Settings

RNG = np.random.default_rng(0)
V4L2, EXTERNAL = {"device": "/dev/video0"}, {"device": "/dev/video0", "topic": "image"}


def stitch_images(cameras, phases, rate_hz=30):
    """Return the publication times and stamps of 2 s of strips."""
    stitcher = Stitcher(RigSettings(cameras=dict(zip(FACES, cameras, strict=True))))
    arrivals = sorted(
        ((frame + phase) / rate_hz, name)
        for name, phase in zip(FACES, phases, strict=True)
        for frame in range(2 * rate_hz)
    )
    rows = [
        (now_s, result[0])
        for now_s, name in arrivals
        if (result := stitcher.add_image(name, now_s, RNG.integers(0, 256, (128, 128), np.uint8)))
    ]
    return np.transpose(rows)


@pytest.mark.parametrize(
    ("cameras", "expected_age_s"),
    [
        ([V4L2] * 6, 0.04),
        ([V4L2 | {"latency_s": 0}] * 6, 0),
        ([EXTERNAL] * 6, 0),
        ([EXTERNAL | {"latency_s": 0.07}] * 6, 0.07),
        ([V4L2] * 5 + [EXTERNAL], 0.02),
    ],
)
def test_stamp_subtracts_camera_latency(cameras, expected_age_s):
    sent_s, stamps_s = stitch_images(cameras, [0] * 6)
    assert len(stamps_s) == 20
    np.testing.assert_allclose(sent_s - stamps_s, expected_age_s, atol=1e-9)


@pytest.mark.parametrize(("rate_hz", "processing_s"), [(30, 0.09), (15, 0.04), (10, 0.06)])
def test_default_latency_leaves_processing_time_to_arm(rate_hz, processing_s):
    sent_s, stamps_s = stitch_images([V4L2] * 6, np.arange(6) / 6, rate_hz)
    peak_age_s = (sent_s[1:] + processing_s - stamps_s[:-1]).max()
    assert peak_age_s < Settings().safety.max_sight_age_s
