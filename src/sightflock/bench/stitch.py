"""Stitching six fisheye images: the stitcher against OpenCV's undistort, resize and join."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import yaml

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians
from sightflock.camera.stitcher import Stitcher
from sightflock.evaluation.config import ExperimentConfig
from sightflock.geometry.cubemap import FACE_PX, FACES
from sightflock.settings import POLICY_PERIOD_S, RigCamera, RigSettings
from sightflock.utils.arrays import Pixels

SIZE_PX, INTRINSICS, DISTORTION = (640, 480), (250, 250, 319.5, 239.5), (0.02, -0.01, 0.003, 0.0)
_STRIPS = 40

StitchFunction = Callable[[Sequence[Pixels]], Pixels]


def make_builtin_stitcher() -> StitchFunction:
    lens = {"camera_model": "pinhole", "intrinsics": INTRINSICS, "resolution": SIZE_PX}
    lens |= {"distortion_model": "equidistant", "distortion_coeffs": DISTORTION}
    with TemporaryDirectory() as directory:
        (path := Path(directory, "camchain.yaml")).write_text(yaml.safe_dump({"cam0": lens}))
        stitcher = Stitcher(RigSettings(cameras=dict.fromkeys(FACES, RigCamera(calibration=path))))
    times_s = itertools.count(step=POLICY_PERIOD_S)

    def stitch_images(images: Sequence[Pixels]) -> Pixels:
        time_s, named_images = next(times_s), zip(FACES, images, strict=True)
        outputs = (stitcher.add_image(face, time_s, image) for face, image in named_images)
        [(_, strip)] = filter(None, outputs)
        return strip

    return stitch_images


def make_opencv_stitcher(side_px: int = min(SIZE_PX)) -> StitchFunction:
    """Return a stitcher that undistorts to `side_px` first, by precomputed fixed-point maps."""
    fx, fy, cx, cy = INTRINSICS
    lens = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    focal_px, center_px = side_px / 2, (side_px - 1) / 2
    face = np.array([[focal_px, 0, center_px], [0, focal_px, center_px], [0, 0, 1]])
    maps = cv2.fisheye.initUndistortRectifyMap(
        lens, np.array(DISTORTION), np.eye(3), face, (side_px, side_px), cv2.CV_16SC2
    )

    def stitch_images(images: Sequence[Pixels]) -> Pixels:
        rectified = (cv2.remap(image, *maps, cv2.INTER_LINEAR) for image in images)
        return np.hstack([cv2.resize(image, (FACE_PX, FACE_PX)) for image in rectified])

    return stitch_images


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    cv2.setNumThreads(1)
    scene = np.asarray(cv2.resize(config.get_scene(0).load_panorama(), SIZE_PX), np.uint8)
    frames = [[np.roll(scene, 50 * i + n, 1) for i in range(len(FACES))] for n in range(_STRIPS)]

    def measure_rate(stitch: StitchFunction) -> float:
        start_s = time.perf_counter()
        for images in frames:
            stitch(images)
        return _STRIPS / (time.perf_counter() - start_s)

    stitchers = make_builtin_stitcher(), make_opencv_stitcher(), make_opencv_stitcher(FACE_PX)
    candidates = (partial(measure_rate, stitcher) for stitcher in stitchers)
    builtin, staged, direct = measure_medians("stitch", *candidates)
    rows = [
        Row("stitch", "strips / s", builtin, "OpenCV, in three steps", staged, Target(">=", 3)),
        # One remap skips most pixels; the stitcher averages them, so thin arms stay visible.
        Row("stitch", "strips / s", builtin, "OpenCV, one remap", direct),
    ]
    return BenchmarkResult(rows, {"OpenCV": f"{cv2.__version__}, one thread"})
