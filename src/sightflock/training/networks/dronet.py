"""DroNet, the vision paper's end-to-end network, which maps a strip to a body-frame velocity."""

from itertools import pairwise

from torch import Tensor, nn

from sightflock.geometry.cubemap import STRIP_SHAPE

_CHANNELS = (32, 32, 64, 128)  # After the stem, then after each block.
_TRUNCATED_STD = 0.8796  # Of a standard normal distribution truncated at two sigma.


def _standardize_strips(strips: Tensor) -> Tensor:
    """Standardize per strip, because no batch statistics are available in flight."""
    pixels = strips[:, None].float()
    pixels = pixels - pixels.mean((2, 3), keepdim=True)
    return pixels / (pixels.square().mean((2, 3), keepdim=True) + 1).sqrt()


class _ResidualBlock(nn.Module):
    """A pre-activation residual block."""

    def __init__(self, channels_in: int, channels_out: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(channels_in),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels_in, channels_out, 3, stride, padding=1),
            nn.BatchNorm2d(channels_out),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels_out, channels_out, 3, padding=1),
        )
        self.shortcut = nn.Conv2d(channels_in, channels_out, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        total: Tensor = self.residual(maps) + self.shortcut(maps)
        return total


class DroNet(nn.Module):
    """The final feature maps are 4 x 24. `last_stride=1` gives the 8 x 48 of the paper."""

    def __init__(self, last_stride: int = 2, dropout: float = 0.5) -> None:
        super().__init__()
        rows, columns = (side_px // (16 * last_stride) for side_px in STRIP_SHAPE)
        self.cells_per_side = rows
        blocks = zip(pairwise(_CHANNELS), (2, 2, last_stride), strict=True)
        self.layers = nn.Sequential(
            nn.Conv2d(1, _CHANNELS[0], 5, stride=2, padding=2),
            nn.MaxPool2d(3, stride=2, padding=1),
            *(_ResidualBlock(*channels, stride) for channels, stride in blocks),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(_CHANNELS[-1] * rows * columns, 3),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                std = (2 / layer.weight[0].numel()) ** 0.5 / _TRUNCATED_STD  # He initialization.
                nn.init.trunc_normal_(layer.weight, 0, std, -2 * std, 2 * std)
                nn.init.zeros_(layer.bias)

    @property
    def head_weight(self) -> Tensor:
        return self.layers[-1].get_parameter("weight")

    def forward(self, strips: Tensor) -> Tensor:
        """Return (n, 3) velocities for (n, 128, 768) uint8 strips."""
        velocity: Tensor = self.layers(_standardize_strips(strips))
        return velocity

    def compute_feature_maps(self, strips: Tensor) -> Tensor:
        """Return the final (n, 128, rows, columns) feature maps, before the ReLU."""
        maps: Tensor = self.layers[:-4](_standardize_strips(strips))
        return maps

    def compute_cell_outputs(self, maps: Tensor) -> Tensor:
        """Return each cell's contribution to the output, (n, 3, rows, columns), without dropout."""
        cells = (maps.relu()[:, None] * self.head_weight.view(3, *maps.shape[1:])).sum(2)
        return cells + self.layers[-1].get_parameter("bias")[:, None, None] / maps[0, 0].numel()
