"""3-vectors as float sequences, which are faster than NumPy for one drone's few neighbors."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sightflock.utils.arrays import Floats

Vector3 = Sequence[float]
Matrix = Sequence[Vector3]  # Three rows.

ZERO: Vector3 = (0.0, 0.0, 0.0)


def get_vector(array: Floats) -> Vector3:
    """Return the first three elements. With tuples alone, a vector function is compiled once."""
    return array[0], array[1], array[2]


def dot(a: Vector3, b: Vector3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vector3, b: Vector3) -> Vector3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def compute_length(a: Vector3) -> float:
    return math.sqrt(dot(a, a))


def scale_vector(factor: float, a: Vector3) -> Vector3:
    return factor * a[0], factor * a[1], factor * a[2]


def add_scaled(a: Vector3, factor: float, b: Vector3) -> Vector3:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


def normalize(a: Vector3, length: float = 1.0) -> Vector3:
    return scale_vector(length / math.hypot(*a), a)


def rotate(matrix: Matrix, a: Vector3) -> Vector3:
    return dot(matrix[0], a), dot(matrix[1], a), dot(matrix[2], a)


def stack_vectors(vectors: Iterable[Vector3]) -> Floats:
    """Return a (k, 3) array, also for k = 0."""
    return np.array(list(vectors), float).reshape(-1, 3)
