"""`resilient`, and `rule`, which is the same control law without radio or state estimation."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sightflock.flocking.environments import EnvironmentSpec
from sightflock.flocking.observation import GraphController, Inbox, LocalObservation
from sightflock.geometry.rotations import dot, norm
from sightflock.settings import CASE_INSENSITIVE, Section
from sightflock.utils.arrays import Floats

EXCHANGE_COUNT = 3
MAX_GAIN = 10_000

_Gain = Annotated[float, Field(ge=-MAX_GAIN, le=MAX_GAIN)]
_Positive = Annotated[float, Field(gt=0, le=MAX_GAIN)]


class Gains(Section):
    """The keys of `gains.yaml`. A gain converts m or m/s to an acceleration."""

    format_version: Literal[1] = 1
    world: Annotated[Literal["thesis", "benchmark", "quadrotor"], CASE_INSENSITIVE]
    # Sensed terms.
    align: _Gain = 0
    pull: _Gain = 0
    brake: _Gain = 0  # Toward the estimated flock velocity, which is zero for `rule`.
    momentum: _Gain = 0  # Fraction of the last ego acceleration; a negative value damps.
    push: _Gain = 0  # Repulsion from neighbors that pass within `clear_m` in `foresight_s`.
    clear_m: _Positive = 1
    foresight_s: _Positive = 1
    spread: _Gain = 0  # Repulsion from neighbors currently within `spacing_m`.
    spacing_m: _Positive = 1
    # Radio terms, after 1, 2 and 3 exchanges. `follow` acts on the received velocity minus the ego
    # velocity of the same age, and `align` on the received relative velocities.
    follow_1: _Gain = 0
    follow_2: _Gain = 0
    follow_3: _Gain = 0
    align_1: _Gain = 0
    align_2: _Gain = 0
    align_3: _Gain = 0
    reach: _Gain = 0  # Weight of the neighbors' centroids in the drone's centroid.
    trust_m_s: _Positive | None = None  # The residual at which a weight is 0.5. None: no radio.
    trust_m: _Positive = 1
    doubt_s: _Positive | None = None  # Time constant of the bias removed from the `follow` term.
    # Estimated terms.
    listen_s: _Positive | None = None  # Warm-up time with a high filter gain. None: no estimator.
    relearn_per_s: _Positive = 1
    cruise: _Gain = 0  # Fraction of the flock velocity that enters the estimate.
    training: dict[str, Any] = Field(default={})


def _compute_repulsion(offset_m: Floats, radius_m: float) -> Floats:
    """Return a vector of length 1 at zero distance, falling to 0 at `radius_m`."""
    return offset_m * np.minimum(1 / radius_m - 1 / (norm(offset_m) + 1e-9), 0)


def _compute_separation(observation: LocalObservation, gains: Gains) -> Floats:
    """Return the repulsion from each neighbor's closest point of approach and current position."""
    offset_m, relative_m_s = observation.offset_m, observation.relative_m_s
    approach_s = -dot(offset_m, relative_m_s) / (dot(relative_m_s, relative_m_s) + 1e-9)
    closest_m = offset_m + relative_m_s * approach_s.clip(0, gains.foresight_s)
    avoidance_m_s2 = gains.push * _compute_repulsion(closest_m, gains.clear_m)
    spacing_m_s2 = gains.spread * _compute_repulsion(offset_m, gains.spacing_m)
    return observation.neighbors.sum_rows(avoidance_m_s2 + spacing_m_s2)


