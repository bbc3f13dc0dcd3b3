"""The failsafe decision: from the current faults to a hold, a descent or PX4's Land mode."""

from typing import NamedTuple

from sightflock.control.failsafe import RECOVERY_S, FaultTimer
from sightflock.pilot.faults import Action, Fault
from sightflock.pilot.operator_commands import FlightState


class Health(NamedTuple):
    faults: list[Fault]  # Causes before their effects.
    has_position: bool
    is_trusted: bool  # A neighbor that is not tracked can be taken as absent.
    follows_plan: bool  # The descent is on a contingency plan, which needs no tracks.


class FailsafeDecision(NamedTuple):
    fault: Fault | None  # The one to report.
    state: FlightState | None  # The one to enter. The current state means a restart.
    needs_plan: bool  # The descent must continue on a contingency plan.
    skips_dispersal: bool


class FailsafeSupervisor:
    def __init__(self, timer: FaultTimer) -> None:
        self._timer, self._has_aborted = timer, False
        self._untrusted_s = self._localized_s = float("-inf")

    def select_response(
        self, now_s: float, state: FlightState, health: Health, reported: Fault | None
    ) -> FailsafeDecision:
        """Advance the hold timer. The `reported` fault remains until the flight resumes."""
        timer, faults = self._timer, health.faults
        self._untrusted_s = self._untrusted_s if health.is_trusted else now_s
        self._localized_s = now_s if health.has_position else self._localized_s
        emergency = next((f for f in faults if f.code.action is Action.EMERGENCY_DESCENT), None)
        if emergency:
            timer.cancel_hold()
            faults = [fault for fault in faults if fault.code.action is not Action.HOLD]
        actions = {fault.code.action for fault in faults}
        # Whatever else is wrong, a descent that stays clear of the other drones continues.
        is_clear = health.has_position and (health.is_trusted or health.follows_plan)
        if state.is_descent and is_clear and Action.LAND not in actions:
            faults, actions = [], set()
        fault = faults[0] if faults else emergency or reported
        resumed, timed_out = timer.update(now_s, Action.HOLD in actions)
        must_descend = any(action.is_descent for action in actions) and not timer.is_holding
        aborted, next_state = bool(timed_out) or must_descend, None
        self._has_aborted |= aborted
        if Action.LAND in actions or (aborted and now_s - self._localized_s > RECOVERY_S):
            next_state = FlightState.LANDING
        elif aborted and not state.is_descent:
            next_state = FlightState.DISPERSING
        elif resumed:
            fault = fault if self._has_aborted else None
            if state is FlightState.GATHERING:  # Restart the line, rather than catch up.
                next_state = state
        # Intermittent perception is not enough for a descent among other drones.
        is_blind = now_s - self._untrusted_s < RECOVERY_S and (aborted or not timer.is_holding)
        needs_plan = is_blind and (next_state or state).is_descent
        return FailsafeDecision(fault, next_state, needs_plan, bool(emergency))
