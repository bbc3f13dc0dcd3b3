"""`sightflock study`."""

from dataclasses import replace
from pathlib import Path

from sightflock.evaluation.config import make_experiment
from sightflock.evaluation.envelope import fly_envelope_study, make_sweep_configs
from sightflock.evaluation.robustness import fly_robustness_study, make_robustness_study
from sightflock.evaluation.studies import EXPERIMENTS, SWEEPS
from sightflock.evaluation.vision_study import fly_vision_study
from sightflock.perception.onnx_model import BUNDLED_POLICIES
from sightflock.report.envelope import write_envelope
from sightflock.report.figures import ReportSection
from sightflock.report.results import REPORT_NAME
from sightflock.report.robustness import write_robustness
from sightflock.report.study import write_study
from sightflock.report.tables import format_table
from sightflock.requests import StudyRequest
from sightflock.utils.errors import SightflockError, UnknownNameError
from sightflock.utils.resuming import open_run_directory

_DEFAULT_RUN_COUNT = 3


def _run_vision_study(request: StudyRequest) -> tuple[Path, list[ReportSection]]:
    request.reject_options("'study vision'", "--world", "--drones", "--fail", "--sweep")
    request, configs = replace(request, run_count=request.run_count or _DEFAULT_RUN_COUNT), {}
    policies = dict.fromkeys(request.policies or ["reynolds", "expert", *BUNDLED_POLICIES])
    for name in map(str.lower, request.scenarios or EXPERIMENTS):
        if name not in EXPERIMENTS:
            raise UnknownNameError("experiment", name, EXPERIMENTS, "omit --scenario to run all")
        configs[name] = [make_experiment(request, name, policy) for policy in policies]
    files = [file for group in configs.values() for config in group for file in config.input_files]
    with open_run_directory(request.output_directory, "study", configs, files) as output:
        for results in fly_vision_study(configs, output.cache_directory):
            sections = write_study(output.path, results)
    return output.path, sections


def _run_envelope_study(request: StudyRequest) -> tuple[Path, list[ReportSection]]:
    request.reject_options("'study envelope'", "--world", "--scenario", "--fail")
    if len(policies := request.policies or ("sight",)) > 1:
        raise SightflockError("'study envelope' takes one policy: give --policy once")
    request = replace(request, run_count=request.run_count or _DEFAULT_RUN_COUNT)
    nominal = make_experiment(request, "migrate", policies[0])
    names = [name for name in request.sweeps or SWEEPS if name != "range"]
    sweeps, files = {name: make_sweep_configs(name, nominal) for name in names}, nominal.input_files
    with open_run_directory(request.output_directory, "study", (nominal, sweeps), files) as output:
        for results in fly_envelope_study(nominal, sweeps, output.cache_directory):
            sections = write_envelope(output.path, nominal, results)
    return output.path, sections


def _run_robustness_study(request: StudyRequest) -> tuple[Path, list[ReportSection]]:
    request.reject_options("'study robustness'", "--scenario", "--sweep")
    study = make_robustness_study(request)
    files = [file for name in study.policies for file in study.make_config(name, ()).input_files]
    with open_run_directory(request.output_directory, "study", study, files) as output:
        results = fly_robustness_study(study, output.cache_directory)
        return output.path, write_robustness(output.path, study, results)


def run(request: StudyRequest) -> None:
    studies = {"vision": _run_vision_study, "envelope": _run_envelope_study}
    directory, sections = studies.get(request.study, _run_robustness_study)(request)
    for section in sections:
        print(section.title, format_table(section.table), sep="\n")
    print(f"report: {directory.absolute() / REPORT_NAME}")
