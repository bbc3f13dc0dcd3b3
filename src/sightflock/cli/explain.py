"""`sightflock explain`."""

from collections import Counter

import cv2
import numpy as np

from sightflock.bags.bag import list_bag_files, open_bags
from sightflock.bags.extraction import extract_strips
from sightflock.bags.topic_discovery import get_drone_cameras
from sightflock.policy.loading import load_policy_file
from sightflock.report.playback import read_report_strips
from sightflock.report.results import REPORT_NAME
from sightflock.requests import ExplainRequest
from sightflock.settings import load_settings
from sightflock.training.data.backgrounds import read_strip, subsample_frames
from sightflock.training.networks.grad_cam import GradCamExplainer
from sightflock.utils.arrays import Pixels
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import create_output_directory, write_atomically

_IMAGE_NAME = "attribution.png"
_MAX_STRIPS, _SCALE_FACTOR = 6, 2


def _load_strips(request: ExplainRequest) -> list[Pixels]:
    path, settings = request.path, load_settings(request.config, request.overrides)
    if (path / REPORT_NAME).is_file():
        return subsample_frames(read_report_strips(path / REPORT_NAME), _MAX_STRIPS)
    if list_bag_files(path):
        bag = open_bags([path])[0]
        _, cameras = min(get_drone_cameras(bag, settings, request.drone).items())
        stamped_strips = extract_strips(bag, cameras, settings, Counter())
        return subsample_frames((strip for _, strip in stamped_strips), _MAX_STRIPS)
    return [] if path.is_dir() else [read_strip(path)]


def run(request: ExplainRequest) -> None:
    explainer = GradCamExplainer(load_policy_file(request.policy))
    if not (strips := _load_strips(request)):
        raise SightflockError(f"{request.path} has no strip: give an image, a bag or a run")
    overlay = np.vstack(list(map(explainer.render_overlay, strips)))
    image = cv2.resize(overlay, None, fx=_SCALE_FACTOR, fy=_SCALE_FACTOR)
    directory = create_output_directory(request.output_directory, "explain").absolute()
    write_atomically(directory / _IMAGE_NAME, cv2.imencode(".png", image)[1].tobytes())
    print(f"attribution: {directory / _IMAGE_NAME}")
