"""`sightflock doctor`: check the files and this computer, then the drone's running nodes."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from sightflock import topics
from sightflock.geometry.cubemap import STRIP_SHAPE
from sightflock.pilot.inputs import PilotInputs
from sightflock.policy.loading import PolicySpec, create_policy, load_base_file, parse_policy
from sightflock.requests import DroneRequest
from sightflock.ros.launch import onboard
from sightflock.ros.launch.dds_config import open_client_network
from sightflock.ros.launch.serial_link import check_serial_link
from sightflock.ros.px4.message_build import provide_px4_msgs
from sightflock.ros.runtime import open_node
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.utils.errors import SightflockError

_DISCOVERY_WINDOW_S = 5.0
_LAUNCH_COMMAND = "ros2 launch sightflock onboard.launch.py drone:=N config:=FILE"
_START_HINT = f"start the service, or in a colcon workspace '{_LAUNCH_COMMAND}', and see its log"


def _check_site_settings(settings: Settings, drone: int) -> str:
    is_indoors = settings.site.origin_deg is None and bool(settings.site.drones)
    onboard.check_site(settings, drone, tracked=settings.mocap.feed_px4 or is_indoors)
    return "the geofence and the site frame are set"


def _check_calibration(settings: Settings, drone: int) -> str:
    onboard.check_camera_latency(settings)
    onboard.make_camera_drivers(settings, drone)
    return onboard.check_rig_coverage(settings)


def _check_policy_loading(settings: Settings, policy: PolicySpec) -> str:
    onboard.check_policy_deployable(policy, settings)
    return f"{policy} loads on the {settings.onboard.processor}"


def _check_inference_time(settings: Settings, spec: PolicySpec) -> str:
    file = load_base_file(spec.base, settings.onboard.processor)
    policy, times_s = create_policy(file, settings, for_pilot=True), []
    for strip in np.random.default_rng(0).integers(0, 256, (9, *STRIP_SHAPE), np.uint8):
        policy, start_s = policy.fresh(), time.perf_counter()
        policy.step(strip)  # The first step is the slowest: it searches every face.
        times_s.append(time.perf_counter() - start_s)
    message = f"the first policy step takes {np.median(times_s) * 1e3:.1f} ms"
    if np.median(times_s) > POLICY_PERIOD_S:
        raise SightflockError(f"{message}, over 100 ms: stop other programs, and run jetson_clocks")
    return message


def _check_node(nodes: dict[str, Any], name: str, *keys: str) -> str:
    if name not in nodes:
        raise SightflockError(f"{name} is not running: {_START_HINT}")
    fault, values = nodes[name]
    details = "; ".join(f"{key} {values[key]}" for key in keys or values)
    if fault:
        raise SightflockError(f"{fault} ({details})" if details else fault)
    return details


def _check_px4_connection(inputs: PilotInputs, px4: Any) -> str:
    inputs.status, inputs.estimate, now_s = px4.status, px4.estimate, time.monotonic()
    inputs.px4_hint = hint = px4.get_connection_hint()
    if fault := inputs.get_status_fault(now_s) or inputs.get_estimate_fault(now_s) or hint:
        raise SightflockError(str(fault))
    return "status and position arrive"


def run(request: DroneRequest) -> None:
    drone = onboard.make_drone_parameters(request.config, request.drone)
    settings, prefix, failed = drone.load_settings(), topics.get_namespace(drone.drone), []

    def run_check(name: str, check_function: Callable[[], object]) -> bool:
        try:
            print(f"ok    {name}: {check_function()}", flush=True)
        except SightflockError as error:
            print(f"FAIL  {name}: {error}", flush=True)
            failed.append(name)
        return name not in failed

    def check_ros() -> str:
        provide_px4_msgs()
        return "rclpy and px4_msgs are available"

    run_check("site", partial(_check_site_settings, settings, drone.drone))
    run_check("serial", partial(check_serial_link, settings.onboard))
    run_check("calibration", partial(_check_calibration, settings, drone.drone))
    get_policy = cache(partial(parse_policy, request.policy))  # May raise, so a check calls it.
    if run_check("policy", lambda: _check_policy_loading(settings, get_policy())):
        run_check("timing", partial(_check_inference_time, settings, get_policy()))
    if run_check("ros", check_ros):
        from sightflock.ros.interfaces.diagnostics import HealthSubscriber
        from sightflock.ros.px4.client import Px4StateSubscriber

        with (
            open_client_network(settings.network) as environment,
            open_node("doctor", environment, []) as (node, executor),
        ):
            health = HealthSubscriber(node)
            px4 = Px4StateSubscriber(node, drone.px4_namespace, time.monotonic)
            deadline_s = time.monotonic() + _DISCOVERY_WINDOW_S
            while time.monotonic() < deadline_s:
                executor.spin_once(0.1)
            inputs = PilotInputs(drone.drone, settings)
            run_check("px4", partial(_check_px4_connection, inputs, px4))
            check_node = partial(_check_node, health.nodes)
            run_check("cameras", partial(check_node, f"{prefix}/stitcher"))
            run_check("decisions", partial(check_node, f"{prefix}/policy"))
            if "policy" not in failed and get_policy().graph_controller:
                run_check("radio", partial(check_node, f"{prefix}/graph"))
            if settings.mocap.feed_px4 or f"{prefix}/expert" in health.nodes:
                run_check("expert", partial(check_node, f"{prefix}/expert"))
            run_check("pilot", partial(check_node, f"{prefix}/pilot", "phase", "decisions"))
    if failed:
        raise SightflockError(f"the drone is not ready: fix the checks {', '.join(failed)}")
