"""The pre-flight check that no other drone is above or beside the launch position."""

from collections import deque

from sightflock.geometry.rotations import norm
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.settings import POLICY_RATE_HZ, Settings
from sightflock.utils.arrays import Floats

_HISTORY_LENGTH, _FAULT_FRACTION = 3 * POLICY_RATE_HZ, 2 / 3
_CLEAR_COUNT = POLICY_RATE_HZ // 2  # Consecutive outputs, as a real drone's track can flicker.


class LaunchClearance:
    """Any close track delays arming. Only a persistent one is a fault, as a false one is brief."""

    def __init__(self, settings: Settings) -> None:
        self._clearance_m = settings.safety.keep_out_m * settings.airframe.scale
        self._is_close: deque[bool] = deque(maxlen=_HISTORY_LENGTH)

    def add_neighbors(self, neighbors_enu_m: Floats) -> None:
        is_above_ground = neighbors_enu_m[:, 2] > -self._clearance_m  # Lower is ground texture.
        distances_m = norm(neighbors_enu_m[is_above_ground, :2])
        self._is_close.append(bool((distances_m < self._clearance_m).any()))

    @property
    def arming_fault(self) -> Fault | None:
        """The reason to withhold the request to arm, which is reported if arming times out."""
        is_close = any(list(self._is_close)[-_CLEAR_COUNT:])
        return Fault(FaultCode.NEIGHBOR_TOO_CLOSE, self._clearance_m) if is_close else None

    @property
    def fault(self) -> Fault | None:
        is_persistent = sum(self._is_close) > _FAULT_FRACTION * len(self._is_close)
        return self.arming_fault if is_persistent else None
