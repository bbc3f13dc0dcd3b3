"""Plot geometry. Positions are percentages of the plot area, so it scales while text does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sightflock.sim.flight_log import FlightLog
from sightflock.sim.scenario.forest import CENTER_XY, RADIUS
from sightflock.utils.arrays import Floats, Ints, Mask, make_empty_points

_MAX_TICKS = 7
_MAP_ASPECTS = (1.2, 2.4)  # Minimum and maximum width / height.
_MAP_MARGIN_M = 1.0
_MAX_PATH_POINTS = 30_000
_TIME_BUCKETS = 600  # About one per pixel.


@dataclass(frozen=True)
class Axis:
    """`start` is at the left or at the top."""

    label: str
    start: float
    end: float

    def to_percent(self, value: Floats | float) -> Floats:
        return np.asarray((value - self.start) * (100 / (self.end - self.start)))

    def compute_ticks(self) -> list[float]:
        """Return tick values with a step of 1, 2 or 5 times a power of ten."""
        low, high = sorted((self.start, self.end))
        min_step = (high - low) / _MAX_TICKS
        decade = 10.0 ** math.floor(math.log10(min_step))
        step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= min_step)
        first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
        return [index * step for index in range(first, last + 1)]


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis

    @property
    def aspect(self) -> float:
        """The width / height ratio at which both axes have the same scale."""
        return abs((self.x.end - self.x.start) / (self.y.end - self.y.start))

    def project_points(self, points: Floats) -> Floats:
        """Convert (..., 2 or more) data coordinates to (..., 2) percentages."""
        x, y = self.x.to_percent(points[..., 0]), self.y.to_percent(points[..., 1])
        return np.stack([x, y], -1).astype(np.float64).round(2)

    def draw_line(self, points: Floats) -> str:
        """Return the SVG path data of a polyline."""
        return "M" + " ".join(f"{x},{y}" for x, y in self.project_points(points).tolist())

    def draw_trajectories(self, flight: FlightLog) -> str:
        """Return the SVG path data of all drones' trajectories."""
        ticks, drones = flight.position_enu_m.shape[:2]
        indices = np.linspace(0, ticks - 1, min(ticks, _MAX_PATH_POINTS // drones)).round()
        trajectories_m = flight.position_enu_m[indices.astype(int)].swapaxes(0, 1)
        return "".join(map(self.draw_line, trajectories_m))

    def project_goals(self, flight: FlightLog) -> Floats:
        return self.project_points(_list_goals_m(flight))

    def draw_trunks(self, flight: FlightLog) -> str:
        """Return the SVG path data of the trunks inside the plot, to scale."""
        centers = self.project_points(flight.trunks)
        corners = self.project_points(flight.trunks[:, CENTER_XY] + flight.trunks[:, RADIUS, None])
        radii = np.abs(corners - centers)
        rows = np.hstack([centers, radii])[((centers > 0) & (centers < 100)).all(axis=1)]
        return "".join(
            f"M{x - a:.2f},{y}a{a},{b} 0 1 0 {2 * a},0a{a},{b} 0 1 0 {-2 * a},0"
            for x, y, a, b in rows.round(2).tolist()
        )

    def draw_curve(self, time_s: Floats, values: Floats) -> str:
        """Return the SVG path data of a curve, downsampled with its extrema preserved."""
        indices = _find_extrema(values)
        return self.draw_line(np.column_stack([time_s[indices], values[indices]]))

    def draw_intervals(self, time_s: Floats, active: Mask) -> str:
        """Return SVG rectangles that cover all `active` samples, including isolated ones."""
        first = np.arange(0, len(active), math.ceil(len(active) / _TIME_BUCKETS))
        edges = self.x.to_percent(np.append(time_s[first], time_s[-1])).round(2)
        changes = np.diff(np.logical_or.reduceat(active, first), prepend=False, append=False)
        intervals = edges[changes].reshape(-1, 2)
        return "".join(f"M{left},0H{right}V100H{left}z" for left, right in intervals)


def _find_extrema(values: Floats) -> Ints:
    """Return the indices of both endpoints and of each time bucket's minimum and maximum."""
    size = math.ceil(len(values) / _TIME_BUCKETS)
    buckets = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    first = np.arange(0, len(values), size)
    indices = first + buckets.argmin(axis=1), first + buckets.argmax(axis=1), [0, len(values) - 1]
    return np.unique(np.concatenate(indices))


def _list_goals_m(flight: FlightLog) -> Floats:
    """Return the goals that were active at any time during the flight."""
    if flight.goal_enu_m is None:
        return make_empty_points()
    return flight.goal_enu_m + np.unique(flight.schedule.get_offset_enu_m(flight.time_s), axis=0)


def create_map_plot(flights: Sequence[FlightLog]) -> Plot:
    """Return a top view that contains all flights and their goals."""
    points_m = [flight.position_enu_m.min(axis=(0, 1)) for flight in flights]
    points_m += [flight.position_enu_m.max(axis=(0, 1)) for flight in flights]
    points_m += [goal_m for flight in flights for goal_m in _list_goals_m(flight)]
    low_m, high_m = np.min(points_m, axis=0)[:2], np.max(points_m, axis=0)[:2]
    east_m, north_m = (low_m + high_m) / 2
    half_width_m, half_height_m = 0.53 * (high_m - low_m) + _MAP_MARGIN_M
    half_width_m = max(half_width_m, half_height_m * _MAP_ASPECTS[0])
    half_height_m = max(half_height_m, half_width_m / _MAP_ASPECTS[1])
    return Plot(
        Axis("x, east (m)", east_m - half_width_m, east_m + half_width_m),
        Axis("y, north (m)", north_m + half_height_m, north_m - half_height_m),
    )


def create_distance_plot(time_s: Floats, distances_m: Sequence[Floats], limit_m: float) -> Plot:
    """Return a plot from zero to 15% above the largest of `distances_m` and `limit_m`."""
    top_m = 1.15 * max(limit_m, *(float(distance_m.max()) for distance_m in distances_m))
    return Plot(Axis("time (s)", 0.0, float(time_s[-1])), Axis("distance (m)", top_m, 0.0))
