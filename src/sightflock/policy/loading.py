"""Resolve a policy's name or path, and load the policy."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from sightflock.flocking.control_laws import find_control_law, list_control_laws
from sightflock.flocking.environments import QUADROTOR, EnvironmentSpec
from sightflock.perception import onnx_model
from sightflock.perception.obstacle_detector import load_obstacle_model
from sightflock.perception.onnx_model import BUNDLED_POLICIES, PolicyFile, PolicyInfo
from sightflock.policy.end_to_end import EndToEndPolicy
from sightflock.policy.graph_loading import GRAPH_CONTROLLERS, find_controller, split_policy_name
from sightflock.policy.interface import Policy
from sightflock.policy.sight import DetectAndTrackPolicy
from sightflock.settings import Settings
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.paths import parse_path

_VISION_HINT = f"load {', '.join(BUNDLED_POLICIES)} or a vision policy file"


@dataclass(frozen=True)
class PolicySpec:
    """A resolved `--policy`. Plain data: workers unpickle it, and its repr keys resumed work."""

    name: str  # As the user wrote it.
    base: str  # A control law, a bundled vision policy, or the absolute path of a policy file.
    graph_controller: str  # A name or a path; empty without one.
    safety_filter: bool  # False for the vision paper's policies, which fly as published.
    info: PolicyInfo | None = field(repr=False)  # None for a control law.

    def __str__(self) -> str:
        return self.name

    @property
    def is_control_law(self) -> bool:
        return self.info is None

    @property
    def path(self) -> Path | None:
        """The base policy's ONNX file, or the module of a plugin's control law."""
        if self.is_control_law:
            return find_control_law(self.base).source
        return BUNDLED_POLICIES.get(self.base, Path(self.base))


def _resolve_base_policy(name: str | PathLike[str]) -> str:
    """Return a registered name, or else an absolute path."""
    names, path = [*BUNDLED_POLICIES, *list_control_laws()], parse_path(name)
    if name not in names and path.is_file():
        return str(path.absolute())
    if str(name).lower() not in names:
        names += GRAPH_CONTROLLERS
        raise UnknownNameError("policy", name, names, "give the path of a policy file (.onnx)")
    return str(name).lower()


def _is_control_law(base: str) -> bool:
    return base not in BUNDLED_POLICIES and base in list_control_laws()


def load_base_file(base: str, processor: str = "cpu") -> PolicyFile:
    """Load the vision policy file that a `PolicySpec.base` names."""
    if _is_control_law(base):
        cause = f"'{base}' is a control law on true positions and takes no strip"
        raise SightflockError(f"{cause}: {_VISION_HINT}, or see sightflock.flocking.control_laws")
    file = PolicyFile(BUNDLED_POLICIES.get(base, Path(base)), processor)
    if file.info.kind == "obstacles":
        raise SightflockError(f"{base} only finds obstacles: give it as obstacles.network")
    return file


def load_policy_file(name: str | PathLike[str], processor: str = "cpu") -> PolicyFile:
    """Load a vision policy file by name or path."""
    if split_policy_name(str(name))[1]:
        raise SightflockError(f"'{name}' is a graph controller and takes no strip: {_VISION_HINT}")
    return load_base_file(_resolve_base_policy(name), processor)


def parse_policy(name: str, environment: EnvironmentSpec = QUADROTOR) -> PolicySpec:
    """Resolve `BASE`, `CONTROLLER` or `BASE+CONTROLLER`, and check that its files load."""
    base_name, graph = split_policy_name(name)
    if graph:
        if split_policy_name(base_name)[1]:
            raise SightflockError(f"'{name}' has two graph controllers: give one, as in sight+rule")
        find_controller(graph, environment)
    if _is_control_law(base := _resolve_base_policy(base_name)):
        return PolicySpec(name, base, graph, find_control_law(base).safety_filter, None)
    info = load_base_file(base).info
    if graph and info.is_end_to_end:
        raise SightflockError(f"{base_name} detects no neighbors for {graph}: use sight+{graph}")
    return PolicySpec(name, base, graph, not info.is_end_to_end, info)


def _load_obstacle_model(settings: Settings) -> PolicyFile | None:
    path = settings.obstacles.network or onnx_model.BUNDLED_OBSTACLE_MODEL
    return load_obstacle_model(path) if settings.obstacles.avoid else None


def check_vision_policy(policy: PolicySpec, settings: Settings) -> None:
    """Check that the base policy and the obstacle model load under `settings`."""
    load_base_file(policy.base, settings.onboard.processor)
    _load_obstacle_model(settings)


def create_policy(file: PolicyFile, settings: Settings, *, for_pilot: bool = False) -> Policy:
    """Create a policy. A pilot needs neighbors to land, so `sight` detects for end-to-end ones."""
    if not file.info.is_end_to_end:
        obstacle_model = _load_obstacle_model(settings)
        policy = DetectAndTrackPolicy(file, settings, obstacle_model, defer_proposals=for_pilot)
        policy.compile_kernels()
        return policy
    if not for_pilot:
        return EndToEndPolicy(file, settings)
    detector = load_base_file("sight", settings.onboard.processor)
    return EndToEndPolicy(file, settings, create_policy(detector, settings, for_pilot=True))


def load_policy(name: str | PathLike[str] = "sight", settings: Settings | None = None) -> Policy:
    """Load one drone's vision policy by name or path. Call `fresh()` on it for each other drone."""
    settings = settings or Settings()
    return create_policy(load_policy_file(name, settings.onboard.processor), settings)
