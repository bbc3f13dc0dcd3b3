"""Background panoramas for rendering, from scenes or from a single drone's recording."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from sightflock.bags.bag import list_bag_files, open_bags
from sightflock.bags.extraction import extract_strips
from sightflock.bags.topic_discovery import find_cameras, find_poses
from sightflock.datasets.format import contains_dataset
from sightflock.geometry.cubemap import STRIP_SHAPE, project_to_strip
from sightflock.settings import Settings
from sightflock.sim.rendering import procedural_scenes
from sightflock.sim.rendering.scenes import find_scenes, list_images, open_image
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.errors import SightflockError
from sightflock.utils.paths import parse_path

_MAX_STRIPS = 400  # Per source. Consecutive strips are nearly redundant.


@cache
def _get_remap_tables() -> tuple[Floats, Floats]:
    rays = procedural_scenes.compute_panorama_rays(procedural_scenes.PANORAMA_ROWS)
    return project_to_strip(*rays.astype(np.float32).transpose(2, 0, 1))


def _convert_to_panorama(strip: Pixels) -> Pixels:
    return np.asarray(cv2.remap(strip, *_get_remap_tables(), cv2.INTER_CUBIC), np.uint8)


def subsample_frames(stream: Iterable[Pixels], max_count: int) -> list[Pixels]:
    """Return at most `max_count` evenly spaced frames from a stream of unknown length."""
    frames, stride = list[Pixels](), 1
    for index, strip in enumerate(stream):
        if index % stride == 0:
            frames.append(strip)
        if len(frames) > max_count:
            frames, stride = frames[::2], 2 * stride
    return frames


def _is_strip(path: Path) -> bool:
    with open_image(path) as image:
        return bool(image.size == STRIP_SHAPE[::-1])


def read_strip(path: Path) -> Pixels:
    strip = None
    if _is_strip(path):
        with suppress(SightflockError), open_image(path) as image:
            image.load()  # Detects a truncated JPEG, which OpenCV would pad with gray.
            strip = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if strip is None:
        raise SightflockError(f"{path} is not a complete strip: expected a 768 x 128 pixel image")
    return np.asarray(strip, np.uint8)


def _read_bag_strips(path: Path, settings: Settings) -> Iterator[Pixels]:
    for bag in open_bags([path]):
        [cameras, *others], poses = find_cameras(bag, settings).values(), None
        with suppress(SightflockError):
            poses = find_poses(bag, [], settings)
        if others or poses:
            raise SightflockError(
                f"{bag.name} contains several drones, which would be learned as background: "
                "record a single drone, or convert the bag with 'sightflock dataset build'"
            )
        yield from (strip for _, strip in extract_strips(bag, cameras, settings, Counter()))
        for warning in bag.read_errors:
            print(warning)


def load_backgrounds(name: str, settings: Settings) -> dict[str, Pixels]:
    """Load a procedural scene, panoramas, strips or a bag. The images must contain no drone."""
    path, is_procedural = parse_path(name), name in procedural_scenes.PROCEDURAL_SCENES
    if is_procedural and path.is_dir() and (list_bag_files(path) or list_images(path)):
        hint = f"pass ./{name} for the directory, or rename it"
        raise SightflockError(f"'{name}' is both a procedural scene and a directory: {hint}")
    on_disk = name and not is_procedural and path.exists()
    if on_disk and list_bag_files(path):
        strips = subsample_frames(_read_bag_strips(path, settings), _MAX_STRIPS)
    elif on_disk and (image_paths := list_images(path)) and _is_strip(image_paths[0]):
        strips = [read_strip(file) for file in image_paths[:: -(-len(image_paths) // _MAX_STRIPS)]]
    elif on_disk and not image_paths and contains_dataset(path):
        raise SightflockError(f"{path} is a dataset and shows drones: pass it as --dataset")
    else:
        return {scene.name: scene.load_panorama() for scene in find_scenes(name)}
    if not strips:
        raise SightflockError(f"{path} contains no strips: check it with 'sightflock replay'")
    return {f"{path.stem} {i}": _convert_to_panorama(strip) for i, strip in enumerate(strips)}
