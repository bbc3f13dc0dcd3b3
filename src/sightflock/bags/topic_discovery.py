"""Assignment of a bag's image and pose topics to drones."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from sightflock import topics
from sightflock.bags.bag import Bag
from sightflock.bags.decoding import IMAGE_TYPES
from sightflock.camera.rig import get_camera_settings
from sightflock.settings import MAX_DRONE_NUMBER, Settings
from sightflock.utils.errors import SightflockError

STRIP = ""  # Camera name of a topic that carries stitched strips.
PoseSource = tuple[list[Bag], str]  # The bags with a body's poses, in time order, and its name.

# Each drone's estimator has its own origin, so these topics are never selected automatically.
_NON_MOCAP_PATTERN = re.compile(r"local|odom|setpoint|goal|target|cmd|command|desired", re.I)
_ONBOARD_FRAME_PATTERN = re.compile(r"/tf_static/|\bbase_link$")  # Numbered cameras and rotors.
_MAX_LISTED = 12


def _format_names(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:_MAX_LISTED]) + ", ..." * (len(ordered) > _MAX_LISTED) or "none"


def _parse_drone_id(topic: str) -> tuple[str, int | None]:
    """Return the topic with its first number replaced by {drone}, and that number."""
    match = re.search(r"\d+", topic)
    if not match or int(match[0]) > MAX_DRONE_NUMBER:
        return topic, None
    return re.sub(rf"(?<!\d){match[0]}(?!\d)", "{drone}", topic), int(match[0])


def parse_px4_id(topic: str) -> int | None:
    """Return the drone id in the namespace of a PX4 topic."""
    return _parse_drone_id(topic.split("/fmu/")[0])[1]


def _infer_cameras(images: Sequence[str], names: Sequence[str]) -> dict[int | None, dict[str, str]]:
    """Group topics that differ only in the camera name, preferring raw to compressed images."""
    sets: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for topic in images:
        for name in names:
            pattern, match_count = re.subn(rf"(?<![a-z0-9]){name}(?![a-z0-9])", "*", topic.lower())
            if match_count:
                sets[pattern][name] = topic
    cameras: dict[int | None, dict[str, str]] = {}
    complete = [pattern for pattern in sorted(sets) if len(sets[pattern]) == len(names)]
    for pattern in complete:
        if pattern.removesuffix("/compressed") in set(complete) - {pattern}:
            continue
        if cameras.setdefault(_parse_drone_id(pattern)[1], sets[pattern]) is not sets[pattern]:
            return {}  # Ambiguous, e.g. raw and rectified images: the calibration fits only one.
    return cameras


def find_cameras(bag: Bag, settings: Settings) -> dict[int | None, dict[str, str]]:
    """Return {drone id: {camera: topic}}. The id is None for topics that contain no drone id."""
    images, names = bag.list_topics(IMAGE_TYPES), list(get_camera_settings(settings.rig))
    cameras: dict[int | None, dict[str, str]] = {}
    for number in range(MAX_DRONE_NUMBER + 1):
        strip = f"{topics.get_namespace(number)}/{topics.STRIP}"
        expected = topics.get_camera_topics(settings, number, names)
        if set(expected.values()) <= set(images):
            shared = expected == topics.get_camera_topics(settings, number + 1, names)
            cameras[None if shared else number] = expected
        elif strip in images:
            cameras[number] = {STRIP: strip}
    cameras = cameras or _infer_cameras(images, names)
    if not cameras:
        raise SightflockError(
            f"{bag.name} lacks an unambiguous topic set for the cameras {', '.join(names)} "
            f"(its image topics: {_format_names(images)}): name them in rig.cameras of --config"
        )
    return cameras


def get_drone_cameras(bag: Bag, settings: Settings, drone: int | None) -> dict[int, dict[str, str]]:
    return select_cameras(bag, find_cameras(bag, settings), drone)


def select_cameras(
    bag: Bag, cameras: Mapping[int | None, dict[str, str]], drone: int | None
) -> dict[int, dict[str, str]]:
    """Select the cameras of `drone` (all if None); it is also the id of topics that have none."""
    if None in cameras and drone is None:
        raise SightflockError(f"the camera topics of {bag.name} contain no drone id: pass --drone")
    by_id = {drone if key is None else key: names for key, names in cameras.items()}
    if drone is not None and drone not in by_id:
        choices = _format_names(map(str, cameras))
        raise SightflockError(f"{bag.name} has no cameras of drone {drone}: choose {choices}")
    return {key: names for key, names in by_id.items() if key is not None and drone in (None, key)}


def _infer_pose_topics(frames: Mapping[str, str]) -> dict[int, str]:
    """Return the bodies that share a frame and differ only in a number; empty if ambiguous."""
    groups: defaultdict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for body, frame in frames.items():
        pattern, number = _parse_drone_id(body)
        text = f"{body} {frame}"
        is_excluded = _NON_MOCAP_PATTERN.search(text) or _ONBOARD_FRAME_PATTERN.search(text)
        if number is not None and not is_excluded:
            groups[pattern, frame][number] = body
    flocks = [group for group in groups.values() if len(group) > 1]
    return flocks[0] if len(flocks) == 1 else {}


def _find_pose_bags(body: str, bag: Bag, others: Sequence[Bag]) -> list[Bag]:
    if body in bag.poses:
        return [bag]
    sources = [other for other in others if body in other.poses and bag.is_same_flight(other)]
    sources.sort(key=lambda source: source.start_s)
    has_overlap = any(first.has_time_overlap(last) for first, last in pairwise(sources))
    if has_overlap or bag.has_duplicate_cameras(others):
        raise SightflockError(
            f"{bag.name} lacks {body}, and the bag of the same flight is ambiguous: "
            "pass one flight's bags at a time, with each body in one of them or in all"
        )
    return sources


def find_poses(bag: Bag, others: Sequence[Bag], settings: Settings) -> dict[int, PoseSource]:
    """Return each drone's pose source: this bag, or the bags recorded during the same flight."""
    concurrent = [*filter(bag.is_same_flight, others), bag]
    frames = {body: frame for source in concurrent for body, frame in source.frames.items()}
    expected = {n: topics.get_pose_topic(settings, n) for n in range(MAX_DRONE_NUMBER + 1)}
    bodies = {number: body for number, body in expected.items() if body in frames}
    if not bodies and "pose_topic" not in settings.mocap.model_fields_set:
        bodies = _infer_pose_topics(frames)
    if settings.site.drones and bodies:
        if missing := set(settings.site.drones) - set(bodies):
            raise SightflockError(
                f"{bag.name} lacks the poses of drone {_format_names(map(str, missing))}: "
                "add the bag that has them, or correct site.drones"
            )
        bodies = {number: bodies[number] for number in settings.site.drones}
    if len(set(bodies.values())) < 2:
        raise SightflockError(
            f"{bag.name} lacks an unambiguous pose topic set for two or more drones (found: "
            f"{_format_names({_parse_drone_id(body)[0] for body in frames})}): set mocap.pose_topic"
        )
    return {number: (_find_pose_bags(body, bag, others), body) for number, body in bodies.items()}
