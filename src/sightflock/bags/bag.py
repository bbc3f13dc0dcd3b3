"""Bag discovery, and a scan of each bag's topics, time range and poses."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from sightflock.bags import decoding
from sightflock.bags.decoding import IMAGE_TYPES, get_type_name
from sightflock.bags.storage import CORRUPTION_ERRORS, SUFFIXES, Channel, Record, read_records
from sightflock.utils.errors import SightflockError
from sightflock.utils.workers import map_parallel

POSE_COLUMNS = 8
_MIN_POSE_PERIOD_S = 0.045  # Poses 50 ms apart interpolate to about a millimeter.
_SPLIT_OVERLAP_S, _SPLIT_GAP_S = 1.0, 10.0
_PART_NAME_PATTERN = re.compile(r"(.*?)(?:_(\d+))?((?:\.\w+)+)", re.DOTALL)


@dataclass
class Bag:
    """One recording, in one file or split over several."""

    files: dict[Path, int] = field(default_factory=dict)  # Readable message count by file.
    start_s: float = float("inf")  # Log times, not header stamps.
    end_s: float = float("-inf")
    channels: dict[str, Channel] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    poses: "dict[str, array[float]]" = field(default_factory=dict)  # Rows of `decode_poses`.
    frames: dict[str, str] = field(default_factory=dict)  # Parent frame id by body.
    read_errors: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return _parse_part_name(next(iter(self.files)))[1]

    def list_topics(self, types: Collection[str]) -> list[str]:
        return sorted(item.topic for item in self.channels.values() if get_type_name(item) in types)

    def iter_records(self, topics: Collection[str]) -> Iterator[Record]:
        for path, count in self.files.items():
            records = islice(read_records(path), count)
            yield from (record for record in records if record[0].topic in topics)

    def has_time_overlap(self, other: "Bag") -> bool:
        return other is not self and max(other.start_s, self.start_s) < min(other.end_s, self.end_s)

    def is_same_flight(self, other: "Bag") -> bool:
        """Compare camera topics too, because all simulated flights have the same start time."""
        cameras = set(self.list_topics(IMAGE_TYPES))
        return self.has_time_overlap(other) and cameras.isdisjoint(other.channels)

    def has_duplicate_cameras(self, others: Sequence["Bag"]) -> bool:
        """Return whether another bag has the same camera topics in an overlapping time range."""
        return any(self.has_time_overlap(bag) and not self.is_same_flight(bag) for bag in others)

    def is_continuation(self, previous: "Bag") -> bool:
        """Tell a split part from a separately numbered flight by the time gap to `previous`."""
        is_empty = not (self.counts and previous.counts)
        return is_empty or -_SPLIT_OVERLAP_S < self.start_s - previous.end_s < _SPLIT_GAP_S

    def append_part(self, part: "Bag") -> None:
        self.files |= part.files
        self.start_s, self.end_s = min(self.start_s, part.start_s), max(self.end_s, part.end_s)
        self.channels |= part.channels
        self.frames |= part.frames
        self.counts += part.counts
        self.read_errors += part.read_errors
        for body, rows in part.poses.items():
            self.poses.setdefault(body, array("d")).extend(rows)


def _should_skip_pose(time_s: float, rows: "array[float] | None") -> bool:
    return abs(time_s - rows[-POSE_COLUMNS]) < _MIN_POSE_PERIOD_S if rows else False


def _scan_file(path: Path) -> Bag:
    bag, count = Bag(), 0
    poses: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    try:
        for channel, time_s, data in read_records(path):
            count, bag.channels[channel.topic] = count + 1, channel
            bag.counts[channel.topic] += 1
            bag.start_s, bag.end_s = min(bag.start_s, time_s), max(bag.end_s, time_s)
            if get_type_name(channel) not in decoding.POSE_TYPES:
                continue
            # Decimate before decoding. This never skips /tf, whose rows are keyed by child frame.
            if _should_skip_pose(decoding.peek_stamp_s(channel, data), poses.get(channel.topic)):
                continue
            with suppress(SightflockError):  # A corrupt pose is treated as a dropped message.
                for body, frame, row in decoding.decode_poses(channel, data):
                    rows, bag.frames[body] = poses[body], frame
                    if not _should_skip_pose(row[0], rows):
                        rows.extend(row)
    except CORRUPTION_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # An I/O error, not a corrupt bag.
            raise
        position = f"after {bag.end_s - bag.start_s:.1f} s" if count else "before any message"
        bag.read_errors.append(f"{path} is truncated or damaged: its data ends {position}")
    bag.files, bag.poses = {path: count}, dict(poses)
    return bag


def _parse_part_name(path: Path) -> tuple[Path, str, int]:
    """Return (directory, name, index). Recorders split a bag into NAME_0, NAME_1 and so on."""
    match = _PART_NAME_PATTERN.fullmatch(path.name.removesuffix(".active"))
    return path.parent, match[1] if match else path.name, int((match and match[2]) or 0)


def list_bag_files(path: Path) -> list[Path]:
    """List the bag files at or under `path`, including unclosed ROS 1 `.active` files."""
    if not path.exists():
        raise SightflockError(f"{path} does not exist: check the path")
    path = path.parent if path.name == "metadata.yaml" else path
    return [
        file
        for file in (path.rglob("*") if path.is_dir() else [path])
        if file.name.lower().removesuffix(".active").endswith(SUFFIXES)
        and file.is_file()
        and not file.name.startswith("._")
    ]


def open_bags(paths: Sequence[Path], cluster: str = "") -> list[Bag]:
    unique_files: dict[Path, Path] = {}
    for path in paths:
        if not (matches := list_bag_files(path)):
            expected = f"a {', '.join(SUFFIXES)} file, or a directory of them"
            raise SightflockError(f"{path} is not a bag: expected {expected}")
        unique_files |= {file.resolve(): file for file in matches}
    files, bags = sorted(unique_files.values(), key=_parse_part_name), list[Bag]()
    scans = map_parallel(_scan_file, files, cluster)
    progress = tqdm(scans, "reading", len(files), leave=False, delay=1, unit="file")
    for index, (path, bag) in enumerate(zip(files, progress, strict=True)):
        same_name = index and _parse_part_name(files[index - 1])[:2] == _parse_part_name(path)[:2]
        if same_name and bag.is_continuation(bags[-1]):
            bags[-1].append_part(bag)
        else:
            bags.append(bag)
    for bag in bags:
        if not bag.counts:
            cause, *_ = bag.read_errors or [f"{next(iter(bag.files))} contains no messages"]
            raise SightflockError(f"{cause}: copy it again, or omit it")
    return bags
