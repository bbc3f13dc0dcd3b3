"""Selects the verifiers' training windows, with hard negatives mined on the training device.

Every count is fixed per sample, so that a GPU never waits for the host.
"""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from sightflock.training.data import detector_inputs
from sightflock.training.data.detector_inputs import Samples, Windows, apply_corrections
from sightflock.training.networks.losses import NEGATIVE_THRESHOLD

_PROPOSALS, _TRAINED_PROPOSALS, _STALE_WINDOWS = 12, 6, 2
_HARD_NEGATIVES = 4, 2  # Retained after each mining pass.
_TOLERANCE = 0.2, 0.2, 0.33  # Maximum correction of a positive crop, per component.
# The offsets of windows from a drone, as standard deviations in tolerances.
_WINDOW_SIGMAS = (
    *[(1.8, 1.8, 1.8)] * 2,
    *[(0.3, 0.3, 2.2)] * 2,  # A track that takes a far drone and its background for a near drone.
    # A tracker's errors. With less in range, the verifier copies the window's range in low light.
    *[(0.2, 0.2, 0.7)] * 4,
    *[(0.5, 0.5, 0.7)] * 4,
)

Verify = Callable[[Tensor, Tensor], Tensor]  # From crops and context to a verifier's outputs.


@cache
def _get_constant(values: tuple[object, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, device=device)


def label_windows(samples: Samples, windows: Windows) -> tuple[Tensor, Tensor]:
    """Return each window's correction to the closest drone, and its size in tolerances."""
    corrections = detector_inputs.compute_corrections(samples, windows)
    tolerance = _get_constant(_TOLERANCE, corrections.device)
    distance, closest = (corrections / tolerance).abs().amax(-1).min(1)
    return corrections.take_along_dim(closest[:, None, None], 1)[:, 0], distance


def _make_windows(positions_m: Tensor) -> Windows:
    sample_count, count, _ = positions_m.shape
    indices = torch.arange(sample_count * count, device=positions_m.device)
    return Windows(indices // count, positions_m.flatten(0, 1))


def _sample_near_drones(drones_m: Tensor, weights: Tensor, sigmas: Tensor) -> Windows:
    """Draw a drone for each row of `sigmas`, by weight. An empty slot yields a negative."""
    arrivals = weights.new_empty(len(weights), len(sigmas), weights.shape[1]).exponential_()
    chosen_m = drones_m.take_along_dim((weights[:, None] / arrivals).argmax(-1, True), 1)
    noise = torch.randn_like(chosen_m) * sigmas * _get_constant(_TOLERANCE, sigmas.device)
    return apply_corrections(_make_windows(chosen_m), noise.flatten(0, 1))


def _mine_negatives(
    samples: Samples, windows: Windows, verify: Verify, count: int
) -> tuple[Windows, Windows]:
    """Return the negatives with the highest logits, and where their corrections lead."""
    outputs = verify(*detector_inputs.make_verifier_inputs(samples, windows))
    is_near_drone = label_windows(samples, windows)[1] < NEGATIVE_THRESHOLD
    indices = (outputs[:, 0] - 100 * is_near_drone).topk(count).indices
    hardest, corrections = Windows(*(column[indices] for column in windows)), outputs[indices, 1:4]
    noise = 0.15 * torch.randn_like(corrections) * _get_constant(_TOLERANCE, outputs.device)
    return hardest, apply_corrections(hardest, corrections + noise)


@torch.no_grad()
def select_windows(
    samples: Samples, proposals_m: Tensor, logits: Tensor, verifiers: Sequence[Verify]
) -> Windows:
    """Select windows given each sample's (n, m, 3) proposals and their (n, m) logits."""
    proposals_m = proposals_m.take_along_dim(logits.topk(_PROPOSALS).indices[..., None], 1)
    first_count, second_count = (count * len(logits) for count in _HARD_NEGATIVES)
    # A track follows the corrections to the most drone-like background, so mining does too.
    _, moved = _mine_negatives(samples, _make_windows(proposals_m), verifiers[0], first_count)
    sigmas = _get_constant(_WINDOW_SIGMAS, logits.device)
    stale_sigmas = sigmas[-_STALE_WINDOWS:]
    groups = [
        _make_windows(proposals_m[:, :_TRAINED_PROPOSALS]),
        moved,
        _mine_negatives(samples, moved, verifiers[-1], second_count)[1],
        _sample_near_drones(samples["neighbors_m"], samples["weights"], sigmas),
        # A drone that is only in the reference crop has moved on, and must not sustain a track.
        _sample_near_drones(samples["previous_m"], samples["previous_weights"], stale_sigmas),
    ]
    return Windows(*map(torch.cat, zip(*groups, strict=True)))
