"""`graph`: the thesis's delayed aggregation, followed by a network."""

from collections.abc import Callable

import numpy as np

from sightflock.flocking.boids import compute_inverse_squares
from sightflock.flocking.environments import EnvironmentSpec
from sightflock.flocking.observation import GraphController, Inbox, LocalObservation
from sightflock.utils.arrays import Floats


def get_aggregates_shape(environment: EnvironmentSpec) -> tuple[int, int, int]:
    """Return the number of hops, features and axes."""
    return environment.hops, 3 if environment.is_relative else 4, environment.dimensions


class AggregationController(GraphController):
    """Row k of a drone's aggregates is the mean of row k - 1 of its neighbors' last messages."""

    def __init__(self, environment: EnvironmentSpec, network: Callable[[Floats], Floats]) -> None:
        self._is_relative, self._network = environment.is_relative, network
        hops, *features = get_aggregates_shape(environment)
        self.message_shape = (hops - 1, *features)

    def step(self, observation: LocalObservation, inbox: Inbox) -> tuple[Floats, Floats]:
        inverse = compute_inverse_squares(observation.offset_m)
        repulsion = observation.offset_m * inverse
        terms = observation.relative_m_s, repulsion * inverse, repulsion
        sums = [observation.neighbors.sum_rows(term) for term in terms]
        ego = np.stack(sums if self._is_relative else [*sums, observation.velocity_m_s], axis=1)
        received = inbox.received.average_rows(inbox.messages)
        aggregates = np.concatenate([ego[:, None], received], axis=1, dtype=np.float32)
        return self._network(aggregates).astype(float), aggregates[:, :-1]
