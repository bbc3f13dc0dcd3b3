"""Lookup by time in the samples of a whole bag."""

from collections.abc import Sequence

import numpy as np

from sightflock.utils.arrays import Floats


class StampedTable:
    """Rows of (time in seconds, *values), given in any order."""

    def __init__(self, rows: Sequence[list[float]]) -> None:
        self._rows = np.array(sorted(rows), float)
        self._times_s = np.array([row[0] for row in self._rows])

    def find_nearest(self, time_s: float, tolerance_s: float) -> Floats | None:
        """Return the values nearest to `time_s`, or None if none are within `tolerance_s`."""
        after = int(np.searchsorted(self._times_s, time_s))
        adjacent = self._rows[max(after - 1, 0) : after + 1]
        row = min(adjacent, key=lambda entry: abs(entry[0] - time_s), default=None)
        return None if row is None or abs(row[0] - time_s) > tolerance_s else row[1:]
