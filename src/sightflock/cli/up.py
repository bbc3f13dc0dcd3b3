"""`sightflock up`."""

import sys
from functools import partial

from sightflock.requests import UpRequest
from sightflock.ros.launch.dds_config import open_sim_network
from sightflock.ros.launch.sitl_runner import SitlRunner
from sightflock.ros.launch.supervisor import run_session
from sightflock.sim.flight_log import FlightLog, load_flight, save_flight
from sightflock.utils.resuming import load_or_compute, open_run_directory


def run(request: UpRequest) -> None:
    def fly_run(run: int) -> FlightLog:
        session = runner.create_session(directory, run, environment)
        count, domain = len(session.processes), environment["ROS_DOMAIN_ID"]
        print(f"run {run}: {count} processes in ROS domain {domain}", file=sys.stderr)
        run_session(session)
        return runner.collect_log(run, session)

    def load_or_fly_run(run: int) -> FlightLog:
        path = output.cache_directory / str(run)
        return load_or_compute(path, partial(fly_run, run), save_flight, load_flight)

    with open_sim_network() as environment:
        runner = SitlRunner.from_request(request, dataset=request.expert)
        label, files = runner.config.scenario_name, runner.config.input_files
        with open_run_directory(request.output_directory, label, runner, files) as output:
            directory = output.path.absolute()
            flights = map(load_or_fly_run, range(request.run_count))
            runner.write_results(directory, flights, html=not request.no_report)
    if request.expert:
        print(f"dataset: {directory / 'dataset'}")
    if request.bag:
        print(f"bags: {directory / 'bags'}")
