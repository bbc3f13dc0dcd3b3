"""Typed requests of the commands and launch files. Imports stay light for a fast `--help`."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import dataclass_transform

from sightflock.utils.errors import SightflockError
from sightflock.utils.paths import parse_path

BENCHMARKS = ["render", "policy", "flight", "crowd", "stitch", "start", "onboard", "train"]
BENCHMARKS += ["dataset", "graph", "gazebo", "learn"]
_RUN_COUNTS, _BATCH_SIZES = range(1, 10_001), range(4, 1025)
_Converter = Callable[[str], object] | range


class Option(NamedTuple):
    """The flag of a request field, and how its text is parsed."""

    flag: str  # Empty for a positional argument.
    metavar: str  # Braces list the choices, as in {builtin,px4}.
    help: str
    converter: _Converter  # A range stands for an integer within it.

    def parse_value(self, text: str, name: str = "") -> object:
        """Convert `text`, or raise an error that cites `name` (default: the flag)."""
        prefix = f"{name or self.flag or self.metavar} is '{text}': expected"
        if self.metavar.startswith("{"):
            if text.lower() not in (choices := self.metavar[1:-1].split(",")):
                raise SightflockError(f"{prefix} one of {', '.join(choices)}")
            return text.lower()
        if isinstance(valid := self.converter, range):
            if not (text.isdecimal() and int(text) in valid):
                raise SightflockError(f"{prefix} an integer from {valid[0]} to {valid[-1]}")
            return int(text)
        try:
            return valid(text)
        except ValueError as error:
            expected = "an integer" if valid is int else "a number"
            raise SightflockError(f"{prefix} {expected}") from error


def _parse_drone(text: str) -> object:
    from sightflock.settings import MAX_DRONE_NUMBER  # Loads pydantic, which `--help` avoids.

    return Option("", "drone", "", range(MAX_DRONE_NUMBER + 1)).parse_value(text)


def _make_field(default: object, usage: str, text: str, converter: _Converter = str) -> Any:
    """Declare a field that `usage` sets: `--flag`, `--flag METAVAR` or a positional `METAVAR`."""
    flag, _, metavar = usage.partition(" ") if usage.startswith("--") else ("", "", usage)
    return field(default=default, metadata={"option": Option(flag, metavar, text, converter)})


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Request:
    command: str = ""
    action: str = ""  # The subcommand of `order` or `dataset`.

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def list_options(cls) -> list[tuple[Field[Any], Option]]:
        return [(item, item.metadata["option"]) for item in fields(cls) if item.metadata]

    @classmethod
    def parse_options(cls, texts: Mapping[str, str]) -> dict[str, Any]:
        """Return constructor arguments for `texts`, whose keys are flags without the dashes."""
        return {
            item.name: option.parse_value(texts[name], name)
            for item, option in cls.list_options()
            if (name := option.flag[2:]) in texts
        }

    def reject_options(self, context: str, *flags: str) -> None:
        """Raise an error if one of `flags` differs from its default."""
        for item, option in self.list_options():
            if option.flag in flags and getattr(self, item.name) != item.default:
                raise SightflockError(f"{option.flag} is not for {context}: remove it")


class OutputRequest(Request):
    output_directory: Path | None = _make_field(
        None, "--out DIR", "a new or empty directory (default: under runs/)", parse_path
    )


class ConfigRequest(Request):
    config: Path | None = _make_field(None, "--config FILE", "settings in YAML", parse_path)


class SettingsRequest(ConfigRequest, OutputRequest):
    overrides: tuple[str, ...] = _make_field((), "--set NAME=VALUE", "such as weather.wind_m_s=5")


class RunRequest(SettingsRequest):
    drone_count: int | None = _make_field(None, "--drones N", "default: the scenario's", int)
    duration_s: float | None = _make_field(None, "--duration S", "default: the scenario's", float)
    failures: tuple[str, ...] = _make_field(
        (),
        "--fail KIND[:N[:WHEN]]",
        "faults to inject, such as lost:4:sequential. KIND is lost, freeze, drift, blind or lie; "
        "WHEN is one-time (halfway), sequential or a time in seconds",
    )
    scene: str | None = _make_field(
        None, "--place NAME|IMAGE|DIR", "field (default), hall, white (dronet's), or 2:1 panoramas"
    )
    default_scene: str = "field"
    run_count: int = _make_field(1, "--runs R", "runs, on seeds K, K+1, ...", _RUN_COUNTS)
    seed: int = _make_field(0, "--seed K", "random seed (default: 0)", range(2**31))
    cluster: str = _make_field("", "--cluster ADDRESS", "a Ray cluster (default: all local cores)")


class FlyRequest(RunRequest):
    scenario: str = _make_field(
        "migrate", "SCENARIO", "migrate, opposing, circle, carousel, push-pull, tour, forest, FILE"
    )
    policy: str = _make_field(
        "sight",
        "--policy NAME|FILE",
        "sight, dronet, expert, reynolds or a file; or a graph controller: resilient, rule, "
        "graph, boids, centralized; or both, as in hall.onnx+resilient",
    )
    no_report: bool = _make_field(False, "--no-report", "do not write report.html")


class UpRequest(FlyRequest):
    cluster: str = ""  # No flag: nodes run on this machine.
    simulator: str = _make_field("builtin", "--sim {builtin,gazebo}", "the simulator")
    window: bool = _make_field(False, "--window", "show Gazebo's window")
    autopilot: str = _make_field("builtin", "--autopilot {builtin,px4}", "mock PX4, or PX4 SITL")
    px4_directory: str = _make_field("", "--px4 DIR", "the PX4 checkout (default: $PX4_DIR)")
    expert: bool = _make_field(False, "--expert", "add the safety override, and record a dataset")
    bag: bool = _make_field(False, "--bag", "record images, poses and policy outputs as a bag")


class StudyRequest(RunRequest):
    study: str = _make_field(MISSING, "{vision,robustness,envelope}", "the study to run")
    run_count: int = _make_field(
        0, "--runs R", "default: 3; for robustness 50, or 20 with --world benchmark", _RUN_COUNTS
    )
    environment: str | None = _make_field(
        None, "--world {thesis,printed,benchmark,quadrotor}", "for robustness (default: thesis)"
    )
    policies: tuple[str, ...] = _make_field((), "--policy NAME|FILE", "default: the study's set")
    scenarios: tuple[str, ...] = _make_field((), "--scenario NAME", "for vision (default: all)")
    sweeps: tuple[str, ...] = _make_field(
        (), "--sweep NAME", "for envelope: range, light, noise, delay, wind, speed, size", str.lower
    )


class TrainRequest(SettingsRequest):
    argv: tuple[str, ...] = ()  # The command line, which is saved for `--resume`.
    scenes: tuple[str, ...] = _make_field((), "--place NAME|PATH", "panoramas, strips or a bag")
    validation_scenes: tuple[str, ...] = _make_field(
        (), "--validation-place NAME|PATH", "backgrounds for validation only (default: --place)"
    )
    datasets: tuple[Path, ...] = _make_field((), "--dataset DIR", "recorded strips", parse_path)
    network: str = _make_field(
        "",
        "--network NAME",
        "sight (default), sight-cascade, dronet, dronet-8x48, obstacles, graph, rule, resilient",
    )
    environment: str | None = _make_field(
        None, "--world {thesis,benchmark,quadrotor}", "for a graph controller (default: quadrotor)"
    )
    policy: str = _make_field("", "--policy NAME|FILE", "the policy to fine-tune (default: none)")
    steps: int | None = _make_field(
        None,
        "--steps N",
        "batches (12000; obstacles 8000; graph 24000), or generations (rule 16, resilient 32)",
        range(1, 10**7 + 1),
    )
    batch: int | None = _make_field(
        None, "--batch N", "default: 16 for sight or --quick, 512 for graph, else 128", _BATCH_SIZES
    )
    rounds: int = _make_field(8, "--rounds N", "DAgger rounds", range(1, 1001))
    mix: float = _make_field(0.0, "--mix B", "expert weight B^i in round i; 1 is cloning", float)
    quick: bool = _make_field(False, "--quick", "CPU-scale dronet training, not the paper's")
    resume: Path | None = _make_field(None, "--resume DIR", "continue this run", parse_path)
    seed: int = _make_field(0, "--seed K", "random seed (default: 0)", range(2**31))


class OperatorRequest(ConfigRequest):
    drones: tuple[int, ...] = _make_field((), "--drone N", "default: all drones", _parse_drone)


class GoalRequest(OperatorRequest):
    east_m: float = _make_field(MISSING, "EAST", "meters", float)
    north_m: float = _make_field(MISSING, "NORTH", "meters", float)
    up_m: float = _make_field(MISSING, "UP", "meters", float)


class DroneRequest(ConfigRequest):
    drone: int = _make_field(0, "--drone N", "the drone's number (default: 0)", _parse_drone)
    policy: str = _make_field("sight", "--policy NAME|FILE", "a vision policy")


class DatasetRequest(Request):
    paths: tuple[Path, ...] = _make_field(MISSING, "PATH", "bags or datasets", parse_path)


class DatasetOutputRequest(DatasetRequest, OutputRequest):
    """The request of `dataset inspect` and `dataset merge`."""


class RecordingRequest(SettingsRequest):
    drone: int | None = _make_field(None, "--drone N", "whose cameras to read", _parse_drone)


class DatasetBuildRequest(DatasetRequest, RecordingRequest):
    cluster: str = _make_field("", "--cluster ADDRESS", "a Ray cluster (default: all local cores)")


class ReplayRequest(RecordingRequest):
    paths: tuple[Path, ...] = _make_field(MISSING, "BAG", "bags to replay", parse_path)
    policy: str = _make_field("sight", "--policy NAME|FILE", "sight, dronet or a file")


class ExplainRequest(RecordingRequest):
    path: Path = _make_field(MISSING, "IMAGE|BAG|RUN", "the source of the strips", parse_path)
    policy: str = _make_field("sight", "--policy NAME|FILE", "sight, dronet or a file")


class DownloadRequest(Request):
    directory: Path = _make_field(Path("places"), "--out DIR", "the destination", parse_path)
    api_url: str = _make_field("", "--api URL", "a mirror of Poly Haven's API")


class BenchRequest(Request):
    names: tuple[str, ...] = _make_field(
        (), "NAME", f"{', '.join(BENCHMARKS)} (default: all but the last two)", str.lower
    )
    duration_s: float | None = _make_field(None, "--duration S", "per flight (default: 20)", float)
    scene: str = _make_field("field", "--place NAME|IMAGE", "the background")
    scene_directory: Path = _make_field(Path("places"), "--places DIR", "for learn", parse_path)
    steps: int = _make_field(4000, "--steps N", "for learn: training batches", int)
    json: bool = _make_field(False, "--json", "print JSON instead of a table")
