"""Downloads the CC0 panoramas of the bundled weights through Poly Haven's public API."""

import hashlib
import json
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

import cv2
import numpy as np

from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import read_yaml, write_atomically

API = "https://api.polyhaven.com"
_MAX_BYTES = 64 * 2**20  # A 1k panorama takes about 1.5 MB.
_TIMEOUT_S = 60
_MIDDLE_GRAY, _GAMMA = 0.18, 2.2


def list_panoramas() -> Iterator[tuple[str, str]]:
    """Yield the (split, name) of each panorama."""
    for split, names in read_yaml(Path(__file__).with_name("scenes.yaml")).items():
        yield from ((split, name) for name in names.split())


def _fetch_url(url: str) -> bytes:
    if not url.startswith(("https://", "http://")):
        raise ValueError(f"'{url}' is not an HTTP or HTTPS URL")
    # Poly Haven's terms require a user agent that names the program.
    request = Request(url, headers={"User-Agent": "sightflock"})
    with urlopen(request, timeout=_TIMEOUT_S) as response:
        return bytes(response.read(_MAX_BYTES))


def _apply_exposure(radiance: Floats) -> Pixels:
    """Tone-map `radiance`: the geometric mean becomes middle gray, and highlights roll off."""
    scaled = radiance * _MIDDLE_GRAY / np.exp(np.log(radiance.mean(axis=-1) + 1e-4).mean())
    return np.asarray(255 * (1 - np.exp(-scaled)) ** (1 / _GAMMA), np.uint8)


def download_panorama(name: str, path: Path, api: str = API) -> None:
    try:
        file = json.loads(_fetch_url(f"{api.rstrip('/')}/files/{name}"))["hdri"]["1k"]["hdr"]
        content = _fetch_url(file["url"])
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != file["md5"]:
            raise ValueError("MD5 checksum mismatch")
        radiance = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if radiance is None or radiance.dtype != np.float32:
            raise ValueError("not an HDR image")
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        hint = "check the network connection, then rerun the command to resume"
        raise SightflockError(f"download of '{name}' failed ({error}): {hint}") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    image = _apply_exposure(radiance.astype(np.float32))
    write_atomically(path, cv2.imencode(".jpg", image)[1].tobytes())
