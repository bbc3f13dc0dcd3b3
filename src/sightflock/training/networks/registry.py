"""The trainable vision networks and their training configurations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import nn

from sightflock.geometry.cubemap import FACE_FOV_DEG, STRIP_SHAPE
from sightflock.sim.scenario.definition import Scenario
from sightflock.training.networks.detector import CascadeNetwork, SightNetwork
from sightflock.training.networks.dronet import DroNet
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.plugins import list_plugins, load_plugin


@dataclass(frozen=True)
class RegressionConfig:
    """Hyperparameters of an end-to-end network. The defaults are the vision paper's."""

    learning_rate: float = 1e-3
    weight_decay: float = 5e-4
    max_plateau_epochs: int = 10  # Then the learning rate halves; one epoch later the round ends.
    light_jitter: float = 0.25  # Maximum relative change of brightness and of contrast.
    fine_tuning_rate: float = 1e-4  # Not in the paper. `learning_rate` would erase trained weights.


@dataclass(frozen=True)
class ModelConfig:
    name: str
    network: Callable[[], nn.Module]
    expert: Literal["expert", "reynolds"]
    batch: int
    episodes: tuple[Scenario, ...]  # Selected round-robin.
    ticks_per_step: float  # Rollout ticks per optimizer step.
    max_ticks: int  # Rollout ticks per round. Beyond it, more steps add epochs.
    face_fov_deg: tuple[float, float] = FACE_FOV_DEG
    regression: RegressionConfig | None = None  # None for `sight`, which is a detector.
    quick: bool = False  # Train DroNet on per-cell labels with Muon, not by the paper's method.


_SIGHT = ModelConfig(
    "sight",
    SightNetwork,
    expert="expert",
    batch=16,
    # The goal is near, so that half of each episode covers the congestion at the goal.
    episodes=tuple(
        Scenario(drones=drones, duration_s=12, goal_offset_enu_m=(6, 0, 0))
        for drones in (9, 3, 9, 26, 9, 5, 9, 14)
    ),
    ticks_per_step=0.6,
    max_ticks=1500,
)
_CASCADE = replace(_SIGHT, name="sight-cascade", network=CascadeNetwork)
_DRONET = ModelConfig(
    "dronet",
    partial(DroNet, dropout=0.5),
    expert="reynolds",
    batch=128,
    # At most 200 ticks. The paper flew nine drones in simulation and two on hardware.
    episodes=tuple(
        Scenario(drones=drones, duration_s=19.9, opposing=opposing)
        for drones, opposing in ((9, False), (9, True), (2, False))
    ),
    ticks_per_step=6,
    max_ticks=6000,
    face_fov_deg=(135.0, 90.0),
    regression=RegressionConfig(),
)
_DRONET_8X48 = replace(_DRONET, name="dronet-8x48", network=partial(DroNet, last_stride=1))
_MODEL_CONFIGS = {config.name: config for config in (_SIGHT, _CASCADE, _DRONET, _DRONET_8X48)}


def make_quick_config(config: ModelConfig) -> ModelConfig:
    """Return DroNet's configuration for a CPU, which needs far fewer samples than the paper's."""
    if config not in (_DRONET, _DRONET_8X48):
        raise SightflockError(f"--quick applies only to dronet, not {config.name}: omit it")
    episodes = (*config.episodes[:2], *config.episodes)
    return replace(config, batch=16, episodes=episodes, quick=True)


def find_model_config(name: str) -> ModelConfig:
    """Look up `name`. A plugin network uses DroNet's hyperparameters, without reprojection."""
    name = name.lower()
    if name in _MODEL_CONFIGS:
        return _MODEL_CONFIGS[name]
    if name not in (plugins := list_plugins("networks")):
        known = [*_MODEL_CONFIGS, "obstacles", "graph", "rule", "resilient", *plugins]
        raise UnknownNameError("network", name, known, "install the package that provides it")
    network = load_plugin("networks", name)
    try:
        shape = tuple(network().eval()(torch.zeros(2, *STRIP_SHAPE, dtype=torch.uint8)).shape)
    except (RuntimeError, AttributeError) as error:
        hint = "it must take uint8 (n, 128, 768) and return (n, 3)"
        raise SightflockError(f"network '{name}' failed ({error}): {hint}") from error
    if shape != (2, 3):
        raise SightflockError(f"network '{name}' maps 2 strips to {shape}: it must return (n, 3)")
    return replace(_DRONET, name=name, network=network, face_fov_deg=FACE_FOV_DEG)
