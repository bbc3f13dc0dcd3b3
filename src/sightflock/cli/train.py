"""`sightflock train`."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from sightflock.cli.parser import parse_arguments
from sightflock.datasets.format import deduplicate_shards, find_shards
from sightflock.flocking.environments import ENVIRONMENTS
from sightflock.flocking.resilient import Gains
from sightflock.perception.obstacle_detector import load_obstacle_model
from sightflock.policy.graph_loading import load_trained_controller, split_policy_name
from sightflock.policy.loading import load_policy_file
from sightflock.report.learning import VALIDATION_METRICS, get_metric_name, render_training_page
from sightflock.report.results import REPORT_NAME
from sightflock.requests import TrainRequest
from sightflock.settings import load_settings, validate_section
from sightflock.sim.rendering.airframe import AirframeAppearance
from sightflock.sim.rendering.mesh_fit import build_airframe_parts
from sightflock.training.dagger.allocator import tune_allocator
from sightflock.training.dagger.graph_task import GraphTask
from sightflock.training.dagger.obstacle_task import ObstacleTask
from sightflock.training.dagger.trainer import DaggerTrainer, TrainConfig
from sightflock.training.dagger.validation import split_shards
from sightflock.training.dagger.vision_task import DataSources, VisionTask
from sightflock.training.data.backgrounds import load_backgrounds
from sightflock.training.data.randomization import SceneSampler
from sightflock.training.networks.registry import find_model_config, make_quick_config
from sightflock.training.tuning.cmaes_tuner import CmaesTuner
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import create_output_directory, read_yaml, write_atomically
from sightflock.utils.paths import parse_path
from sightflock.utils.plugins import list_plugins

_COMMAND_FILENAME = "command.json"
_GRAPH_STEPS = {"graph": 24_000, "rule": 16, "resilient": 32}
_VISION_STEPS, _OBSTACLE_STEPS = 12_000, 8000
_TrainerFactory = Callable[[Path], DaggerTrainer | CmaesTuner]


def _make_train_config(request: TrainRequest, default_steps: int) -> TrainConfig:
    values = {name: getattr(request, name) for name in TrainConfig.model_fields}
    values["steps"] = request.steps or default_steps
    return validate_section(TrainConfig, values, "the command line")


def _prepare_graph_trainer(request: TrainRequest, name: str) -> _TrainerFactory:
    flags = "--place", "--validation-place", "--dataset", "--config", "--set", "--quick"
    request.reject_options("a graph controller, which trains in its --world", *flags)
    env = ENVIRONMENTS[request.environment or "quadrotor"]
    start = load_trained_controller(request.policy, env) if request.policy else None
    kind = ("resilient" if start.trust_m_s else "rule") if isinstance(start, Gains) else "graph"
    is_other_kind = start and name and (name == "graph") != (kind == "graph")
    if name not in ("", *_GRAPH_STEPS) or is_other_kind:
        raise SightflockError(f"{request.policy} is not a {name} controller: remove --network")
    name = name or kind
    config = _make_train_config(request, _GRAPH_STEPS[name])
    if name == "graph" and not isinstance(start, Gains):
        return partial(DaggerTrainer, partial(GraphTask, env, config, start), config)
    request.reject_options(f"{name}, which is tuned by CMA-ES", "--mix", "--batch")
    return partial(CmaesTuner, name, env, config, start if isinstance(start, Gains) else None)


def _load_scenes(
    request: TrainRequest, names: Sequence[str], randomize: bool
) -> SceneSampler | None:
    settings = load_settings(request.config, request.overrides)
    build_airframe_parts(settings.airframe, AirframeAppearance())
    entries = []
    for name in names:
        backgrounds = load_backgrounds(name, settings)
        entries += list(backgrounds.items())
        print(f"{len(backgrounds)} backgrounds from {name}", flush=True)
    return SceneSampler(entries, settings.airframe, randomize) if entries else None


def _prepare_obstacle_trainer(request: TrainRequest) -> _TrainerFactory:
    flags = "--validation-place", "--dataset", "--world", "--mix", "--quick"
    request.reject_options("the obstacle network", *flags)
    if not (scenes := _load_scenes(request, request.scenes, randomize=True)):
        raise SightflockError("the obstacle network needs background panoramas: give --place")
    start = load_obstacle_model(parse_path(request.policy)) if request.policy else None
    config = _make_train_config(request, _OBSTACLE_STEPS)
    return partial(DaggerTrainer, partial(ObstacleTask, scenes, config, start), config)


def _prepare_trainer(request: TrainRequest) -> _TrainerFactory:
    """Validate all input without writing output, and return a factory for the trainer."""
    if (name := request.network.lower()) == ObstacleTask.name:
        return _prepare_obstacle_trainer(request)
    is_builtin_graph = name in _GRAPH_STEPS and name not in list_plugins("networks")
    if is_builtin_graph or split_policy_name(request.policy)[1]:
        return _prepare_graph_trainer(request, name)
    if request.environment:
        raise SightflockError(f"--world needs --network {', '.join(_GRAPH_STEPS)}: give one")
    if not (request.scenes or request.datasets):
        raise SightflockError("no training data: give --place with panoramas, --dataset, or both")
    start = load_policy_file(request.policy) if request.policy else None
    model = find_model_config(request.network or (start.info.network if start else "sight"))
    if start and start.info.network != model.name:
        raise SightflockError(f"{request.policy} is not a {model.name} network: remove --network")
    model = make_quick_config(model) if request.quick else model
    scenes = _load_scenes(request, request.scenes, randomize=not model.regression)
    if request.validation_scenes and not scenes:
        raise SightflockError("--validation-place needs simulated flights: give --place as well")
    val_scenes = _load_scenes(request, request.validation_scenes, randomize=not model.regression)
    shards, val_shards = split_shards(deduplicate_shards(map(find_shards, request.datasets)))
    if not (val_shards or scenes):
        raise SightflockError("--dataset is too short to split for validation: record 10 s or more")
    for shard in tqdm(shards + val_shards, "checking", unit="shard", delay=2):
        shard.read_samples()
    config = _make_train_config(request, _VISION_STEPS)
    sources = DataSources(scenes, shards, val_shards, start, val_scenes)
    return partial(DaggerTrainer, partial(VisionTask, model, config, sources), config)


def _load_saved_request(directory: Path) -> TrainRequest:
    if not (path := directory / _COMMAND_FILENAME).is_file():
        raise SightflockError(f"{path} does not exist: give --resume a training run's directory")
    command = read_yaml(path)
    if (cwd := command.get("folder")) != str(Path.cwd()):
        raise SightflockError(f"the run's paths are relative to {cwd}: resume from that directory")
    if not isinstance(request := parse_arguments(command.get("arguments", [])), TrainRequest):
        raise SightflockError(f"{path} stores no train command: start a new run")
    return request


def run(request: TrainRequest) -> None:
    if directory := request.resume:
        if sum(token.startswith("--") for token in request.argv) > 1:
            raise SightflockError("a run resumes with its saved options: give --resume alone")
        factory = _prepare_trainer(_load_saved_request(directory))
    else:
        factory = _prepare_trainer(request)
        directory = create_output_directory(request.output_directory, "train")
        command = {"folder": str(Path.cwd()), "arguments": request.argv}
        text = json.dumps(command, ensure_ascii=False)
        write_atomically(directory / _COMMAND_FILENAME, text.encode())
    print(f"curves: {directory.absolute() / REPORT_NAME}", flush=True)
    tune_allocator()
    trainer = factory(directory)
    try:
        for _ in trainer.run_rounds():
            page = render_training_page(trainer.name, trainer.history)
            write_atomically(directory / REPORT_NAME, page)
    except KeyboardInterrupt:
        print(f"\nto resume, run sightflock train --resume {directory}", file=sys.stderr, end="")
        raise
    last = trainer.history[-1]
    best_round = f"round {last['best_round']}" if last["best_round"] else "no round beat the start"
    label, unit = VALIDATION_METRICS[metric := get_metric_name(last)]
    value = f"{last[f'best_{metric}']:.3f} {unit}".strip()
    print(f"{label} on held-out flights: {value} ({best_round})")
    if (start := last.get(f"start_{metric}")) is not None:
        print(f"the initial policy, on the same flights: {start:.3f} {unit}".strip())
    print(f"policy: {trainer.path.absolute()}")
