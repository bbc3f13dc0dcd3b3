"""The flight report: one self-contained HTML page that makes no network requests."""

import heapq
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from sightflock.evaluation import flight_metrics
from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.flight_metrics import EvaluationResult, RunMetrics, Spacing
from sightflock.geometry.cubemap import FACES
from sightflock.report.charts import create_distance_plot, create_map_plot
from sightflock.report.playback import ARROW_S, build_playback
from sightflock.settings import REAL_DRONE_SECTIONS, Settings
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.scenario.definition import Scenario

_MAX_TABLE_ROWS = 200


def render_report(
    config: ExperimentConfig,
    result: EvaluationResult,
    metrics: Sequence[RunMetrics],
    worst: FlightLog,
    expert: FlightLog,
) -> str:
    """Render the report of the `worst` run, with the `expert` flight of the same seed."""
    scale, map_axes = config.settings.airframe.scale, create_map_plot([worst, expert])
    return render_page(
        "report.html.j2",
        config=config,
        result=result,
        closest_in_transit_m=_find_minimum(run.closest_in_transit_m for run in metrics),
        closest_at_arrival_m=_find_minimum(run.closest_at_arrival_m for run in metrics),
        trunk_gap_m=_find_minimum(run.trunk_gap_m for run in metrics),
        worst_runs=heapq.nlargest(_MAX_TABLE_ROWS, metrics, key=flight_metrics.compute_severity),
        worst=worst,
        worst_metrics=next(run for run in metrics if run.seed == worst.seed),
        worst_spacing=_compute_paired_spacing(worst, config.settings),
        expert=expert,
        expert_spacing=_compute_paired_spacing(expert, config.settings),
        collision_m=flight_metrics.COLLISION_M * scale,
        split_m=flight_metrics.SPLIT_M * scale,
        arrival_m=flight_metrics.ARRIVAL_M * scale,
        follow_range_m=flight_metrics.FOLLOW_RANGE_M * scale,
        map_axes=map_axes,
        create_distance_plot=create_distance_plot,
        playback=build_playback(worst, map_axes, config.settings),
        arrow_s=ARROW_S,
        faces=FACES,
        settings=_dump_scenario(config.scenario)
        | config.settings.model_dump(mode="json", exclude=REAL_DRONE_SECTIONS, exclude_none=True),
        is_control_law=config.policy.is_control_law,
    )


def _dump_scenario(scenario: Scenario) -> dict[str, Any]:
    values = scenario.model_dump(mode="json", exclude_none=True, exclude={"failures"})
    parts = {name: values.pop(name) for name in list(values) if isinstance(values[name], dict)}
    return {"scenario": values, **parts}


@cache
def _get_environment() -> Environment:
    loader = PackageLoader("sightflock.report", "assets")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters |= {"meters": _format_meters, "nonbreaking": _insert_nonbreaking_spaces}
    environment.filters["number"] = "{:.7g}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def render_page(template: str, **values: object) -> str:
    page = _get_environment().get_template(template).render(values)
    return page.encode(errors="replace").decode()  # A file name may be invalid Unicode.


def _compute_paired_spacing(flight: FlightLog, settings: Settings) -> Spacing:
    """Return the spacing at the ticks with at least two healthy drones."""
    distances = flight_metrics.compute_flight_spacing(flight, settings)
    mask = np.isfinite(distances.farthest_m)
    return Spacing(distances.closest_m[mask], distances.farthest_m[mask], distances.connected[mask])


def _find_minimum(distances_m: Iterable[float | None]) -> float | None:
    return min((distance_m for distance_m in distances_m if distance_m is not None), default=None)


def _format_meters(distance_m: float | None, digits: int = 2) -> str:
    if distance_m is None:
        return "\N{EN DASH}"
    rounded_m = round(distance_m, digits) + 0.0  # Adding zero drops the sign of -0.0.
    return f"{rounded_m:.{digits}f}\N{NO-BREAK SPACE}m"


def _insert_nonbreaking_spaces(text: str) -> str:
    return re.sub(r"(?<=\d) (?=m\b)", "\N{NO-BREAK SPACE}", text)
