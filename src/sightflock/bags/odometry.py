"""A drone's ego motion, from the PX4 odometry in a bag."""

from sightflock import topics
from sightflock.bags.bag import Bag
from sightflock.bags.decoding import PX4_ODOMETRY, is_decodable
from sightflock.bags.extraction import read_messages
from sightflock.bags.stamped_table import StampedTable
from sightflock.bags.topic_discovery import parse_px4_id
from sightflock.policy.interface import OwnMotion
from sightflock.policy.odometry import MOTION_TOLERANCE_S, to_ego_motion
from sightflock.settings import Settings
from sightflock.utils.errors import SightflockError

_TOPIC = "/fmu/out/vehicle_odometry"
_REQUIRED_FIELDS = ("timestamp_sample", "q", "velocity", "velocity_frame")


def _find_odometry_topic(bag: Bag, drone: int, settings: Settings) -> str:
    candidates = [name for name in bag.list_topics([PX4_ODOMETRY]) if _TOPIC in name]
    prefix = topics.get_px4_namespace(settings, drone) or topics.get_sitl_namespace(drone)
    if len(candidates) == 1 and parse_px4_id(candidates[0]) in (None, drone):
        return candidates[0]
    return next((topic for topic in candidates if topic.startswith(f"{prefix}/fmu/")), "")


def _make_decode_error(bag: Bag, topic: str) -> SightflockError:
    channel = bag.channels[topic]
    hint = "record with 'ros2 bag record --storage mcap', which embeds the definition"
    if channel.definition:
        cause = "its messages or their definition are damaged, or from before PX4 1.14"
        hint = "copy the bag again, or record with a supported PX4 release"
    elif is_decodable(channel):
        cause = "the bag has no message definitions, and the size is not that of PX4 1.14 to 1.18"
    else:
        cause = "the bag has no message definitions, and this message version is unknown"
    return SightflockError(f"{bag.name}: cannot decode the odometry on {topic}: {cause}; {hint}")


class BagOdometry:
    """Raises if the bag has the drone's odometry, but none of its messages can be decoded."""

    def __init__(self, bag: Bag, drone: int, settings: Settings) -> None:
        topic, rows, decoded_count = _find_odometry_topic(bag, drone, settings), [], 0
        for _, message in read_messages(bag, {topic}):
            if all(hasattr(message, name) for name in _REQUIRED_FIELDS):
                decoded_count += 1
                if motion := to_ego_motion(message, time_s := message.timestamp_sample * 1e-6):
                    rows.append([time_s, *motion.velocity_enu_m_s, *motion.attitude.ravel()])
        if topic and not decoded_count:
            raise _make_decode_error(bag, topic)
        self._table = StampedTable(rows)
        if not topic:
            self.gap_cause = f"the bag has no {_TOPIC} of drone {drone} (see onboard.px4_namespace)"
        elif invalid_count := bag.counts[topic] - len(rows):
            self.gap_cause = f"{invalid_count} messages on {topic} are damaged or not finite"
        else:
            self.gap_cause = f"{topic} has no sample within {MOTION_TOLERANCE_S} s of their stamps"

    def find_motion(self, time_s: float) -> OwnMotion | None:
        row = self._table.find_nearest(time_s, MOTION_TOLERANCE_S)
        return None if row is None else OwnMotion(row[3:].reshape(3, 3), row[:3], time_s)
