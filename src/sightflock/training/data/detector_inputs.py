"""The detector's inputs and targets for a whole batch, computed on the training device.

This is the tensor form of `perception.crops`, which encodes one drone's inputs in flight.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sightflock.geometry.cubemap import FACE_AXES, FACE_PX, FACES, project_to_strip
from sightflock.perception import crops
from sightflock.perception.crops import CROP_PX, CROP_WIDTH_M, MAX_RANGE_M, MIN_RANGE_M

Samples = Mapping[str, Tensor]  # The arrays of `stack_samples`.


class Windows(NamedTuple):
    """Crop windows, each in one sample of a batch."""

    sample_index: Tensor  # (k,)
    position_m: Tensor  # (k, 3)


@cache
def _get_face_axes(device: torch.device) -> Tensor:
    return torch.as_tensor(FACE_AXES, device=device)


def _cast_rays(axes: Tensor, side_px: int) -> Any:
    """Return x, y and z per pixel. Rows of (k, 3, 3) `axes`: half-width, half-height, center."""
    steps = (torch.arange(side_px, device=axes.device) + 0.5) * (2 / side_px) - 1
    right, down, center = axes[..., None, None].unbind(1)
    return (right * steps + (down * steps[:, None] + center)).unbind(1)


def _interpolate_pixels(images: Tensor, grid: Tensor) -> Tensor:
    pixels = nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return pixels.round()


def _warp_reference_faces(pairs: Tensor, axes: Tensor) -> Tensor:
    x, y, z = _cast_rays(axes, FACE_PX)
    current, reference = pairs.float().split(1, dim=1)  # type: ignore[no-untyped-call]
    warped = _interpolate_pixels(reference, torch.stack([x, y], -1) / z.clamp(min=1e-3)[..., None])
    overlaps = torch.maximum(x.abs(), y.abs()) < z
    return torch.cat([current, torch.where(overlaps[:, None], warped, current)], dim=1)


def make_face_pairs(samples: Samples, sample_index: Tensor, face: Tensor) -> Tensor:
    """Return the proposer's (n, 2, 128, 128) input."""
    faces = torch.unflatten(samples["strips"], -1, (len(FACES), FACE_PX))
    face_axes = _get_face_axes(face.device)[face]
    axes = face_axes @ samples["rotation"][sample_index].mT @ face_axes.mT
    return _warp_reference_faces(faces[sample_index, :, :, face], axes)


def _scale_to_range(rays: Tensor, range_m: Tensor) -> Tensor:
    return (
        nn.functional.normalize(rays, dim=-1) * range_m.clamp(MIN_RANGE_M, MAX_RANGE_M)[..., None]
    )


def decode_peaks(face: Tensor, peaks: Tensor) -> Tensor:
    """Return the (n, m, 3) positions of the proposer's (n, m, 4) peaks."""
    image_xy = (peaks[..., 1:3] + 0.5) * (2 / FACE_PX) - 1
    rays = nn.functional.pad(image_xy, (0, 1), value=1) @ _get_face_axes(face.device)[face]
    magnification = rays.norm(dim=-1) ** crops.MAGNIFICATION_EXPONENT
    return _scale_to_range(rays, crops.NOMINAL_RANGE_M * peaks[..., 3].exp() * magnification)


def _compute_window_axes(position_m: Tensor) -> Tensor:
    """Return (k, 3, 3) rows: right, down and forward."""
    forward = nn.functional.normalize(position_m, dim=-1)
    heading_rad = torch.atan2(forward[:, 1], forward[:, 0])
    right = torch.stack([heading_rad.sin(), -heading_rad.cos(), 0 * heading_rad], dim=-1)
    return torch.stack([right, torch.linalg.cross(forward, right), forward], dim=1)


def apply_corrections(windows: Windows, corrections: Tensor) -> Windows:
    """Move each window by one (right, down, log range ratio) output of the verifier."""
    position_m = windows.position_m
    lateral_m = (corrections[:, :2, None] * _compute_window_axes(position_m)[:, :2]).sum(1)
    range_m = position_m.norm(dim=-1) * corrections[:, 2].exp()
    return Windows(windows.sample_index, _scale_to_range(position_m + lateral_m, range_m))


def compute_corrections(samples: Samples, windows: Windows) -> Tensor:
    """Return the (k, n, 3) verifier outputs that move each window to each of its n neighbors."""
    local_m = samples["neighbors_m"][windows.sample_index]
    local_m = local_m @ _compute_window_axes(windows.position_m).mT
    range_m, depth_m = windows.position_m.norm(dim=-1)[:, None, None], local_m[..., 2:]
    lateral_m = local_m[..., :2] * range_m / depth_m.clamp(min=1e-3) + 1e3 * (depth_m <= 0)
    return torch.cat([lateral_m, (local_m.norm(dim=-1, keepdim=True) / range_m).log()], dim=-1)


def _sample_crops(strips: Tensor, strip_index: Tensor, axes: Tensor) -> Tensor:
    """Sample from all `strips` as one tall image, so that each crop can be in any of them."""
    x, y, z = _cast_rays(axes, CROP_PX)
    column, row = project_to_strip(x, y, z, torch)
    image = strips.flatten(0, -2)
    height, width = image.shape
    row = strip_index[:, None, None] * FACE_PX + row
    grid: Any = (column + 0.5) * (2 / width) - 1, (row + 0.5) * (2 / height) - 1
    return _interpolate_pixels(image.float()[None, None], torch.stack(grid, -1).flatten(0, 1)[None])


def make_verifier_inputs(samples: Samples, windows: Windows) -> tuple[Tensor, Tensor]:
    """Return the (k, 2, 36, 36) crops and the (k, 4) context."""
    index, position_m = windows
    axes = _compute_window_axes(position_m)
    current = torch.cat([axes[:, :2] * (CROP_WIDTH_M / 2), position_m[:, None]], dim=1)
    both = torch.stack([current, current @ samples["rotation"][index].mT], dim=1).flatten(0, 1)
    strip_index = torch.stack([2 * index, 2 * index + 1], dim=1).flatten()
    pixels = _sample_crops(samples["strips"], strip_index, both)
    forward, log_range = axes[:, 2], (position_m.norm(dim=-1) / crops.NOMINAL_RANGE_M).log()
    cues = forward[:, 2], forward.abs().amax(1) * 4 - 3, log_range, samples["has_reference"][index]
    return pixels.view(-1, 2, CROP_PX, CROP_PX), torch.stack(cues, dim=1)
