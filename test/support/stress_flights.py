"""Flights of nine drones in conditions that endanger the whole flock. See docs/safety.md."""

import argparse
import json
from dataclasses import asdict, dataclass, replace
from itertools import product

import numpy as np

from closed_loop import ClosedLoopHarness, drop_signal
from sightflock.control.graph_corrector import GraphVelocityCorrector
from sightflock.control.radio_protocol import RadioReceiver
from sightflock.flocking.environments import QUADROTOR
from sightflock.geometry.cubemap import FACE_PX
from sightflock.geometry.rotations import to_world
from sightflock.pilot.neighbor_check import NeighborCheck
from sightflock.pilot.operator_commands import FlightState, OperatorCommand, select_start_command
from sightflock.policy.graph_loading import find_controller
from sightflock.settings import POLICY_PERIOD_S, CameraSettings, Settings
from sightflock.sim.rendering.procedural_scenes import generate_white
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.rendering.scenes import find_scenes
from sightflock.sim.sitl.mock_battery import MockBattery
from sightflock.sim.sitl.session import MissionStage

DRONE_COUNT, TIMEOUT_S = 9, 90


@dataclass
class StressResult:
    closest_m: float
    faults: list[str]  # All that any pilot raised.
    has_ended: bool  # Every affected drone has landed, and every other one holds or has landed.
    max_displacement_m: float = 0.0  # Of an affected drone, horizontally, since the injection.
    px4_failsafe: bool = False
    max_retreat_m: float | None = None  # The displacement since a false image was first detected.


def list_fault_names(harness):
    pilots = (drone.pilot for drone in harness.drones)
    return {p.fault.code.name.lower() for p in pilots if p.fault and p.state.value != "waiting"}


def fly_until_landed(harness, affected, select_command=lambda: None):
    """Fly until the `affected` drones are down; then tell the others to hold."""
    backend, faults, numbers = harness.backend, set(), [drone.number for drone in affected]
    start_m, deadline_s = backend.position_enu_m[numbers], harness.session.now_s + TIMEOUT_S
    harness.closest_m, displacement_m, failsafe, was_airborne = np.inf, 0.0, False, False
    while harness.session.now_s < deadline_s:
        harness.step(select_command())
        faults |= list_fault_names(harness)
        failsafe |= any(drone.autopilot.failsafe for drone in affected)
        offsets_m = (backend.position_enu_m[numbers] - start_m)[:, :2]
        displacement_m = max(displacement_m, np.linalg.norm(offsets_m, axis=1).max())
        is_airborne = backend.position_enu_m[numbers, 2].any()
        if was_airborne and not is_airborne:
            break
        was_airborne |= is_airborne
    harness.run_for(0.2, OperatorCommand.HOLD)
    is_holding = [
        d.pilot.state is FlightState.HOLDING and d not in affected for d in harness.drones
    ]
    has_ended = bool(np.all((backend.position_enu_m[:, 2] == 0) | is_holding))
    return StressResult(harness.closest_m, sorted(faults), has_ended, displacement_m, failsafe)


def hide_drones(harness):
    """Make the airframes undetectable. The scenery, and its false positives, remain."""
    if harness.render_images:
        render = harness.backend._renderer.render
        harness.backend._renderer.render = lambda m, *args, **kwargs: render(
            m * 1e3, *args, **kwargs
        )
    else:
        for drone in harness.drones:
            drone.signal_faults["observation"] = lambda offsets_m: offsets_m * np.nan


def launch_without_detections(harness, rng):
    """Take off as on a real site, with surveyed launch positions or with `site.drones` alone."""
    hide_drones(harness)
    site = harness.settings.site.model_copy(update={"pads_m": {}} if rng.random() < 0.5 else {})
    for drone in harness.drones:
        settings = harness.settings.model_copy(update={"site": site})
        drone.inputs.neighbor_check = NeighborCheck(drone.number, settings)
        drone.pilot.mission = replace(drone.pilot.mission, start_enu_m=None)

    def select_command():  # As `sightflock order start` does.
        states = [drone.pilot.state for drone in harness.drones]
        has_aborted = any(state.is_descent or state is FlightState.LANDING for state in states)
        return OperatorCommand.LAND if has_aborted else select_start_command(states)

    return fly_until_landed(harness, harness.drones, select_command)


