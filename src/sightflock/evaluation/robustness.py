"""Fly the robustness study: every controller under every failure condition, on the same seeds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np

from sightflock.evaluation import studies
from sightflock.evaluation.cohesion_metrics import compute_flight_cohesion
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.experiment import fly_batch, make_batches, split_runs
from sightflock.evaluation.point_mass_metrics import compute_point_mass_metrics
from sightflock.evaluation.studies import Condition, ConditionResult, RobustnessStudy
from sightflock.flocking.environments import ENVIRONMENTS, QUADROTOR
from sightflock.policy.graph_loading import GRAPH_CONTROLLERS, find_controller, is_graph_controller
from sightflock.policy.loading import parse_policy
from sightflock.requests import StudyRequest
from sightflock.settings import load_settings
from sightflock.sim.batch.point_mass import Episode, PointMassConfig, simulate_point_masses
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.scenario.definition import load_scenario, sample_scenario_faults
from sightflock.sim.scenario.fault_injection import FAILURE_PATTERNS, Failure, parse_failure
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.progress import create_progress_bar
from sightflock.utils.workers import map_parallel

_MAX_FAILURES, _MAX_POINT_MASS_S = 4, 100
_BATCH_STATES = 1_000_000
_Job = tuple[str, Condition, range]


def make_robustness_study(request: StudyRequest) -> RobustnessStudy:
    """Return a validated study. A bare controller reads true states, as in the thesis."""
    env = ENVIRONMENTS[env_name := request.environment or "thesis"]
    failures = tuple(map(parse_failure, request.failures))
    drones = env.drone_count if request.drone_count is None else request.drone_count
    duration_s = env.duration_s if request.duration_s is None else request.duration_s
    scenario = load_scenario("migrate", drones, duration_s, failures)
    if drones - len(sample_scenario_faults(scenario, request.seed)) < 2:
        raise SightflockError("a study needs two healthy drones: change --drones or --fail")
    if env is not QUADROTOR and duration_s > _MAX_POINT_MASS_S:
        raise SightflockError(f"point masses fly {_MAX_POINT_MASS_S} s at most: lower --duration")
    is_sequential = any(failure.when == "sequential" for failure in failures)
    conditions = {"sequential" if is_sequential else "one-time": [failures]}
    if not (failures or env.is_relative):  # The thesis's conditions: 0 to 4 lost drones.
        counts, conditions = range(1, min(_MAX_FAILURES, drones - 2) + 1), {}
        for when in FAILURE_PATTERNS:
            losses = (Failure.model_validate({"drones": count, "when": when}) for count in counts)
            conditions[when] = [(), *((loss,) for loss in losses)]
    policies = {}
    for name in request.policies or GRAPH_CONTROLLERS:
        name = name.lower() if name.lower() in GRAPH_CONTROLLERS else name
        if not (is_bare := is_graph_controller(name)) and env is not QUADROTOR:
            hint = "a trained file; other policies need --world quadrotor"
            raise UnknownNameError("controller", name, GRAPH_CONTROLLERS, hint)
        policies[name] = parse_policy(f"expert+{name}" if is_bare else name, env)
    settings = load_settings(request.config, request.overrides)
    scenes = tuple(find_scenes(request.default_scene if request.scene is None else request.scene))
    runs = request.seed, request.run_count or (20 if env.is_relative else 50), request.cluster
    nominal = ExperimentConfig("migrate", scenario, settings, parse_policy("expert"), scenes, *runs)
    study = RobustnessStudy(env_name, policies, conditions, nominal)
    for name in policies if env is QUADROTOR else ():
        study.make_config(name, failures).validate_inputs()
    return study


def _iterate_jobs(study: RobustnessStudy) -> Iterator[_Job]:
    env, scenario = ENVIRONMENTS[study.environment], study.nominal.scenario
    size = max(1, round(_BATCH_STATES * env.step_s / scenario.duration_s / scenario.drones))
    batches = make_batches(study.nominal.run_count, size)
    conditions = dict.fromkeys(chain(*study.conditions.values()))
    for controller, failures in product(study.policies, conditions):
        if env is QUADROTOR:
            batches = split_runs(study.make_config(controller, failures))
        yield from ((controller, failures, runs) for runs in batches)


def _run_job(study: RobustnessStudy, job: _Job) -> ConditionResult:
    (controller, failures, runs), env = job, ENVIRONMENTS[study.environment]
    settings, scenario = study.nominal.settings, study.nominal.scenario
    if env is QUADROTOR:
        logs = fly_batch(study.make_config(controller, failures), runs)
        return ConditionResult([compute_flight_cohesion(log, settings) for log in logs], logs[0])
    episodes = [Episode(study.nominal.seed + run, failures) for run in runs]
    config = PointMassConfig.from_episodes(
        env, episodes, settings.radio, scenario.drones, scenario.duration_s
    )
    states = list(simulate_point_masses(find_controller(controller, env)(), config))
    path_m = np.array([config.position_m[0], *(position_m[0] for position_m, _ in states)])
    first = FlightLog(config.seeds[0], None, path_m, np.empty(0), faults=config.faults[0])
    return ConditionResult(compute_point_mass_metrics(config, states), first)


def fly_robustness_study(
    study: RobustnessStudy, cache_directory: Path
) -> studies.RobustnessResults:
    study = replace(study, nominal=replace(study.nominal, cache_directory=cache_directory))
    jobs, results = list(_iterate_jobs(study)), studies.RobustnessResults()
    with create_progress_bar("flying", len(jobs)) as progress:
        batches = map_parallel(partial(_run_job, study), jobs, study.nominal.cluster)
        for job, batch in zip(jobs, batches, strict=True):
            results.setdefault(job[:2], replace(batch, metrics=[])).metrics.extend(batch.metrics)
            progress.update()
    return results
