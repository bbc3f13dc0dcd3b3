"""The processes on a real drone, and those that record and replay its flights."""

from pathlib import Path

import numpy as np

from sightflock import topics
from sightflock.camera.rig import get_camera_settings, load_rig
from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.cubemap import FACE_NORMALS, FACES
from sightflock.policy.loading import PolicySpec, check_vision_policy
from sightflock.ros.interfaces.parameters import DroneParameters, PilotParameters
from sightflock.ros.launch import processes
from sightflock.ros.launch.processes import Node, Process, Program
from sightflock.ros.launch.serial_link import check_serial_link
from sightflock.settings import AIRFRAME_RADIUS_M, POLICY_PERIOD_S, Settings, load_settings
from sightflock.utils.errors import SightflockError

# The camera's native encodings, so that the driver converts nothing.
_ENCODINGS = {"yuyv": "yuv422_yuy2", "uyvy": "yuv422", "grey": "mono8"}
_BOUNDS = ("fence_east_m", "fence_north_m", "ceiling_m")


def make_drone_parameters(config: Path | None, drone: int) -> DroneParameters:
    config = config and config.absolute()
    namespace = topics.get_px4_namespace(load_settings(config), drone)
    return DroneParameters(config=str(config or ""), drone=drone, px4_namespace=namespace)


def check_site(settings: Settings, drone: int, *, tracked: bool) -> None:
    """Check the keep-out distance, and the geofence and site frame, which have no safe default."""
    if missing := [name for name in _BOUNDS if name not in settings.safety.model_fields_set]:
        names = ", ".join(f"safety.{name}" for name in missing)
        raise SightflockError(f"the geofence is not set: set {names}, as in config/onboard.yaml")
    if (keep_out_m := settings.safety.keep_out_m) <= 2 * AIRFRAME_RADIUS_M:
        hint = f"airframes touch at {2 * AIRFRAME_RADIUS_M:g}, so raise it or use the default"
        raise SightflockError(f"safety.keep_out_m is {keep_out_m:g}: {hint}")
    if tracked and drone not in settings.site.drones:
        raise SightflockError(f"site.drones lacks drone {drone}: the expert needs all drones there")
    if not tracked and settings.site.origin_deg is None:
        hint = "set site.origin_deg outdoors, or mocap.feed_px4 or expert:=true indoors"
        raise SightflockError(f"the site has no frame: {hint}")
    if drone not in (settings.site.drones or settings.site.pads_m):
        hint = "list every drone that flies, so that each can check that it detects the others"
        raise SightflockError(f"site.drones lacks drone {drone}: {hint}")


def check_rig_coverage(settings: Settings) -> str:
    """Return the coverage, or raise if a blind cone can hide a drone at the keep-out distance."""
    remap = Stitcher(settings.rig).remap
    (x, y, z), half_angle_rad = remap.find_largest_blind_cone()
    limit_rad = np.arcsin(AIRFRAME_RADIUS_M / max(settings.safety.keep_out_m, AIRFRAME_RADIUS_M))
    if half_angle_rad >= limit_rad:
        face, cone_deg = FACES[(FACE_NORMALS @ (x, y, z)).argmax()], np.degrees(2 * half_angle_rad)
        azimuth, elevation = np.degrees([np.arctan2(y, x), np.arcsin(z)]).round().astype(int)
        raise SightflockError(
            f"the rig has a blind cone of {cone_deg:.0f} degrees toward {face} (azimuth {azimuth}, "
            f"elevation {elevation}), and a drone at safety.keep_out_m subtends only "
            f"{np.degrees(2 * limit_rad):.0f} degrees: add or rotate a camera in rig.cameras"
        )
    return remap.coverage


def check_camera_latency(settings: Settings) -> None:
    """Raise if a policy output would be stale before the next one, even with no processing time."""
    max_age_s = settings.safety.max_sight_age_s
    for name, camera in settings.rig.cameras.items():
        if camera.effective_latency_s + POLICY_PERIOD_S > max_age_s - 1e-6:
            raise SightflockError(
                f"rig.cameras.{name}.latency_s {camera.effective_latency_s:g} is too high to arm: "
                f"expected under safety.max_sight_age_s {max_age_s:g} minus the policy period "
                f"{POLICY_PERIOD_S:g}, so use a faster camera or raise that limit"
            )