def lose_all_detections(harness, _):
    hide_drones(harness)
    return fly_until_landed(harness, harness.drones)


def blind_flock(harness, rng):
    """Stop all cameras or, by sight, switch the lights off in half of the flights."""
    is_dark = harness.render_images and rng.random() < 0.5
    for drone in harness.drones:
        if is_dark:
            drone.signal_faults["observation"] = lambda strip: strip // 16
        else:
            drone.signal_faults["decision"] = drop_signal
    return fly_until_landed(harness, harness.drones)


def drain_batteries(harness, rng):
    """The batteries run low up to 15 s apart, so drones land through a flock that still flies."""
    for drone in harness.drones:
        drone.autopilot.battery = MockBattery(rng.uniform(0.26, 0.31), 300, min_charge=0)
    return fly_until_landed(harness, harness.drones)


def repeat_false_message(harness, rng):
    """Fly `resilient` for 10 s while one sender follows each round with 32 copies of a lie."""
    controller = find_controller("resilient", QUADROTOR)
    correctors = [GraphVelocityCorrector(controller(), harness.settings) for _ in harness.drones]
    shape, max_age_s = correctors[0].controller.message_shape, harness.settings.radio.max_age_s
    radios = [RadioReceiver(shape, max_age_s) for _ in correctors]
    lie, sender = np.full(shape, rng.uniform(0.3, 30)), RadioReceiver(shape, max_age_s)
    harness.closest_m = np.inf
    for _ in range(100):
        harness.run_for(POLICY_PERIOD_S)
        payloads = []
        for drone, corrector, radio in zip(harness.drones, correctors, radios, strict=True):
            output = drone.inputs.policy.latest
            time_s, ego_m_s = output.time_s, harness.backend.velocity_enu_m_s[[drone.number]]
            flu = np.vstack([output.velocity_flu_m_s, output.neighbors_flu_m])
            enu, inbox = to_world(output.attitude, flu)[None], radio.drain_queue(time_s)
            [correction], [message] = corrector.step(time_s, enu[:, 0], enu[:, 1:], ego_m_s, inbox)
            drone.inputs.correction = time_s, correction
            payloads.append(radio.pack_message(time_s, message))
        for radio, payload in product(radios, payloads + [sender.pack_message(time_s, lie)] * 32):
            radio.enqueue_payload(payload)
    assert all(radio.counts["heard"] >= 99 * (DRONE_COUNT - 1 + 32) for radio in radios)
    harness.run_for(2, OperatorCommand.HOLD)
    is_holding = all(drone.pilot.state is FlightState.HOLDING for drone in harness.drones)
    return StressResult(harness.closest_m, sorted(list_fault_names(harness)), is_holding)


def add_false_detection(harness, rng):
    """Fix the image of a drone 1 m from one drone's cameras, in a random direction."""
    drone, azimuth_rad = harness.drones[rng.integers(DRONE_COUNT)], rng.uniform(-np.pi, np.pi)
    offset_m = np.array([np.cos(azimuth_rad), np.sin(azimuth_rad), rng.uniform(-0.5, 0.5)])
    offset_m /= np.linalg.norm(offset_m)
    if harness.render_images:
        settings = Settings(camera=CameraSettings(noise_levels=0))
        renderer = Renderer(Skybox.from_panorama(generate_white()), settings, rng, threads=1)
        [image] = renderer.render(np.array([np.zeros(3), offset_m]), np.array([np.eye(3)] * 2), [0])
        drone.signal_faults["observation"] = lambda strip: np.where(image < 200, image, strip)
    else:
        drone.signal_faults["observation"] = lambda offsets_m: np.vstack([offsets_m, offset_m])
    path_m = []

    def record_position(output):  # In clutter the policy can miss the image for many seconds.
        if path_m or (np.linalg.norm(output.neighbors_flu_m - offset_m, axis=1) < 0.7).any():
            path_m.append(harness.backend.position_enu_m[drone.number, :2])
        return output

    drone.signal_faults["decision"] = record_position
    result = fly_until_landed(harness, [drone])
    distances_m = (float(np.linalg.norm(position_m - path_m[0])) for position_m in path_m)
    return replace(result, max_retreat_m=max(distances_m, default=None))


