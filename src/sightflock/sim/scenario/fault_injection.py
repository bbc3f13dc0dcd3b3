"""In-flight fault injection: specification, sampling and application."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from sightflock.settings import CASE_INSENSITIVE, Section, validate_section
from sightflock.utils.arrays import Floats, Mask
from sightflock.utils.errors import SightflockError

FaultKind = Literal["lost", "freeze", "drift", "blind", "lie"]
CAMERA_FAULT_KINDS: tuple[FaultKind, ...] = ("lost", "blind")
_Timing = Literal["one-time", "sequential"] | float
FAILURE_PATTERNS = ("sequential", "one-time")

_DRIFT_M_S = 0.5
_BYZANTINE_BIAS_RANGE = (0.3, 30.0)  # Log-uniform, from a plausible value to a gross outlier.


def _parse_timing(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in FAILURE_PATTERNS:
        return value.lower()
    with suppress(TypeError, ValueError):
        if 0 <= float(value) < np.inf:
            return float(value)
    raise ValueError("expected one-time, sequential or a time in seconds")


class Failure(Section):
    kind: Annotated[FaultKind, CASE_INSENSITIVE] = "lost"
    drones: int = Field(default=1, ge=0)
    # At half the duration, at equal intervals, or at the given time in seconds.
    when: Annotated[_Timing, BeforeValidator(_parse_timing)] = "one-time"

    def compute_times_s(self, duration_s: float) -> Floats:
        if self.when == "sequential":
            return duration_s * np.arange(1.0, self.drones + 1) / (self.drones + 1)
        return np.full(self.drones, duration_s / 2 if self.when == "one-time" else self.when)


def parse_failure(text: str) -> Failure:
    """Parse `KIND[:DRONES[:WHEN]]`."""
    values = dict(zip(Failure.model_fields, map(str.strip, text.split(":", 2)), strict=False))
    return validate_section(Failure, values, f"--fail {text}")


@dataclass(frozen=True)
class InjectedFault:
    drone: int
    kind: FaultKind
    time_s: float
    # Drift velocity or message bias. Byzantine agents share one bias, which is the harder case.
    toward_enu: tuple[float, ...] = (0.0, 0.0, 0.0)


def sample_faults(
    failures: Sequence[Failure], drones: range, duration_s: float, rng: np.random.Generator
) -> tuple[InjectedFault, ...]:
    """Assign each failure to distinct drones, drawn from the candidates in `drones`."""
    if (count := sum(spec.drones for spec in failures)) and count >= len(drones):
        cause = f"{count} of the {len(drones)} policy-controlled drones would fail"
        raise SightflockError(f"{cause}: leave one healthy, or increase --drones")
    indices, faults = iter(rng.permutation(drones).tolist()), []
    for failure in failures:
        bearing_rad = rng.uniform(-np.pi, np.pi)
        bias = np.exp(rng.uniform(*np.log(_BYZANTINE_BIAS_RANGE)))
        magnitude = {"lie": bias, "drift": _DRIFT_M_S}.get(failure.kind, 0.0)
        direction = np.array([np.cos(bearing_rad), np.sin(bearing_rad), 0])
        vector = tuple((magnitude * direction).tolist())
        for time_s in failure.compute_times_s(duration_s).tolist():
            if time_s > duration_s:
                cause = f"a failure at {time_s:g} s is after the flight's {duration_s:g} s"
                raise SightflockError(f"{cause}: give an earlier time, or increase --duration")
            faults.append(InjectedFault(next(indices), failure.kind, time_s, vector))
    return tuple(faults)


class FaultInjector:
    """The injected faults of a batch of flocks, as (flocks, drones) arrays."""

    def __init__(self, flocks: Sequence[Sequence[InjectedFault]], drone_count: int) -> None:
        self._faults = [(flock, fault) for flock, faults in enumerate(flocks) for fault in faults]
        self._onset_s: dict[tuple[FaultKind, ...], Floats] = {}
        self.fault_vector_enu = np.zeros((len(flocks), drone_count, 3))
        for flock, fault in self._faults:
            self.fault_vector_enu[flock, fault.drone] = fault.toward_enu

    def is_failed(self, time_s: float | Floats, *kinds: FaultKind) -> Mask:
        """Return which drones have a fault of one of `kinds` (default: any) by `time_s`."""
        if kinds not in self._onset_s:
            self._onset_s[kinds] = onset_s = np.full(self.fault_vector_enu.shape[:2], np.inf)
            for flock, fault in self._faults:
                if fault.kind in kinds or not kinds:
                    onset_s[flock, fault.drone] = fault.time_s - 1e-6
        return self._onset_s[kinds] <= time_s

    def override_velocity(self, time_s: float, velocity_enu_m_s: Floats) -> Floats:
        """Replace the (flocks, drones, axes) velocities of frozen and drifting drones."""
        fault_m_s = self.fault_vector_enu[..., : velocity_enu_m_s.shape[-1]]
        is_overridden = self.is_failed(time_s, "freeze", "drift")[..., None]
        return np.where(is_overridden, fault_m_s, velocity_enu_m_s)

    def corrupt_messages(
        self, time_s: float, messages: Floats, drones: slice = slice(None)
    ) -> Floats:
        """Add each Byzantine agent's bias to its (drones, hops, features, axes) messages."""
        byzantine = self.is_failed(time_s, "lie").reshape(-1, 1, 1, 1)[drones]
        if not (messages.size and byzantine.any()):
            return messages
        bias = self.fault_vector_enu.reshape(-1, 1, 1, 3)[drones, ..., : messages.shape[-1]]
        return np.asarray(messages + byzantine * bias, messages.dtype)


def compute_health_masks(
    faults: Sequence[InjectedFault], time_s: Floats, drone_count: int
) -> tuple[Mask, Mask]:
    """Return one flock's (samples, drones) masks of healthy drones, and of drones not lost."""
    injector, column_s = FaultInjector([faults], drone_count), time_s[:, None]
    return ~injector.is_failed(column_s), ~injector.is_failed(column_s, "lost")
