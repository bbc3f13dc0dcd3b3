"""A parallel map over forked workers, which share flights and scenes without copying them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from sightflock.utils.errors import SightflockError

Job = TypeVar("Job")
Result = TypeVar("Result")


class _JobDataset(Dataset[Result | Exception], Generic[Job, Result]):
    def __init__(self, function: Callable[[Job], Result]) -> None:
        self._function = function

    def __getitem__(self, job: Job) -> Result | Exception:
        try:
            return self._function(job)
        except (SightflockError, OSError) as error:  # torch would add a traceback to the message.
            return error


def map_in_workers(
    function: Callable[[Job], Result], jobs: Iterable[Job], worker_count: int, for_gpu: bool = False
) -> Iterator[Result]:
    """Yield `function(job)` in job order. `jobs` is consumed lazily, with a short prefetch."""
    if worker_count < 2:
        yield from map(function, jobs)
        return
    cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork.
    for result in DataLoader(
        _JobDataset(function),
        batch_size=None,
        sampler=jobs,
        num_workers=worker_count,
        collate_fn=lambda result: result,
        pin_memory=for_gpu,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # The default would advance the generator that dropout uses.
    ):
        if isinstance(result, Exception):
            raise result
        yield result
