"""Parsers for Kalibr, ROS `camera_info` and Basalt calibration files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sightflock.camera.lens import Lens
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import read_yaml

MAX_SIDE_PX = 8192

# Distortion model: (is equidistant, allowed coefficient counts).
_DISTORTIONS = {
    **dict.fromkeys(("radtan", "plumb_bob", "rational_polynomial"), (False, (4, 5, 8))),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), (True, (4,))),
    "none": (False, (0,)),
}
_LEADING_INTRINSICS = {"pinhole": 0, "omni": 1, "ds": 2}  # xi, then alpha.


@dataclass(frozen=True)
class Calibration:
    lens: Lens
    to_imu: Floats | None = None  # Camera-to-IMU rotation, if the file has one.
    to_previous: Floats | None = None  # Rotation into the frame of the file's previous camera.


def _parse_numbers(values: Any) -> Floats:
    items = np.array(values["data"] if isinstance(values, dict) else values, object).ravel()
    if bool in map(type, items) or not np.isfinite(numbers := items.astype(float)).all():
        raise ValueError("a number is missing or not finite")
    return numbers


def _parse_lens(size: Any, model: str, intrinsics: Any, distortion: str, coefficients: Any) -> Lens:
    model, distortion = str(model).lower(), str(distortion).lower()
    for name, supported in ((model, _LEADING_INTRINSICS), (distortion, _DISTORTIONS)):
        if name not in supported:
            raise ValueError(f"model '{name}' is not one of {', '.join(supported)}")
    numbers, coeffs = _parse_numbers(intrinsics).tolist(), _parse_numbers(coefficients).tolist()
    equidistant, counts = _DISTORTIONS[distortion]
    if len(numbers) != 4 + _LEADING_INTRINSICS[model] or len(coeffs) not in counts:
        raise ValueError(f"wrong parameter count for {model} with {distortion}")
    *leading, fx, fy, cx, cy = numbers
    xi, alpha = (*leading, 0.0, 0.0)[:2]
    width, height = _parse_numbers(size).astype(int).tolist()
    if not (0 < cx < width <= MAX_SIDE_PX and 0 < cy < height <= MAX_SIDE_PX):
        raise ValueError(f"principal point is outside the image, or a side is over {MAX_SIDE_PX}")
    if min(fx, fy) <= 0 or xi <= -1 or (equidistant and leading):
        raise ValueError("expected fx > 0, fy > 0, xi > -1, and pinhole for equidistant distortion")
    return Lens((width, height), (fx, fy), (cx, cy), xi, alpha, equidistant, tuple(coeffs))


def _parse_rotation(entry: dict[str, Any], key: str, *, inverse: bool) -> Floats | None:
    if key not in entry:
        return None
    rotation = _parse_numbers(entry[key]).reshape(4, 4)[:3, :3]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) or np.linalg.det(rotation) < 0:
        raise ValueError(f"{key} does not contain a rotation matrix")
    return rotation.T if inverse else rotation


def _parse_kalibr(entry: dict[str, Any]) -> Calibration:
    distortion = entry["distortion_model"], entry.get("distortion_coeffs", [])
    to_imu = _parse_rotation(entry, "t_cam_imu", inverse=True)
    return Calibration(
        _parse_lens(entry["resolution"], entry["camera_model"], entry["intrinsics"], *distortion),
        _parse_rotation(entry, "t_imu_cam", inverse=False) if to_imu is None else to_imu,
        _parse_rotation(entry, "t_cn_cnm1", inverse=True),
    )


def _parse_camera_info(values: dict[str, Any]) -> Calibration:
    size = values["image_width"], values["image_height"]
    intrinsics = _parse_numbers(values["camera_matrix"]).reshape(9)[[0, 4, 2, 5]]
    distortion = values["distortion_model"], values["distortion_coefficients"]
    return Calibration(_parse_lens(size, "pinhole", intrinsics, *distortion))


def _parse_basalt(camera: dict[str, Any], size: Any) -> Calibration:
    params, model = camera["intrinsics"], camera["camera_type"]
    intrinsics = [params[key] for key in ("xi", "alpha", "fx", "fy", "cx", "cy") if key in params]
    return Calibration(_parse_lens(size, model, intrinsics, "none", []))


def read_calibrations(path: Path) -> dict[str, Calibration]:
    """Return the file's calibrations by camera name, in file order."""
    values, hint = read_yaml(path), "expected an unmodified Kalibr, camera_info or Basalt file"
    try:
        if "camera_matrix" in values or "image_width" in values:
            return {str(values.get("camera_name", "cam0")).lower(): _parse_camera_info(values)}
        if "value0" in values:
            basalt = values["value0"]
            cameras = zip(basalt["intrinsics"], basalt["resolution"], strict=True)
            result = {f"cam{index}": _parse_basalt(*camera) for index, camera in enumerate(cameras)}
        else:
            result = {name: _parse_kalibr(v) for name, v in values.items() if isinstance(v, dict)}
    except KeyError as error:
        raise SightflockError(f"{path} lacks the key {error}: {hint}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise SightflockError(f"{path} is not a valid calibration ({error}): {hint}") from error
    if not result:
        raise SightflockError(f"{path} defines no camera: {hint}")
    return result
