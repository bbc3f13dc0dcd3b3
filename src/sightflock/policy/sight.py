"""The `sight` policy: it connects the neighbor detector, the tracker and the control law."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sightflock.geometry.cubemap import STRIP_SHAPE
from sightflock.geometry.vector3 import ZERO, Vector3, add_scaled, stack_vectors
from sightflock.perception.crops import ALL_FACES, NetworkInputs
from sightflock.perception.detector import DetectorParameters, NeighborDetector, Observation
from sightflock.perception.image_quality import ImageQualityMonitor
from sightflock.perception.lens_cover.detector import StampedPose
from sightflock.perception.neighbor_tracker import (
    CANDIDATE_SLOTS,
    MIN_CAPACITY,
    NeighborTracker,
    TrackArray,
    get_positions_m,
)
from sightflock.perception.obstacle_detector import ObstacleDetector
from sightflock.perception.obstacle_tracker import ObstacleParameters
from sightflock.perception.onnx_model import PolicyFile
from sightflock.perception.scenery_filter import SceneryFilter, SceneryParameters
from sightflock.perception.track_kernels import TrackerParameters
from sightflock.policy.controller import compute_startup_gain, compute_track_velocity
from sightflock.policy.interface import Decision, Inference, OwnMotion, Policy, Tracks, check_inputs
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.utils.arrays import Floats, Pixels


@dataclass(frozen=True)
class SightParameters:
    detector: DetectorParameters = field(default_factory=DetectorParameters)
    tracker: TrackerParameters = field(default_factory=TrackerParameters)
    scenery: SceneryParameters = field(default_factory=SceneryParameters)
    obstacles: ObstacleParameters = field(default_factory=ObstacleParameters)
    track_timeout_s: float = 1.0  # A longer gap between strips resets the neighbor tracks.
    braking_s: float = 0.8  # Without policy output, a drone moves for about this long.


@dataclass(slots=True)
class _EgoSample:
    index: int
    time_s: float | None = None
    velocity_m_s: Vector3 = ZERO
    has_motion: bool = False

    def compute_elapsed_s(self, previous: "_EgoSample") -> float:
        if self.time_s is None or previous.time_s is None:
            return (self.index - previous.index) * POLICY_PERIOD_S
        return float(self.time_s - previous.time_s)  # Any other type would recompile the kernels.


class DetectAndTrackPolicy(Policy):
    batch_size = 5

    def __init__(
        self,
        file: PolicyFile,
        settings: Settings,
        obstacle_model: PolicyFile | None = None,
        defer_proposals: bool = False,
        params: SightParameters | None = None,
    ) -> None:
        """Proposals feed only the next step, so they can wait for `run_deferred_work`."""
        self.file, self._settings, self._obstacle_model = file, settings, obstacle_model
        self._defer_proposals, self._deferred = defer_proposals, list[Callable[[], None]]()
        self._params = params = params or SightParameters()
        self._scale = settings.airframe.span_m / file.info.span_m
        self._detector = NeighborDetector(file, params.detector)
        self._tracker = NeighborTracker(params.tracker, settings.flocking.nearest + 1)
        self._scenery = SceneryFilter(params.scenery)
        self._obstacles = ObstacleDetector(obstacle_model, params.obstacles)
        self._quality, self._ego_enu_m = ImageQualityMonitor(settings.rig), ZERO
        self._command_enu_m_s: Floats = np.zeros(3)
        self._last: _EgoSample | None = None
        self._last_with_motion: _EgoSample | None = None

    def fresh(self) -> "DetectAndTrackPolicy":
        options = self._obstacle_model, self._defer_proposals, self._params
        return DetectAndTrackPolicy(self.file, self._settings, *options)

    def compile_kernels(self) -> None:
        """Step a clone through every kernel, so that no step in flight waits for the compiler."""
        clone, motion = self.fresh(), OwnMotion(np.eye(3), np.zeros(3))
        for _ in range(2):
            clone.step(np.zeros(STRIP_SHAPE, np.uint8), motion)

    def run_deferred_work(self) -> None:
        while self._deferred:
            self._deferred.pop()()

    def start_inference(self, strip: Pixels, motion: OwnMotion | None) -> Inference:
        check_inputs(strip, motion)
        self.run_deferred_work()
        # Copies, as the caller may reuse its arrays.
        strip = strip.copy()
        attitude = np.array(motion.attitude, float, order="C") if motion else np.eye(3)
        ego = _EgoSample(self._last.index + 1 if self._last else 0)
        if motion:
            velocity_m_s = np.asarray(motion.velocity_enu_m_s, float).tolist()
            ego = _EgoSample(ego.index, motion.time_s, velocity_m_s, has_motion=True)
        elapsed_s, ego_m = self._predict_or_reset(ego), self._ego_enu_m
        observation = self._detector.add_strip(strip, attitude, ego_m if motion else None)
        is_obstacle_pass_due = self._obstacles.is_detection_due(ego_m)
        if elapsed_s is None:  # Several passes, so that the first output has confirmed tracks.
            max_count = MIN_CAPACITY + CANDIDATE_SLOTS
            yield from self._run_detection_pass(observation, ALL_FACES, 0.0, max_count)
            for first in ALL_FACES[::2]:
                self._tracker.predict(0.0, np.zeros(3))
                yield from self._run_detection_pass(observation, ALL_FACES[first : first + 2], 0.0)
        else:
            faces = self._detector.select_faces(observation, self._tracker, is_obstacle_pass_due)
            yield from self._run_detection_pass(observation, faces, elapsed_s)
        time_s = ego.index * POLICY_PERIOD_S if ego.time_s is None else ego.time_s
        fault = self._quality.check_strip(strip, StampedPose(time_s, attitude, ego_m))
        # A covered lens would be detected as an obstacle.
        if motion and is_obstacle_pass_due and not self._quality.fault_count:
            self._deferred.append(partial(self._obstacles.detect_obstacles, strip, attitude, ego_m))
        obstacles_m = self._obstacles.get_nearby_enu_m(ego_m) if motion else []
        tracks = self._update_command(ego.has_motion, elapsed_s or 0.0)
        if not self._defer_proposals:
            self.run_deferred_work()
        to_flu = attitude * self._scale  # Also converts from the training span.
        covariances_m2 = to_flu.T @ tracks["covariance"][:, :3, :3] @ to_flu
        return Decision(
            self._command_enu_m_s @ attitude,
            get_positions_m(tracks) @ to_flu,
            stack_vectors(obstacles_m) @ attitude,
            fault,
            Tracks(tracks["id"].copy(), tracks["state"][:, 3:] @ to_flu, covariances_m2),
        )

    def _update_command(self, has_motion: bool, elapsed_s: float) -> TrackArray:
        """Apply the control law to the tracks that may steer, and return those to report."""
        tracks = steering = self._tracker.neighbors
        scale, gain = self._scale, 1.0
        if has_motion:
            ego_m, command_m_s = np.divide(self._ego_enu_m, scale), self._command_enu_m_s / scale
            masks = self._scenery.classify_tracks(tracks, ego_m, command_m_s, elapsed_s)
            tracks, steering = (tracks.compress(mask) for mask in masks)
            gain = compute_startup_gain(self._detector.strip_count * POLICY_PERIOD_S)
        velocity_m_s = compute_track_velocity(steering["state"] * scale, self._settings)
        self._command_enu_m_s = gain * velocity_m_s
        return tracks

    def _predict_or_reset(self, ego: _EgoSample) -> float | None:
        """Advance to `ego` and return the elapsed time. After a gap, reset and return None."""
        last, self._last, previous = self._last, ego, self._last_with_motion
        self._last_with_motion = ego if ego.has_motion else previous
        elapsed_s = ego.compute_elapsed_s(last) if last else 0.0
        timeout_s, braking_s = self._params.track_timeout_s, self._params.braking_s
        if last and 0 <= elapsed_s <= timeout_s and last.has_motion == ego.has_motion:
            change_m_s = add_scaled(ego.velocity_m_s, -1, last.velocity_m_s)
            self._tracker.predict(elapsed_s, np.divide(change_m_s, self._scale))
            mean_m_s = add_scaled(last.velocity_m_s, 0.5, change_m_s)
            self._ego_enu_m = add_scaled(self._ego_enu_m, elapsed_s, mean_m_s)
            return elapsed_s
        if ego.has_motion and previous:  # Obstacles are static, so their tracks outlast the gap.
            dropout_s = ego.compute_elapsed_s(previous)
            moving_s = dropout_s if 0 <= dropout_s < braking_s else braking_s
            self._ego_enu_m = add_scaled(self._ego_enu_m, moving_s, previous.velocity_m_s)
            self._obstacles.handle_dropout()
        for stage in (self._detector, self._tracker, self._scenery):
            stage.reset()
        return None

    def _run_detection_pass(
        self, observation: Observation, faces: Sequence[int], elapsed_s: float, max_count: int = 0
    ) -> Generator[NetworkInputs, list[Floats], None]:
        """Verify the tracks, and propose candidates on `faces` for the next pass."""
        detector, tracker = self._detector, self._tracker
        max_count = max_count or self._params.detector.candidates_per_face * len(faces)

        def add_candidates(peaks: "Floats | None" = None) -> None:  # Quoted: evaluation is slow.
            proposals_m = detector.propose_candidates(observation, faces, peaks)
            tracker.add_candidates(proposals_m, max_count)

        due_m, is_deferred = tracker.due_positions_m, self._defer_proposals and elapsed_s > 0
        request = detector.verify_positions(observation, due_m, () if is_deferred else faces)
        measured_m, outputs, peaks = yield from request
        is_occluded = self._obstacles.find_occluded(self._ego_enu_m, due_m * self._scale)
        tracker.update(measured_m, outputs, is_occluded)
        if faces and is_deferred:
            self._deferred.append(add_candidates)
        elif faces:
            add_candidates(peaks)
