"""Muon for hidden weight matrices and AdamW for the rest, to converge in few steps on a CPU."""

import math
from typing import Any

import torch
from torch import Tensor, nn

_WEIGHT_DECAY, _MOMENTUM = 0.03, 0.95
_MAX_GRADIENT_NORM, _WARM_UP_STEPS = 2.0, 100
_HEAD_RATE_SCALE = 0.06
_MIN_MUON_DIMENSION = 16  # Input and output layers are narrower, so they use AdamW.
_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5


def _orthogonalize_update(update: Tensor) -> Tensor:
    """Return `update` with singular values near one, scaled to the RMS of an AdamW step.

    torch's Muon computes this in bfloat16, which is ten times slower on most CPUs.
    """
    a, b, c = _NEWTON_SCHULZ
    matrix: Tensor = update.reshape(len(update), -1) / (update.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix.view(update.shape) * 0.2 * math.sqrt(max(matrix.shape))


class MuonOptimizer:
    """The learning rate warms up, holds, and decays to zero over the second half of `steps`."""

    def __init__(
        self, network: nn.Module, rate: float, steps: int, head: Tensor | None = None
    ) -> None:
        """`head` is an output weight whose fan-in makes it unstable at the full `rate`."""
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._network = network
        self._momenta: dict[Tensor, Tensor] = {
            weight: torch.zeros_like(weight)
            for weight in network.parameters()
            if weight.ndim > 1 and min(weight.shape[:2]) >= _MIN_MUON_DIMENSION
        }
        others = [weight for weight in network.parameters() if weight not in self._momenta]
        groups: list[dict[str, Any]] = [{"params": [p for p in others if p is not head]}]
        if head is not None:
            groups.append({"params": [head], "lr": rate * _HEAD_RATE_SCALE})
        self._adam = torch.optim.AdamW(groups, rate, (0.9, 0.99), weight_decay=0, fused=True)
        warm_up = min(_WARM_UP_STEPS, math.ceil(steps / 10))
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._adam, lambda step: min(1.0, (step + 1) / warm_up, 2 * (1 - step / steps))
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "momenta": list(self._momenta.values()),
            "adam": self._adam.state_dict(),
            "schedule": self._schedule.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, saved in zip(self._momenta.values(), state["momenta"], strict=True):
            momentum.copy_(saved)
        self._adam.load_state_dict(state["adam"])
        self._schedule.load_state_dict(state["schedule"])

    def step(self, loss: Tensor) -> None:
        self._network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        rate = float(self._schedule.get_last_lr()[0])
        with torch.no_grad():
            for weight, momentum in self._momenta.items():
                assert weight.grad is not None
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalize_update(weight.grad.lerp(momentum, _MOMENTUM))
                weight.mul_(1 - rate * _WEIGHT_DECAY).sub_(update, alpha=rate)
        self._adam.step()
        self._schedule.step()
