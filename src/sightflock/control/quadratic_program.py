"""Solves a batch of small quadratic programs with soft inequality constraints."""

import numpy as np

from sightflock.utils.arrays import Floats

_IDENTITY = np.eye(3)


def solve_soft_projection(
    targets: Floats, normals: Floats, limits: Floats, weights: Floats
) -> Floats:
    """Minimize |x - target|^2 + sum(weight * max(normal . x - limit, 0)^2) for each target.

    Shapes: targets (n, 3), normals (n, m, 3), limits (n, m), weights (m,). A limit of NaN or
    infinity disables its constraint, whose normal must still be finite.

    This is principal pivoting on the active set. Switching all wrong constraints at once is fast
    but can cycle, so later pivots switch only the first one (Murty's rule), which terminates.
    """
    solutions, pending = targets.copy(), np.arange(len(targets))
    excess = np.fmax((normals @ targets[..., None])[..., 0] - limits, -1e9)
    is_active, is_wrong = np.zeros(excess.shape, bool), excess > 0
    constraint_count, dimension = normals.shape[1:]
    for pivot in range(constraint_count**2):  # A bound in case rounding causes a cycle.
        rows = np.flatnonzero(is_wrong.any(axis=-1))
        if not len(rows):
            break
        if len(rows) < len(pending):
            pending, normals, excess = pending[rows], normals[rows], excess[rows]
            is_active, is_wrong = is_active[rows], is_wrong[rows]
        if pivot > dimension:
            is_wrong &= is_wrong.cumsum(axis=-1) == 1
        is_active ^= is_wrong
        weighted = normals.swapaxes(1, 2) * (weights * is_active)[:, None]
        steps = np.linalg.solve(_IDENTITY + weighted @ normals, weighted @ excess[..., None])
        solutions[pending] = targets[pending] - steps[..., 0]
        is_wrong = ((normals @ steps)[..., 0] < excess) != is_active
    return solutions
