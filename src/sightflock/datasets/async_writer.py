"""Dataset writing on a background thread, so that a slow or full disk cannot block a node."""

from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

from sightflock.datasets.format import SHARD_SAMPLES, DatasetWriter, Sample

_MAX_QUEUED_SAMPLES = 6 * SHARD_SAMPLES  # 30 s of samples, 30 MB.


class BackgroundWriter:
    def __init__(self, writer: DatasetWriter) -> None:
        self._writer, self._executor = writer, ThreadPoolExecutor(1)
        self._free_slots = Semaphore(_MAX_QUEUED_SAMPLES)
        self.error: Exception | None = None

    def submit_sample(self, sample: Sample) -> bool:
        """Queue `sample`; return False after a write error or while the queue is full."""
        if accepted := not self.error and self._free_slots.acquire(blocking=False):
            self._executor.submit(self._write_sample, sample)
        return accepted

    def _write_sample(self, sample: Sample) -> None:
        try:
            if not self.error:
                self._writer.add_sample(sample)
        except Exception as error:
            self.error = error
        self._free_slots.release()

    def close(self) -> None:
        self._executor.shutdown()
        if self.error:
            raise self.error
        self._writer.flush()
