"""The drone detector of `sight`: a lightweight proposer, and one or two per-crop verifiers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sightflock.geometry.cubemap import FACE_PX
from sightflock.perception.crops import CROP_PX

CELL_PX = 8
CELLS = FACE_PX // CELL_PX
PEAKS_PER_FACE = 8
_OUTPUT_SCALING = torch.tensor([(2.0, 0.15, 0.15, 0.2, 1.0), (0, 0, 0, 0, 2.5)])
_UNCERTAIN_LOGITS = -3.0, 5.0  # The verifier's outputs that the confirmer replaces.

# Convolutions, as (output channels, kernel size, stride, padding).
_Layers = Sequence[tuple[int, int, int, int]]
_VERIFIER_LAYERS = (32, 6, 3, 0), (48, 3, 1, 0), (64, 3, 2, 0), (96, 3, 1, 0)
_CONFIRMER_LAYERS = (
    *((48, 4, 2, 1), (48, 3, 1, 0), (96, 3, 2, 1)),
    *((96, 3, 1, 1), (128, 3, 2, 1), (160, 3, 1, 0)),
)

_Size = int | tuple[int, int]


def make_conv_block(
    channels_in: int, channels_out: int, kernel: _Size, stride: _Size, padding: int = 0
) -> nn.Module:
    convolution = nn.Conv2d(channels_in, channels_out, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True))


class Proposer(nn.Module):
    """Maps face pairs to (n, 4, 16, 16): logit, x and y offset in the cell, log apparent range."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            make_conv_block(2, 32, 6, 4, 1),
            make_conv_block(32, 16, 3, 1, 1),
            make_conv_block(16, 32, 4, 2, 1),
            make_conv_block(32, 32, 3, 1, 1),
        )
        self.head = nn.Conv2d(32, 4, 3, padding=1)
        self.head.weight.data *= 0.1
        self.head.bias = nn.Parameter(torch.tensor([-5.0, 0.0, 0.0, 0.0]))

    def forward(self, faces: Tensor) -> Tensor:
        # The square root expands dark intensities, where a dark airframe has the least contrast.
        pixels = faces.float().sqrt()
        current, change = pixels[:, :1] * 0.25 - 2.5, pixels[:, :1] - pixels[:, 1:]
        maps: Tensor = self.head(self.body(torch.cat([current, change.clamp(-3, 3)], dim=1)))
        return maps.float()


def find_peaks(maps: Tensor) -> Tensor:
    """Return the top local maxima per face, (n, 8, 4): logit, column, row, log apparent range."""
    logit = maps[:, :1]
    suppressed = logit < nn.functional.max_pool2d(logit, 3, 1, 1)
    ranked = (logit - 100 * suppressed.float()).flatten(1)
    # Append a dummy row, because TopK on an empty batch crashes ONNX Runtime 1.30.
    ranked = torch.cat([ranked, ranked.new_zeros(1, CELLS**2)])
    best, cell = (values[:-1] for values in ranked.topk(PEAKS_PER_FACE))
    centers = (torch.arange(CELLS, device=maps.device) + 0.5) * CELL_PX - 0.5
    grid = torch.stack([centers.expand(CELLS, -1), centers[:, None].expand(-1, CELLS)])
    fields = torch.cat([maps[:, 1:3] * CELL_PX + grid, maps[:, 3:]], dim=1)
    fields = fields.reshape(-1, 3, CELLS**2)  # Unlike `flatten`, it exports for an empty batch too.
    selected = fields.gather(2, torch.stack([cell] * 3, dim=1))
    return torch.cat([best[:, None], selected], dim=1).transpose(1, 2)


class Verifier(nn.Module):
    """Maps crops to (k, 5): logit, right and down offset (m), log range ratio, log range error."""

    def __init__(self, layers: _Layers = _VERIFIER_LAYERS, width: int = 128) -> None:
        super().__init__()
        self.body, channels, side = nn.Sequential(), 2, CROP_PX
        for channels_out, kernel, stride, padding in layers:
            self.body.append(make_conv_block(channels, channels_out, kernel, stride, padding))
            channels, side = channels_out, (side + 2 * padding - kernel) // stride + 1
        # Policy files store these attribute names as ONNX initializer names.
        self.picture, self.context = nn.Linear(channels * side**2, width), nn.Linear(4, width)
        self.head = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 5)
        )

    def forward(self, crops: Tensor, context: Tensor) -> Tensor:
        pixels = crops.float()
        pixels = pixels - pixels.mean((2, 3), keepdim=True)
        pixels = torch.cat([pixels[:, :1], pixels[:, :1] - pixels[:, 1:]], dim=1)
        pixels = pixels / (pixels.abs().mean((2, 3), keepdim=True) + 6)
        features = self.picture(self.body(pixels).flatten(1))
        with torch.autocast(crops.device.type, enabled=False):  # Positions need full precision.
            outputs: Tensor = self.head(features.float() + self.context(context))
        scales, shifts = _OUTPUT_SCALING.to(outputs.device, non_blocking=True)
        outputs = outputs * scales - shifts
        return outputs


def compute_certainty(outputs: Tensor) -> Tensor:
    """Return each logit's distance outside `_UNCERTAIN_LOGITS`, which is negative inside."""
    low, high = _UNCERTAIN_LOGITS
    return torch.maximum(low - outputs[:, 0], outputs[:, 0] - high)


class SightNetwork(nn.Module):
    """All stages in one graph, so that a policy step needs one inference call."""

    def __init__(self) -> None:
        super().__init__()
        self.proposer, self.verifier = Proposer(), Verifier()
        self.verifiers = [self.verifier]  # In the order of evaluation.

    def forward(self, faces: Tensor, crops: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return find_peaks(self.proposer(faces)), self.verifier(crops, context)


class CascadeNetwork(SightNetwork):
    """Adds the confirmer, a larger verifier that runs only on the few uncertain crops."""

    def __init__(self) -> None:
        super().__init__()
        self.confirmer = Verifier(_CONFIRMER_LAYERS, width=192)
        self.verifiers.append(self.confirmer)

    def forward(self, faces: Tensor, crops: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        peaks, outputs = super().forward(faces, crops, context)
        rows = torch.nonzero(compute_certainty(outputs) < 0)[:, 0]
        return peaks, outputs.index_put((rows,), self.confirmer(crops[rows], context[rows]))
