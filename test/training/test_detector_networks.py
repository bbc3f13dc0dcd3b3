"""The confirmer's gating in a policy file, and the detector's validation metric."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy.loading import load_policy_file
from sightflock.settings import Settings
from sightflock.sim.rendering.procedural_scenes import generate_field
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.training.dagger.detector_validation import compute_miss_rate
from sightflock.training.data.samplers import TrainingSample
from sightflock.training.networks.detector import CascadeNetwork, compute_certainty
from sightflock.training.networks.onnx_export import export_policy
from sightflock.training.networks.registry import find_model_config


@pytest.mark.parametrize("crop_count", [0, 1, 40])
def test_confirmer_replaces_only_uncertain_outputs(crop_count):
    torch.manual_seed(0)
    network = CascadeNetwork().eval().requires_grad_(False)
    network.verifier.context.weight *= 100  # Spreads the logits beyond the uncertain interval.
    file = PolicyFile(Path(), model=export_policy(network, find_model_config("sight-cascade"), {}))
    inputs = torch.randint(256, (40, 2, 36, 36), dtype=torch.uint8), torch.randn(40, 4)
    is_uncertain = compute_certainty(verified := network.verifier(*inputs)) < 0
    assert 0 < is_uncertain.sum() < 40
    expected = torch.where(is_uncertain[:, None], network.confirmer(*inputs), verified)
    crops, context = (tensor[:crop_count].numpy() for tensor in inputs)
    _, outputs = file.run(faces=np.empty((0, 2, 128, 128), np.uint8), crops=crops, context=context)
    np.testing.assert_allclose(outputs, expected[:crop_count], atol=1e-3)


def test_miss_rate_counts_drones_below_the_false_positive_threshold():
    skybox, file = Skybox.from_panorama(generate_field()), load_policy_file("sight")
    renderer = Renderer(skybox, Settings(), np.random.default_rng(0))
    position_m = np.array([(0, 0, 0), (2, 0, 1), (-1, 2, 1.0)])
    [strip] = renderer.render(position_m, np.array([np.eye(3)] * 3), [0])

    def score_labels(neighbors_m):
        sample = TrainingSample(strip, None, neighbors_m, neighbors_m)
        return compute_miss_rate(file, [partial(list, [sample])])

    assert score_labels(position_m[1:]) == 0
    assert score_labels(np.vstack([position_m[1:], (0, -3, 0)])) == pytest.approx(1 / 3)
    # One of the two drones has the higher logit. Unlabeled, it is a false positive.
    assert {score_labels(position_m[[index]]) for index in (1, 2)} == {0, 1}
