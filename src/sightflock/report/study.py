"""Write the vision study's `results.csv`, and its report with the paper's Figures 4 to 7."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sightflock.evaluation.flight_metrics import COLLISION_M, SPLIT_M, compute_spacing
from sightflock.evaluation.studies import EXPERIMENTS, PolicyResult
from sightflock.report import figures
from sightflock.report.charts import create_map_plot
from sightflock.report.figures import LineChart, ReportSection, TrajectoryChart, plot_curves
from sightflock.report.results import REPORT_NAME
from sightflock.report.tables import write_table
from sightflock.utils.files import write_atomically

_HEADINGS = ["Policy", "Scene", "Runs", "Collided", "Split", "Closest (m)", "Progress (m)"]
_HEADINGS += ["Height error (m)", "Velocity error (m/s)"]
_CSV_METRICS = ("collided", "split", "progress_m", "height_error_m", "closest_m", "farthest_m")
_NOTE = (
    "Tables cover all runs, and plots show the first. Paths start at the rings. With a leader, "
    "progress is the distance it flies with the follower in range. Velocity error is the mean "
    "distance from the velocity of the control law that the policy was trained to imitate."
)


def _summarize_runs(result: PolicyResult) -> list[object]:
    runs, error_m_s = result.run_metrics, np.mean(result.velocity_errors_m_s)
    counts = len(runs), sum(run.collided for run in runs), sum(run.split for run in runs)
    means = np.mean([(run.progress_m, run.height_error_m) for run in runs], axis=0)
    values = min(run.closest_m or np.inf for run in runs), *means, error_m_s
    scene_count = len({run.place for run in runs})
    scene = f"{scene_count} scenes" if scene_count > 1 else runs[0].place
    return [result.config.policy.name, scene, *counts, *(f"{value:.2f}" for value in values)]


def _plot_experiment(results: Sequence[PolicyResult]) -> list[LineChart | TrajectoryChart]:
    flights = {result.config.policy.name: result.first_flight for result in results}
    first, settings = results[0].first_flight, results[0].config.settings
    axes, time_s = create_map_plot(list(flights.values())), first.time_s
    charts: list[LineChart | TrajectoryChart] = [
        TrajectoryChart(name, axes, flights[name], index) for index, name in enumerate(flights)
    ]
    spacings = {name: compute_spacing(flights[name].position_enu_m, settings) for name in flights}
    labels, scale = ("time (s)", "distance (m)"), settings.airframe.scale
    closest_m = {name: spacing.closest_m for name, spacing in spacings.items()}
    charts.append(plot_curves("Closest pair", labels, time_s, closest_m, COLLISION_M * scale))
    if leader := results[0].config.scenario.leader:
        axis, label = (1, "y, north (m)") if leader.path == "shuttle" else (2, "height (m)")
        series = {name: flight.position_enu_m[:, 1, axis] for name, flight in flights.items()}
        series["the leader"] = first.position_enu_m[:, 0, axis]
        return [*charts, plot_curves("The follower", ("time (s)", label), time_s, series)]
    farthest_m = {name: spacing.farthest_m for name, spacing in spacings.items()}
    return [*charts, plot_curves("Farthest pair", labels, time_s, farthest_m, SPLIT_M * scale)]


def write_study(directory: Path, results: Mapping[str, list[PolicyResult]]) -> list[ReportSection]:
    """Write the files for `results`, which lists one result per policy for each experiment."""
    rows, sections = [], []
    for experiment, group in results.items():
        table: list[Sequence[object]] = [_HEADINGS, *map(_summarize_runs, group)]
        sections.append(ReportSection(EXPERIMENTS[experiment], "", table, _plot_experiment(group)))
        for result in group:
            for run, error_m_s in zip(result.run_metrics, result.velocity_errors_m_s, strict=True):
                row = {"scenario": experiment, "policy": str(result.config.policy)}
                row |= {name: getattr(run, name) for name in ("seed", "place", *_CSV_METRICS)}
                rows.append(row | {"velocity_error_m_s": error_m_s})
    write_table(directory / "results.csv", rows)
    page = figures.render_figures("Vision study", [_NOTE], sections)
    write_atomically(directory / REPORT_NAME, page)
    return sections
