"""Array types. Shapes, frames and units are in names and docstrings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def make_empty_points() -> Floats:
    return np.empty((0, 3))
