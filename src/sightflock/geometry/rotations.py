"""Rotations. An attitude is the 3 x 3 matrix that maps body (FLU) vectors to the world (ENU)."""

import numpy as np

from sightflock.utils.arrays import Floats


def dot(first: Floats, second: Floats) -> Floats:
    """Return dot products along the last axis, with shape (..., 1)."""
    products: Floats = np.einsum("...i,...i->...", first, second)
    return products[..., None]


def norm(vectors: Floats) -> Floats:
    """Return Euclidean norms along the last axis, with shape (..., 1)."""
    return np.sqrt(dot(vectors, vectors))


def normalize_vectors(vectors: Floats) -> Floats:
    """Return unit vectors along the last axis; a zero vector stays zero."""
    return vectors / np.maximum(norm(vectors), 1e-9)


def limit_norm(vectors: Floats, limit: float) -> Floats:
    """Scale down the vectors whose norm exceeds `limit`."""
    return vectors * np.minimum(1.0, limit / np.maximum(norm(vectors), 1e-9))


def to_world(attitude: Floats, vectors_flu: Floats) -> Floats:
    """Rotate (..., k, 3) body vectors by (..., 3, 3) attitudes."""
    return vectors_flu @ np.swapaxes(attitude, -1, -2)


def to_body(attitude: Floats, vectors_enu: Floats) -> Floats:
    """Rotate (..., k, 3) world vectors into the body frames of (..., 3, 3) attitudes."""
    return vectors_enu @ attitude


def attitude_from_thrust(thrust_enu: Floats, yaw_rad: Floats) -> Floats:
    """Return the attitude with its z axis along `thrust_enu` and its x axis at `yaw_rad`."""
    up = normalize_vectors(thrust_enu)
    level_left = np.stack([-np.sin(yaw_rad), np.cos(yaw_rad), np.zeros_like(yaw_rad)], axis=-1)
    forward = normalize_vectors(np.cross(level_left, up))
    return np.stack([forward, np.cross(up, forward), up], axis=-1)


def attitude_from_quaternion(wxyz: Floats) -> Floats:
    """Return the (3, 3) rotation matrix of a quaternion, which need not be normalized."""
    w, x, y, z = normalize_vectors(wxyz)
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.asarray(np.eye(3) + 2 * w * skew + 2 * skew @ skew)


def attitude_from_degrees(roll: float, pitch: float, yaw: float) -> Floats:
    """Return the rotation about the fixed x, y and z axes in that order, as in URDF."""
    half_rad = np.radians([roll, pitch, yaw]) / 2
    x, y, z = map(attitude_from_quaternion, np.c_[np.cos(half_rad), np.diag(np.sin(half_rad))])
    return np.asarray(z @ y @ x)


def blend_attitudes(first: Floats, last: Floats, weight: float) -> Floats:
    """Return the rotation nearest to the weighted mean; close to slerp for small differences."""
    left, _, right = np.linalg.svd(first + weight * (last - first))
    return np.asarray(left @ right)


def quaternion_from_attitude(attitude: Floats) -> Floats:
    """Return the unit quaternion (w, x, y, z) of a (3, 3) rotation matrix."""
    trace = np.trace(attitude)
    outer = np.empty((4, 4))  # Four times the quaternion's outer product with itself.
    outer[0, 0] = 1 + trace
    outer[0, 1:] = outer[1:, 0] = (attitude - attitude.T)[[2, 0, 1], [1, 2, 0]]
    outer[1:, 1:] = attitude + attitude.T + (1 - trace) * np.eye(3)
    return normalize_vectors(outer[np.argmax(np.diag(outer))])
