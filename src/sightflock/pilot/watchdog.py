"""Keeps a pilot that resumes from a stall from canceling PX4's failsafe.

PX4 lands once the heartbeat is `COM_OF_LOSS_T` old, and returns to Offboard on the next one. After
a stall the pilot's latest status predates that failsafe, so only the heartbeat's age reveals it.
"""

import numpy as np

from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.vehicle import PilotOutput, Request

_MAX_GAP_S = 0.4  # COM_OF_LOSS_T of `hardware.params`, less 0.1 s for jitter on the link.
_DEFAULT_OFFBOARD_LOSS_S = 1.0  # PX4's default COM_OF_LOSS_T.


class HeartbeatWatchdog:
    def __init__(self) -> None:
        self.fault: Fault | None = None
        self._heartbeat_s: float | None = None  # None until the request to arm.

    def filter_output(self, output: PilotOutput, now_s: float) -> PilotOutput:
        """Return `output`, or from the first late heartbeat on, no heartbeat and no request."""
        gap_s = 0.0 if self._heartbeat_s is None else now_s - self._heartbeat_s
        if output.heartbeat and gap_s > _MAX_GAP_S and not self.fault:
            self.fault = Fault(FaultCode.PILOT_STALLED, gap_s)
        if self.fault:  # PX4 may still be flying the last velocity.
            must_brake = output.velocity_enu_m_s is not None and gap_s < _DEFAULT_OFFBOARD_LOSS_S
            return PilotOutput(velocity_enu_m_s=np.zeros(3) if must_brake else None)
        is_active = self._heartbeat_s is not None or output.request is Request.ARM
        if output.heartbeat and (is_active or output.velocity_enu_m_s is not None):
            self._heartbeat_s = now_s
        return output
