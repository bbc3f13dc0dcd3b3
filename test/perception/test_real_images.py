"""The detector on images of a real drone, scaled to the apparent sizes of a neighbor."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest

import sightflock
from sightflock.geometry.cubemap import project_to_strip
from sightflock.settings import Settings
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.rendering.renderer import Renderer, Skybox

IMAGE_DIRECTORY = Path(__file__).parents[3] / "shared" / "real" / "drones" / "halmstad"


def compute_width_px(image, x, y, w, h):
    """Return the width of the high-contrast region in the box, as the labeled boxes are loose."""
    box = image[max(int(y), 0) : int(y + h), max(int(x), 0) : int(x + w)]
    contrast = np.abs(box - np.median(box))
    return np.ptp(np.flatnonzero((contrast >= contrast.max() / 4).any(axis=0))) + 1


def evaluate_detections(images):
    """Yield (is detected, false positive count) at each size that needs no upscaling."""
    policy, rng = sightflock.load_policy("sight"), np.random.default_rng(0)
    for image, (x, y, w, h) in images:
        for scale in np.array([8, 12, 16, 24]) / compute_width_px(image, x, y, w, h):
            if scale > 1:
                continue
            resized_image = cv2.resize(
                image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
            )
            center_px = np.array([x + w / 2, y + h / 2]) * scale
            shift_px = np.round(rng.uniform((44, 28), (84, 56)) - center_px)  # Seen from below.
            warp = np.column_stack([np.eye(2), shift_px])
            face = cv2.warpAffine(resized_image, warp, (128, 128), borderMode=cv2.BORDER_REPLICATE)
            strip = np.full((128, 768), np.median(face), np.uint8)
            strip[:, 128:256] = face
            detected_px = np.transpose(
                project_to_strip(*policy.fresh().step(strip).neighbours.T)
            ) - (128, 0)
            inside = (abs(detected_px - center_px - shift_px) <= scale * np.array([w, h]) / 2).all(
                1
            )
            yield inside.any(), np.count_nonzero(~inside)


def test_evaluation_detects_rendered_drone():
    renderer = Renderer(
        Skybox.from_panorama(generate_field()), Settings(), np.random.default_rng(0)
    )
    [strip] = renderer.render(np.array([(0, 0, 0), (1.6, 0, 0.6)]), np.array([np.eye(3)] * 2), [0])
    detected, false_positives = np.mean(
        list(evaluate_detections([(strip[:, 128:256], (44, 24, 40, 30))] * 3)), axis=0
    )
    assert detected > 0.5 and false_positives < 0.1


@pytest.mark.slow
@pytest.mark.skipif(not IMAGE_DIRECTORY.is_dir(), reason="shared/real/drones/halmstad is missing")
def test_detector_meets_recall_and_false_positive_bounds_on_real_images(record_property):
    rows = csv.DictReader((IMAGE_DIRECTORY / "labels.csv").read_text().splitlines())
    images = (
        (
            cv2.imread(IMAGE_DIRECTORY / row["file"], cv2.IMREAD_GRAYSCALE),
            [float(row[k]) for k in "xywh"],
        )
        for row in rows
    )
    detected, false_positives = np.transpose(list(evaluate_detections(images)))
    record_property(
        "figures",
        f"{detected.sum()} of {len(detected)} detected, {false_positives.sum()} false positives",
    )
    assert len(detected) > 400 and false_positives.mean() < 0.05
    # Measured: 12 of 538, as the network was not trained on this airframe. The margin allows for
    # rounding differences between processors.
    assert detected.sum() >= 5
