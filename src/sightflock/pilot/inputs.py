"""The pilot's latest inputs, and the checks on them."""

from collections import deque
from itertools import pairwise

import numpy as np

from sightflock.control.prediction import NeighborPredictor
from sightflock.control.tracks import project_tracks
from sightflock.geometry.rotations import to_world
from sightflock.pilot.battery import BatteryMonitor
from sightflock.pilot.faults import Action, Fault, FaultCode
from sightflock.pilot.launch_clearance import LaunchClearance
from sightflock.pilot.neighbor_check import NeighborCheck
from sightflock.pilot.retreat_monitor import RetreatMonitor
from sightflock.pilot.vehicle import (
    AutopilotStatus,
    BatteryReading,
    Pose,
    PositionEstimate,
    StampedPolicyOutput,
)
from sightflock.pilot.watchdog import HeartbeatWatchdog
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats, make_empty_points

_EPSILON_S = 1e-6
_STATUS_TIMEOUT_S = 1.5  # PX4 sends its status at 2 Hz.
_STATE_TIMEOUT_S = 0.25 + _EPSILON_S
_CLOCK_SKEW_S = 0.05
_TIMING_SAMPLES = 10


class PolicyOutputMonitor:
    """The latest output of the policy or the expert, with its age and latency."""

    def __init__(self, source: str, upstream: str, settings: Settings) -> None:
        self.latest: StampedPolicyOutput | None = None
        self.neighbors_enu_m = self.obstacles_enu_m = make_empty_points()  # Of `latest`, if valid.
        self._is_finite = False
        self.predictor, self.retreat = NeighborPredictor(settings), RetreatMonitor(settings)
        self._source, self._hint = source, f"check {upstream} and the {source}"
        self.max_age_s = settings.safety.max_sight_age_s + _EPSILON_S
        self._times_s: deque[tuple[float, float]] = deque(maxlen=_TIMING_SAMPLES)

    def add_output(self, output: StampedPolicyOutput, now_s: float) -> None:
        vectors = output.velocity_flu_m_s, output.neighbors_flu_m, output.obstacles_flu_m
        arrays = vectors if output.attitude is None else (*vectors, output.attitude)
        self._is_finite = all(np.isfinite(array).all() for array in arrays)
        output = self.retreat.remove_false_detections(output) if self._is_finite else output
        self.latest = output
        self._times_s.append((output.time_s, now_s))
        if output.attitude is None or not self._is_finite:
            self.neighbors_enu_m = self.obstacles_enu_m = make_empty_points()
            self.predictor.reset()
            return
        self.neighbors_enu_m = to_world(output.attitude, output.neighbors_flu_m)
        self.obstacles_enu_m = to_world(output.attitude, output.obstacles_flu_m)
        radial_tracks = project_tracks(output.neighbors_flu_m, output.tracks)
        self.predictor.add_neighbors(output.time_s, self.neighbors_enu_m, radial_tracks)

    @property
    def quality_fault(self) -> Fault | None:
        hint = self.latest.quality_fault if self.latest else None
        return Fault(FaultCode.IMAGE_QUALITY, hint=hint) if hint else None

    @property
    def timing_summary(self) -> str:
        if len(self._times_s) < 2:
            return "none yet"
        (_, first_s), (capture_s, last_s) = self._times_s[0], self._times_s[-1]
        rate_hz = (len(self._times_s) - 1) / max(last_s - first_s, 1e-3)
        return f"{rate_hz:.1f} Hz, {last_s - capture_s:.2f} s old on arrival"

    def get_fault(self, now_s: float) -> Fault | None:
        output = self.latest
        if output is None or not -_CLOCK_SKEW_S <= now_s - output.time_s <= self.max_age_s:
            return Fault(FaultCode.STALE_OUTPUT, self._source, self._hint)
        if output.attitude is None:
            return Fault(FaultCode.NO_ATTITUDE)
        return None if self._is_finite else Fault(FaultCode.INVALID_OUTPUT, self._source)

    def get_latency_fault(self) -> Fault | None:
        """Require each output to arrive before the previous one goes stale."""
        if len(self._times_s) < _TIMING_SAMPLES:
            return Fault(FaultCode.MEASURING_LATENCY, self._source)
        peak_age_s = max(current[1] - previous[0] for previous, current in pairwise(self._times_s))
        return Fault(FaultCode.HIGH_LATENCY, self._source) if peak_age_s > self.max_age_s else None


