"""Resumable run directories: repeating an interrupted command reuses its cached results."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from sightflock.utils import files
from sightflock.utils.errors import SightflockError

UNFINISHED_GLOB = ".unfinished-*"

ResultT = TypeVar("ResultT")


def compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class RunDirectory:
    path: Path
    cache_directory: Path  # For `load_or_compute` results. Deleted when the command completes.


def _acquire_lock(path: Path, directory: Path) -> FileLock:
    """Lock `path` without waiting. The OS releases the lock if the process is killed."""
    try:
        (lock := FileLock(path)).acquire(timeout=0)
    except OSError as error:
        cause = f"{directory} cannot be locked ({error}):"
        if isinstance(error, Timeout):
            cause = f"another command is writing {directory}: wait for it, or"
        raise SightflockError(f"{cause} choose another --out") from error
    return lock


@contextmanager
def open_run_directory(
    requested: Path | None, label: str, job_key: object, inputs: Iterable[Path]
) -> Iterator[RunDirectory]:
    """Lock a new output directory, or an unfinished one with the same `job_key` and `inputs`."""
    stamps = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in inputs]
    name = UNFINISHED_GLOB.replace("*", compute_digest((version("sightflock"), job_key, stamps)))
    if requested and (requested / name).is_dir():
        directory = requested
    elif requested and any(requested.glob(UNFINISHED_GLOB)):
        raise SightflockError(
            f"{requested} contains other unfinished work and is never overwritten: repeat the "
            "original command with unchanged input files, or choose another --out"
        )
    else:
        directory = files.create_output_directory(requested, label)
    (cache_directory := directory.absolute() / name).mkdir(exist_ok=True)
    lock, completed = _acquire_lock(cache_directory / "lock", directory), False
    try:
        for stale_file in directory.glob(files.PARTIAL_GLOB):
            stale_file.unlink()
        yield RunDirectory(directory, cache_directory)
        completed = True
    except KeyboardInterrupt:
        print(f"\nto resume, run the same command with --out {directory}", file=sys.stderr, end="")
        raise
    finally:
        lock.release()
        if completed or {path.name for path in directory.rglob("*")} <= {name, "lock"}:
            shutil.rmtree(cache_directory)


def load_or_compute(
    path: Path | None,
    compute: Callable[[], ResultT],
    save: Callable[[ResultT, Path], object],
    load: Callable[[Path], ResultT],
) -> ResultT:
    """Load the result cached at `path`, or compute and cache it. None disables the cache."""
    if path and path.exists():
        with files.wrap_read_errors(path, "delete it, and repeat the command"):
            return load(path)
    result = compute()
    if path:
        with files.create_file_atomically(path) as partial:
            save(result, partial)
    return result
