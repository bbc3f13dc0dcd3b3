"""The site frame, common to all drones although each PX4 has a different local origin."""

import numpy as np

from sightflock.control.geofence import check_bounds
from sightflock.geometry.frames import get_meters_per_degree, get_yaw, wrap_angle
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.operator_commands import Mission
from sightflock.pilot.vehicle import Pose, PositionEstimate
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError

_HEADING_TOLERANCE_RAD = np.radians(20)
_MIN_JUMP_M = 0.5  # The geofence's margin, so a smaller jump cannot cross it.
_RECOVERY_WINDOW_S = 1.0  # A reset this soon after dead reckoning belongs to the recovery.
_CONVERGENCE_S = (
    8.0  # EKF2 resets its position but not its velocity, so its error returns at first.
)


class SiteFrame:
    """Fixed at takeoff. Height is zero on the ground at the launch position.

    An estimator reset either corrects the estimate, and the site position follows it, or shifts
    PX4's local frame, and is subtracted.
    """

    def __init__(
        self,
        launch_enu_m: Floats,
        start_enu_m: Floats,
        estimate: PositionEstimate,
        ground_height_m: float,
        tolerance_m: float,
    ) -> None:
        """`estimate` and `ground_height_m`, from motion capture, are measured on the ground."""
        self.launch_enu_m = self.position_enu_m = self._estimated_enu_m = launch_enu_m
        self.start_enu_m = start_enu_m
        self.total_jump_enu_m: Floats = np.zeros(3)  # Position changes that were not motion.
        self._takeoff_estimate = self._estimate = estimate
        self._ground_height_m, self._tolerance_m = ground_height_m, tolerance_m
        self._shift_enu_m: Floats = np.zeros(3)
        self._dead_reckoning_s, self._has_unexplained_jump = -np.inf, False

    @property
    def has_jumped(self) -> bool:
        return bool(np.linalg.norm(self.total_jump_enu_m) > _MIN_JUMP_M)

    def update_position(self, estimate: PositionEstimate, pose: Pose | None) -> Floats:
        """Set `position_enu_m` from a valid `estimate`, and return its jump by a reset.

        `pose` is None unless it is current. It replaces the estimate during dead reckoning, and
        until the estimator has converged again.
        """
        previous, self._estimate = self._estimate, estimate
        if estimate.dead_reckoning or previous.dead_reckoning:
            self._dead_reckoning_s = estimate.time_s
        previous_offset_m = self.position_enu_m - self._estimated_enu_m
        jump_m = self._apply_estimate(previous, pose)
        offset_m: Floats = np.zeros(3)
        if pose and estimate.time_s - self._dead_reckoning_s <= _CONVERGENCE_S:
            offset_m = -self._compute_error_enu_m(pose)
        self.position_enu_m = self._estimated_enu_m + offset_m
        jump_m = jump_m + offset_m - previous_offset_m
        self.total_jump_enu_m = self.total_jump_enu_m + jump_m
        return jump_m

    def _apply_estimate(self, previous: PositionEstimate, pose: Pose | None) -> Floats:
        """Convert the latest estimate to the site frame, and return its jump there."""
        estimate, previous_m = self._estimate, self._estimated_enu_m
        displacement_m = estimate.position_enu_m - self._takeoff_estimate.position_enu_m
        self._estimated_enu_m = self.launch_enu_m + displacement_m - self._shift_enu_m
        reset_m = estimate.resets_enu_m - previous.resets_enu_m
        if not reset_m.any() or self._is_correction(reset_m, previous, pose):
            return reset_m
        self._shift_enu_m = self._shift_enu_m + reset_m
        self._estimated_enu_m = self._estimated_enu_m - reset_m
        # PX4 reports only the latest reset, so a lost message can leave a remainder.
        remainder_m = self._estimated_enu_m - previous_m
        if np.linalg.norm(remainder_m) <= self._tolerance_m:
            return np.zeros(3)
        self._has_unexplained_jump = True
        return remainder_m

    def _is_correction(self, jump_m: Floats, previous: PositionEstimate, pose: Pose | None) -> bool:
        if pose:
            error_m = self._compute_error_enu_m(pose)
            return bool(np.linalg.norm(error_m) < np.linalg.norm(error_m - jump_m))
        is_recovering = self._estimate.time_s - self._dead_reckoning_s <= _RECOVERY_WINDOW_S
        return is_recovering and self._estimate.origin_deg == previous.origin_deg

    def _compute_error_enu_m(self, pose: Pose) -> Floats:
        return self._estimated_enu_m + (0, 0, self._ground_height_m) - pose.position_enu_m

    def get_localization_fault(self, pose: Pose | None) -> Fault | None:
        """Return a fault if the frame, and with it the geofence, may have shifted."""
        shift_m = np.linalg.norm(self._shift_enu_m)
        reset_rad = self._estimate.yaw_resets_rad - self._takeoff_estimate.yaw_resets_rad
        has_rotated = not abs(wrap_angle(reset_rad)) <= _HEADING_TOLERANCE_RAD
        if self._has_unexplained_jump or has_rotated or not shift_m <= self._tolerance_m:
            return Fault(FaultCode.ESTIMATOR_RESET)
        if pose and np.linalg.norm(self._compute_error_enu_m(pose)) > self._tolerance_m:
            return Fault(FaultCode.ESTIMATOR_DRIFT)
        return None


