"""The detector's loss on a batch of samples: propose, mine windows, then verify them."""

from functools import partial

import torch
from torch import Tensor, nn

from sightflock.geometry.cubemap import FACES
from sightflock.training.dagger.device import create_autocast
from sightflock.training.data import detector_inputs
from sightflock.training.data.detector_inputs import Samples
from sightflock.training.data.hard_negatives import label_windows, select_windows
from sightflock.training.networks import losses
from sightflock.training.networks.detector import SightNetwork, compute_certainty, find_peaks

_FACES_PER_SAMPLE = 3
_CONFIRMED_FRACTION = 0.5  # The confirmer trains on the verifier's most uncertain crops.


def _run_in_eval_mode(verifier: nn.Module, crops: Tensor, context: Tensor) -> Tensor:
    """Mined crops must not enter the batch normalization statistics twice."""
    with create_autocast():
        outputs: Tensor = verifier.eval()(crops, context)
    verifier.train()
    return outputs


def compute_detector_loss(network: SightNetwork, samples: Samples) -> Tensor:
    sample_count, device = len(samples["strips"]), samples["strips"].device
    face_order = torch.rand(sample_count, len(FACES), device=device).argsort()
    face = face_order[:, :_FACES_PER_SAMPLE].flatten()
    sample_index = torch.arange(len(face), device=device) // _FACES_PER_SAMPLE
    pairs = detector_inputs.make_face_pairs(samples, sample_index, face)
    with create_autocast():
        maps = network.proposer(pairs)
    loss = losses.compute_map_loss(maps, samples["target_maps"][sample_index, face], (1, 1, 3))

    peaks = find_peaks(maps.detach())
    proposals_m = detector_inputs.decode_peaks(face, peaks).reshape(sample_count, -1, 3)
    verifiers = [partial(_run_in_eval_mode, verifier) for verifier in network.verifiers]
    logits = peaks[..., 0].reshape(sample_count, -1)
    windows = select_windows(samples, proposals_m, logits, verifiers)
    crops, context = detector_inputs.make_verifier_inputs(samples, windows)
    labels = label_windows(samples, windows)

    with create_autocast():
        outputs = network.verifier(crops, context)
    loss += losses.compute_verifier_loss(outputs, *labels)
    count = round(_CONFIRMED_FRACTION * len(crops))
    rows = compute_certainty(outputs.detach()).topk(count, largest=False).indices
    for confirmer in network.verifiers[1:]:
        with create_autocast():
            outputs = confirmer(crops[rows], context[rows])
        loss += losses.compute_verifier_loss(outputs, *(label[rows] for label in labels))
    return loss
