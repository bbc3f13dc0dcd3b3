"""Offline replay of a bag through the stitcher and a policy, without ROS."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from sightflock import topics
from sightflock.bags.bag import Bag
from sightflock.bags.extraction import BagLabeler, extract_strips, read_messages
from sightflock.bags.odometry import BagOdometry
from sightflock.bags.stamped_table import StampedTable
from sightflock.bags.topic_discovery import find_poses, get_drone_cameras
from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.geometry.timeline import get_stamp_s
from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy.loading import create_policy
from sightflock.settings import POLICY_PERIOD_S, Settings
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError

# A flight may have used another camera latency, or other frames, for its stamps.
_OUTPUT_TOLERANCE_S = POLICY_PERIOD_S / 2
_NAN_VECTOR = np.full(3, np.nan)


@dataclass(frozen=True)
class ReplayResult:
    """Body-frame velocities of shape (strips, 3); NaN where the bag has no data."""

    drone: int
    time_s: Floats
    replayed_flu_m_s: Floats
    expert_flu_m_s: Floats
    recorded_flu_m_s: Floats
    notes: list[str]


def _read_recorded_velocities(bag: Bag, drone: int) -> StampedTable:
    rows = []
    for _, message in read_messages(bag, {f"{topics.get_namespace(drone)}/{topics.VELOCITY}"}):
        linear = message.twist.linear
        rows.append([get_stamp_s(message), linear.x, linear.y, linear.z])
    return StampedTable(rows)


def replay_bags(
    bags: Sequence[Bag], file: PolicyFile, settings: Settings, drone: int | None
) -> ReplayResult:
    """Replay the cameras of `drone`, by default those of the lowest drone id."""
    errors = []
    for bag in bags:
        try:
            drone, cameras = min(get_drone_cameras(bag, settings, drone).items())
            break
        except SightflockError as error:
            errors.append(error)
    else:
        raise errors[0]
    notes, labels, expert_name = list(bag.read_errors), None, file.info.teacher
    if len(bags) > 1:
        notes.append(f"of {len(bags)} bags, {next(iter(bag.files))} was replayed")
    try:
        sources = find_poses(bag, bags, settings)
        labels = BagLabeler(sources, settings) if drone in sources else None
    except SightflockError as error:
        notes.append(f"no expert velocity is shown, because {error}")

    odometry, recorded = BagOdometry(bag, drone, settings), _read_recorded_velocities(bag, drone)
    policy, rows, dropped = create_policy(file, settings), [], Counter[str]()
    stream, no_odometry_count = extract_strips(bag, cameras, settings, dropped), 0
    for time_s, strip in tqdm(stream, "replaying", leave=False, delay=1, unit=" strips"):
        label = labels.compute_label(time_s, drone, CONTROL_LAWS[expert_name]) if labels else ""
        expert_m_s = _NAN_VECTOR if isinstance(label, str) else label[1]
        output_m_s = policy.step(strip, motion := odometry.find_motion(time_s)).velocity
        no_odometry_count += motion is None
        recorded_m_s = recorded.find_nearest(time_s, _OUTPUT_TOLERANCE_S)
        recorded_m_s = _NAN_VECTOR if recorded_m_s is None else recorded_m_s
        rows.append([time_s, *output_m_s, *expert_m_s, *recorded_m_s])
    if no_odometry_count:
        effect = f"{no_odometry_count} strips have no PX4 odometry and use appearance alone"
        notes.append(f"{effect}: {odometry.gap_cause}")
    notes += [f"{count} images were dropped: {cause}" for cause, count in dropped.items()]
    if not rows:
        cause = notes[-1] if dropped else "check the cameras' stamps"
        raise SightflockError(f"{bag.name} yields no strips: {cause}")
    columns = np.array(rows)
    replayed, expert, logged = np.hsplit(columns[:, 1:], 3)
    return ReplayResult(drone, columns[:, 0], replayed, expert, logged, notes)
