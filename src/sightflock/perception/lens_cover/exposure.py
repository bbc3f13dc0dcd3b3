"""What a difference in exposure, between two cameras or two strips, does to an image."""

import numpy as np

from sightflock.utils.arrays import Floats

MAX_GAIN = 2.5  # Between gray levels: about three stops after gamma.
SATURATED_LEVEL = 225


def estimate_contrast_gain(level: Floats, reference_level: Floats, max_gain: float) -> Floats:
    """Return the least contrast, relative to the reference's, that exposure alone can leave."""
    gain = np.minimum(np.maximum((level + 1) / (reference_level + 1), 1 / MAX_GAIN), 1)
    gain[(level > SATURATED_LEVEL) & (reference_level > SATURATED_LEVEL / max_gain)] = 0
    return gain
