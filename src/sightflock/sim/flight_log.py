"""The flight log, and its serialization."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import BaseModel

from sightflock.control.waypoints import WaypointSchedule
from sightflock.flocking.control_laws import drop_empty_slots, select_nearest, stack_neighbors
from sightflock.settings import POLICY_RATE_HZ
from sightflock.sim.scenario.fault_injection import InjectedFault, compute_health_masks
from sightflock.sim.scenario.forest import NO_TRUNKS
from sightflock.utils.arrays import Floats, Mask, Pixels

MAX_RECORDED_FRAMES = 400
_MAX_NEIGHBORS = 24


@dataclass(frozen=True)
class RecordedFrame:
    """One strip and the policy's output for it."""

    tick: int  # The index into the flight's samples.
    jpeg: bytes
    velocity_flu_m_s: Floats  # (3,)
    neighbors_flu_m: Floats  # (n, 3)


@dataclass
class CameraRecording:
    """One drone's strips over `tick_count` samples, subsampled to `MAX_RECORDED_FRAMES`."""

    drone: int
    tick_count: int
    frames: list[RecordedFrame] = field(default_factory=list)

    def should_record(self, tick: int) -> bool:
        return tick % -(-self.tick_count // MAX_RECORDED_FRAMES) == 0

    def add_frame(
        self, tick: int, strip: Pixels, velocity_flu_m_s: Floats, neighbors_flu_m: Floats
    ) -> None:
        jpeg = cv2.imencode(".jpg", strip, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
        nearest_m = drop_empty_slots(select_nearest(neighbors_flu_m, _MAX_NEIGHBORS))
        self.frames.append(RecordedFrame(tick, jpeg, velocity_flu_m_s.copy(), nearest_m))


@dataclass(frozen=True)
class FlightLog:
    """One flock's ground-truth poses at 10 Hz, from the end of takeoff."""

    seed: int
    goal_enu_m: Floats | None  # (3,); None where drone 0 leads
    position_enu_m: Floats  # (ticks, drones, 3)
    attitude: Floats  # (ticks, drones, 3, 3)
    scene: str | None = None
    recording: CameraRecording | None = None
    armed_position_enu_m: Floats | None = None  # (samples, drones, 3) while armed; SITL only
    abort_reasons: tuple[str, ...] = ()  # One message for each drone that aborted.
    policy_flu_m_s: Floats | None = None  # (ticks, drones, 3) policy velocities; in-process only
    faults: tuple[InjectedFault, ...] = ()  # A lost drone keeps its last position.
    take_off_samples: int = 0  # The number of armed samples before fault injection starts.
    schedule: WaypointSchedule = field(default_factory=WaypointSchedule)
    trunks: Floats = field(default_factory=NO_TRUNKS.copy)

    @property
    def time_s(self) -> Floats:
        return np.arange(len(self.position_enu_m)) / POLICY_RATE_HZ

    @cached_property
    def health_masks(self) -> tuple[Mask, Mask]:
        """The (ticks, drones) masks of healthy drones, and of drones that are not lost."""
        return compute_health_masks(self.faults, self.time_s, self.position_enu_m.shape[1])


class _FlightMetadata(BaseModel):
    """The fields of `FlightLog` that are stored as JSON."""

    seed: int
    scene: str | None
    abort_reasons: tuple[str, ...]
    faults: tuple[InjectedFault, ...]
    take_off_samples: int
    schedule: WaypointSchedule


_ARRAY_FIELDS = sorted({*FlightLog.__annotations__} - {*_FlightMetadata.model_fields, "recording"})


def save_flight(flight: FlightLog, path: Path) -> None:
    """Write a temporary NPZ file, for another process of this command or for resuming it."""
    arrays = {name: array for name in _ARRAY_FIELDS if (array := getattr(flight, name)) is not None}
    if flight.recording:
        frames = flight.recording.frames
        arrays |= {
            "drone": flight.recording.drone,
            "tick": [frame.tick for frame in frames],
            "jpeg": np.array([frame.jpeg for frame in frames]),
            "velocity": np.array([frame.velocity_flu_m_s for frame in frames]),
            "neighbors": stack_neighbors([frame.neighbors_flu_m for frame in frames]),
        }
    metadata = {name: getattr(flight, name) for name in _FlightMetadata.model_fields}
    with path.open("wb") as file:
        np.savez(file, metadata=_FlightMetadata(**metadata).model_dump_json(), **arrays)


def load_flight(path: Path) -> FlightLog:
    with np.load(path, allow_pickle=False) as archive:
        values: dict[str, Any] = {name: archive.get(name) for name in _ARRAY_FIELDS}
        if "drone" in archive:
            ticks, jpegs = archive["tick"].tolist(), archive["jpeg"].tolist()
            neighbors = map(drop_empty_slots, archive["neighbors"])
            frames = list(map(RecordedFrame, ticks, jpegs, archive["velocity"], neighbors))
            tick_count = len(values["attitude"])
            values["recording"] = CameraRecording(int(archive["drone"]), tick_count, frames)
        metadata = _FlightMetadata.model_validate_json(str(archive["metadata"]))
        return FlightLog(**dict(metadata), **values)


def count_ticks(duration_s: float) -> int:
    """Return the number of samples in a flight, including both endpoints."""
    return round(duration_s * POLICY_RATE_HZ) + 1
