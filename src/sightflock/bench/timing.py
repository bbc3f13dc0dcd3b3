"""Timing, in interleaved rounds so that a change in CPU load affects all candidates alike."""

import subprocess
import sys
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sightflock.utils.errors import SightflockError
from sightflock.utils.progress import create_progress_bar

ROUNDS = 5


def measure_medians(label: str, *candidates: Callable[[], Any]) -> Any:
    """Return each candidate's median (a float or a list) over `ROUNDS`, after a warm-up round."""
    results: list[list[Any]] = [[] for _ in candidates]
    with create_progress_bar(label, (1 + ROUNDS) * len(candidates)) as progress:
        for _ in range(1 + ROUNDS):
            for candidate, samples in zip(candidates, results, strict=True):
                samples.append(candidate())
                progress.update()
    return np.median(np.array(results)[:, 1:], axis=1).tolist()


def time_command_s(*arguments: str, quiet: bool = False) -> float:
    """Return the wall time of `sightflock ARGUMENTS`, run in a temporary directory."""
    stderr = subprocess.DEVNULL if quiet else None
    with TemporaryDirectory() as directory:
        start_s, command = time.perf_counter(), [sys.executable, "-m", "sightflock", *arguments]
        if subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, stderr=stderr).returncode:
            raise SightflockError(f"'sightflock {' '.join(arguments)}' failed: run it to see why")
        return time.perf_counter() - start_s
