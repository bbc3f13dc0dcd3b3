"""Vision-based drone flocking."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sightflock.utils.errors import SightflockError

if TYPE_CHECKING:
    from sightflock.policy.interface import Decision, OwnMotion, Tracks
    from sightflock.policy.loading import load_policy

__all__ = ["Decision", "OwnMotion", "SightflockError", "Tracks", "load_policy"]

# Imported on first use, so that `sightflock --help` does not wait for ONNX Runtime.
_LAZY_MODULES = dict.fromkeys(("Decision", "OwnMotion", "Tracks"), "interface")
_LAZY_MODULES["load_policy"] = "loading"


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'sightflock' has no attribute {name!r}")
    return getattr(import_module(f"sightflock.policy.{_LAZY_MODULES[name]}"), name)
