"""A flight's processes as plain data, which `sightflock up` and the launch files both read."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sightflock import topics
from sightflock.ros.interfaces import parameters as models
from sightflock.ros.interfaces.parameters import DroneParameters, NodeParameters, PilotParameters

PACKAGE, EXECUTABLE = "sightflock", "node"


@dataclass(frozen=True)
class Node:
    node: str
    namespace: str
    parameters: Mapping[str, Any]
    package: str = PACKAGE
    executable: str = EXECUTABLE
    respawn: bool = False

    @property
    def name(self) -> str:
        return f"{self.namespace}/{self.node}"

    def write_parameters(self, logs: Path) -> Path:
        # JSON is YAML with every string quoted, so a path is never parsed as another type.
        values = {"/**": {"ros__parameters": self.parameters}}
        path = get_log_path(logs, self).with_suffix(".yaml")
        path.write_text(json.dumps(values, indent=2, ensure_ascii=False), "utf-8")
        return path


@dataclass(frozen=True)
class Program:
    name: str
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    respawn: bool = False


Process = Node | Program


@dataclass(frozen=True)
class Session:
    """Ends with its first process, unless that respawns. `write_results` runs on success."""

    processes: list[Process]
    environment: Mapping[str, str]
    logs: Path
    write_results: Callable[[], None] = lambda: None


class Argument(NamedTuple):
    name: str
    description: str
    default: str | None = None  # None makes the argument required.
    choices: list[str] | None = None


_SessionFactory = Callable[[Mapping[str, str], ExitStack], Session]


class LaunchFile:
    def __init__(self, factory: _SessionFactory, *arguments: Argument) -> None:
        self._factory, self.arguments = factory, arguments

    def create_session(self, overrides: Mapping[str, str], stack: ExitStack) -> Session:
        """Create the session. `stack` keeps its network configuration alive while it runs."""
        values = {arg.name: overrides.get(arg.name, arg.default or "") for arg in self.arguments}
        return self._factory(values, stack)


def get_log_path(logs: Path, process: Process) -> Path:
    return logs / f"{process.name.strip('/').replace('/', '-')}.log"


def make_node(name: str, parameters: NodeParameters, respawn: bool = False) -> Node:
    drone = parameters.drone if isinstance(parameters, DroneParameters) else None
    namespace = "" if drone is None else topics.get_namespace(drone)
    values = parameters.model_dump(mode="json", exclude_none=True)
    return Node(name, namespace, values, respawn=respawn)


def _get_shared_parameters(parameters: DroneParameters) -> dict[str, Any]:
    return parameters.model_dump(include=set(DroneParameters.model_fields))


def make_vision_nodes(drone: DroneParameters, policy: str, respawn: bool = False) -> list[Process]:
    shared = _get_shared_parameters(drone)
    stitcher, vision = DroneParameters(**shared), models.PolicyParameters(**shared, policy=policy)
    return [make_node("stitcher", stitcher, respawn), make_node("policy", vision, respawn)]


def make_drone_nodes(
    pilot: PilotParameters,
    policy: str,
    *,
    graph: str = "",
    control_law: str = "expert",
    dataset: Path | None = None,
    respawn: bool = False,
) -> list[Process]:
    """Return one drone's nodes, pilot first. Simulated and real drones use the same list."""
    pilot = pilot.model_copy(update={"graph_corrected": bool(graph)})
    nodes = [make_node("pilot", pilot, respawn=respawn), *make_vision_nodes(pilot, policy, respawn)]
    shared = _get_shared_parameters(pilot)
    if graph:
        corrector = models.GraphParameters(
            **shared, graph=graph, follow_expert=pilot.follow_expert, bridged=pilot.use_sim_time
        )
        nodes.append(make_node("graph", corrector, respawn=respawn))
    if pilot.tracked:
        path = str(dataset or "")
        expert = models.ExpertParameters(**shared, control_law=control_law, dataset=path)
        nodes.append(make_node("expert", expert, respawn=respawn and not dataset))
    return nodes
