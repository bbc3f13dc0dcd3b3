"""Recorded strips with expert labels: a directory with `dataset.json` and NumPy shards."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from sightflock.flocking.control_laws import drop_empty_slots, stack_neighbors
from sightflock.geometry.cubemap import FACE_FOV_DEG, FACES, STRIP_SHAPE
from sightflock.settings import Section, validate_section
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import create_output_directory, wrap_read_errors, write_atomically

FORMAT_VERSION = 1
SHARD_SAMPLES = 50  # A power loss drops at most 5 s of samples.
MAX_SHARD_BYTES = 256 * 2**20
BUILD_NAME, _INFO_NAME, _SHARD_GLOB = "build.json", "dataset.json", f"shard-{'[0-9]' * 6}.npz"


class DatasetInfo(Section):
    format_version: int = FORMAT_VERSION
    faces: tuple[str, ...] = FACES
    face_fov_deg: tuple[float, float] = FACE_FOV_DEG
    span_m: float = Field(gt=0)


@dataclass(frozen=True)
class Sample:
    time_s: float
    strip: Pixels
    attitude: Floats  # (3, 3), body FLU to world ENU
    velocity_flu_m_s: Floats  # (3,), separation plus cohesion
    neighbours_flu_m: Floats  # (n, 3)


class DatasetWriter:
    """Writes one drone's samples to a new directory. Each shard is written atomically."""

    def __init__(self, directory: Path, span_m: float) -> None:
        self._directory = create_output_directory(directory, "dataset")
        self._buffer: list[Sample] = []
        self._shard_count = 0
        info = DatasetInfo(span_m=span_m)
        write_atomically(directory / _INFO_NAME, info.model_dump_json(indent=2).encode())

    def add_sample(self, sample: Sample) -> None:
        self._buffer.append(sample)
        if len(self._buffer) >= SHARD_SAMPLES:
            self.flush()

    def flush(self) -> None:
        if not self._buffer:
            return
        keys = "time_s", "strip", "attitude", "velocity_flu_m_s"
        arrays: dict[str, Any] = {key: [getattr(s, key) for s in self._buffer] for key in keys}
        neighbors_flu_m = stack_neighbors([sample.neighbours_flu_m for sample in self._buffer])
        np.savez(shard := io.BytesIO(), **arrays, neighbours_flu_m=neighbors_flu_m)
        write_atomically(self._directory / f"shard-{self._shard_count:06d}.npz", shard.getvalue())
        self._buffer.clear()
        self._shard_count += 1


@dataclass(frozen=True)
class Shard:
    path: Path
    info: DatasetInfo
    flight: Path  # The dataset's parent directory; `deduplicate_shards` unifies those of copies.

    @property
    def index(self) -> int:
        return int(self.path.stem.removeprefix("shard-"))

    @property
    def time_s(self) -> Floats:
        with self._open_arrays() as arrays:
            return np.asarray(arrays["time_s"], float)

    @contextmanager
    def _open_arrays(self) -> Iterator[Any]:
        hint = "copy it again, or move it out of the dataset"
        with wrap_read_errors(self.path, hint), np.load(self.path, allow_pickle=False) as arrays:
            if sum(entry.file_size for entry in arrays.zip.infolist()) > MAX_SHARD_BYTES:
                raise ValueError(f"its uncompressed size exceeds {MAX_SHARD_BYTES >> 20} MiB")
            yield arrays

    def read_samples(self) -> list[Sample]:
        with self._open_arrays() as arrays:
            time_s, strips, attitude = arrays["time_s"], arrays["strip"], arrays["attitude"]
            velocity, neighbors = arrays["velocity_flu_m_s"], arrays["neighbours_flu_m"]
            shapes = strips.shape[1:], attitude.shape[1:], velocity.shape[1:], neighbors.shape[2:]
            has_strips = strips.dtype == np.uint8 and len(strips) > 0
            if shapes != (STRIP_SHAPE, (3, 3), (3,), (3,)) or not has_strips or time_s.ndim != 1:
                raise ValueError("its arrays have the wrong shape or type")
            gram = attitude @ attitude.swapaxes(1, 2)
            if not (np.isfinite(velocity).all() and np.allclose(gram, np.eye(3), atol=0.01)):
                raise ValueError("a label is not finite, or an attitude is not a rotation matrix")
            if not np.isfinite(time_s).all() or np.isinf(neighbors).any():
                raise ValueError("a timestamp or a neighbor position is not finite")
            columns = time_s, strips, attitude, velocity, map(drop_empty_slots, neighbors)
            return [Sample(*row) for row in zip(*columns, strict=True)]


def read_json(path: Path) -> dict[str, Any]:
    with wrap_read_errors(path):
        return dict(json.loads(path.read_bytes()))


def _read_info(path: Path) -> DatasetInfo:
    values = read_json(path)
    if (version := values.get("format_version")) != FORMAT_VERSION:
        cause = f"{path} has dataset format {version!r}, and this release reads {FORMAT_VERSION}"
        raise SightflockError(f"{cause}: upgrade sightflock")
    info = validate_section(DatasetInfo, values, str(path))
    if (info.faces, info.face_fov_deg) != (FACES, FACE_FOV_DEG):
        raise SightflockError(f"{path}: faces or face_fov_deg differ from a strip's: re-record it")
    return info


def contains_dataset(directory: Path) -> bool:
    return any(directory.rglob(_INFO_NAME))


def deduplicate_shards(groups: Iterable[list[Shard]]) -> list[Shard]:
    """Drop each dataset that larger ones contain, and unify the flights that share a shard."""
    shards = {shard.path.resolve(): shard for group in groups for shard in group}.values()
    datasets = [list(group) for _, group in groupby(shards, lambda shard: shard.path.parent)]
    flights, owners = {shard.flight: shard.flight for shard in shards}, dict[int, Path]()
    unique = set[Shard]()
    for dataset in sorted(datasets, key=lambda group: -sum(s.path.stat().st_size for s in group)):
        # The first sample identifies a shard, also in a copy that ends early.
        keys = [hash(tuple(map(bytes, vars(s.read_samples()[0]).values()))) for s in dataset]
        unique.update(dataset if any(key not in owners for key in keys) else ())
        linked = {flights[owners.setdefault(key, dataset[0].flight)] for key in keys}
        flights |= {path: flights[dataset[0].flight] for path in flights if flights[path] in linked}
    return [replace(shard, flight=flights[shard.flight]) for shard in shards if shard in unique]


def find_shards(directory: Path) -> list[Shard]:
    """Return the shards of every dataset in or under `directory`, such as a run directory."""
    shards = []
    for path in sorted(directory.rglob(_INFO_NAME)):
        if not path.parent.name.endswith(".partial"):
            info, flight = _read_info(path), path.parent.resolve().parent
            shards += [Shard(file, info, flight) for file in sorted(path.parent.glob(_SHARD_GLOB))]
    if not shards:
        cause = f"{directory} holds no dataset with samples"
        hint = "record one with 'sightflock up --expert', or run 'sightflock dataset build' on bags"
        raise SightflockError(f"{cause}: {hint}")
    return shards
