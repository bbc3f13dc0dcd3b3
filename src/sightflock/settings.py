"""All settings and their defaults. Inter-drone distances refer to the default airframe span."""

from collections.abc import Callable, Mapping, Sequence
from ipaddress import IPv4Address
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sightflock.utils.errors import SightflockError
from sightflock.utils.files import parse_yaml, read_yaml
from sightflock.utils.paths import parse_path

DEFAULT_SPAN_M = 0.5
AIRFRAME_RADIUS_M = 0.42  # Bounding-sphere radius of the default airframe.
POLICY_RATE_HZ = 10
POLICY_PERIOD_S = 1 / POLICY_RATE_HZ
MAX_DRONE_NUMBER = 249  # PX4's system ids end at 250.
# v4l2_camera stamps an image on dequeue: about one 30 Hz frame and half an exposure after capture.
_V4L2_LATENCY_S = 0.04


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("expected [lower, upper] with lower < upper")
    return bounds


def _resolve_relative_path(path: Path, info: pydantic.ValidationInfo) -> Path:
    directory: Path = info.context or Path()
    return (directory / parse_path(path)).absolute()


def _validate_unique_drones(values: Any, validate: Callable[[Any], Any]) -> Any:
    if len(set(drones := validate(values))) < len(values):
        raise ValueError("a drone number is given twice")
    return drones


def _has_coerced_boolean(value: Any, result: Any) -> bool:
    if isinstance(result, dict):
        value, result = value.values(), tuple(result.values())
    if isinstance(result, tuple):
        return any(map(_has_coerced_boolean, value, result))
    return isinstance(value, bool) and not isinstance(result, bool)


_UNIQUE_DRONES = pydantic.WrapValidator(_validate_unique_drones)
CASE_INSENSITIVE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Range = Annotated[tuple[float, float], AfterValidator(_validate_range)]
_File = Annotated[Path, AfterValidator(_resolve_relative_path)]
_Degrees = tuple[float, float, float]
_DroneNumber = Annotated[int, Field(ge=0, le=MAX_DRONE_NUMBER)]
_Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
_NAME = r"[A-Za-z_]([A-Za-z0-9_]|\{drone\})*"
_Topic = Annotated[str, Field(pattern=f"^/?{_NAME}(/{_NAME})*$")]
_Latitude = Annotated[float, Field(ge=-85, le=85)]
_Longitude = Annotated[float, Field(ge=-180, le=180)]


