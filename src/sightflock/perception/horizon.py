"""Input encoding and output decoding for the obstacle network.

A horizon panorama is leveled and aligned with the world axes, so a vertical obstacle fills whole
columns and distant scenery is static. Column 0 points east; columns run counterclockwise.
A measurement is an obstacle's bearing and half width in radians, and the log of its range.
"""

import cv2
import numpy as np

from sightflock.geometry.cubemap import project_to_strip
from sightflock.geometry.frames import wrap_angle
from sightflock.utils.arrays import Floats, Mask, Pixels

PANORAMA_ROWS, PANORAMA_COLUMNS = 24, 384
SECTORS = 96  # The network has one output per sector.
OBSTACLE_RANGE_M = 7.0  # The maximum range of the training labels.

_COLUMN_RAD = 2 * np.pi / PANORAMA_COLUMNS
_SECTOR_RAD = 2 * np.pi / SECTORS
_FIRST_SECTOR_RAD = (_SECTOR_RAD - _COLUMN_RAD) / 2
_NOMINAL_HALF_RAD, _NOMINAL_RANGE_M = 0.06, 4.0
_MIN_LOGIT, _DUPLICATE_LOG_WIDTH = -1.5, 0.4
# Mostly above the horizon: below it, a low drone's view reaches the base of an obstacle.
_BEARINGS_RAD, _ELEVATION_TANGENTS = np.meshgrid(
    np.arange(PANORAMA_COLUMNS) * _COLUMN_RAD, np.linspace(0.65, -0.3, PANORAMA_ROWS)
)
_RAYS_ENU = np.array([np.cos(_BEARINGS_RAD), np.sin(_BEARINGS_RAD), _ELEVATION_TANGENTS], "float32")


def make_horizon_panorama(strip: Pixels, attitude: Floats) -> Pixels:
    rays_flu = attitude.T.astype(np.float32) @ _RAYS_ENU.reshape(3, -1)
    column, row = project_to_strip(*rays_flu.reshape(_RAYS_ENU.shape))
    return np.asarray(cv2.remap(strip, column, row, cv2.INTER_LINEAR), np.uint8)


def encode_displacements(displacement_enu_m: Floats) -> Floats:
    """Return (n, 2, SECTORS): n level displacements, along and across each sector's bearing."""
    bearing_rad = _FIRST_SECTOR_RAD + np.arange(SECTORS) * _SECTOR_RAD
    planar_m = displacement_enu_m[:, :1] + 1j * displacement_enu_m[:, 1:2]
    rotated = planar_m * np.exp(-1j * bearing_rad)
    return np.stack([rotated.real, rotated.imag], axis=1).astype(np.float32)


def decode_measurements(outputs: Floats) -> tuple[Floats, Floats]:
    """Return (k,) logits and (k, 3) measurements for the (4, SECTORS) network `outputs`."""
    logit = outputs[0]
    wrapped = np.concatenate([logit[-1:], logit, logit[:1]])
    [sector] = np.nonzero((logit > _MIN_LOGIT) & (logit >= wrapped[:-2]) & (logit > wrapped[2:]))
    _, offset, width, log_ratio = outputs[:, sector].astype(float)
    bearing_rad = _FIRST_SECTOR_RAD + (sector + offset) * _SECTOR_RAD
    rows = bearing_rad, _NOMINAL_HALF_RAD * np.exp(width), log_ratio + np.log(_NOMINAL_RANGE_M)
    logits, measurements = logit[sector], np.transpose(rows)
    # Non-maximum suppression: a wide obstacle can produce several peaks.
    duplicate = np.abs(wrap_angle(measurements[:, :1] - measurements[:, 0])) < measurements[:, 1]
    duplicate &= np.abs(width[:, None] - width) < _DUPLICATE_LOG_WIDTH
    unique = ~(duplicate & (logits[:, None] < logits)).any(axis=1)
    return logits[unique], measurements[unique]


def encode_measurements(measurements: Floats) -> Floats:
    """Invert `decode_measurements`: return (k, 3) rows of fractional sector, width and range."""
    bearing_rad, half_rad, log_range = measurements.T
    sector = (bearing_rad - _FIRST_SECTOR_RAD) / _SECTOR_RAD % SECTORS
    width, log_ratio = np.log(half_rad / _NOMINAL_HALF_RAD), log_range - np.log(_NOMINAL_RANGE_M)
    return np.transpose([sector, width, log_ratio])


def to_measurements(obstacles_m: Floats) -> Floats:
    """Convert (k, 3) rows of east and north from the drone, and radius, to measurements."""
    east_m, north_m, radius_m = obstacles_m.T
    range_m = np.maximum(np.hypot(east_m, north_m), 0.1)
    return np.transpose([np.arctan2(north_m, east_m), radius_m / range_m, np.log(range_m)])


def to_obstacles(measurements: Floats) -> Floats:
    """Invert `to_measurements`."""
    bearing_rad, half_rad, log_range = measurements.T
    return np.transpose([np.cos(bearing_rad), np.sin(bearing_rad), half_rad] * np.exp(log_range))


def is_occluded(measurements: Floats, occluders: Floats) -> Mask:
    """Return whether each measurement's center is behind `occluders`, also measurements."""
    angle_rad = np.abs(wrap_angle(measurements[:, :1] - occluders[:, 0]))
    is_behind = (angle_rad < occluders[:, 1]) & (measurements[:, 2:] > occluders[:, 2])
    return np.asarray(is_behind.any(axis=1))
