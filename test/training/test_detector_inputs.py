"""The training device's detector inputs and targets agree with those of a drone in flight."""

import numpy as np
import pytest
import torch

from sightflock.geometry.rotations import attitude_from_degrees
from sightflock.perception import crop_windows, crops
from sightflock.settings import Settings
from sightflock.sim.rendering.procedural_scenes import generate_hall
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.training.data import detector_inputs
from sightflock.training.data.detector_inputs import Windows
from sightflock.training.data.detector_samples import stack_samples
from sightflock.training.data.hard_negatives import label_windows, select_windows
from sightflock.training.data.samplers import TrainingSample
from sightflock.training.networks import losses
from sightflock.training.networks.detector import find_peaks

# On a face, on a seam, in a corner, and below.
NEIGHBORS_M = np.array([(2, 0.3, 0.2), (-1.5, 1.45, 0), (1, -1.1, 0.9), (0.3, 0.2, -4)])


@pytest.fixture(scope="module", params=[(10, -15, 35), (0, 0, 170)])
def samples(request):
    rng = np.random.default_rng(0)
    renderer = Renderer(Skybox.from_panorama(generate_hall()), Settings(), rng)
    position_m, attitude = np.vstack([np.zeros(3), NEIGHBORS_M]), np.array([np.eye(3)] * 5)
    [strip] = renderer.render(position_m, attitude, [0])
    attitude[0] = attitude_from_degrees(*request.param)
    reference = crops.ReferenceFrame(renderer.render(position_m, attitude, [0])[0], attitude[0].T)
    no_drones_m = np.empty((0, 3))
    return [
        TrainingSample(strip, reference, NEIGHBORS_M, NEIGHBORS_M),
        TrainingSample(strip[::-1].copy(), None, no_drones_m, no_drones_m),
    ]


@pytest.fixture(scope="module")
def batch(samples):
    return {name: torch.as_tensor(array) for name, array in stack_samples(samples).items()}


def make_windows(sample_index, positions_m):
    return Windows(torch.full((len(positions_m),), sample_index), torch.tensor(positions_m).float())


@pytest.mark.parametrize("index", [0, 1])
def test_network_inputs_match_those_in_flight(samples, batch, index):
    strip, reference = samples[index].strip, samples[index].reference
    expected = crop_windows.make_verifier_inputs(NEIGHBORS_M, strip, reference)
    pixels, context = detector_inputs.make_verifier_inputs(batch, make_windows(index, NEIGHBORS_M))
    assert np.abs(pixels.numpy() - expected["crops"]).mean(axis=(2, 3)).max() < 0.2
    np.testing.assert_allclose(context, expected["context"], atol=1e-5)
    pairs = detector_inputs.make_face_pairs(batch, torch.full((6,), index), torch.arange(6))
    errors = np.abs(pairs.numpy() - crops.make_face_pairs(strip, reference, crops.ALL_FACES))
    assert errors.mean(axis=(2, 3)).max() < 0.2


def test_labels_move_windows_onto_neighbors(batch):
    windows = make_windows(0, NEIGHBORS_M + 0.1)
    corrections, distances = label_windows(batch, windows)
    assert (distances < 1).all() and (
        label_windows(batch, make_windows(1, NEIGHBORS_M))[1] > 9
    ).all()
    moved = detector_inputs.apply_corrections(windows, corrections)
    np.testing.assert_allclose(moved.position_m, NEIGHBORS_M, atol=1e-4)
    in_flight_m = NEIGHBORS_M + 0.1
    crop_windows.apply_corrections(in_flight_m, np.pad(corrections.numpy(), ((0, 0), (1, 1))))
    np.testing.assert_allclose(in_flight_m, NEIGHBORS_M, atol=1e-4)


def test_target_maps_decode_to_neighbors(batch):
    targets = batch["target_maps"][0]
    peaks = find_peaks(targets[:, [losses.OBJECTNESS, 2, 3, 4]])
    expected_m = NEIGHBORS_M[NEIGHBORS_M[:, 0].argsort()]
    on_device_m = detector_inputs.decode_peaks(torch.arange(6), peaks)[peaks[..., 0] > 0.5]
    for decoded_m in (on_device_m, crops.decode_proposals(range(6), peaks.numpy(), 0.5)):
        np.testing.assert_allclose(sorted(decoded_m.tolist()), expected_m, atol=0.04)
    assert not batch["target_maps"][1, :, losses.OBJECTNESS].any()


def test_mining_follows_corrections_to_the_highest_false_logit(batch):
    def verify_highest(_, context):  # Scores elevation, and corrects upward.
        outputs = torch.zeros(len(context), 5)
        outputs[:, 0], outputs[:, 2] = context[:, 0], -0.5
        return outputs

    torch.manual_seed(0)
    proposals_m = torch.tensor([-3.0, -3, 0]).repeat(2, 24, 1)
    proposals_m[1, 7, 2] = 1
    windows = select_windows(batch, proposals_m, -torch.arange(24.0).repeat(2, 1), [verify_highest])
    heights_m = windows.position_m[(windows.sample_index == 1) & (windows.position_m[:, 0] < 0), 2]
    np.testing.assert_allclose(heights_m.topk(2).values, [1.9, 1.5], atol=0.25)
    distances = label_windows(batch, windows)[1]
    assert (distances[windows.sample_index == 0] < 1).sum() >= 6 and distances.isfinite().all()