def _measure_position_enu_m(
    estimate: PositionEstimate, pose: Pose | None, settings: Settings
) -> Floats | Fault:
    if pose:
        if abs(wrap_angle(get_yaw(pose.attitude) - estimate.yaw_rad)) > _HEADING_TOLERANCE_RAD:
            hint = "set mocap.feed_px4, and define the rigid body with its nose along x"
            return Fault(FaultCode.HEADING_MISMATCH, hint=hint)
        return pose.position_enu_m
    if settings.site.origin_deg is None:
        return Fault(FaultCode.NO_SITE_FRAME)
    if estimate.origin_deg is None:
        return Fault(FaultCode.NO_GLOBAL_ORIGIN)
    north_deg, east_deg = np.subtract(estimate.origin_deg, settings.site.origin_deg)
    east_deg = np.degrees(wrap_angle(np.radians(east_deg)))
    origin_m = get_meters_per_degree(settings.site.origin_deg[0]) * (east_deg, north_deg)
    return np.asarray(origin_m + estimate.position_enu_m[:2])


def create_site_frame(
    estimate: PositionEstimate, pose: Pose | None, mission: Mission, settings: Settings
) -> SiteFrame | Fault:
    """Localize a drone on the ground, or return why it may not take off there."""
    site, start_m = settings.site, mission.start_enu_m
    if isinstance(measured_m := _measure_position_enu_m(estimate, pose, settings), Fault):
        return measured_m
    launch_m = np.array([*measured_m[:2], 0.0])
    if (surveyed_m := mission.launch_enu_m) is not None:
        error_m = float(np.linalg.norm(launch_m[:2] - surveyed_m[:2]))
        if not error_m <= site.tolerance_m:
            return Fault(FaultCode.LAUNCH_OFFSET, error_m)
        launch_m = launch_m if pose else surveyed_m  # A survey is more accurate than GNSS.
    start_m = launch_m + (0, 0, site.take_off_m) if start_m is None else start_m
    try:
        check_bounds("the takeoff point", np.array([*launch_m[:2], start_m[2]]), settings)
        check_bounds("the start", start_m, settings)
        if mission.goal_enu_m is not None:
            check_bounds("the goal", mission.goal_enu_m, settings)
    except SightflockError as error:
        return Fault(FaultCode.OUTSIDE_GEOFENCE, hint=str(error))
    ground_height_m = pose.position_enu_m[2] if pose else 0.0
    return SiteFrame(launch_m, start_m, estimate, ground_height_m, site.tolerance_m)
