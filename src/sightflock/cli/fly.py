"""`sightflock fly`."""

from collections.abc import Iterator
from dataclasses import replace

from sightflock.evaluation.config import ExperimentConfig, make_experiment
from sightflock.evaluation.experiment import evaluate_flights, fly_run, fly_runs
from sightflock.report.results import open_trajectory_table, report_results
from sightflock.requests import FlyRequest
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.scenario.definition import select_recorded_drone
from sightflock.utils.progress import create_progress_bar
from sightflock.utils.resuming import open_run_directory


def _iterate_flights(config: ExperimentConfig, html: bool) -> Iterator[FlightLog]:
    with create_progress_bar("flying", config.run_count * config.tick_count) as progress:
        if html and config.run_count == 1 and not config.cluster:
            drone = select_recorded_drone(config.scenario, config.seed)
            yield fly_run(config, 0, drone, on_ticks=progress.update)
        else:
            yield from fly_runs(config, progress.update)


def run(request: FlyRequest) -> None:
    config, html = make_experiment(request, request.scenario, request.policy), not request.no_report
    label, files = config.scenario_name, config.input_files
    with open_run_directory(request.output_directory, label, config, files) as output:
        flights = _iterate_flights(replace(config, cache_directory=output.cache_directory), html)
        with open_trajectory_table(output.path) as write_rows:
            result = evaluate_flights(config, flights, write_rows, record_worst=html)
        report_results(output.path, config, result, html)
