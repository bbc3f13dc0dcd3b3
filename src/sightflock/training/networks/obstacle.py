"""The network that detects trunks in a pair of horizon panoramas, and its loss."""

import torch
from torch import Tensor, nn

from sightflock.training.networks.detector import make_conv_block
from sightflock.training.networks.losses import compute_map_loss

_WRAP_COLUMNS = 30  # Circular padding per side, which the unpadded convolutions consume.


class ObstacleNetwork(nn.Module):
    """Outputs (n, 4, SECTORS): logit, offset in the sector, log width and log range."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = nn.Sequential(
            make_conv_block(2, 16, (3, 6), (3, 2)),
            make_conv_block(16, 32, (2, 3), (2, 1)),
            make_conv_block(32, 64, (4, 4), (1, 2)),
        )
        self.way = nn.Conv2d(2, 64, 1)  # Embeds the displacement. Policy files store this name.
        self.near = make_conv_block(64, 64, (1, 3), 1)
        self.far = nn.Sequential(
            make_conv_block(64, 64, (1, 5), 1),
            make_conv_block(64, 64, (1, 5), 1),
            make_conv_block(64, 64, (1, 3), 1),
        )
        self.head = nn.Conv2d(64, 4, 1)
        self.head.weight.data *= 0.1
        self.head.bias = nn.Parameter(torch.tensor([-4.0, 0.0, 0.0, 0.0]))

    def forward(self, panoramas: Tensor, motion: Tensor) -> Tensor:
        pixels = _pad_circular(panoramas, _WRAP_COLUMNS).float().sqrt()
        current, change = pixels[:, :1] * 0.25 - 2.5, pixels[:, :1] - pixels[:, 1:]
        features = self.rows(torch.cat([current, change.clamp(-4, 4) * 0.5], dim=1))
        near = self.near(features + self.way(_pad_circular(motion[:, :, None], 6)))
        outputs: Tensor = self.head(near[..., 5:-5] + self.far(near))
        return outputs[:, :, 0].float()


def _pad_circular(columns: Tensor, width: int) -> Tensor:
    return torch.cat([columns[..., -width:], columns, columns[..., :width]], dim=-1)


def compute_obstacle_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return compute_map_loss(outputs, targets, (1, 2, 2))
