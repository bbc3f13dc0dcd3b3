"""Combines the cues for a covered lens."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACES
from sightflock.geometry.vector3 import Vector3, add_scaled
from sightflock.perception.lens_cover.camera_layout import CameraLayout
from sightflock.perception.lens_cover.detail_loss import DetailLossCheck
from sightflock.perception.lens_cover.fixed_edges import FixedEdgeCheck
from sightflock.perception.lens_cover.flat_face import FlatFaceCheck
from sightflock.perception.lens_cover.seam_continuity import SeamContinuityCheck
from sightflock.utils.arrays import Floats, Pixels

_CUE_COUNT = 3
_RELEASE_SCORE = 0.75  # Hysteresis: a fault starts above 1.
_AIRBORNE_M, _MAX_CLEARANCE_M = 0.5, 1.0
_MIN_VERTICAL_M_S, _MIN_HORIZONTAL_M_S = 0.1, 0.25  # Less may be estimator drift on the ground.


@dataclass(frozen=True, slots=True)
class StampedPose:
    time_s: float
    attitude: Floats
    position_enu_m: Vector3  # From any fixed origin.


def _halve_image(image: Pixels) -> Pixels:
    return np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5), np.uint8)


class LensCoverDetector:
    """Evaluates one cue per strip, round-robin, and all of them during a fault."""

    def __init__(self, layout: CameraLayout) -> None:
        self._seams = SeamContinuityCheck(layout)
        self._flat = FlatFaceCheck()
        self._detail = DetailLossCheck(layout.cell_cameras)
        self._edges = FixedEdgeCheck(layout.interior)
        self.scores = np.zeros((_CUE_COUNT, len(FACES)))
        self._strip_count, self._clearance_m, self._is_covered = 0, 0.0, False
        self._pose: StampedPose | None = None

    def find_covered_face(self, strip: Pixels, pose: StampedPose) -> str:
        """Return the name of the covered face, or "" if there is none."""
        self._update_clearance(pose)
        half = _halve_image(strip)
        for cue in range(_CUE_COUNT) if self._is_covered else [self._strip_count % _CUE_COUNT]:
            self.scores[cue] = self._score_cue(cue, half, pose)
        self._strip_count += 1
        index = int(self.scores.argmax())
        self._is_covered = self.scores.item(index) > (_RELEASE_SCORE if self._is_covered else 1)
        return FACES[index % len(FACES)] if self._is_covered else ""

    def _score_cue(self, cue: int, half: Pixels, pose: StampedPose) -> Floats:
        is_airborne = self._clearance_m > _AIRBORNE_M
        if cue == 0:
            scores = self._seams.score_faces(half, is_airborne)
            return np.maximum(scores, self._flat.score_faces(half, is_airborne))
        if cue == 1:
            return self._detail.score_faces(half, pose.attitude, pose.time_s, is_airborne)
        position_enu_m = np.array(pose.position_enu_m)
        return self._edges.score_faces(
            _halve_image(half), pose.attitude, position_enu_m, pose.time_s
        )

    def _update_clearance(self, pose: StampedPose) -> None:
        """Track the distance flown since the last descent, which may have ended on the ground."""
        previous, self._pose = self._pose or pose, pose
        elapsed_s = abs(pose.time_s - previous.time_s)
        east_m, north_m, up_m = add_scaled(pose.position_enu_m, -1, previous.position_enu_m)
        if abs(up_m) > _MIN_VERTICAL_M_S * elapsed_s:
            self._clearance_m += up_m
        horizontal_m = math.hypot(east_m, north_m)
        if horizontal_m > max(_MIN_HORIZONTAL_M_S * elapsed_s, -2 * up_m):
            self._clearance_m += horizontal_m
        self._clearance_m = min(max(self._clearance_m, 0), _MAX_CLEARANCE_M)
