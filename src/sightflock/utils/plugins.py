"""Plugins from the entry point groups `sightflock.laws` and `sightflock.networks`."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from sightflock.utils.errors import SightflockError


@cache
def list_plugins(kind: str) -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=f"sightflock.{kind}")}


def load_plugin(kind: str, name: str) -> Any:
    entry = list_plugins(kind)[name]
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        cause = f"plugin '{name}' does not load from {entry.value} ({error})"
        raise SightflockError(f"{cause}: fix or reinstall its package") from error
