"""`centralized` and `boids`: one control law, over all drones or over the neighbors in range."""

import numpy as np

from sightflock.flocking.environments import EnvironmentSpec
from sightflock.flocking.observation import GlobalState, GraphController, Inbox, LocalObservation
from sightflock.geometry.rotations import dot
from sightflock.utils.arrays import Floats

# The thesis's weights of separation, alignment and cohesion.
_CENTRALIZED_GAINS, _BOIDS_GAINS = (15.75, 1.1, 0.79), (0.875, 1.1, 1.25)
_MIN_DISTANCE_M = 0.01


def compute_inverse_squares(offset_m: Floats) -> Floats:
    return 1 / np.maximum(dot(offset_m, offset_m), _MIN_DISTANCE_M**2)


class BoidsController(GraphController):
    def __init__(self, environment: EnvironmentSpec, *, central: bool) -> None:
        self._equations, self.central = environment.equations, central

    def step(self, observation: LocalObservation, inbox: Inbox) -> tuple[Floats, Floats]:
        neighbors, offset_m = observation.neighbors, observation.offset_m
        if not (self.central and (flock := observation.global_state)):
            means = map(neighbors.average_rows, (offset_m, observation.relative_m_s))
            flock = GlobalState(neighbors.counts[:, None].astype(float), *means)
        inverse = compute_inverse_squares(offset_m)
        no_messages = np.empty((len(neighbors.counts), 0))
        if self._equations == "benchmark":  # Gradient descent on 1 / r^2 + log r^2.
            spacing = neighbors.sum_rows(2 * inverse * (1 - inverse) * offset_m)
            return flock.drone_count * flock.relative_m_s + spacing, no_messages
        heading_m_s = flock.relative_m_s
        if self._equations == "printed":  # Accelerates along the mean velocity, without bound.
            inverse = np.sqrt(inverse)
            heading_m_s = (heading_m_s + observation.velocity_m_s) * (flock.drone_count > 0)
        separation, alignment, cohesion = _CENTRALIZED_GAINS if self.central else _BOIDS_GAINS
        repulsion = separation * neighbors.sum_rows(inverse * offset_m)
        return alignment * heading_m_s + cohesion * flock.offset_m - repulsion, no_messages