class ResilientController(GraphController):
    is_corrective = True

    def __init__(self, environment: EnvironmentSpec, gains: Gains) -> None:
        self._step_s, self._gains, self._step_count = environment.step_s, gains, 0
        self._sent: Floats | None = None
        self._history_m_s: Floats | None = None  # Ego velocity, 1 to 3 steps ago.
        zero: Floats = np.zeros(environment.dimensions)
        self._bias_m_s2, self._center_m, self._flock_m_s = zero, zero, zero
        if gains.trust_m_s:
            self.message_shape = (EXCHANGE_COUNT, 3, environment.dimensions)
            self._kernel_scale = np.array([[gains.trust_m_s], [gains.trust_m_s], [gains.trust_m]])

    def step(self, observation: LocalObservation, inbox: Inbox) -> tuple[Floats, Floats]:
        gains, velocity_m_s, step_s = self._gains, observation.velocity_m_s, self._step_s
        relative_m_s = observation.neighbors.average_rows(observation.relative_m_s, 1)
        center_m = observation.neighbors.average_rows(observation.offset_m, 1)
        desired_m_s2 = gains.align * relative_m_s + _compute_separation(observation, gains)
        current_m_s, history_m_s = velocity_m_s[:, None], self._history_m_s
        if history_m_s is None:
            history_m_s = np.repeat(current_m_s, EXCHANGE_COUNT, 1)
        self._history_m_s = np.concatenate([current_m_s, history_m_s[:, :-1]], axis=1)
        desired_m_s2 += gains.momentum * (velocity_m_s - history_m_s[:, 0]) / step_s
        flock_m_s, message = velocity_m_s, velocity_m_s[:, :0]
        if self.uses_radio:
            received, message = self._fuse_messages(inbox, velocity_m_s, relative_m_s, center_m)
            follow = np.array([gains.follow_1, gains.follow_2, gains.follow_3])
            align = np.array([gains.align_1, gains.align_2, gains.align_3])
            follow_m_s2 = np.einsum("k,nkd->nd", follow, received[:, :, 0] - history_m_s)
            desired_m_s2 += self._remove_bias(follow_m_s2)
            desired_m_s2 += np.einsum("k,nkd->nd", align, received[:, :, 1])
            center_m = center_m + gains.reach * np.einsum("nkd->nd", received[:, :, 2])
            flock_m_s = received[:, -1, 0]
        if gains.listen_s:
            cruise_m_s = gains.cruise * flock_m_s
            center_m = self._estimate_center(observation, center_m, cruise_m_s, gains.listen_s)
        desired_m_s2 += gains.pull * center_m + gains.brake * (self._flock_m_s - velocity_m_s)
        return desired_m_s2, message

    def _fuse_messages(self, inbox: Inbox, *features: Floats) -> tuple[Floats, Floats]:
        """Return the aggregates after each exchange, and the next message.

        An aggregate averages the last sent value and the received ones, with the weight
        1 / (1 + (residual / trust)^2). One Byzantine agent therefore shifts it by less than
        trust / 2, and the shift vanishes for extreme values.
        """
        ego = np.stack(features, axis=1)[:, None]
        sent = np.repeat(ego, EXCHANGE_COUNT, axis=1) if self._sent is None else self._sent
        residual = inbox.messages - inbox.received.repeat_rows(sent)
        weight = 1 / (1 + dot(residual, residual) / self._kernel_scale**2)
        total_weight = 1 + inbox.received.sum_rows(weight)
        received = sent + inbox.received.sum_rows(weight * residual) / total_weight
        self._sent = np.concatenate([ego, received[:, :-1]], axis=1)
        return received, self._sent

    def _remove_bias(self, input_m_s2: Floats) -> Floats:
        """High-pass filter the input: a cohesive flock has no persistent velocity difference.

        The output has a bounded integral, so small false values cannot steer indefinitely.
        """
        if time_constant_s := self._gains.doubt_s:
            weight = min(self._step_s / time_constant_s, 1)
            self._bias_m_s2 = self._bias_m_s2 + weight * (input_m_s2 - self._bias_m_s2)
        return input_m_s2 - self._bias_m_s2

    def _estimate_center(
        self, observation: LocalObservation, center_m: Floats, flock_m_s: Floats, warmup_s: float
    ) -> Floats:
        """Dead-reckon the flock's centroid, so that a drone without neighbors can return.

        The estimate is never transmitted, so it carries no information beyond the last hop.
        """
        step_s, self._step_count = self._step_s, self._step_count + 1
        warmup_gain = math.exp(-((self._step_count * step_s / warmup_s) ** 2))
        gain = min(warmup_gain + self._gains.relearn_per_s * step_s, 1)
        weight = gain * (observation.neighbors.counts[:, None] > 0)
        predicted_m = self._center_m + (self._flock_m_s - observation.velocity_m_s) * step_s
        self._center_m = predicted_m + weight * (center_m - predicted_m)
        self._flock_m_s = self._flock_m_s + weight * (flock_m_s - self._flock_m_s)
        return self._center_m
