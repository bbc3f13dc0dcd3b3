"""Inputs and outputs of a vision policy."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from sightflock.geometry.cubemap import FACES, STRIP_SHAPE
from sightflock.geometry.vector3 import dot
from sightflock.utils.arrays import Floats, Ints, Pixels, make_empty_points
from sightflock.utils.errors import SightflockError

if TYPE_CHECKING:  # Importing the input and output types must not load ONNX Runtime.
    from sightflock.perception.onnx_model import PolicyFile


@dataclass(frozen=True)
class OwnMotion:
    """The autopilot's estimate of ego motion at the time of a strip."""

    attitude: Floats  # (3, 3), body FLU to world ENU
    velocity_enu_m_s: Floats  # (3,)
    time_s: float | None = None  # If None, strips are assumed to be 0.1 s apart.


@dataclass(frozen=True)
class Tracks:
    """The tracker's state for each row of `Decision.neighbours`, in body FLU axes."""

    ids: Ints  # (n,), constant while a neighbor is tracked, and never reused
    velocities_m_s: Floats  # (n, 3), relative to the drone
    covariances_m2: Floats  # (n, 3, 3), of the positions


@dataclass(frozen=True)
class Decision:
    """A policy's output for one strip, in body FLU axes."""

    velocity: Floats  # (3,) m/s: separation plus cohesion, without migration
    neighbours: Floats  # (n, 3) m
    obstacles: Floats = field(default_factory=make_empty_points)  # (k, 3) m, to nearest points
    doubt: str = ""  # The image-quality fault, or "" if there is none.
    tracks: Tracks | None = None  # None if the policy has no tracker.


Inference = Generator[dict[str, Any], list[Floats], Decision]


class Policy(Protocol):
    """One drone's policy. It may hold state, so drones never share an instance."""

    file: "PolicyFile"
    batch_size: int = 1  # Drones per network run. Fixed, so the thread count cannot alter rounding.

    def step(self, strip: Pixels, motion: OwnMotion | None = None) -> Decision:
        """Process one 128 x 768 strip. Without `motion`, a fast rotation can lose the tracks."""
        coroutine = self.start_inference(strip, motion)
        try:
            inputs = next(coroutine)
            while True:
                inputs = coroutine.send(self.file.run(**inputs))
        except StopIteration as stop:
            output: Decision = stop.value
            return output

    def start_inference(self, strip: Pixels, motion: OwnMotion | None) -> Inference:
        """Return `step` as a coroutine that yields inputs for `file` and is sent its outputs."""

    def run_deferred_work(self) -> None:
        """Run, between two strips, the work that would otherwise delay the next `step`."""

    def fresh(self) -> "Policy":
        """Return a clone with reset state, for another drone or another flight."""


def _is_valid_motion(motion: OwnMotion) -> bool:
    if (np.shape(motion.attitude), np.shape(motion.velocity_enu_m_s)) != ((3, 3), (3,)):
        return False
    rows = np.asarray(motion.attitude).tolist()
    error = sum(abs(dot(row, row) - 1) + abs(dot(row, rows[i - 1])) for i, row in enumerate(rows))
    return error < 0.1 and all(map(math.isfinite, motion.velocity_enu_m_s))


def check_inputs(strip: Pixels, motion: OwnMotion | None) -> None:
    is_array = isinstance(strip, np.ndarray)
    if not is_array or strip.shape != STRIP_SHAPE or strip.dtype != np.uint8:
        actual = f"{strip.shape} {strip.dtype}" if is_array else type(strip).__name__
        hint = f"concatenate the grayscale faces {', '.join(FACES)} horizontally"
        raise SightflockError(f"strip must be a {STRIP_SHAPE} uint8 array, not {actual}: {hint}")
    if motion is not None and not _is_valid_motion(motion):
        raise SightflockError(
            "motion needs a 3 x 3 rotation matrix as attitude and 3 finite values as "
            "velocity_enu_m_s: pass motion=None while the state estimate is invalid"
        )
