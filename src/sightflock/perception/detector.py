"""Neighbor detector: one network proposes candidates on whole faces, another verifies crops.

Positions are relative to the drone, in ENU axes, in meters at the span the network was trained on.
"""

import math
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from sightflock.geometry.cubemap import FACE_NORMALS, FACES
from sightflock.geometry.rotations import norm
from sightflock.geometry.vector3 import Vector3
from sightflock.perception import crop_windows, crops
from sightflock.perception.neighbor_tracker import NeighborTracker
from sightflock.perception.onnx_model import PolicyFile
from sightflock.utils.arrays import Floats, Pixels


@dataclass(frozen=True)
class DetectorParameters:
    min_proposal_logit: float = -4.0
    candidates_per_face: int = 2
    full_scan_strips: int = 12  # After a reset: a drone in clutter is easily missed until it moves.
    priority_range_m: float = 4.5  # The face of a nearer uncertain track is always scanned.


@dataclass(slots=True)
class Observation:
    strip: Pixels
    attitude: Floats  # (3, 3), body FLU to world ENU
    reference: crops.ReferenceFrame | None = None


class NeighborDetector:
    def __init__(self, file: PolicyFile, params: DetectorParameters) -> None:
        self._file, self._params = file, params
        self._history = deque[tuple[Pixels, Floats, Vector3]](maxlen=crops.MAX_REFERENCE_STRIPS)
        self.strip_count, self._next_face, self._face_skipped = 0, 0, False

    def reset(self) -> None:
        self._history.clear()
        self.strip_count = 0

    def add_strip(self, strip: Pixels, attitude: Floats, ego_enu_m: Vector3 | None) -> Observation:
        """Pair `strip` with a reference frame, unless `ego_enu_m` is None. Arrays are retained."""
        self.strip_count += 1
        observation = Observation(strip, attitude)
        if ego_enu_m is not None:
            history, min_count = self._history, crops.MIN_REFERENCE_STRIPS
            baseline_m = crops.REFERENCE_BASELINE_M
            while len(history) > min_count and math.dist(history[0][2], ego_enu_m) > baseline_m:
                history.popleft()
            if history:
                old_strip, old_attitude, _ = history[0]
                observation.reference = crops.ReferenceFrame(old_strip, old_attitude.T @ attitude)
            history.append((strip, attitude, ego_enu_m))
        return observation

    def select_faces(
        self, observation: Observation, tracker: NeighborTracker, is_busy: bool
    ) -> Sequence[int]:
        """Return the faces to scan: one round-robin, and those of near uncertain tracks."""
        if self.strip_count <= self._params.full_scan_strips or not len(tracker.neighbors):
            return crops.ALL_FACES
        faces: set[int] = set()
        if len(uncertain_m := tracker.uncertain_positions_m):
            near_m = uncertain_m[norm(uncertain_m)[:, 0] < self._params.priority_range_m]
            faces.update((near_m @ observation.attitude @ FACE_NORMALS.T).argmax(axis=1).tolist())
        # To bound latency, a busy strip skips the round-robin face, but never twice in a row.
        is_busy = is_busy or bool(faces)
        self._face_skipped = is_busy and not self._face_skipped and self._next_face not in faces
        if not self._face_skipped:
            faces.add(self._next_face)
            self._next_face = (self._next_face + 1) % len(FACES)
        return sorted(faces)

    def verify_positions(
        self, observation: Observation, positions_m: Floats, faces: Sequence[int]
    ) -> Generator[crops.NetworkInputs, list[Floats], tuple[Floats, Floats, Floats]]:
        """Yield one network request. Return measured positions, verifier outputs, and peaks."""
        strip, reference = observation.strip, observation.reference
        body_m = positions_m @ observation.attitude
        inputs = crop_windows.make_verifier_inputs(body_m, strip, reference)
        peaks, outputs = yield {"faces": crops.make_face_pairs(strip, reference, faces), **inputs}
        crop_windows.apply_corrections(body_m, outputs)
        return body_m @ observation.attitude.T, outputs, peaks

    def propose_candidates(
        self, observation: Observation, faces: Sequence[int], peaks: Floats | None = None
    ) -> Floats:
        """Return the positions on `faces` by descending logit. Without `peaks`, run the network."""
        if peaks is None:
            pairs = crops.make_face_pairs(observation.strip, observation.reference, faces)
            peaks, _ = self._file.run(faces=pairs, **crops.EMPTY_CROP_INPUTS)
        proposals_m = crops.decode_proposals(faces, peaks, self._params.min_proposal_logit)
        return proposals_m @ observation.attitude.T
