"""The reports of a training run and of a bag replay."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sightflock.bags.replay import ReplayResult
from sightflock.geometry.rotations import norm
from sightflock.report.figures import ReportSection, plot_curves, render_figures
from sightflock.utils.arrays import Floats

# Validation metric key: (label, unit).
VALIDATION_METRICS = {
    "error_m_s": ("velocity error", "m/s"),
    "miss_rate": ("miss rate", ""),
    "cohesion_m": ("cohesion", "m"),
    "held_out_loss": ("loss", ""),
    "cost": ("cost", ""),
    "penalty": ("penalty", ""),
}
_COUNTS = ("steps", "flights", "collided", "dispersed", "loss")
_AXES = ("forward", "left", "up")


def get_metric_name(record: Mapping[str, Any]) -> str:
    """Return the key of a training round's validation metric."""
    return next(name for name in VALIDATION_METRICS if f"best_{name}" in record)


def render_training_page(network: str, history: Sequence[Mapping[str, Any]]) -> bytes:
    metric = get_metric_name(history[-1])
    rounds, (label, unit) = np.arange(1.0, len(history) + 1), VALIDATION_METRICS[metric]
    headings = {key: key.title() for key in _COUNTS if key in history[0]}
    headings |= {metric: label.capitalize() + f" ({unit})" * bool(unit), f"best_{metric}": "Best"}
    column = {key: np.array([entry.get(key) for entry in history], float) for key in headings}
    series = {"this round": column[metric], "best so far": column[f"best_{metric}"]}
    title = f"{label.capitalize()} on held-out flights"
    loss_chart = plot_curves("Training loss", ("round", "loss"), rounds, {network: column["loss"]})
    figures = [loss_chart, plot_curves(title, ("round", unit or label), rounds, series)]
    table: list[list[object]] = [["Round", *headings.values()]]
    table += [
        [index, *(entry.get(key, "") for key in headings)] for index, entry in enumerate(history, 1)
    ]
    note = (
        "Each round re-evaluates the best policy on the flights held out so far, so values are not "
        "comparable across rounds. Rollouts include exploration, so some collide or disperse."
    )
    last = history[-1]
    best = f"policy of round {last['best_round']}" if last["best_round"] else "starting policy"
    notes = [f"After round {len(history)}, the output directory contains the {best}."]
    if (start := last.get(f"start_{metric}")) is not None:
        comparison = f"{last[f'best_{metric}']:.3f}, against {start:.3f} {unit}".strip()
        notes.append(f"Its {label} is {comparison} for the starting policy, on the same flights.")
    section = ReportSection("Rounds", note, table, figures)
    return render_figures(f"Training {network}", notes, [section])


def _get_series(replay: ReplayResult) -> dict[str, Floats]:
    series = {
        "replayed": replay.replayed_flu_m_s,
        "expert": replay.expert_flu_m_s,
        "recorded": replay.recorded_flu_m_s,
    }
    return {name: values for name, values in series.items() if np.isfinite(values).any()}


def summarize_replay(replay: ReplayResult) -> list[str]:
    lines = [f"drone {replay.drone}: {len(replay.time_s)} strips"]
    for name, values in list(_get_series(replay).items())[1:]:
        errors_m_s = norm(values - replay.replayed_flu_m_s)
        lines.append(
            f"deviation from the {name} velocity: mean {np.nanmean(errors_m_s):.3f} m/s, "
            f"median {np.nanmedian(errors_m_s):.3f}, max {np.nanmax(errors_m_s):.3f}"
        )
    return lines + replay.notes


def format_replay_csv(replay: ReplayResult) -> bytes:
    series, table = _get_series(replay), io.BytesIO()
    prefixes = ["teacher" if name == "expert" else name for name in series]  # Stored column names.
    header = ",".join(["t", *(f"{prefix}_{axis}" for prefix in prefixes for axis in _AXES)])
    rows = np.column_stack([replay.time_s, *series.values()])
    np.savetxt(table, rows, "%.4f", ",", header=header, comments="")
    return table.getvalue()


def render_replay_page(policy: str, replay: ReplayResult) -> bytes:
    time_s, series = replay.time_s - replay.time_s[0], _get_series(replay)
    figures = []
    for index, axis in enumerate(_AXES):
        components = {name: values[:, index] for name, values in series.items()}
        figures.append(plot_curves(axis.title(), ("time (s)", "m/s"), time_s, components))
    note = "Separation plus cohesion, in the body frame. The expert uses motion-capture poses."
    section = ReportSection("Commands", note, figures=figures)
    return render_figures(f"Replay through {policy}", summarize_replay(replay), [section])
