"""Output scaling: an end-to-end network regresses unit-variance velocities and returns m/s."""

import torch
from torch import Tensor, nn

_UNCALIBRATED, _MIN_SCALE_M_S = 1.0, 0.1


class StandardizedNetwork(nn.Module):
    scale_m_s: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("scale_m_s", torch.tensor(_UNCALIBRATED))

    def calibrate_scale(self, labels_m_s: Tensor) -> None:
        """Set the scale from the first batch. The mean is zero, because flocking is isotropic."""
        if self.scale_m_s == _UNCALIBRATED:
            self.scale_m_s.copy_(labels_m_s.square().mean().sqrt().clamp(min=_MIN_SCALE_M_S))

    def forward(self, strips: Tensor) -> Tensor:
        velocity_flu_m_s: Tensor = self.network(strips).float() * self.scale_m_s
        return velocity_flu_m_s
