"""Fixed-radius neighbor search and pair distances, compiled by numba."""

import numpy as np
from numba import njit

from sightflock.utils.arrays import Floats, Ints, Mask


@njit(cache=True, inline="always")
def _compute_distance_m2(position_m: Floats, first: int, second: int) -> float:
    total = 0.0
    for axis in range(position_m.shape[1]):
        total += (position_m[first, axis] - position_m[second, axis]) ** 2
    return total


@njit(cache=True)
def find_neighbors_in_range(position_m: Floats, present: Mask, range_m: float) -> tuple[Ints, Ints]:
    """Return each drone's neighbor count, and the neighbors' indices in the flattened batch.

    `position_m` is (flocks, drones, axes). A 2-D hash grid makes the cost linear in the edges.
    """
    flocks, drones = present.shape
    side = int(np.sqrt(drones)) + 3  # The grid is periodic, so any flock extent fits.
    counts, indices, total = np.zeros(flocks * drones, np.int64), np.empty(drones, np.int64), 0
    head, successor = np.empty((side, side), np.int64), np.empty(drones, np.int64)
    cell = np.empty((drones, 2), np.int64)
    for flock in range(flocks):
        flock_m = position_m[flock]
        head[:] = -1
        for drone in range(drones):
            if present[flock, drone]:
                for axis in range(2):
                    cell[drone, axis] = int(np.floor(flock_m[drone, axis] / range_m)) % side
                successor[drone] = head[cell[drone, 0], cell[drone, 1]]
                head[cell[drone, 0], cell[drone, 1]] = drone
        for drone in range(drones):
            if not present[flock, drone]:
                continue
            if total + drones > len(indices):
                indices = np.concatenate((indices, indices))
            start = total
            for row in range(cell[drone, 0] - 1, cell[drone, 0] + 2):
                for column in range(cell[drone, 1] - 1, cell[drone, 1] + 2):
                    other = head[row if row < side else 0, column if column < side else 0]
                    while other >= 0:
                        distance_m2 = _compute_distance_m2(flock_m, drone, other)
                        if other != drone and distance_m2 < range_m**2:
                            indices[total] = flock * drones + other
                            total += 1
                        other = successor[other]
            counts[flock * drones + drone] = total - start
    return counts, indices[:total]


@njit(cache=True)
def compute_pair_distances(
    position_m: Floats, healthy: Mask, present: Mask
) -> tuple[Floats, Floats, Floats]:
    """Return per sample the minimum distance from a healthy drone, the maximum between healthy
    drones, and the longest edge of their minimum spanning tree. NaN where no such pair exists.
    """
    samples, drones = healthy.shape
    result_m, to_tree_m2 = np.empty((3, samples)), np.empty(drones)
    unvisited = np.empty(drones, np.bool_)
    for sample in range(samples):
        closest, farthest, longest, current = np.inf, -np.inf, -np.inf, -1
        for drone in range(drones):
            unvisited[drone], to_tree_m2[drone] = present[sample, drone], np.inf
            current = drone if healthy[sample, drone] else current
        while current >= 0:  # Prim's algorithm visits each pair once.
            unvisited[current], nearest = False, -1
            for other in range(drones):
                if unvisited[other]:
                    distance_m2 = _compute_distance_m2(position_m[sample], current, other)
                    closest = min(closest, distance_m2)
                    if healthy[sample, other]:
                        farthest = max(farthest, distance_m2)
                        to_tree_m2[other] = min(to_tree_m2[other], distance_m2)
                        if nearest < 0 or to_tree_m2[other] < to_tree_m2[nearest]:
                            nearest = other
            longest = max(longest, to_tree_m2[nearest]) if nearest >= 0 else longest
            current = nearest
        for row, value in enumerate((closest, farthest, longest)):
            result_m[row, sample] = np.sqrt(value) if np.isfinite(value) else np.nan
    return result_m[0], result_m[1], result_m[2]
