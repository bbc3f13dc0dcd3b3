"""A page of tables and plots, for studies, replays and training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sightflock.report.charts import Axis, Plot
from sightflock.report.page import render_page
from sightflock.sim.flight_log import FlightLog
from sightflock.utils.arrays import Floats


@dataclass(frozen=True)
class LineChart:
    title: str
    plot: Plot
    paths: Mapping[str, str]  # SVG path data, by legend label.
    limit: float | None = None


@dataclass(frozen=True)
class TrajectoryChart:
    title: str
    plot: Plot
    flight: FlightLog
    series: int


@dataclass(frozen=True)
class ReportSection:
    title: str
    note: str = ""
    table: Sequence[Sequence[object]] = ()  # The first row is the header.
    figures: Sequence[LineChart | TrajectoryChart] = ()


def plot_curves(
    title: str,
    labels: tuple[str, str],
    x: Floats,
    series: Mapping[str, Floats],
    limit: float | None = None,
) -> LineChart:
    """Return a line chart of `series` over `x`. NaN values leave gaps."""
    values = np.concatenate([*series.values(), [] if limit is None else [limit]])
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.08 * (high - low) or 0.5
    x_axis = Axis(labels[0], float(x.min()), float(x.max() + (np.ptp(x) == 0)))
    plot = Plot(x_axis, Axis(labels[1], float(high + margin), float(low - margin)))
    paths = {}
    for name, y in series.items():
        edges = np.flatnonzero(np.diff(np.isfinite(y), prepend=False, append=False))
        parts = (slice(*ends) for ends in edges.reshape(-1, 2))
        paths[name] = "".join(plot.draw_curve(x[part], y[part]) for part in parts)
    return LineChart(title, plot, paths, limit)


def render_figures(title: str, notes: Sequence[str], sections: Sequence[ReportSection]) -> bytes:
    return render_page("figures.html.j2", title=title, notes=notes, sections=sections).encode()
