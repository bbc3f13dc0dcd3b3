"""Parallel jobs on local cores or a Ray cluster. A job is retried if its worker crashes."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from sightflock.utils.errors import SightflockError

_RETRIES = 2
_WORKER_FAILURE = (
    "workers crashed repeatedly, possibly out of memory: reduce --drones or --duration"
)

Job = TypeVar("Job")
T = TypeVar("T")


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count_usable_cores())


def run_in_threads(calls: Sequence[Callable[[], T]], thread_count: int) -> list[T]:
    """Run short calls that release the GIL on `thread_count` threads; return results in order."""
    indices, results = iter(range(len(calls))), dict[int, T]()

    def run_calls() -> None:
        for index in indices:
            results[index] = calls[index]()

    extra_thread_count = min(thread_count, len(calls)) - 1
    futures = [_get_thread_pool().submit(run_calls) for _ in range(extra_thread_count)]
    run_calls()
    for future in futures:
        future.result()
    return [results[index] for index in range(len(calls))]


def map_parallel(func: Callable[[Job], T], jobs: Sequence[Job], cluster: str = "") -> Iterator[T]:
    """Yield `func(job)` in job order. `cluster` is a Ray address; empty uses the local cores."""
    if cluster:
        return _map_with_ray(func, jobs, cluster)
    is_serial = min(len(jobs), count_usable_cores()) < 2
    return map(func, jobs) if is_serial else _map_in_processes(func, jobs)


def _map_in_processes(func: Callable[[Job], T], jobs: Sequence[Job]) -> Iterator[T]:
    context, done, failures = multiprocessing.get_context("spawn"), 0, 0
    while done < len(jobs):
        # The workers exit when this pipe closes, which it does even if this process is killed.
        parent_pipe, write_end = context.Pipe(duplex=False)
        worker_count = min(len(jobs) - done, count_usable_cores())
        pool = ProcessPoolExecutor(worker_count, context, _init_worker, (parent_pipe,))
        try:
            for result in pool.map(func, jobs[done:]):
                done, failures = done + 1, 0
                yield result
            pool.shutdown()
        except BrokenProcessPool as error:
            if (failures := failures + 1) > _RETRIES:
                raise SightflockError(_WORKER_FAILURE) from error
        finally:
            write_end.close()
            pool.shutdown(cancel_futures=True)


def _init_worker(parent_pipe: "multiprocessing.connection.Connection[None, None]") -> None:
    def exit_on_pipe_close() -> None:
        parent_pipe.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_on_pipe_close, daemon=True).start()


def _run_in_directory(directory: Path, func: Callable[[Job], T], job: Job) -> T:
    with suppress(OSError):  # Relative paths resolve if the nodes share this directory.
        os.chdir(directory)
    return func(job)


def _map_with_ray(func: Callable[[Job], T], jobs: Sequence[Job], address: str) -> Iterator[T]:
    import ray
    from ray.exceptions import RayError, RayTaskError

    try:
        ray.init(address, ignore_reinit_error=True, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        hint = "pass the address that 'ray start' printed"
        raise SightflockError(f"cannot connect to a Ray cluster at '{address}': {hint}") from error
    remote = ray.remote(max_retries=_RETRIES)(_run_in_directory)
    pending = deque(remote.remote(Path.cwd(), func, job) for job in jobs)
    try:
        while pending:
            yield ray.get(pending.popleft())
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise SightflockError(_WORKER_FAILURE) from error
