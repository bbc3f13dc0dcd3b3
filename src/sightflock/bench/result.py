"""Benchmark results and their targets."""

import operator
from dataclasses import dataclass
from typing import Literal

_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Target:
    relation: Literal[">=", "<=", "<"]
    value: float


@dataclass(frozen=True)
class Row:
    """One metric. `target` applies to `ratio`, or to `value` if there is no baseline."""

    name: str
    unit: str
    value: float
    baseline_name: str | None = None
    baseline: float | None = None
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.baseline is None else self.value / self.baseline

    @property
    def meets_target(self) -> bool | None:
        if self.target is None:
            return None
        value = self.value if self.ratio is None else self.ratio
        return bool(_RELATIONS[self.target.relation](value, self.target.value))


@dataclass(frozen=True)
class BenchmarkResult:
    rows: list[Row]
    baselines: dict[str, str]  # Each baseline's version and configuration.
