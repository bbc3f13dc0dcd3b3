"""The fault table: each fault is injected into a drone that is migrating by sight."""

import itertools
from collections import deque
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from closed_loop import ClosedLoopHarness, drop_signal, override_fields
from sightflock.pilot.faults import Fault, FaultCode
from sightflock.pilot.operator_commands import FlightState
from sightflock.pilot.state_machine import TICK_S
from sightflock.pilot.vehicle import Mode
from sightflock.sim.sitl.session import MissionStage

pytestmark = pytest.mark.slow


def make_injector(*signals_and_factory):
    """The last argument creates the transform, so that each run starts with a new state."""
    *signals, factory = signals_and_factory
    return lambda drone: drone.signal_faults.update({signal: factory() for signal in signals})


def drop_signals(*signals):
    return make_injector(*signals, lambda: drop_signal)


def transform_signal(signal, transform):
    return make_injector(signal, lambda: lambda sample: transform(*sample))


def freeze_signal(frozen_slice=slice(None)):
    history = []

    def repeat_first_value(value):
        history.append(value)
        return (*value[: frozen_slice.start or 0], *history[0][frozen_slice])

    return repeat_first_value


def decimate_signal(factor):
    count = itertools.count()
    return lambda value: value if next(count) % factor == factor - 1 else None


def delay_signal(steps):
    queue = deque([None] * steps)
    return lambda value: queue.append(value) or queue.popleft()


def set_attributes(component, **values):
    return lambda drone: vars(getattr(drone, component) if component else drone).update(values)


def stop_pilot(drone):
    drone.send_output(drone.pilot.shut_down())
    drone.alive = False


def disconnect_px4(drone):
    drop_signals("status", "estimate")(drone)
    drone.autopilot.drops_input = True


def shift_clock(offset_s):
    return make_injector(
        "decision", lambda: lambda output: replace(output, time_s=output.time_s + offset_s)
    )