def cover_lens(harness, rng):
    """Blacken 90% of one drone's front face, or cover its top or bottom face in gray."""
    drone = harness.drones[rng.integers(DRONE_COUNT)]
    face, level, fraction = (("front", 4, 0.9), ("top", 128, 1), ("bottom", 128, 1))[
        rng.integers(3)
    ]

    def cover_image(sample):
        image = sample[1].copy()
        covered = image[: round(fraction * FACE_PX)]
        covered[:] = rng.normal(level, 2.5, covered.shape).clip(0, 255)
        return sample[0], image

    if not drone.policy:
        harness.enable_sight(drone)
        harness.run_for(2)
    drone.signal_faults[face] = cover_image
    return fly_until_landed(harness, [drone])


def select_highest_in_hold(harness):
    harness.run_for(3, OperatorCommand.HOLD)
    return harness.drones[harness.backend.position_enu_m[:, 2].argmax()]


def land_blind_through_hold(harness, _):
    drone = select_highest_in_hold(harness)
    drone.signal_faults["decision"] = drop_signal
    return fly_until_landed(harness, [drone])


def land_unpiloted_through_hold(harness, _):
    drone = select_highest_in_hold(harness)
    drone.alive = False
    return fly_until_landed(harness, [drone])


def kill_pilot(harness, rng):
    drone = harness.drones[rng.integers(DRONE_COUNT)]
    drone.alive = False
    return fly_until_landed(harness, [drone])


def fly_ordinary_mission(harness, _):
    faults, session = set(), harness.session
    while session.stage is not MissionStage.LANDING or harness.backend.position_enu_m[:, 2].any():
        harness.step(supervised=True)
        faults |= list_fault_names(harness)
    return StressResult(harness.closest_m, sorted(faults), True)


FROM_GROUND = {"ordinary": fly_ordinary_mission, "undetectable-airframe": launch_without_detections}
IN_FLIGHT = {
    "detections-lost": lose_all_detections,
    "flock-blind": blind_flock,
    "low-battery": drain_batteries,
    "radio-repeats": repeat_false_message,
    "false-detection": add_false_detection,
    "covered-lens": cover_lens,
    "blind-through-hold": land_blind_through_hold,
    "pilot-killed": kill_pilot,
    "unpiloted-through-hold": land_unpiloted_through_hold,
}


def fly_conditions(names, seed, panorama=None, drone_count=DRONE_COUNT):
    """Yield each condition's name and result; by sight over `panorama`, or on ground truth."""
    options = {"render_images": panorama is not None, "panorama": panorama}
    flocking = None
    for name in names:
        rng = np.random.default_rng([seed, *name.encode()])
        if name in FROM_GROUND:
            yield name, FROM_GROUND[name](ClosedLoopHarness(drone_count, seed, **options), rng)
            continue
        if not flocking:
            flocking = ClosedLoopHarness(DRONE_COUNT, seed, **options)
            flocking.run_mission(until=MissionStage.FLOCKING)
            flocking.step(supervised=True)
            flocking.run_for(np.random.default_rng(seed).uniform(1, 10))
        yield name, IN_FLIGHT[name](flocking.clone_state(), rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="+", choices=FROM_GROUND | IN_FLIGHT)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--place", help="Fly by sight in these scenes, instead of on ground truth.")
    parser.add_argument("--drones", type=int, default=DRONE_COUNT, help="From the ground only.")
    args = parser.parse_args()
    scenes = find_scenes(args.place) if args.place else [None]
    for seed in range(args.seed, args.seed + args.runs):
        scene = scenes[seed % len(scenes)]
        panorama = scene and scene.load_panorama()
        for name, result in fly_conditions(args.conditions, seed, panorama, args.drones):
            row = {"condition": name, "seed": seed, "scene": scene and scene.name}
            print(json.dumps(row | asdict(result)), flush=True)


if __name__ == "__main__":
    main()
