"""Formats benchmark results and the machine's description as JSON or as a table."""

import json
import platform
import re
from dataclasses import asdict
from pathlib import Path

from sightflock.bench.result import BenchmarkResult, Row
from sightflock.utils.workers import count_usable_cores

_HEADINGS = ("benchmark", "unit", "ours", "peer", "", "ratio", "target", "met")
_ALIGNMENTS = "<<>><>><"
_JSON_KEYS = {"value": "ours", "baseline": "peer", "baseline_name": "peer_name"}  # Public.


def _get_cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.M)
    return match[1] if match else platform.processor() or platform.machine()


def format_json(result: BenchmarkResult, scene: str) -> str:
    rows = [asdict(row) | {"ratio": row.ratio, "met": row.meets_target} for row in result.rows]
    rows = [{_JSON_KEYS.get(key, key): value for key, value in row.items()} for row in rows]
    setup = {"cpu": _get_cpu_model(), "cores": count_usable_cores(), "place": scene}
    return json.dumps(setup | {"peers": result.baselines, "rows": rows}, indent=2)


def format_result_table(result: BenchmarkResult, scene: str) -> str:
    setup = {"CPU": _get_cpu_model(), "cores": count_usable_cores(), "place": scene}
    table = [_HEADINGS, *map(_format_cells, result.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    layout = "  ".join(f"{{:{align}{widths[index]}}}" for index, align in enumerate(_ALIGNMENTS))
    header = [f"{name}: {value}" for name, value in (setup | result.baselines).items()]
    return "\n".join([*header, "", *(layout.format(*cells).rstrip() for cells in table)])


def _format_cells(row: Row) -> tuple[str, ...]:
    value, baseline, ratio = map(_format_value, (row.value, row.baseline, row.ratio))
    target = f"{row.target.relation} {row.target.value:.4g}" if row.target else ""
    met = {True: "yes", False: "NO", None: ""}[row.meets_target]
    return row.name, row.unit, value, baseline, row.baseline_name or "", ratio, target, met


def _format_value(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"