NAN = np.full(3, np.nan)
LANDING, FAILSAFE, TAKEOVER = "lands", "PX4's failsafe", "the safety pilot holds"
STALE = FaultCode.STALE_OUTPUT
VISION_FAULTS = {
    "one camera silent": (drop_signals("back"), STALE, LANDING),
    "all cameras silent": (drop_signals("images"), STALE, LANDING),
    "camera frozen": (
        make_injector("front", lambda: freeze_signal(slice(1, 2))),
        STALE,
        LANDING,
    ),
    "camera black": (
        transform_signal("top", lambda t, p: (t, p // 64)),
        STALE,
        LANDING,
    ),
    "camera saturated": (
        transform_signal("left", lambda t, p: (t, p | 255)),
        STALE,
        LANDING,
    ),
    "camera cropped": (
        transform_signal("right", lambda t, p: (t, p[:96])),
        STALE,
        LANDING,
    ),
    "camera a second late": (
        make_injector("left", lambda: delay_signal(10)),
        STALE,
        LANDING,
    ),
    "cameras at 3 Hz": (
        make_injector("strip", lambda: decimate_signal(3)),
        STALE,
        LANDING,
    ),
    "stitcher killed": (drop_signals("strip"), STALE, LANDING),
    "policy killed": (drop_signals("decision"), STALE, LANDING),
    "policy slow": (
        make_injector("decision", lambda: delay_signal(3)),
        STALE,
        LANDING,
    ),
    "velocity not finite": (
        make_injector("decision", lambda: override_fields(velocity_flu_m_s=NAN)),
        FaultCode.INVALID_OUTPUT,
        LANDING,
    ),
    "neighbor not finite": (
        make_injector("decision", lambda: override_fields(neighbors_flu_m=np.full((1, 3), np.inf))),
        FaultCode.INVALID_OUTPUT,
        LANDING,
    ),
    "clock jumps ahead": (shift_clock(-3600), STALE, LANDING),
    "clock jumps back": (shift_clock(3600), STALE, LANDING),
    "odometry silent": (
        make_injector("decision", lambda: override_fields(attitude=None)),
        FaultCode.NO_ATTITUDE,
        LANDING,
    ),
    "position silent": (drop_signals("estimate"), FaultCode.NO_POSITION, LANDING),
    "position not finite": (
        make_injector("estimate", lambda: override_fields(position_enu_m=NAN)),
        FaultCode.INVALID_POSITION,
        LANDING,
    ),
    "estimate invalid": (
        set_attributes("autopilot", estimate_valid=False),
        FaultCode.PX4_FAILSAFE,
        FAILSAFE,
    ),
    "estimator reset by 5 m": (
        lambda drone: drone.autopilot.reset_estimate(np.array([4.0, -3, 0])),
        FaultCode.ESTIMATOR_RESET,
        LANDING,
    ),
    "heading reset by 45 degrees": (
        lambda drone: drone.autopilot.reset_estimate(np.zeros(3), 0.8),
        FaultCode.ESTIMATOR_RESET,
        LANDING,
    ),
    "XRCE agent killed": (disconnect_px4, FaultCode.NO_POSITION, FAILSAFE),
    "competing setpoints": (
        set_attributes("inputs", connection_faults=[Fault(FaultCode.COMPETING_PUBLISHER)]),
        FaultCode.COMPETING_PUBLISHER,
        LANDING,
    ),
    "safety pilot takes over": (
        lambda drone: drone.autopilot.trigger_rc_override(),
        FaultCode.RC_OVERRIDE,
        TAKEOVER,
    ),
    "pilot stopped": (stop_pilot, None, LANDING),
    "pilot killed": (set_attributes(None, alive=False), None, FAILSAFE),
}
MOCAP_FAULTS = {
    "expert killed": (drop_signals("label"), STALE, LANDING),
    "pose lost": (drop_signals("pose"), FaultCode.NO_POSE, LANDING),
    "pose frozen": (make_injector("pose", freeze_signal), FaultCode.NO_POSE, LANDING),
    "pose not finite": (
        transform_signal("pose", lambda p, q: (NAN, q)),
        FaultCode.NO_POSE,
        LANDING,
    ),
    "pose 3 m off": (
        transform_signal("pose", lambda p, q: (p + (0, 3, 0), q)),
        FaultCode.NO_POSE,
        LANDING,
    ),
    "cameras silent under motion capture": (drop_signals("images"), STALE, LANDING),
}
FAULTS = VISION_FAULTS | MOCAP_FAULTS
# One fault for each way of coming down flies in a flock of nine, the others in a lone drone.
FLOCK_FAULTS = {
    "all cameras silent",
    "position silent",
    "estimate invalid",
    "estimator reset by 5 m",
    "pilot killed",
    "pose lost",
    "cameras silent under motion capture",
}


@pytest.fixture(scope="module")
def flock_factory():
    @cache
    def create_flock(drone_count, tracked):
        harness = ClosedLoopHarness(drone_count, 70000 + tracked, tracked=tracked)
        # The takeoff is on ground truth, at less than half the CPU time.
        harness.run_mission(until=MissionStage.FLOCKING)
        for drone in harness.drones:
            harness.enable_sight(drone)
        harness.step(supervised=True)
        harness.run_for(5)
        return harness

    return lambda *args: create_flock(*args).clone_state()


@pytest.mark.parametrize("name", FAULTS)
def test_fault_triggers_failsafe_and_preserves_separation(flock_factory, name, record_property):
    (inject, code, outcome), index = FAULTS[name], list(FAULTS).index(name)
    harness = flock_factory(9 if name in FLOCK_FAULTS else 1, name in MOCAP_FAULTS)
    harness.run_for(TICK_S * (index % 2))
    drone, backend = harness.drones[index % len(harness.drones)], harness.backend
    assert (
        drone.pilot.status.state is FlightState.FLOCKING
        and backend.velocity_enu_m_s[:, 0].mean() > 0.6
    )
    inject(drone)
    injected_s, harness.closest_m = harness.session.now_s, np.inf

    if code:
        while not drone.pilot.fault and harness.session.now_s < injected_s + 1:
            cruising_m_s, braking_s = (
                drone.output.velocity_enu_m_s,
                round(harness.session.now_s - injected_s, 6),
            )
            harness.step()
        assert drone.pilot.fault.code is code and braking_s <= 0.3
        assert (drone.pilot.fault.value == "expert") == (name == "expert killed")
        record_property("braking_s", round(braking_s, 2))
        if drone.pilot.state is not FlightState.RELEASED:
            assert drone.output.velocity_enu_m_s @ cruising_m_s < cruising_m_s @ cruising_m_s

    modes, deadline_s = set(), injected_s + (8 if outcome is TAKEOVER else 50)
    # A flock is costly to fly, so it stops at touchdown; PX4 disarms up to 10 s later.
    while drone.autopilot.armed and harness.session.now_s < deadline_s:
        if name in FLOCK_FAULTS and drone.autopilot.landed:
            break
        harness.step()
        modes.add(FAILSAFE if drone.autopilot.failsafe else drone.autopilot.mode)
    record_property("closest_m", round(float(harness.closest_m), 2))
    assert harness.closest_m > 1
    assert not any(member.autopilot.stray_setpoint_count for member in harness.drones)
    if outcome is TAKEOVER:
        assert modes == {Mode.POSITION} and not drone.output.heartbeat
    else:
        assert backend.position_enu_m[drone.number, 2] == 0
        assert name in FLOCK_FAULTS or not drone.autopilot.armed
        assert (FAILSAFE in modes) == (outcome is FAILSAFE)
