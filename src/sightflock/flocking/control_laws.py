"""Flocking control laws.

Neighbors are (..., k, 3) positions relative to the drone, in any order and any one frame; a
row of NaN is an empty slot. The (..., 3) velocity is returned in the same frame.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sightflock.geometry.rotations import norm, normalize_vectors
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.plugins import list_plugins, load_plugin

_LawFunction = Callable[[Floats, Settings], Floats]


def compute_relative_positions(position_m: Floats) -> Floats:
    """Return (..., n, n, 3): row i holds the positions relative to drone i, and NaN for itself."""
    relative_m = position_m[..., None, :, :] - position_m[..., :, None, :]
    index = np.arange(position_m.shape[-2])
    relative_m[..., index, index, :] = np.nan
    return relative_m


def stack_neighbors(lists_m: Sequence[Floats]) -> Floats:
    """Stack (n, 3) arrays of different lengths, padded with NaN to at least one slot."""
    padded_m = np.full((len(lists_m), max([1, *map(len, lists_m)]), 3), np.nan)
    for row_m, neighbors_m in zip(padded_m, lists_m, strict=True):
        row_m[: len(neighbors_m)] = neighbors_m
    return padded_m


def drop_empty_slots(neighbors_m: Floats) -> Floats:
    """Return one drone's (k, 3) neighbors without the empty slots."""
    return neighbors_m[~np.isnan(neighbors_m[:, 0])]


def select_nearest(neighbors_m: Floats, count: int) -> Floats:
    if neighbors_m.shape[-2] <= count:
        return neighbors_m
    indices = np.argpartition(norm(neighbors_m), count - 1, axis=-2)[..., :count, :]
    return np.take_along_axis(neighbors_m, indices, axis=-2)


def _compute_flocking_velocity(neighbors_m: Floats, settings: Settings, push_gain: float) -> Floats:
    gains = settings.flocking
    distance = np.maximum(norm(neighbors_m) / settings.airframe.scale, 1e-6)
    in_range = distance < gains.range_m
    count = np.maximum(in_range.sum(axis=-2, keepdims=True), 1)
    attraction = (gains.cohesion_gain - gains.separation_gain / distance**2) / count
    repulsion = push_gain * np.maximum(gains.push_distance_m / distance - 1, 0)
    return np.asarray(np.where(in_range, (attraction - repulsion) * neighbors_m, 0).sum(axis=-2))


def compute_reynolds_velocity(neighbors_m: Floats, settings: Settings) -> Floats:
    """Return the mean of k_coh r - k_sep r / |r|^2 in range (vision paper, equations 1 and 2)."""
    return _compute_flocking_velocity(neighbors_m, settings, push_gain=0.0)


def compute_expert_velocity(neighbors_m: Floats, settings: Settings) -> Floats:
    """Return `reynolds` over the nearest neighbors, plus repulsion within `push_distance_m`.

    Repulsion is summed, because a mean would dilute the one neighbor that is too close.
    """
    nearest_m = select_nearest(neighbors_m, settings.flocking.nearest)
    return _compute_flocking_velocity(nearest_m, settings, settings.flocking.push_gain)


def compute_migration_velocity(to_goal_m: Floats, settings: Settings) -> Floats:
    """Return a velocity of constant speed toward the goal (vision paper, equation 3)."""
    return settings.flocking.migration_speed_m_s * normalize_vectors(to_goal_m)


def compute_arrival_velocity(to_goal_m: Floats, settings: Settings) -> Floats:
    """Return the migration velocity, faded near the goal, where it would compress the flock."""
    radius_m = settings.flocking.arrival_radius_m * settings.airframe.scale
    factor = np.minimum(norm(to_goal_m) / radius_m, 1)
    return np.asarray(compute_migration_velocity(to_goal_m, settings) * factor)


@dataclass(frozen=True)
class ControlLaw:
    """A policy on ground-truth positions. Without `safety_filter` it flies as published."""

    compute_velocity: _LawFunction
    safety_filter: bool
    source: Path | None = None  # The module file of a plugin.


CONTROL_LAWS = {
    "expert": ControlLaw(compute_expert_velocity, safety_filter=True),
    "reynolds": ControlLaw(compute_reynolds_velocity, safety_filter=False),
}


def list_control_laws() -> list[str]:
    return list(CONTROL_LAWS | list_plugins("laws"))


def find_control_law(name: str) -> ControlLaw:
    """Return a built-in law, or a plugin's law with the safety filter enabled."""
    if (name := name.lower()) not in (names := list_control_laws()):
        raise UnknownNameError("law", name, names, "install the package that offers it")
    if name in CONTROL_LAWS:
        return CONTROL_LAWS[name]
    source = getattr(inspect.getmodule(function := load_plugin("laws", name)), "__file__", "")
    return ControlLaw(partial(_call_plugin, name, function), True, Path(source or ""))


def _call_plugin(name: str, law: _LawFunction, neighbors_m: Floats, settings: Settings) -> Floats:
    velocity_m_s = np.asarray(law(neighbors_m, settings), float)
    if velocity_m_s.shape != (*neighbors_m.shape[:-2], 3):
        cause = f"returned shape {velocity_m_s.shape} for neighbors of shape {neighbors_m.shape}"
        raise SightflockError(f"the law '{name}' {cause}: return (..., 3) for (..., k, 3)")
    if not np.isfinite(velocity_m_s).all():
        hint = "skip the NaN rows of empty slots"
        raise SightflockError(f"the law '{name}' returned a velocity that is not finite: {hint}")
    return velocity_m_s
