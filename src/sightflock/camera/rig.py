"""A drone's camera rig: the lens, orientation and mask of each camera."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from sightflock.camera.calibration import Calibration, read_calibrations
from sightflock.camera.lens import Lens
from sightflock.geometry.cubemap import FACE_AXES, FACE_PX, FACES
from sightflock.geometry.rotations import attitude_from_degrees
from sightflock.settings import RigCamera, RigSettings
from sightflock.utils.arrays import Floats, Mask
from sightflock.utils.errors import SightflockError

_FACE_LENS = Lens((FACE_PX,) * 2, (FACE_PX / 2,) * 2, ((FACE_PX - 1) / 2,) * 2)
_FACE_TO_BODY = {face: axes.T.astype(float) for face, axes in zip(FACES, FACE_AXES, strict=True)}
_MIN_FACE_COSINE = 0.5


@dataclass(frozen=True)
class CalibratedCamera:
    lens: Lens
    to_body: Floats  # (3, 3) rotation. Translation from the body origin is ignored.
    masked: Mask | None = None  # Pixels occluded by the drone's airframe.


def get_camera_settings(rig: RigSettings) -> dict[str, RigCamera]:
    return rig.cameras or dict.fromkeys(FACES, RigCamera())


def list_rig_files(rig: RigSettings) -> list[Path]:
    files = (file for camera in rig.cameras.values() for file in (camera.calibration, camera.mask))
    return [file for file in files if file and file.is_file()]


def _select_entry(name: str, config: RigCamera, entries: list[str]) -> str:
    candidates = [name, f"camera_{name}", *(entries if len(entries) == 1 else [])]
    for candidate in [config.entry] if config.entry else candidates:
        if candidate in entries:
            return candidate
    hint = f"set rig.cameras.{name}.entry to one of {', '.join(entries)}"
    raise SightflockError(f"{config.calibration} has no camera '{config.entry or name}': {hint}")


def _resolve_rotation(
    name: str, calibration: Calibration, previous: Floats | None, rig: RigSettings
) -> Floats:
    """Take the rotation from `rpy_deg`, else the IMU, the previous camera or the face name."""
    config = get_camera_settings(rig)[name]
    if config.rpy_deg:
        return np.asarray(attitude_from_degrees(*config.rpy_deg) @ _FACE_TO_BODY["front"])
    if calibration.to_imu is not None:
        to_body = attitude_from_degrees(*rig.imu_rpy_deg) @ calibration.to_imu
    elif calibration.to_previous is not None and previous is not None:
        to_body = previous @ calibration.to_previous
    elif name in FACES:
        to_body = _FACE_TO_BODY[name]
    else:
        hint = f"set rig.cameras.{name}.rpy_deg, or name it after its face ({', '.join(FACES)})"
        raise SightflockError(f"camera '{name}' has no orientation: {hint}")
    if name in FACES and to_body[:, 2] @ _FACE_TO_BODY[name][:, 2] < _MIN_FACE_COSINE:
        cause = f"{config.calibration} orients camera '{name}' over 60 degrees from that face"
        hint = f"rig.imu_rpy_deg to the IMU's mounting angles, or set rig.cameras.{name}.rpy_deg"
        raise SightflockError(f"{cause}: set {hint}")
    return np.asarray(to_body)


def _read_mask(path: Path, lens: Lens) -> Mask:
    levels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) if path.is_file() else None
    width, height = lens.size_px
    if levels is None or abs(levels.shape[1] * height / (levels.shape[0] * width) - 1) > 0.01:
        hint = "expected a PNG that is black where the airframe is visible and white elsewhere"
        cause = f"{path} is not an image with the aspect ratio of {width} x {height}"
        raise SightflockError(f"{cause}: {hint}")
    return np.asarray(levels < 128)


def load_rig(rig: RigSettings) -> dict[str, CalibratedCamera]:
    cameras: dict[str, CalibratedCamera] = {}
    rotations: dict[tuple[Path | None, int], Floats] = {}  # By calibration file and entry index.
    for name, config in get_camera_settings(rig).items():
        calibration, index = Calibration(_FACE_LENS), 0
        if config.calibration:
            entries = read_calibrations(config.calibration)
            entry = _select_entry(name, config, list(entries))
            calibration, index = entries[entry], list(entries).index(entry)
        previous = rotations.get((config.calibration, index - 1))
        to_body = _resolve_rotation(name, calibration, previous, rig)
        rotations[config.calibration, index] = to_body
        masked = _read_mask(config.mask, calibration.lens) if config.mask else None
        cameras[name] = CalibratedCamera(calibration.lens, to_body, masked)
    return cameras
