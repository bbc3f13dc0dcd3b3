"""Write the envelope study's `results.csv` and report."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sightflock.evaluation.config import ExperimentConfig
from sightflock.evaluation.detection_metrics import RANGE_EDGES_M, DetectionMetrics
from sightflock.evaluation.flight_metrics import COLLISION_M
from sightflock.evaluation.studies import SWEEPS, SweepResult
from sightflock.report.figures import ReportSection, plot_curves, render_figures
from sightflock.report.results import REPORT_NAME
from sightflock.report.tables import write_table
from sightflock.utils.files import write_atomically

_RECALL_RANGE_M = 5.0
_HEADINGS = "Passed", "Collided", "Split", "Closest (m)", "Progress (m)", "Expert (m)"
_DETECTION_HEADINGS = f"Recall in {_RECALL_RANGE_M:g} m (%)", "False positives / 100 strips"
_CSV_METRICS = ("seed", "place", "collided", "split", "closest_m", "progress_m")
_NOTE = (
    "One condition varies at a time. The policy passes if no run collides or splits, and it keeps "
    "up with the expert under that condition. A detection matches a neighbor if it lies within "
    "0.35 m of its bearing, at 0.7 to 1.4 times its range; an unmatched one is a false positive. "
    "Occluded neighbors are not counted. In a dense flock, sight tracks only the nearest 11."
)


def _format_value(value: float | None, digits: int = 1) -> str:
    return "none" if value is None or np.isnan(value) else f"{value:.{digits}f}"


def _compute_recall_percent(detection: DetectionMetrics) -> float:
    return 100 * detection.summarize_range(0, _RECALL_RANGE_M)[0]


def _build_range_section(detection: DetectionMetrics) -> ReportSection:
    bins_m = np.column_stack([RANGE_EDGES_M[:-1], RANGE_EDGES_M[1:]])[detection.visible > 0]
    percent = 100 * np.array([detection.summarize_range(*bin_m) for bin_m in bins_m]).reshape(-1, 2)
    table: list[Sequence[object]] = [("Range (m)", "Visible", "Recall (%)", "Median error (%)")]
    counts = detection.visible[detection.visible > 0]
    for (near_m, far_m), count, row in zip(bins_m, counts, percent, strict=True):
        table.append([f"{near_m:g} to {far_m:g}", count, *map(_format_value, row)])
    figures = [
        plot_curves(title, ("range (m)", "%"), bins_m.mean(axis=1), {"visible neighbors": column})
        for title, column in zip(("Recall", "Median position error"), percent.T, strict=True)
        if np.isfinite(column).any()
    ]
    return ReportSection("Range", "Under the nominal conditions.", table, figures)


def _build_sweep_section(name: str, points: Sequence[SweepResult], scale: float) -> ReportSection:
    sweep, recalls, successes = SWEEPS[name], [], []
    table: list[Sequence[object]] = [(sweep.label.capitalize(), *_HEADINGS, *_DETECTION_HEADINGS)]
    for value, point in zip(sweep.values, points, strict=True):
        result, detection = point.evaluation, point.detection_metrics
        recalls.append(_compute_recall_percent(detection))
        successes.append(100 * np.mean([not (m.collided or m.split) for m in point.run_metrics]))
        rates = recalls[-1], 100 * detection.false_positives / (detection.strip_count or np.nan)
        cells = map(_format_value, (result.progress_m, result.expert_progress_m, *rates))
        passed, closest = "yes" if result.passed else "NO", _format_value(result.closest_m, 2)
        table.append([f"{value:g}", passed, result.collisions, result.splits, closest, *cells])
    values, label = np.array(sweep.values, float), sweep.label
    closest_m = {"closest pair": np.array([point.evaluation.closest_m for point in points], float)}
    percent = {"recall": np.array(recalls), "runs with no collision or split": np.array(successes)}
    plots = [plot_curves("Closest pair", (label, "m"), values, closest_m, COLLISION_M * scale)]
    plots.append(plot_curves("Detection and flight", (label, "%"), values, percent))
    return ReportSection(name.capitalize(), "", table, plots)


def _iterate_rows(name: str, value: float | str, point: SweepResult) -> Iterator[dict[str, object]]:
    for run, detection in zip(point.run_metrics, point.run_detections, strict=True):
        row = {"sweep": name, "value": value} | {key: getattr(run, key) for key in _CSV_METRICS}
        row["found_percent"] = _compute_recall_percent(detection)
        yield row | {"phantoms": detection.false_positives, "strips": detection.strip_count}


def write_envelope(
    directory: Path, nominal: ExperimentConfig, results: Mapping[str, Sequence[SweepResult]]
) -> list[ReportSection]:
    """Write the files for `results`, by sweep. The first key, `range`, has the nominal result."""
    (_, [baseline]), *sweeps = results.items()
    rows = list(_iterate_rows("range", "", baseline))
    sections = [_build_range_section(baseline.detection_metrics)]
    for name, points in sweeps:
        for value, point in zip(SWEEPS[name].values, points, strict=True):
            rows += _iterate_rows(name, value, point)
        sections.append(_build_sweep_section(name, points, nominal.settings.airframe.scale))
    notes = [f"{nominal.policy} flies migrate. Runs per condition: {nominal.run_count}.", _NOTE]
    write_table(directory / "results.csv", rows)
    write_atomically(directory / REPORT_NAME, render_figures("Envelope", notes, sections))
    return sections
