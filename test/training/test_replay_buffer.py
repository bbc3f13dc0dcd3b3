"""Replay of recent detector samples."""

import torch

from sightflock.training.data.replay_buffer import REPLAY_RATIO, ReplayBuffer


def test_replay_buffer_preserves_labels_and_evicts_oldest():
    torch.manual_seed(0)
    batches = [{"inputs": rows, "labels": -rows} for rows in torch.arange(600).view(6, 100)]
    buffer = ReplayBuffer(batches[0], memory_bytes=4 * 3 * 2 * batches[0]["inputs"].nbytes)
    first, *_, last = map(buffer.add_and_sample, batches)
    assert set(first["inputs"].tolist()) == set(range(100))
    assert len(last["inputs"]) == 100 * REPLAY_RATIO and torch.equal(
        last["labels"], -last["inputs"]
    )
    assert torch.equal(last["inputs"][:100], batches[-1]["inputs"])
    assert set((last["inputs"][100:] // 100).tolist()) == {3, 4, 5}