class Section(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _replace_null(cls, values: Any) -> Any:
        """Use the defaults for a section without entries, which YAML parses as null."""
        return {} if values is None else values

    @pydantic.field_validator("*", mode="wrap")  # Strict mode would reject lists and numeric text.
    @classmethod
    def _reject_boolean_number(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        if _has_coerced_boolean(value, result := validate(value)):
            raise ValueError("expected a number, not a boolean")
        return result


class AirframeSettings(Section):
    span_m: float = Field(default=DEFAULT_SPAN_M, ge=0.1, le=1.5)
    # The airframe that the built-in simulator renders. `mesh` overrides `shape`.
    shape: Annotated[Literal["x500", "hexacopter"], CASE_INSENSITIVE] = "x500"
    mesh: _File | None = None

    @property
    def scale(self) -> float:
        """The scale factor for all inter-drone distances."""
        return self.span_m / DEFAULT_SPAN_M


class FlockingSettings(Section):
    # Defaults from the vision paper (Schilling et al., 2019).
    separation_gain: float = Field(default=7.0, ge=0, le=100)
    cohesion_gain: float = Field(default=1.0, ge=0, le=10)
    migration_speed_m_s: float = Field(default=1.0, ge=0, le=12)
    max_speed_m_s: float = Field(default=2.0, gt=0, le=12)
    range_m: float = Field(default=7.0, gt=0, le=100)
    # Terms that `expert` adds. A higher `push_gain` makes a dense flock oscillate, due to lag.
    nearest: int = Field(default=10, ge=1, le=50)
    push_distance_m: float = Field(default=3.0, ge=0, le=10)
    push_gain: float = Field(default=0.5, ge=0, le=10)
    arrival_radius_m: float = Field(default=3.0, gt=0, le=100)


class SafetySettings(Section):
    keep_out_m: float = Field(default=1.4, ge=0, le=10)
    approach_gain: float = Field(default=1.0, gt=0, le=10)
    floor_m: float = Field(default=1.0, ge=0, le=100)
    ceiling_m: float = Field(default=50.0, gt=0, le=500)
    fence_east_m: _Range = (-200.0, 200.0)
    fence_north_m: _Range = (-200.0, 200.0)
    max_acceleration_m_s2: float = Field(default=6.0, ge=1, le=20)
    takeover_m: float = Field(default=1.3, ge=0, le=10)
    max_sight_age_s: float = Field(default=0.25, ge=0.15, le=2)
    fault_hold_s: float = Field(default=5.0, ge=0, le=60)


class ObstacleSettings(Section):
    avoid: bool = True
    margin_m: float = Field(default=0.55, ge=0, le=2)  # Clearance from the propeller tips.
    network: _File | None = None  # Overrides the bundled obstacle network.


class RadioSettings(Section):
    """Radio for graph controllers. `range_m`, `loss` and `delay_s` model a simulated channel."""

    max_age_s: float = Field(default=0.35, ge=0.1, le=2)
    range_m: float = Field(default=7.0, ge=0.1, le=10_000)
    loss: float = Field(default=0.0, ge=0, le=1)
    delay_s: float = Field(default=0.0, ge=0, le=5)  # In addition to the fixed one-step delay.


class WeatherSettings(Section):
    wind_m_s: float = Field(default=2.0, ge=0, le=15)
    gust_m_s: float = Field(default=0.7, ge=0, le=10)


class CameraSettings(Section):
    noise_levels: float = Field(default=2.5, ge=0, le=50)
    blur_px: float = Field(default=0.45, ge=0, le=0.8)
    exposure: float = Field(default=1.0, gt=0, le=16)
    latency_s: float = Field(default=0.1, ge=0, le=1)


class SiteSettings(Section):
    """The frame of goals and geofences: the motion-capture frame, or ENU at `origin_deg`."""

    origin_deg: tuple[_Latitude, _Longitude] | None = None
    drones: Annotated[tuple[_DroneNumber, ...], _UNIQUE_DRONES] = ()
    pads_m: Annotated[dict[_DroneNumber, tuple[float, float]], _UNIQUE_DRONES] = {}
    tolerance_m: float = Field(default=1.0, gt=0, le=10)
    take_off_m: float = Field(default=2.5, gt=0, le=100)


class MocapSettings(Section):
    pose_topic: _Topic = "/drone{drone}/mocap/pose"
    up: Annotated[Literal["z", "y"], CASE_INSENSITIVE] = "z"
    unit: Annotated[Literal["m", "mm"], CASE_INSENSITIVE] = "m"
    feed_px4: bool = False


class RigCamera(Section):
    calibration: _File | None = None  # Default: a square pinhole with a 90-degree field of view.
    entry: Annotated[str | None, CASE_INSENSITIVE] = None  # Camera name in the calibration file.
    rpy_deg: _Degrees | None = None  # Roll, pitch and yaw, from upright and facing forward.
    mask: _File | None = None
    topic: _Topic | None = None
    device: str | None = None
    pixel_format: Annotated[Literal["yuyv", "uyvy", "grey"], CASE_INSENSITIVE] = "yuyv"
    controls: dict[_Identifier, pydantic.StrictBool | int] = {}  # V4L2 controls, set in order.
    latency_s: float | None = Field(default=None, ge=0, le=0.3)  # From exposure to the stamp.

    @model_validator(mode="after")
    def _validate_controls(self) -> "RigCamera":
        if self.controls and not self.uses_v4l2:
            raise ValueError("controls need a device and no topic: set them in the external driver")
        return self

    @property
    def uses_v4l2(self) -> bool:
        """Whether the launch starts a V4L2 driver, as opposed to an external one on `topic`."""
        return bool(self.device and not self.topic)

    @property
    def effective_latency_s(self) -> float:
        if self.latency_s is not None:
            return self.latency_s
        return _V4L2_LATENCY_S if self.uses_v4l2 else 0.0


class RigSettings(Section):
    cameras: dict[_Identifier, RigCamera] = Field(default={}, max_length=12)  # Default: the faces.
    imu_rpy_deg: _Degrees = (0.0, 0.0, 0.0)
    max_unseen: float = Field(default=0.15, ge=0, le=1)


class OnboardSettings(Section):
    px4_device: str = "/dev/ttyTHS2"
    px4_baud: int = Field(default=921600, gt=0)
    px4_load_kb_s: float = Field(default=84.0, ge=10, le=350)  # PX4 v1.16's measured peak.
    px4_namespace: str = Field(default="", pattern=f"^(/?{_NAME})*$")
    processor: Annotated[Literal["cpu", "cuda"], CASE_INSENSITIVE] = "cpu"


class NetworkSettings(Section):
    """ROS traffic is limited to loopback unless `address` is set. Use only a trusted network."""

    address: IPv4Address | None = None
    peers: tuple[IPv4Address, ...] = Field(default=(), max_length=250)


class Settings(Section):
    airframe: AirframeSettings = AirframeSettings()
    flocking: FlockingSettings = FlockingSettings()
    safety: SafetySettings = SafetySettings()
    obstacles: ObstacleSettings = ObstacleSettings()
    radio: RadioSettings = RadioSettings()
    weather: WeatherSettings = WeatherSettings()
    camera: CameraSettings = CameraSettings()
    site: SiteSettings = SiteSettings()
    mocap: MocapSettings = MocapSettings()
    rig: RigSettings = RigSettings()
    onboard: OnboardSettings = OnboardSettings()
    network: NetworkSettings = NetworkSettings()


REAL_DRONE_SECTIONS = {"site", "mocap", "rig", "onboard", "network"}

SectionT = TypeVar("SectionT", bound=Section)


def validate_section(
    model: type[SectionT], values: Mapping[str, Any], source: str, directory: Path | None = None
) -> SectionT:
    """Validate `values` as `model`; raise `SightflockError` for the first invalid value."""
    try:
        return model.model_validate(values, context=directory)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        name = ".".join(map(str, detail["loc"]))
        if detail["type"] == "extra_forbidden":
            section: Any = model
            for part in detail["loc"][:-1]:
                if origin := get_origin(section):  # A dict or tuple of sections.
                    section = get_args(section)[origin is dict]
                else:
                    section = section.model_fields[part].annotation
                if isinstance(section, UnionType):  # An optional section.
                    section = get_args(section)[0]
            hint = f"choose {', '.join(section.model_fields)}"
            raise SightflockError(f"{source}: unknown setting '{name}': {hint}") from error
        value = detail["input"]
        value_text = f" is {value!r}" if isinstance(value, str | int | float) else ""
        value_text = " is empty" if value is None else value_text
        hint = detail["msg"].lower().removeprefix("value error, ")
        if detail["type"] == "string_pattern_mismatch":
            hint = "a ROS name has letters, digits and underscores, and starts with a letter"
        raise SightflockError(f"{source}: {name}{value_text}: {hint}") from error


def load_settings(config: Path | None = None, overrides: Sequence[str] = ()) -> Settings:
    """Return the defaults, overridden by `config` and then by `section.name=value` strings."""
    values = read_yaml(config) if config else {}
    settings = validate_section(Settings, values, str(config), config and config.parent)
    for override in overrides:
        name, equals, text = override.partition("=")
        section, dot, key = name.strip().lower().partition(".")
        if not (equals and dot):
            hint = f"section.name=value, where the sections are {', '.join(Settings.model_fields)}"
            raise SightflockError(f"unknown setting '{override}': write {hint}")
        values = settings.model_dump(exclude_unset=True)
        values.setdefault(section, {})[key] = parse_yaml(f"value: {text}", "--set")["value"]
        settings = validate_section(Settings, values, "--set")
    return settings
