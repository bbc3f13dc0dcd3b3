"""The thesis's graph network, which maps a drone's aggregated features to its acceleration."""

import math

import torch
from torch import Tensor, nn

from sightflock.flocking.aggregation import get_aggregates_shape
from sightflock.flocking.environments import EnvironmentSpec

_HIDDEN_SIZE, _MAX_FEATURE_NORM = 128, 4


class GraphNetwork(nn.Module):
    typical: Tensor  # The mean magnitude of each feature. Policy files store this name.

    def __init__(self, env: EnvironmentSpec) -> None:
        super().__init__()
        shape, self.max_m_s2 = get_aggregates_shape(env), env.max_m_s2
        self.register_buffer("typical", torch.ones(*shape[:2], 1))
        # A bias would define a preferred direction, along which the whole flock would accelerate.
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(math.prod(shape), _HIDDEN_SIZE, bias=False),
            nn.Tanh(),
            nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE, bias=False),
            nn.Tanh(),
            nn.Linear(_HIDDEN_SIZE, env.dimensions, bias=False),
        )

    def calibrate_scale(self, aggregates: Tensor) -> None:
        self.typical.copy_(aggregates.abs().mean((0, 3))[..., None].clamp(min=1e-3))

    def forward(self, aggregates: Tensor) -> Tensor:
        features = aggregates / self.typical
        # Saturate the norm: at short range, 1 / r^3 would dominate the other features.
        saturation = (1 + features.square().sum(-1, keepdim=True) / _MAX_FEATURE_NORM**2).sqrt()
        acceleration_m_s2: Tensor = self.layers(features / saturation) * self.max_m_s2
        return acceleration_m_s2
