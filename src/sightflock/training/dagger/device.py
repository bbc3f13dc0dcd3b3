"""The device and the precision of training."""

import torch
from torch import Tensor

from sightflock.training.data.samplers import Batch


def get_training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def create_autocast() -> torch.autocast:
    device = get_training_device().type
    if device == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device, torch.bfloat16 if has_bf16 else None, has_bf16)


def move_to_device(batch: Batch) -> dict[str, Tensor]:
    device = get_training_device()
    return {k: torch.as_tensor(v).to(device, non_blocking=True) for k, v in batch.items()}
