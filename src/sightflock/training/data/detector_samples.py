"""Packs training samples into fixed-size arrays, with the proposer's target maps."""

from collections.abc import Sequence

import numpy as np
import torch

from sightflock.geometry.cubemap import FACES
from sightflock.geometry.rotations import norm
from sightflock.perception import crops
from sightflock.training.data.samplers import Batch, TrainingSample
from sightflock.training.networks import losses
from sightflock.training.networks.detector import CELL_PX, CELLS
from sightflock.utils.arrays import Floats

_NEIGHBOR_SLOTS, _EMPTY_SLOT_M = 32, 1e3


def _pad_neighbors(drones_m: Floats) -> Floats:
    """Return the nearest drones first. The remaining slots are far out of range."""
    nearest_m = drones_m[np.argsort(norm(drones_m)[:, 0])[:_NEIGHBOR_SLOTS]]
    slots_m = np.full((_NEIGHBOR_SLOTS, 3), _EMPTY_SLOT_M, np.float32)
    slots_m[: len(nearest_m)] = nearest_m
    return slots_m


def _compute_weights(drones_m: Floats) -> Floats:
    """Weight drones in range by inverse range, because a near false negative causes a collision."""
    range_m = norm(drones_m)[..., 0]
    is_in_range = (range_m > crops.MIN_RANGE_M) & (range_m < crops.MAX_RANGE_M)
    return np.asarray((3.5 / np.maximum(range_m, crops.MIN_RANGE_M)).clip(0.5, 2.0) * is_in_range)


def _build_target_maps(neighbors_m: Floats, weights: Floats) -> Floats:
    """Label one positive cell per drone. Adjacent cells get only the regression loss."""
    targets = np.zeros((len(weights), len(FACES), 6, CELLS, CELLS), np.float32)
    targets[:, :, losses.CLASS_WEIGHT] = 1
    for slot in np.flatnonzero(weights.any(axis=0))[::-1]:  # Near drones overwrite far ones.
        samples = np.flatnonzero(weights[:, slot])
        faces, peaks = crops.encode_peaks(neighbors_m[samples, slot])
        cell_xy = (peaks[:, :2].T + 0.5) / CELL_PX - 0.5
        low, high, nearest = (
            rounded.clip(0, CELLS - 1).astype(int)
            for rounded in (np.floor(cell_xy), np.ceil(cell_xy), cell_xy.round())
        )
        for j, i in (low, high, (low[0], high[1]), (high[0], low[1])):
            values = np.broadcast_arrays(0, 0, cell_xy[0] - j, cell_xy[1] - i, peaks[:, 2], 0.3)
            targets[samples, faces, :, i, j] = np.transpose(values)
        labels = {losses.OBJECTNESS: 1, losses.REGRESSION_WEIGHT: 1}
        for channel, value in (labels | {losses.CLASS_WEIGHT: 2 * weights[samples, slot]}).items():
            targets[samples, faces, channel, nearest[1], nearest[0]] = value
    return targets


def stack_samples(samples: Sequence[TrainingSample]) -> Batch:
    """Return one row per sample. A sample without a reference frame is its own reference."""
    references = [s.reference or crops.ReferenceFrame(s.strip, np.eye(3)) for s in samples]
    neighbors_m = np.array([_pad_neighbors(sample.neighbors_flu_m) for sample in samples])
    previous_m = np.array([_pad_neighbors(sample.previous_flu_m) for sample in samples])
    arrays = {
        "strips": np.array([(s.strip, r.strip) for s, r in zip(samples, references, strict=True)]),
        "rotation": np.array([reference.rotation for reference in references], np.float32),
        "has_reference": np.array([s.reference is not None for s in samples], np.float32),
        "neighbors_m": neighbors_m,
        "weights": (weights := _compute_weights(neighbors_m)),
        "previous_m": previous_m,
        "previous_weights": _compute_weights(previous_m),
        "target_maps": _build_target_maps(neighbors_m, weights),
    }
    # Tensors cross processes through shared memory, which is faster only for large arrays.
    return arrays | {name: torch.from_numpy(arrays[name]) for name in ("strips", "target_maps")}