def make_camera_drivers(settings: Settings, drone: int) -> list[Process]:
    drivers: list[Process] = []
    cameras = load_rig(settings.rig)
    for name, camera in get_camera_settings(settings.rig).items():
        if camera.topic:  # An external driver publishes this camera.
            continue
        if not (camera.device and camera.calibration):
            hint = f"set them in rig.cameras.{name}, or set its topic for an external driver"
            raise SightflockError(f"camera '{name}' needs a device and a calibration: {hint}")
        parameters = {
            **camera.controls,  # The driver resets every other control to its default.
            "video_device": camera.device,
            "image_size": list(cameras[name].lens.size_px),
            "pixel_format": camera.pixel_format.upper(),
            "output_encoding": _ENCODINGS[camera.pixel_format],
            "camera_frame_id": name,
        }
        namespace = f"{topics.get_namespace(drone)}/camera/{name}"
        driver = Node("driver", namespace, parameters, "v4l2_camera", "v4l2_camera_node", True)
        drivers.append(driver)
    return drivers


def check_policy_deployable(policy: PolicySpec, settings: Settings) -> None:
    check_vision_policy(policy, settings)
    if policy.info and policy.info.is_white_scene_only:
        hint = "fine-tune it with 'sightflock train --policy NAME --place YOUR_HALL'"
        raise SightflockError(f"{policy} was last trained only in the white scene: {hint}")


def make_onboard_processes(
    drone: DroneParameters, policy: PolicySpec, *, expert: bool, dataset: Path | None = None
) -> list[Process]:
    """List a drone's processes. No exit stops the others: PX4 may need the agent and mocap to land.

    A pilot that respawns in flight sends nothing, because it never takes over an armed drone.
    """
    settings = drone.load_settings()
    tracked = expert or settings.mocap.feed_px4
    check_site(settings, drone.drone, tracked=tracked)
    check_serial_link(settings.onboard)
    check_camera_latency(settings)
    drivers = make_camera_drivers(settings, drone.drone)
    check_rig_coverage(settings)  # Fail once here, instead of in a node that respawns forever.
    check_policy_deployable(policy, settings)
    base, graph = policy.base, policy.graph_controller
    pilot = PilotParameters(**drone.model_dump(), tracked=tracked, requires_rc=True)
    nodes = processes.make_drone_nodes(pilot, base, graph=graph, dataset=dataset, respawn=True)
    if settings.mocap.feed_px4:
        nodes.append(processes.make_node("mocap", drone, respawn=True))
    serial_args = ("--dev", settings.onboard.px4_device, "-b", str(settings.onboard.px4_baud))
    agent = Program("agent", ("MicroXRCEAgent", "serial", *serial_args), respawn=True)
    return [*nodes, agent, *drivers]


def _list_input_topics(drone: DroneParameters) -> list[str]:
    """Return the topics from which the policy output can be recomputed."""
    settings = drone.load_settings()
    cameras = topics.get_camera_topics(settings, drone.drone, [*get_camera_settings(settings.rig)])
    return [*cameras.values(), f"{drone.px4_namespace}/fmu/out/vehicle_odometry"]


def make_bag_recorder(drone: DroneParameters, bag: Path) -> Program:
    settings, namespace = drone.load_settings(), topics.get_namespace(drone.drone)
    outputs = [topics.VELOCITY, topics.NEIGHBORS, topics.OBSTACLES, topics.QUALITY_FAULT]
    outputs += [topics.TRACKS, topics.EXPERT_VELOCITY, topics.STATUS]
    recorded = _list_input_topics(drone)
    recorded += [topics.get_pose_topic(settings, other) for other in settings.site.drones]
    recorded += [f"{namespace}/{topic}" for topic in outputs]
    # Humble's default storage, sqlite3, omits the message definitions.
    options = ("--storage", "mcap", "--output", str(bag))
    return Program("recorder", ("ros2", "bag", "record", *options, *recorded))


def make_replay_processes(drone: DroneParameters, policy: PolicySpec, bag: Path) -> list[Process]:
    """List a replay's processes. It has no pilot and plays no commands, so it cannot fly."""
    drone = drone.model_copy(update={"use_sim_time": True})
    settings = drone.load_settings()
    Stitcher(settings.rig)
    check_vision_policy(policy, settings)
    options = ("--clock", "100", "--delay", "3", "--disable-keyboard-controls")
    command = ("ros2", "bag", "play", str(bag), *options, "--topics", *_list_input_topics(drone))
    return [Program("player", command), *processes.make_vision_nodes(drone, policy.base)]
