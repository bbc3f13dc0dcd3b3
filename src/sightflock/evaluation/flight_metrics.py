"""Per-run flight metrics, and the pass criteria of an experiment."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from sightflock.geometry.rotations import norm
from sightflock.settings import AIRFRAME_RADIUS_M, Settings
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.neighbor_search import compute_pair_distances
from sightflock.sim.scenario.fault_injection import InjectedFault
from sightflock.sim.scenario.forest import compute_clearance_m
from sightflock.utils.arrays import Floats, Mask

COLLISION_M = 1.0
SPLIT_M = 7.0
ARRIVAL_M = 3.0  # Transit ends when the flock's centroid first comes this close to the goal.
FOLLOW_RANGE_M = 4.0  # A leader's travel counts as progress while a follower is this close.

MIN_PROGRESS_FRACTION = 0.8
PROGRESS_TOLERANCE_M = 0.5  # Lets a flight pass in which the expert barely moves either.
HEIGHT_TOLERANCE_M = 1.0

_PAIRS_PER_CHUNK = 2**20


@dataclass(frozen=True)
class Spacing:
    """One value per sample. The distances are NaN for a single drone."""

    closest_m: Floats
    farthest_m: Floats
    connected: Mask


@dataclass(frozen=True)
class RunMetrics:  # The field names are keys of `summary.json`.
    seed: int
    place: str | None
    collided: bool
    split: bool
    progress_m: float
    height_error_m: float
    # None for a single drone, or for a flight segment that did not occur.
    closest_m: float | None
    closest_in_transit_m: float | None
    closest_at_arrival_m: float | None
    farthest_m: float | None
    gave_up: tuple[str, ...] = ()
    casualties: tuple[InjectedFault, ...] = ()
    trunk_gap_m: float | None = None  # The minimum propeller clearance; None without a forest.
    through: bool | None = None  # Whether all drones ended east of the forest, if there is one.


@dataclass(frozen=True)
class EvaluationResult:
    """The aggregate of all runs. Progress and height error are means."""

    runs: int
    collisions: int
    splits: int
    crossings: int | None  # Runs in which every drone crossed a forest without a collision.
    progress_m: float
    expert_progress_m: float
    height_error_m: float
    closest_m: float | None
    failures: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass(frozen=True)
class ExperimentResult:
    evaluation: EvaluationResult
    run_metrics: Sequence[RunMetrics]
    worst_flight: FlightLog
    expert_flight: FlightLog  # On the seed of `worst_flight`.


def compute_spacing(
    position_enu_m: Floats, settings: Settings, health_masks: tuple[Mask, Mask] | None = None
) -> Spacing:
    """Measure (samples, drones, 3) positions. Failed drones count only in collisions."""
    masks = health_masks or (np.ones(position_enu_m.shape[:2], bool),) * 2
    position_m = np.ascontiguousarray(position_enu_m, float)
    closest_m, farthest_m, max_edge_m = compute_pair_distances(position_m, *masks)
    return Spacing(closest_m, farthest_m, ~(max_edge_m >= SPLIT_M * settings.airframe.scale))


def compute_flight_spacing(flight: FlightLog, settings: Settings) -> Spacing:
    return compute_spacing(flight.position_enu_m, settings, flight.health_masks)


def _find_extremum(distance_m: Floats, reducer: np.ufunc = np.fmin) -> float | None:
    return None if np.isnan(distance_m).all() else float(reducer.reduce(distance_m))


def compute_progress(flight: FlightLog, scale: float) -> tuple[float, float, Mask]:
    """Return progress, height error and the post-arrival mask, over drones that never fail."""
    position_m = flight.position_enu_m[:, flight.health_masks[0][-1]]
    if flight.goal_enu_m is None:
        to_leader_m = position_m[:, :1] - position_m[:, 1:]
        followed = norm(to_leader_m).min(axis=(1, 2)) < FOLLOW_RANGE_M * scale
        distance_m = norm(np.diff(position_m[:, 0], axis=0))[:, 0] @ followed[1:]
        height_m = abs(to_leader_m[..., 2].mean(axis=1)).mean()
        return float(distance_m), float(height_m), np.zeros(len(position_m), bool)
    goal_m = flight.goal_enu_m + flight.schedule.get_offset_enu_m(flight.time_s)
    center_m = position_m.mean(axis=1)
    remaining_m = norm(goal_m - center_m)[:, 0]
    distance_m = (remaining_m[:-1] - norm(goal_m[:-1] - center_m[1:])[:, 0]).sum()
    arrived = np.logical_or.accumulate(remaining_m < ARRIVAL_M * scale)
    # Use the previous sample's goal, since a waypoint may switch at the last sample.
    height_m = abs(goal_m[max(len(goal_m) - 2, 0), 2] - center_m[-1, 2])
    return float(distance_m), float(height_m), arrived


def _compute_forest_metrics(flight: FlightLog, scale: float) -> tuple[float | None, bool | None]:
    """Return `RunMetrics.trunk_gap_m` and `RunMetrics.through`."""
    trunks, (healthy, _) = flight.trunks, flight.health_masks
    if not len(trunks):
        return None, None
    path_m = flight.position_enu_m[healthy]
    if flight.armed_position_enu_m is not None:
        path_m = np.vstack([path_m, *flight.armed_position_enu_m[:, healthy[-1]]])
    chunks_m = np.array_split(path_m, -(-len(path_m) * len(trunks) // _PAIRS_PER_CHUNK))
    clearance_m = min(float(compute_clearance_m(chunk_m, trunks).min()) for chunk_m in chunks_m)
    crossed = flight.position_enu_m[-1, healthy[-1], 0].min() > trunks[:, 0].max()
    return clearance_m - AIRFRAME_RADIUS_M * scale, bool(crossed)


def compute_run_metrics(flight: FlightLog, settings: Settings) -> RunMetrics:
    """Score one run. Collisions and splits count from arming to disarming, if that was logged."""
    scale = settings.airframe.scale
    flocking, (healthy, present) = compute_flight_spacing(flight, settings), flight.health_masks
    segments = [flocking]
    if (armed_m := flight.armed_position_enu_m) is not None:
        taking_off = np.arange(len(armed_m))[:, None] < flight.take_off_samples
        health_masks = taking_off | healthy[-1], taking_off | present[-1]
        segments.append(compute_spacing(armed_m, settings, health_masks))
    combined = Spacing(*map(np.concatenate, zip(*map(astuple, segments), strict=True)))
    progress_m, height_error_m, arrived = compute_progress(flight, scale)
    closest_m = _find_extremum(combined.closest_m)
    grounded = bool((flight.position_enu_m[healthy, 2] <= 0).any())
    trunk_gap_m, crossed = _compute_forest_metrics(flight, scale)
    contact = grounded or (trunk_gap_m is not None and trunk_gap_m <= 0)
    return RunMetrics(
        seed=flight.seed,
        place=flight.scene,
        collided=contact or (closest_m is not None and closest_m < COLLISION_M * scale),
        split=not combined.connected.all(),
        progress_m=progress_m,
        height_error_m=height_error_m,
        closest_m=closest_m,
        closest_in_transit_m=_find_extremum(flocking.closest_m[~arrived]),
        closest_at_arrival_m=_find_extremum(flocking.closest_m[arrived]),
        farthest_m=_find_extremum(combined.farthest_m, np.fmax),
        gave_up=flight.abort_reasons,
        casualties=flight.faults,
        trunk_gap_m=trunk_gap_m,
        through=crossed,
    )


def evaluate_runs(metrics: Sequence[RunMetrics], expert: Sequence[RunMetrics]) -> EvaluationResult:
    """Apply the pass criteria. Hovering never collides, so `expert` sets progress and height."""
    run_count, failures = len(metrics), []
    collisions, splits = sum(m.collided for m in metrics), sum(m.split for m in metrics)
    progress_m, height_m = np.mean([(m.progress_m, m.height_error_m) for m in metrics], axis=0)
    expert_m, expert_height_m = np.mean([(m.progress_m, m.height_error_m) for m in expert], axis=0)
    crossed = [m.through and not m.collided for m in metrics if m.through is not None]
    for count, subject, verb in (collisions, "the run", "collided"), (splits, "the flock", "split"):
        if count:
            subject = f"{count} of {run_count} runs" if run_count > 1 else subject
            failures.append(f"{subject} {verb}")
    uncrossed = sum(m.through is False for m in metrics)
    if uncrossed > sum(m.through is False for m in expert):
        failures.append(f"{uncrossed} of {run_count} runs left a drone in the forest")
    failures += [reason for run in metrics for reason in run.gave_up][:3]
    if progress_m < min(MIN_PROGRESS_FRACTION * expert_m, expert_m - PROGRESS_TOLERANCE_M):
        failures.append(f"progress was {progress_m:.1f} m, the expert's {expert_m:.1f} m")
    if height_m > expert_height_m + HEIGHT_TOLERANCE_M:
        failures.append(f"height error was {height_m:.1f} m, the expert's {expert_height_m:.1f} m")
    return EvaluationResult(
        runs=run_count,
        collisions=collisions,
        splits=splits,
        crossings=sum(crossed) if crossed else None,
        progress_m=float(progress_m),
        expert_progress_m=float(expert_m),
        height_error_m=float(height_m),
        closest_m=min((m.closest_m for m in metrics if m.closest_m is not None), default=None),
        failures=tuple(failures),
    )


def compute_severity(run: RunMetrics) -> tuple[bool, bool, bool, float]:
    """Return a sort key that is largest for the worst run."""
    is_incomplete = bool(run.gave_up) or run.through is False
    return run.collided, run.split, is_incomplete, -(run.closest_m or 0.0)
