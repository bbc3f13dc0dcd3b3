"""Write the robustness study's tables, with confidence intervals, and its trajectory figures."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np

from sightflock.evaluation.cohesion_metrics import CohesionMetrics
from sightflock.evaluation.studies import ConditionResult, RobustnessResults, RobustnessStudy
from sightflock.report.charts import create_map_plot
from sightflock.report.figures import ReportSection, TrajectoryChart, plot_curves, render_figures
from sightflock.report.results import REPORT_NAME
from sightflock.report.tables import write_table
from sightflock.utils.arrays import Floats
from sightflock.utils.files import write_atomically

_TABLE_NUMBERS = {"sequential": "4.1", "one-time": "4.2"}  # In the thesis.
_COUNT_METRICS = ("collided", "split", "ended_apart")
_BOOTSTRAP_SAMPLES = 2000
_CELL_FORMATS = {
    "Cohesion (m)": "{cohesion:.2f} [{cohesion_low:.2f}, {cohesion_high:.2f}]",
    "Ratio": "{ratio:.1%} [{ratio_low:.0%}, {ratio_high:.0%}]",
    **{name.capitalize().replace("_", " "): f"{{{name}}}" for name in _COUNT_METRICS},
    "Too close": "{too_close:.1%}",
    "Closest (m)": "{closest_m:.3f}",
    "Disagreement (m/s)": "{disagreement_m_s:.3f}",
    "Progress (m)": "{progress_m:.1f}",
    "Cost": "{cost:.1f}",
}
_NOTE = (
    "Cohesion is the healthy drones' mean distance from their centroid, so lower is tighter. The "
    "ratio is centralized's cohesion over the controller's. Brackets are 95% intervals. Cohesion "
    "alone rewards collisions: read it with the fraction of time that a pair was too close. "
    "Disagreement is the velocities' standard deviation; cost is its square, summed over the steps."
)
_Row = dict[str, object]


def _bootstrap_mean(name: str, values: Floats, divisor: Floats) -> _Row:
    """Return the ratio of two means over the same seeds, with its 95% bootstrap interval."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(values), size=len(values)) for _ in range(_BOOTSTRAP_SAMPLES))
    low, high = np.percentile([values[i].sum() / divisor[i].sum() for i in draws], [2.5, 97.5])
    return {name: values.sum() / divisor.sum(), f"{name}_low": low, f"{name}_high": high}


def _summarize_runs(runs: Sequence[CohesionMetrics], centralized: ConditionResult | None) -> _Row:
    cohesion_m = np.array([run.cohesion for run in runs])
    row = {"episodes": len(runs), **_bootstrap_mean("cohesion", cohesion_m, np.ones(len(runs)))}
    if centralized:
        baseline_m = np.array([run.cohesion for run in centralized.metrics])
        row |= _bootstrap_mean("ratio", baseline_m, cohesion_m)
    for name in (field.name for field in fields(CohesionMetrics)[1:]):
        values = np.array([getattr(run, name) for run in runs], float)
        row[name] = int(values.sum()) if name in _COUNT_METRICS else values.mean()
    return row


def _build_section(study: RobustnessStudy, pattern: str, rows: Sequence[_Row]) -> ReportSection:
    rows = [row for row in rows if row["pattern"] == pattern]
    formats = {"Controller": "{controller}", "Failures": "{failures}", **_CELL_FORMATS}
    del formats["Cost" if study.environment == "quadrotor" else "Progress (m)"]
    if "ratio" not in rows[0]:
        del formats["Ratio"]
    table = [list(formats), *([cell.format(**row) for cell in formats.values()] for row in rows)]
    if len(study.conditions[pattern]) == 1:
        return ReportSection("Results", "", table)
    values = np.array([(row["failures"], row["cohesion"]) for row in rows], float)
    counts, cohesion_m = values.reshape(-1, len(study.policies), 2).T
    series = dict(zip(study.policies, cohesion_m, strict=True))
    chart = plot_curves("Level of cohesion", ("failures", "cohesion (m)"), counts[0], series)
    return ReportSection(f"Table {_TABLE_NUMBERS[pattern]}: {pattern} failures", "", table, [chart])


def _describe_study(study: RobustnessStudy) -> str:
    config, radio = study.nominal, study.nominal.settings.radio
    return (
        f"The {study.environment} environment: {config.scenario.drones} drones for "
        f"{config.scenario.duration_s:g} s, {config.run_count} episodes from seed {config.seed}. "
        f"The radio loses {radio.loss:.0%} of the messages, and adds {radio.delay_s:g} s to their "
        f"one-step latency. A message older than {radio.max_age_s:g} s is dropped."
    )


def write_robustness(
    directory: Path, study: RobustnessStudy, results: RobustnessResults
) -> list[ReportSection]:
    """Write `results.csv`, `episodes.csv` and the report; return the sections that have tables."""
    rows, episodes, sections, titles, seed = list[_Row](), [], [], {}, study.nominal.seed
    for pattern, conditions in study.conditions.items():
        for failures in conditions:
            count, kind = sum(f.drones for f in failures), " ".join(f.kind for f in failures)
            condition: _Row = {"pattern": pattern, "failures": count, "kind": kind}
            for name in study.policies:
                runs = results[name, failures].metrics
                key = {"controller": name, **condition}
                rows.append(key | _summarize_runs(runs, results.get(("centralized", failures))))
                episodes += [key | {"seed": n} | asdict(run) for n, run in enumerate(runs, seed)]
        sections.append(_build_section(study, pattern, rows))
        titles[conditions[0]] = "Paths"
        titles[conditions[-1]] = f"Paths, {pattern} failures" if conditions[-1] else "Paths"
    note = f"Seed {seed}, top view. Paths start at the rings; a failed drone's path ends in black."
    page_sections = list(sections)
    for failures, title in titles.items():
        flights = {name: results[name, failures].first_flight for name in study.policies}
        axes, count = create_map_plot(list(flights.values())), sum(f.drones for f in failures)
        charts = [
            TrajectoryChart(f"{name}, {count or 'none'} failed", axes, flight, index)
            for index, (name, flight) in enumerate(flights.items())
        ]
        page_sections.append(ReportSection(title, note, figures=charts))
    write_table(directory / "results.csv", rows)
    write_table(directory / "episodes.csv", episodes)
    page = render_figures("Robustness study", [_describe_study(study), _NOTE], page_sections)
    write_atomically(directory / REPORT_NAME, page)
    return sections
