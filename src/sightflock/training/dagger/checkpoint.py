"""Checkpoints: nested values with arrays and tensors, in one NumPy archive without pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sightflock.utils.files import create_file_atomically, wrap_read_errors

CHECKPOINT_NAME = "checkpoint.npz"


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    arrays: list[Any] = []

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": len(arrays) - 1}
        if isinstance(value, torch.Tensor):  # Fused Adam's state must keep the weights' strides.
            return {"tensor": [encode_value(value.numpy(force=True)), value.stride()]}
        if isinstance(value, dict):  # As pairs: torch uses integer keys, which JSON lacks.
            return {"pairs": [[key, encode_value(item)] for key, item in value.items()]}
        return [encode_value(item) for item in value] if isinstance(value, list | tuple) else value

    layout = json.dumps(encode_value(state))
    with create_file_atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, *arrays, layout=np.frombuffer(layout.encode(), np.uint8))


def load_checkpoint(path: Path) -> dict[str, Any]:
    hint = "start a new training with --policy set to the policy file in this directory"
    with wrap_read_errors(path, hint), np.load(path, allow_pickle=False) as archive:

        def decode_value(value: dict[str, Any]) -> Any:
            [(kind, content)] = value.items()
            if kind == "pairs":
                return dict(content)
            if kind == "array":
                return archive[f"arr_{content}"]
            tensor = torch.from_numpy(content[0])
            return tensor.new_empty_strided(tensor.shape, content[1]).copy_(tensor)

        return dict(json.loads(archive["layout"].tobytes(), object_hook=decode_value))
