"""Inputs of a graph controller, batched over any number of drones.

A drone's neighbors and messages are consecutive rows of one array, so the cost is linear in the
number of edges. Vectors are in world axes, with two or three components.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from sightflock.utils.arrays import Floats, Ints


@dataclass(frozen=True)
class RaggedIndex:
    """The number of consecutive rows that belong to each drone."""

    counts: Ints

    @cached_property
    def _segments(self) -> tuple[Ints, Ints]:
        drones = np.flatnonzero(self.counts)
        return drones, (np.cumsum(self.counts) - self.counts)[drones]

    def repeat_rows(self, values: Floats) -> Floats:
        """Repeat each drone's value once per row of that drone."""
        return np.repeat(values, self.counts, axis=0)

    def sum_rows(self, rows: Floats) -> Floats:
        drones, starts = self._segments
        totals = np.zeros((len(self.counts), *rows.shape[1:]), rows.dtype)
        totals[drones] = np.add.reduceat(rows, starts)
        return totals

    def average_rows(self, rows: Floats, zero_rows: int = 0) -> Floats:
        """Average each drone's rows and `zero_rows` rows of zeros. Return zero for no rows."""
        counts = np.maximum(self.counts + zero_rows, 1).astype(rows.dtype)
        return self.sum_rows(rows) / counts.reshape(-1, *[1] * (rows.ndim - 1))


@dataclass(frozen=True)
class GlobalState:
    """The flock's size, and its centroid and mean velocity relative to each drone."""

    drone_count: Floats
    offset_m: Floats
    relative_m_s: Floats


@dataclass(frozen=True)
class LocalObservation:
    velocity_m_s: Floats  # Ego velocity.
    neighbors: RaggedIndex
    offset_m: Floats  # From the drone to a neighbor in range.
    relative_m_s: Floats  # That neighbor's velocity minus the ego velocity.
    global_state: GlobalState | None = None  # Only for a centralized controller.


@dataclass(frozen=True)
class Inbox:
    """Messages have no sender id, so they cannot be associated with sensed neighbors."""

    received: RaggedIndex
    messages: Floats


def make_empty_inbox(drone_count: int, message_shape: tuple[int, ...] = (0,)) -> Inbox:
    return Inbox(RaggedIndex(np.zeros(drone_count, int)), np.empty((0, *message_shape), np.float32))


class GraphController:
    """Controls a batch of independent drones. It may hold state, so each flight needs a new one."""

    central = False
    is_corrective: ClassVar = False  # If so, it adds to the control law instead of replacing it.
    message_shape: tuple[int, ...] = (0,)

    @property
    def uses_radio(self) -> bool:
        return 0 not in self.message_shape

    def step(self, observation: LocalObservation, inbox: Inbox) -> tuple[Floats, Floats]:
        """Return each drone's acceleration, and its message for the neighbors' next step."""
        raise NotImplementedError