class PilotInputs:
    """A `tracked` drone has motion capture and an expert, and losing either is a fault."""

    def __init__(self, drone: int, settings: Settings, *, tracked: bool = False) -> None:
        self.drone, self.tracked = drone, tracked
        self.status: AutopilotStatus | None = None
        self.estimate: PositionEstimate | None = None
        self.pose: Pose | None = None
        self.watchdog = HeartbeatWatchdog()
        self._battery, self._ground_m = BatteryMonitor(settings.site.take_off_m), 0.0
        self.policy = PolicyOutputMonitor("policy", "the cameras, the stitcher", settings)
        self.expert = PolicyOutputMonitor("expert", "motion capture", settings)
        self.sources = (self.policy, self.expert) if tracked else (self.policy,)
        self.neighbor_check = NeighborCheck(drone, settings)
        self.clearance = LaunchClearance(settings)
        self._checked_output: StampedPolicyOutput | None = None
        self.correction: tuple[float, Floats] = (-np.inf, np.zeros(3))  # With its image's time.
        # Set by the owner of the connections.
        self.connection_faults: list[Fault] = []
        self.px4_hint: str | None = None
        self.pose_hint: str | None = None
        self.battery_hint: str | None = None

    def add_battery_reading(self, reading: BatteryReading | None) -> None:
        """Evaluate `reading` at the height of the current `estimate`."""
        is_armed, estimate, up_m = self.status and self.status.armed, self.estimate, self._ground_m
        if estimate and np.isfinite(estimate.position_enu_m[2]):
            up_m = estimate.position_enu_m[2] - estimate.resets_enu_m[2]
        self._ground_m = self._ground_m if is_armed else up_m
        if reading:
            self._battery.add_reading(reading, up_m - self._ground_m if is_armed else None)

    def get_status_fault(self, now_s: float) -> Fault | None:
        if self.status is None or abs(now_s - self.status.time_s) > _STATUS_TIMEOUT_S:
            return Fault(FaultCode.NO_STATUS, hint=self.px4_hint)
        if self.status.system_id != self.drone + 1:
            hint = f"set MAV_SYS_ID to {self.drone + 1}, one above this drone's number"
            return Fault(FaultCode.WRONG_SYSTEM_ID, self.status.system_id, hint)
        return None

    def get_estimate_fault(self, now_s: float) -> Fault | None:
        if self.estimate is None or abs(now_s - self.estimate.time_s) > _STATE_TIMEOUT_S:
            return Fault(FaultCode.NO_POSITION, hint=self.px4_hint)
        is_valid = self.estimate.valid and np.isfinite(self.estimate.position_enu_m).all()
        return None if is_valid else Fault(FaultCode.INVALID_POSITION)

    def get_current_pose(self, now_s: float) -> Pose | None:
        pose = self.pose
        return pose if pose and abs(now_s - pose.time_s) <= _STATE_TIMEOUT_S else None

    def list_faults(self, now_s: float) -> list[Fault]:
        """Return the current faults, causes before their effects and preflight faults last."""
        faults = [self.watchdog.fault, *self.connection_faults, self.get_status_fault(now_s)]
        faults.append(self.get_estimate_fault(now_s))
        if self.estimate and self.estimate.dead_reckoning:
            faults.append(Fault(FaultCode.DEAD_RECKONING))
        if self.tracked and not self.get_current_pose(now_s):
            faults.append(Fault(FaultCode.NO_POSE, hint=self.pose_hint))
        faults += [source.get_fault(now_s) for source in self.sources]
        faults += [self.policy.quality_fault, self._battery.get_fault(now_s, self.battery_hint)]
        faults += [source.get_latency_fault() for source in self.sources]
        return sorted(filter(None, faults), key=lambda fault: fault.code.action is Action.NONE)

    def get_correction_enu_m_s(self, now_s: float) -> Floats:
        """Return the graph controller's correction. A stale or invalid one is zero, not a fault."""
        time_s, correction_m_s = self.correction
        is_valid = abs(now_s - time_s) <= self.policy.max_age_s
        return correction_m_s if is_valid and np.isfinite(correction_m_s).all() else np.zeros(3)

    def get_obstacles_enu_m(self, now_s: float) -> Floats | None:
        """Return the policy's obstacles, also while the expert flies: it detects none."""
        return None if self.policy.get_fault(now_s) else self.policy.obstacles_enu_m

    def update_clearance(self, now_s: float) -> None:
        """Pass a new output on the ground to the launch clearance."""
        source = self.sources[-1]
        if source.latest is not self._checked_output and not source.get_fault(now_s):
            self._checked_output = source.latest
            self.clearance.add_neighbors(source.neighbors_enu_m)

    def check_detections(
        self, now_s: float, position_enu_m: Floats, flocking: bool, avoidance_enu_m_s: Floats
    ) -> None:
        """Pass a new policy output in flight to the checks that need the drone's position."""
        output = self.policy.latest
        if output is None or output is self._checked_output or self.policy.get_fault(now_s):
            return
        self._checked_output = output
        self.policy.retreat.add_output(output, position_enu_m, flocking, avoidance_enu_m_s)
        true_m = None if self.expert.get_fault(now_s) else self.expert.neighbors_enu_m
        self.neighbor_check.add_output(now_s, position_enu_m, self.policy.neighbors_enu_m, true_m)

    def is_trusted(self, source: PolicyOutputMonitor, now_s: float) -> bool:
        """Return whether a neighbor that `source` does not list can be taken as absent."""
        check = self.neighbor_check
        has_doubt = source.quality_fault or check.takeoff_fault or check.get_dropout_fault(now_s)
        return source is self.expert or not has_doubt

    def select_neighbor_source(self, now_s: float) -> PolicyOutputMonitor | None:
        """Return the first healthy source, preferring a trusted one; None if blind."""
        healthy = [source for source in self.sources if not source.get_fault(now_s)]
        return max(healthy, key=lambda source: self.is_trusted(source, now_s), default=None)
