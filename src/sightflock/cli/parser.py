"""Parse the command line into a typed request."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any, NoReturn, get_origin

from sightflock import requests
from sightflock.utils.errors import SightflockError

_EXAMPLES = """examples:
  sightflock fly                               nine vision-based drones, with a report
  sightflock fly --place photos/ --runs 100    a hundred runs over your panoramas
  sightflock up --drones 3 --expert            as ROS 2 nodes, recording a dataset
  sightflock up --sim gazebo --place hall      the same nodes in Gazebo
  sightflock train --place photos/             train a policy on your panoramas
  sightflock dataset build flight.mcap         convert a bag into a dataset
  sightflock study vision                      the vision paper's experiments
  sightflock fly --policy resilient            with vision and radio
  sightflock study robustness                  flocks that lose drones
  sightflock study envelope                    a policy's operating envelope

To resume an interrupted command, repeat it with the same --out; for train, use --resume.
"""

# By name: the request type or the table of subcommands, and the help text.
_CommandTable = Mapping[str, tuple["type[requests.Request] | _CommandTable", str]]

_OPERATOR_COMMANDS: _CommandTable = {
    "start": (requests.OperatorRequest, "take off and flock, or resume after a hold"),
    "hold": (requests.OperatorRequest, "stop and hover, with collision avoidance"),
    "land": (requests.OperatorRequest, "disperse and land"),
    "goal": (requests.GoalRequest, "set the goal, in the site frame"),
    "status": (requests.OperatorRequest, "show each drone's flight state and position"),
}
_DATASET_COMMANDS: _CommandTable = {
    "build": (requests.DatasetBuildRequest, "convert bags into datasets"),
    "inspect": (requests.DatasetOutputRequest, "list a bag's topics, or a dataset's statistics"),
    "merge": (requests.DatasetOutputRequest, "copy datasets into one directory, deduplicated"),
    "verify": (requests.DatasetRequest, "read every shard, and list damaged or missing ones"),
}
_COMMANDS: _CommandTable = {
    "fly": (requests.FlyRequest, "fly a flock in the built-in simulator"),
    "up": (requests.UpRequest, "fly as ROS 2 nodes, from arming to landing"),
    "order": (_OPERATOR_COMMANDS, "start, hold or land drones, set their goal, or get status"),
    "doctor": (requests.DroneRequest, "check a drone's config, cameras, policy, timing and PX4"),
    "train": (requests.TrainRequest, "train a policy, or fine-tune one for your site"),
    "dataset": (_DATASET_COMMANDS, "build datasets from bags; inspect, merge or verify them"),
    "replay": (requests.ReplayRequest, "run a policy on a bag, and compare it with the expert"),
    "explain": (requests.ExplainRequest, "draw which parts of a strip drive a policy's output"),
    "study": (requests.StudyRequest, "run a paper's experiments, or find a policy's envelope"),
    "places": (requests.DownloadRequest, "download the CC0 panoramas of the bundled weights"),
    "bench": (requests.BenchRequest, "benchmark sightflock against its baselines"),
}


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SightflockError(f"{message}: see '{self.prog} --help'")


def _add_options(parser: argparse.ArgumentParser, request_type: type[requests.Request]) -> None:
    parser.set_defaults(request_type=request_type)
    for field, option in request_type.list_options():
        is_tuple, text = get_origin(field.type) is tuple, option.help
        keywords: dict[str, Any] = {"metavar": option.metavar, "type": option.parse_value}
        if field.default is not MISSING:
            keywords["default"] = [] if is_tuple else field.default
            text += f" (default: {field.default})" if field.default else ""
        if field.type is bool:
            parser.add_argument(option.flag, dest=field.name, action="store_true", help=text)
        elif option.flag:
            action, text = ("append", f"{text}; may be repeated") if is_tuple else ("store", text)
            parser.add_argument(option.flag, dest=field.name, action=action, help=text, **keywords)
        else:
            required, optional = ("+", "*") if is_tuple else (None, "?")
            keywords["nargs"] = required if field.default is MISSING else optional
            parser.add_argument(field.name, help=text, **keywords)


def _add_commands(parser: argparse.ArgumentParser, table: _CommandTable, dest: str) -> None:
    commands = parser.add_subparsers(dest=dest, required=True, metavar=dest.upper())
    for name, (target, summary) in table.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if isinstance(target, Mapping):
            _add_commands(command, target, "action")
        else:
            _add_options(command, target)


def parse_arguments(argv: Sequence[str] | None) -> requests.Request:
    """Return the request for `argv` (default: this process's arguments)."""
    parser = _RaisingParser("sightflock", None, "Drones that flock by sight alone.", _EXAMPLES)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    _add_commands(parser, _COMMANDS, "command")
    tokens = list(sys.argv[1:] if argv is None else argv)
    values: dict[str, Any] = vars(parser.parse_args(tokens)) | {"argv": tokens}
    values |= {key: tuple(item) for key, item in values.items() if isinstance(item, list)}
    request_type: type[requests.Request] = values["request_type"]
    names = values.keys() & {field.name for field in fields(request_type)}
    return request_type(**{name: values[name] for name in names})
