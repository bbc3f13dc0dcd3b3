"""Topic names within a drone's namespace."""

from sightflock.settings import Settings

STRIP = "strip"
VELOCITY, NEIGHBORS, TRACKS = "policy/velocity", "policy/neighbours", "policy/tracks"
OBSTACLES, QUALITY_FAULT = "policy/obstacles", "policy/doubt"
EXPERT_VELOCITY, EXPERT_NEIGHBORS = "expert/velocity", "expert/neighbours"
COMMAND, GOAL, STATUS = "pilot/order", "pilot/goal", "pilot/status"
CORRECTION = "graph/correction"
RADIO_OUT, RADIO_IN, RADIO = "radio/out", "radio/in", "/sightflock/radio"
DIAGNOSTICS, MARKERS = "/diagnostics", "/sightflock/markers"


def get_image_topic(name: str) -> str:
    return f"camera/{name}/image_raw"


def get_camera_topics(settings: Settings, drone: int, names: list[str]) -> dict[str, str]:
    """Return each camera's absolute topic, by camera name."""
    custom = {name: camera.topic for name, camera in settings.rig.cameras.items() if camera.topic}
    return {name: _resolve_topic(custom.get(name, get_image_topic(name)), drone) for name in names}


def get_pose_topic(settings: Settings, drone: int) -> str:
    return _resolve_topic(settings.mocap.pose_topic, drone)


def get_namespace(drone: int) -> str:
    return f"/drone{drone}"


def get_px4_namespace(settings: Settings, drone: int) -> str:
    """Return the namespace of a real drone's PX4 topics."""
    name = settings.onboard.px4_namespace.format(drone=drone).strip("/")
    return name and f"/{name}"


def get_sitl_namespace(drone: int) -> str:
    """Return the namespace that PX4 SITL assigns to this instance."""
    return f"/px4_{drone}" if drone else ""


def _resolve_topic(template: str, drone: int) -> str:
    topic = template.format(drone=drone)
    return topic if topic.startswith("/") else f"{get_namespace(drone)}/{topic}"
