"""The detector losses. All targets derive from the neighbors' ground-truth positions."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

OBJECTNESS, CLASS_WEIGHT, REGRESSION, REGRESSION_WEIGHT = 0, 1, slice(2, 5), 5  # Target channels.
NEGATIVE_THRESHOLD = 1.6  # A crop is negative if no drone is within this many tolerances of it.


def compute_map_loss(maps: Tensor, targets: Tensor, weights: tuple[float, float, float]) -> Tensor:
    """Return the loss of maps with one logit and three regression channels, scaled by `weights`."""
    class_loss = binary_cross_entropy_with_logits(
        maps[:, 0], targets[:, OBJECTNESS], targets[:, CLASS_WEIGHT], reduction="sum"
    )
    error = (maps[:, 1:] - targets[:, REGRESSION]).abs()
    first, second, third = (weight * error[:, index] for index, weight in enumerate(weights))
    box_loss = (first + second + third) * targets[:, REGRESSION_WEIGHT]
    return (class_loss + box_loss.sum()) / (4 * len(maps))


def compute_verifier_loss(outputs: Tensor, correction: Tensor, distance: Tensor) -> Tensor:
    positive, near = distance < 1, distance < NEGATIVE_THRESHOLD
    mask = (positive | ~near).float()
    class_loss = binary_cross_entropy_with_logits(
        outputs[:, 0], positive.float(), mask, reduction="sum"
    )
    error = (outputs[:, 1:4] - correction).abs() * near[:, None]
    log_scale = outputs[:, 4].clamp(min=-5) * near
    nll = error[:, 2].detach() / log_scale.exp() + log_scale  # Laplace negative log-likelihood.
    box_loss = 2 * (error[:, 0] + error[:, 1]) + 3 * error[:, 2] + 0.05 * nll
    return (2 * class_loss + box_loss.sum()) / len(outputs)
