"""Sample reuse for GPU training, which consumes samples faster than the CPU renders them."""

import torch
from torch import Tensor

REPLAY_RATIO = 3
_MAX_BATCHES, _MEMORY_FRACTION = 500, 0.25


class ReplayBuffer:
    """A ring buffer that extends each batch with a random choice of recent rows."""

    def __init__(self, template: dict[str, Tensor], memory_bytes: int) -> None:
        batch_bytes = sum(tensor.nbytes for tensor in template.values())
        batch_count = min(max(int(memory_bytes * _MEMORY_FRACTION / batch_bytes), 1), _MAX_BATCHES)
        first = next(iter(template.values()))
        self._device, self._batch_size, self._row_count = first.device, len(first), 0
        self._capacity = batch_count * len(first)
        self._rows = {k: v.new_empty((self._capacity, *v.shape[1:])) for k, v in template.items()}

    def add_and_sample(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return `batch`, followed by older rows, for `REPLAY_RATIO` times its length."""
        size, start = self._batch_size, self._row_count % self._capacity
        self._row_count += size
        filled_count = min(self._row_count, self._capacity)
        indices = torch.randint(filled_count, (size * REPLAY_RATIO,), device=self._device)
        indices[:size] = torch.arange(start, start + size, device=self._device)
        for name, rows in self._rows.items():
            rows[start : start + size] = batch[name]
        return {name: rows.index_select(0, indices) for name, rows in self._rows.items()}
