"""Scenes: grayscale equirectangular panoramas, procedural or loaded from image files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from sightflock.sim.rendering.procedural_scenes import PANORAMA_ROWS, PROCEDURAL_SCENES
from sightflock.utils.arrays import Pixels
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.files import wrap_read_errors
from sightflock.utils.paths import parse_path

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
MIN_IMAGE_ROWS = 64
MAX_IMAGE_PIXELS = 16384 * 8192


@dataclass(frozen=True)
class Scene:
    name: str
    path: Path | None = None

    def load_panorama(self) -> Pixels:
        """Return (512, 1024) gray levels, with +x in the middle column and +z in the top row."""
        if self.path is None:
            return PROCEDURAL_SCENES[self.name]()
        size = (2 * PANORAMA_ROWS, PANORAMA_ROWS)
        with _open_panorama(self.path) as image:
            image.draft("L", size)  # A large JPEG is decoded directly at reduced size.
            is_16_bit = image.mode.startswith("I")  # Pillow would clip 16-bit gray, not scale it.
            gray = np.asarray(image) // 257 if is_16_bit else np.asarray(image.convert("L"))
        method = cv2.INTER_AREA if len(gray) >= PANORAMA_ROWS else cv2.INTER_CUBIC
        return np.asarray(cv2.resize(gray.astype(np.uint8), size, interpolation=method), np.uint8)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image lazily, so that an invalid or oversized one fails on its header."""
    size_error = SightflockError(f"{path} exceeds 16384 x 8192 pixels: downscale it")
    with wrap_read_errors(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow warns about size and unused metadata.
        try:
            image = Image.open(path, formats=("BMP", "JPEG", "PNG", "TIFF", "WEBP"))
        except Image.DecompressionBombError as error:
            raise size_error from error
        except UnidentifiedImageError as error:
            hint = "expected a JPEG or PNG; only train, replay and dataset accept a bag"
            raise SightflockError(f"{path} is not a readable image: {hint}") from error
        with image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise size_error
            yield image


@contextmanager
def _open_panorama(path: Path) -> Iterator[Image.Image]:
    with open_image(path) as image:
        width, height = image.size
        if abs(width / height - 2) > 0.02 or height < MIN_IMAGE_ROWS:
            hint = f"expected a 2:1 equirectangular image with at least {MIN_IMAGE_ROWS} rows"
            raise SightflockError(f"{path} is {width} x {height} pixels, not a panorama: {hint}")
        yield image


def list_images(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the directory's images sorted by name."""
    if not path.is_dir():
        return [path]
    entries = (entry for entry in path.iterdir() if not entry.name.startswith("."))
    return sorted(entry for entry in entries if entry.suffix.lower() in IMAGE_SUFFIXES)


def find_scenes(name: str) -> list[Scene]:
    """Resolve `name` as a procedural scene, a panorama file, or a directory of panoramas."""
    path = parse_path(name)
    if name in PROCEDURAL_SCENES or (name.lower() in PROCEDURAL_SCENES and not path.exists()):
        return [Scene(name.lower())]
    if not name or not path.exists():
        hint = "give a panorama file or a directory of them"
        raise UnknownNameError("scene", name, PROCEDURAL_SCENES, hint)
    if not (files := list_images(path)):
        cause = f"{path} contains no image ({', '.join(IMAGE_SUFFIXES)})"
        raise SightflockError(f"{cause}: give the directory that directly contains the panoramas")
    for file in files:
        with _open_panorama(file):
            pass
    return [Scene(file.stem, file) for file in files]
