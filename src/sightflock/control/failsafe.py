"""Failsafe timing for one drone or a batch: when to hold, resume or abort."""

import numpy as np

from sightflock.utils.arrays import Mask

RECOVERY_S = 1.0  # A fault that recurs within this time counts as the same fault.
_MAX_FAULTS, _WINDOW_S = 5, 30.0


class FaultTimer:
    """Aborts once a fault has lasted `hold_s`, or at the fifth fault within 30 s."""

    def __init__(self, hold_s: float, shape: tuple[int, ...] = ()) -> None:
        self._hold_s = hold_s
        self._onset_s = np.full(shape, np.inf)
        self._last_fault_s = np.zeros(shape)
        self._end_times_s = np.full((*shape, _MAX_FAULTS), -np.inf)  # Oldest first.

    @property
    def is_holding(self) -> Mask:
        return np.asarray(np.isfinite(self._onset_s))

    def cancel_hold(self) -> None:
        self._onset_s = np.full_like(self._onset_s, np.inf)

    def update(self, now_s: float, is_faulty: Mask | bool) -> tuple[Mask, Mask]:
        """Return which drones resume at `now_s`, and which abort."""
        self._last_fault_s = np.where(is_faulty, now_s, self._last_fault_s)
        self._onset_s = np.where(is_faulty & ~self.is_holding, now_s, self._onset_s)
        recovered = self.is_holding & (now_s - self._last_fault_s >= RECOVERY_S)
        self._end_times_s[recovered, :-1] = self._end_times_s[recovered, 1:]
        self._end_times_s[recovered, -1] = now_s
        is_frequent = now_s - self._end_times_s[..., 0] < _WINDOW_S
        aborted = np.where(recovered, is_frequent, now_s - self._onset_s >= self._hold_s)
        self._onset_s = np.where(recovered | aborted, np.inf, self._onset_s)
        return recovered & ~aborted, aborted
