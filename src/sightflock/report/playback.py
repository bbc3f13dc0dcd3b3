"""Data for the report's player: frames of a flight, each with its strip if one was recorded."""

import base64
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sightflock.flocking.control_laws import select_nearest
from sightflock.geometry.cubemap import FACE_PX, STRIP_SHAPE, project_to_strip
from sightflock.geometry.rotations import norm, to_body, to_world
from sightflock.report.charts import Plot
from sightflock.settings import POLICY_RATE_HZ, Settings
from sightflock.sim.flight_log import MAX_RECORDED_FRAMES, FlightLog, RecordedFrame
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.files import wrap_read_errors

ARROW_S = 2.0  # The velocity arrow shows the displacement over this duration.

_MAX_JPEG_BYTES = 6_000_000
_MAX_TRUE_MARKERS = 24
_MAX_PLAYBACK_S = 60
_MARKER_LIMITS_PX = (4, 40)


def build_playback(flight: FlightLog, map_axes: Plot, settings: Settings) -> dict[str, Any]:
    """Return the player's data: map positions in percent of `map_axes`, strip ones in pixels."""
    ticks, video = len(flight.position_enu_m), flight.recording
    frames = [frame for frame in video.frames if frame.tick < ticks] if video else []
    decimation = max(1, math.ceil(sum(len(frame.jpeg) for frame in frames) / _MAX_JPEG_BYTES))
    drone, overlays = video.drone if video else None, {}
    if drone is not None:
        for frame in frames[::decimation]:
            overlays[frame.tick] = _build_overlay(flight, drone, frame, map_axes, settings)
    # Add map-only frames in long gaps of the recording; in short gaps they would cause flicker.
    stride = math.ceil(ticks / MAX_RECORDED_FRAMES)
    map_ticks = np.append(np.arange(0, ticks, stride), ticks - 1)
    to_frame = np.abs(map_ticks[:, None] - np.array(list(overlays), int))
    in_gap = (to_frame > max(stride * decimation, POLICY_RATE_HZ)).all(axis=1)
    return {
        "drone": drone,
        "face_px": FACE_PX,
        "range_m": settings.flocking.range_m * settings.airframe.scale,
        "speed": max(1, math.ceil(flight.time_s[-1] / _MAX_PLAYBACK_S)),
        "frames": [
            {
                "time_s": tick / POLICY_RATE_HZ,
                "drones": map_axes.project_points(flight.position_enu_m[tick]).tolist(),
                "overlay": overlays.get(tick),
            }
            for tick in sorted({*overlays, *map_ticks[in_gap].tolist()})
        ],
    }


def read_report_strips(report: Path) -> Iterator[Pixels]:
    """Yield the strips embedded in a stored report. The "jpeg" key is part of the run format."""
    for text in re.findall(rb'"jpeg":"([\w+/=]+)"', report.read_bytes()):
        with wrap_read_errors(report):
            jpeg = np.frombuffer(base64.b64decode(text), np.uint8)
            strip = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE), np.uint8)
            strip = strip.reshape(STRIP_SHAPE)
        yield strip


def _build_overlay(
    flight: FlightLog, drone: int, frame: RecordedFrame, map_axes: Plot, settings: Settings
) -> dict[str, Any]:
    position_enu_m, attitude = flight.position_enu_m[frame.tick], flight.attitude[frame.tick, drone]
    ego_enu_m = position_enu_m[drone]
    true_flu_m = to_body(attitude, position_enu_m[flight.health_masks[1][frame.tick]] - ego_enu_m)

    def project_to_map(offset_flu_m: Floats) -> Any:
        return map_axes.project_points(ego_enu_m + to_world(attitude, offset_flu_m)).tolist()

    return {
        "jpeg": base64.b64encode(frame.jpeg).decode(),
        "reported": _compute_markers(frame.neighbors_flu_m, settings),
        "actual": _compute_markers(select_nearest(true_flu_m, _MAX_TRUE_MARKERS + 1), settings),
        "reported_on_map": project_to_map(frame.neighbors_flu_m),
        "velocity_flu_m_s": frame.velocity_flu_m_s.astype(np.float64).round(2).tolist(),
        "arrow_tip": project_to_map(frame.velocity_flu_m_s * ARROW_S),
    }


def _compute_markers(neighbors_flu_m: Floats, settings: Settings) -> Any:
    """Return rows of (strip column, strip row, airframe radius in pixels, range in meters)."""
    nonzero_flu_m = neighbors_flu_m[norm(neighbors_flu_m)[:, 0] > 0]  # Zero has no direction.
    range_m = norm(nonzero_flu_m)[:, 0]
    radius_px = np.clip(FACE_PX / 2 * settings.airframe.span_m / range_m, *_MARKER_LIMITS_PX)
    markers = np.column_stack([*project_to_strip(*nonzero_flu_m.T), radius_px, range_m])
    return markers.astype(np.float64).round(2).tolist()
