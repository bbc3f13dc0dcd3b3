"""Dataset integrity checks and merging."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from tqdm import tqdm

from sightflock.datasets.format import BUILD_NAME, Shard, contains_dataset, read_json
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import create_directory_atomically
from sightflock.utils.resuming import UNFINISHED_GLOB


def iterate_with_progress(shards: Sequence[Shard]) -> Iterator[Shard]:
    yield from tqdm(shards, "reading", leave=False, delay=1, unit="shard")


def is_in_directory(path: Path, directory: Path | None) -> bool:
    return directory is not None and path.resolve().is_relative_to(directory.resolve())


def _glob_paths(root: Path, pattern: str, ignored: Path | None) -> list[Path]:
    return sorted(path for path in root.rglob(pattern) if not is_in_directory(path, ignored))


def find_dataset_errors(root: Path, shards: Sequence[Shard], ignored: Path | None) -> Iterator[str]:
    """Yield one error message per damaged shard or incomplete dataset under `root`."""
    samples = Counter[Path]()
    for directory, group in groupby(iterate_with_progress(shards), lambda shard: shard.path.parent):
        indices = set()
        for shard in group:
            indices.add(shard.index)
            try:
                samples[directory] += len(shard.read_samples())
            except SightflockError as error:
                yield str(error)
        if missing := sorted(set(range(max(indices))) - indices):
            yield f"{directory} lacks shard {', '.join(map(str, missing[:9]))}: copy it again"
    for directory in (marker.parent for marker in _glob_paths(root, UNFINISHED_GLOB, ignored)):
        if contains_dataset(directory):
            yield f"{directory} is unfinished: repeat its command, or pass its subdirectories"
    for path in _glob_paths(root, BUILD_NAME, ignored):
        if (expected := read_json(path).get("samples")) != (actual := samples[path.parent]):
            yield f"{path.parent} has {actual} of its {expected!r} samples: copy it again"


def merge_datasets(shards: Sequence[Shard], directory: Path) -> int:
    """Copy deduplicated datasets into `directory`, grouped by flight, and return their count."""
    flights, targets = dict[Path, int](), set[Path]()
    for source, (shard, *_) in groupby(iterate_with_progress(shards), lambda s: s.path.parent):
        flight = f"{flights.setdefault(shard.flight, len(flights)):03d}-{shard.flight.name}"
        target = directory / flight / source.resolve().name
        while target in targets:  # Datasets that share only some shards can have the same name.
            target = target.with_name(f"{target.name}-2")
        targets.add(target)
        with create_directory_atomically(target) as partial:
            for path in (*source.glob("*.json"), *source.glob("shard-*.npz")):
                shutil.copyfile(path, partial / path.name)
    return len(targets)
