"""Each node's ROS parameters, written by the process list and read by the node."""

from typing import Any, Protocol

from pydantic import Field

from sightflock import settings
from sightflock.settings import MAX_DRONE_NUMBER, Section, SectionT, Settings, validate_section
from sightflock.utils.paths import parse_path

Point = tuple[float, float, float]


class Spin(Protocol):
    def __call__(self, timeout_s: float = ...) -> None:
        """Run one callback. Raise KeyboardInterrupt after a stop signal."""


class NodeParameters(Section):
    use_sim_time: bool = False
    config: str = ""  # Path of the YAML settings file, as for `--config`.

    def load_settings(self) -> Settings:
        return settings.load_settings(parse_path(self.config) if self.config else None)


class DroneParameters(NodeParameters):
    drone: int = Field(default=0, ge=0, le=MAX_DRONE_NUMBER)
    px4_namespace: str = ""


class PolicyParameters(DroneParameters):
    policy: str = "sight"


class PilotParameters(DroneParameters):
    start_enu_m: Point | None = None
    goal_enu_m: Point | None = None
    leader: str = ""  # A scenario's leader, as JSON.
    schedule: str = ""  # A scenario's waypoint schedule, as JSON.
    tracked: bool = False  # The drone has motion capture and an expert node.
    requires_rc: bool = False  # Arm only with an RC link, so that a safety pilot can take over.
    follow_expert: bool = False  # Fly on the expert node's output instead of the policy node's.
    graph_corrected: bool = False  # A graph node corrects the velocity.
    safety_filter: bool = True


class GraphParameters(DroneParameters):
    graph: str = "resilient"
    follow_expert: bool = False
    bridged: bool = False  # A simulator relays the radio; otherwise all drones use one topic.


class ExpertParameters(DroneParameters):
    control_law: str = "expert"
    dataset: str = ""  # A new directory to record into.


class SimulatorParameters(NodeParameters):
    scenario: str
    scene: str
    seed: int
    result: str
    gazebo_world: str = ""  # A Gazebo world's directory; empty for the built-in simulator.
    graph: str = ""  # The graph controller whose radio messages are relayed.
    bag: str = ""  # A new directory to record into.
    window: bool = False
    px4: bool = False
    tracked: bool = False


def read_parameters(node: Any, model: type[SectionT]) -> SectionT:
    values = {name: param.value for name, param in node.get_parameters_by_prefix("").items()}
    values.pop("start_type_description_service", None)  # Declared by rclpy itself.
    return validate_section(model, values, f"the parameters of {node.get_fully_qualified_name()}")
