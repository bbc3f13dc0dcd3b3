"""Detects images too poor for detection, so that a blinded camera is not read as an empty sky.

The stitcher detects dead cameras. These checks cover working cameras with too little signal.
"""

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACE_PX, FACES
from sightflock.geometry.vector3 import ZERO
from sightflock.perception.lens_cover.camera_layout import load_layout
from sightflock.perception.lens_cover.detector import LensCoverDetector, StampedPose
from sightflock.settings import POLICY_PERIOD_S, RigSettings
from sightflock.utils.arrays import Pixels

_CELLS = 8  # Per face side. Cell means suppress noise.
_MIN_MEAN_LEVEL = 20  # Of the strip: about the darkest level in the training data.
_BLACK_LEVEL, _BRIGHT_LEVEL, _WHITE_LEVEL, _GLARE_FRACTION = 10, 200, 248, 0.85
_UNIFORM_CONTRAST, _TEXTURE_CONTRAST = 6, 15
# Thin airframe arms vanish against saturation. A white sky alone covers half of the strip.
_SATURATED_LEVEL, _SATURATED_FRACTION = 254, 0.6
_MAX_NOISE_LEVELS = 13.5
_NOISE_MEDIAN = 0.6745 * 12**0.5  # Of the differences in `_estimate_noise`, at unit noise.
_CHECK_INTERVAL = 3  # In strips, while there is no fault.
_DEBOUNCE_STRIPS = 3  # Consecutive faulty strips: auto-exposure needs time to adapt.
_SIDES, _TOP, _BOTTOM = 4, FACES.index("top"), FACES.index("bottom")


def _is_face_covered(strip: Pixels, face: int, uniform: list[bool]) -> bool:
    """Return whether texture borders a uniform side face, or a run of them, at both ends."""
    for direction, edge in ((1, 0), (-1, FACE_PX - 1)):
        adjacent = [(face + direction * count) % _SIDES for count in range(1, _SIDES)]
        if (other := next((index for index in adjacent if not uniform[index]), None)) is None:
            return False
        if np.ptp(strip[:, other * FACE_PX + edge].reshape(_CELLS, -1).mean(1)) < _TEXTURE_CONTRAST:
            return False
    return True


def _estimate_noise(strip: Pixels) -> float:
    """Estimate noise from 2 x 3 pixel differences, to which edges and gradients add little."""
    differences = strip[4::32].astype(np.int16) - strip[5::32]
    magnitudes = np.abs(np.diff(differences, 2)).ravel()
    middle = len(magnitudes) // 2
    return float(np.partition(magnitudes, middle)[middle] / _NOISE_MEDIAN)


def _detect_fault(strip: Pixels) -> str:
    cells = cv2.resize(strip[2::4], (len(FACES) * _CELLS, _CELLS), interpolation=cv2.INTER_AREA)
    if cv2.mean(cells)[0] < _MIN_MEAN_LEVEL:
        return "the images are too dark: fly in more light, or raise the cameras' exposure"
    rows = strip[4::8]
    if np.count_nonzero(rows >= _SATURATED_LEVEL) > _SATURATED_FRACTION * rows.size:
        return "the images are overexposed: lower the cameras' exposure"
    if _estimate_noise(strip) > _MAX_NOISE_LEVELS:
        return "the images are too noisy: fly in more light, or lower the cameras' gain"
    faces = np.sort(cells.T.reshape(len(FACES), -1)).tolist()
    uniform = [levels[-1] - levels[0] < _UNIFORM_CONTRAST for levels in faces]
    if all(uniform[:_SIDES]) and cells[:, : _SIDES * _CELLS].mean() < _BRIGHT_LEVEL:
        return "all side faces are blank: uncover or clean the lenses"
    # Not faults: a white sky, an all-white scene, and the shadow under a landed drone.
    for index, levels in enumerate(faces):
        has_glare = levels[round((1 - _GLARE_FRACTION) * len(levels))] > _WHITE_LEVEL
        if has_glare and index != _TOP and min(f[len(f) // 2] for f in faces) < _BRIGHT_LEVEL:
            return f"the {FACES[index]} face is saturated by glare: shade it, or lower its exposure"
        black = levels[-1] < _BLACK_LEVEL and index != _BOTTOM
        if black or (index < _SIDES and uniform[index] and _is_face_covered(strip, index, uniform)):
            return f"the {FACES[index]} face is blank: uncover or clean its lens"
    return ""


class ImageQualityMonitor:
    def __init__(self, rig: RigSettings | None = None) -> None:
        self._strip_count = self.fault_count = 0
        self.lens_cover = LensCoverDetector(load_layout(rig or RigSettings()))

    def check_strip(self, strip: Pixels, pose: StampedPose | None = None) -> str:
        """Return the debounced fault message with its hint, or "" if there is no fault."""
        is_due = self.fault_count or self._strip_count % _CHECK_INTERVAL == 0
        fault = _detect_fault(strip) if is_due else ""
        pose = pose or StampedPose(self._strip_count * POLICY_PERIOD_S, np.eye(3), ZERO)
        if (face := self.lens_cover.find_covered_face(strip, pose)) and not fault:
            fault = f"the {face} face is covered or smeared: uncover or clean its lens"
        self._strip_count += 1
        self.fault_count = self.fault_count + 1 if fault else 0
        return fault if self.fault_count >= _DEBOUNCE_STRIPS else ""
