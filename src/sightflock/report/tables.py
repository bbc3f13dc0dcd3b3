"""CSV and plain-text tables."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from sightflock.utils.files import create_file_atomically


def _format_cell(value: object) -> object:
    if isinstance(value, str):  # Escape text that a spreadsheet would evaluate as a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return round(value + 0, 4) if isinstance(value, int | float) else value


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with create_file_atomically(path) as temp, temp.open("w", newline="", errors="replace") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows({name: _format_cell(value) for name, value in row.items()} for row in rows)


def format_table(table: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    rows = (["", row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in cells)
    return "\n".join(map("  ".join, rows))
