"""Resolve a graph controller's name or path, and load the controller."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sightflock.flocking.aggregation import AggregationController
from sightflock.flocking.boids import BoidsController
from sightflock.flocking.control_laws import list_control_laws
from sightflock.flocking.environments import EnvironmentSpec
from sightflock.flocking.observation import GraphController
from sightflock.flocking.resilient import Gains, ResilientController
from sightflock.perception.onnx_model import BUNDLED_POLICIES, WEIGHTS_DIRECTORY, PolicyFile
from sightflock.settings import validate_section
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.files import read_yaml
from sightflock.utils.paths import parse_path

# Each controller's default base policy.
GRAPH_CONTROLLERS = dict.fromkeys(("centralized", "boids"), "expert")
GRAPH_CONTROLLERS |= dict.fromkeys(("graph", "rule", "resilient"), "sight")

_TRAINED_SUFFIXES = {"graph": ".onnx", "rule": ".yaml", "resilient": ".yaml"}
_GAINS_SUFFIXES = (".yaml", ".yml")
_BATCH_SIZE = 512  # Keeps the hidden activations in the CPU cache.


def is_graph_controller(name: str) -> bool:
    path, policy_names = parse_path(name), [*BUNDLED_POLICIES, *list_control_laws()]
    if name in (*GRAPH_CONTROLLERS, *policy_names) or not path.is_file():
        return name.lower() in GRAPH_CONTROLLERS and name.lower() not in policy_names
    return path.suffix.lower() in _GAINS_SUFFIXES or PolicyFile(path).info.kind == "graph"


def split_policy_name(name: str) -> tuple[str, str]:
    """Split `BASE+CONTROLLER`. A missing base gets its default; a missing controller is empty."""
    if is_graph_controller(name):
        return GRAPH_CONTROLLERS.get(name.lower(), "sight"), name
    for separator in (index for index, character in enumerate(name) if character == "+"):
        if is_graph_controller(name[separator + 1 :]):
            return name[:separator], name[separator + 1 :]
    return name, ""


def predict_accelerations(file: PolicyFile, aggregates: Floats) -> Floats:
    starts = range(0, len(aggregates), _BATCH_SIZE)
    return np.concatenate([file.run(aggregates=aggregates[i : i + _BATCH_SIZE])[0] for i in starts])


def load_trained_controller(name: str, environment: EnvironmentSpec) -> Gains | PolicyFile:
    """Load a bundled controller or a file, and check that it was trained for `environment`."""
    path, key = parse_path(name), name.lower()
    if key in _TRAINED_SUFFIXES and (name == key or not path.is_file()):
        path = WEIGHTS_DIRECTORY / f"{key}-{environment.name}{_TRAINED_SUFFIXES[key]}"
    if not (path.is_file() and is_graph_controller(str(path))):
        hint = "give a file from 'sightflock train'"
        raise UnknownNameError("trained controller", name, _TRAINED_SUFFIXES, hint)
    model: Gains | PolicyFile
    if path.suffix.lower() in _GAINS_SUFFIXES:
        model = validate_section(Gains, read_yaml(path), str(path))
    else:
        model = PolicyFile(path)
    trained_for = model.world if isinstance(model, Gains) else model.info.world
    if trained_for != environment.name:
        hint = f"use --world {trained_for}, or train another with --world {environment.name}"
        raise SightflockError(f"{path} was made for the {trained_for} world: {hint}")
    return model


def find_controller(name: str, environment: EnvironmentSpec) -> Callable[[], GraphController]:
    """Return a factory of controllers in their initial state, one per flight."""
    if name.lower() in ("centralized", "boids"):
        return partial(BoidsController, environment, central=name.lower() == "centralized")
    if isinstance(model := load_trained_controller(name, environment), Gains):
        return partial(ResilientController, environment, model)
    return partial(AggregationController, environment, partial(predict_accelerations, model))
