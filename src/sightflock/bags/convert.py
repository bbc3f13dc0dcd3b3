"""Conversion of bags to datasets: one dataset per drone and bag."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter
from tqdm import tqdm

from sightflock.bags.bag import Bag
from sightflock.bags.extraction import BagLabeler, extract_strips
from sightflock.bags.topic_discovery import STRIP, find_cameras, find_poses, select_cameras
from sightflock.camera.stitcher import Stitcher
from sightflock.datasets.format import BUILD_NAME, DatasetWriter, Sample
from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.settings import Settings
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import create_directory_atomically, write_atomically
from sightflock.utils.workers import map_parallel


@dataclass(frozen=True)
class BuildJob:
    bag: Bag
    drone: int
    cameras: Mapping[str, str]
    poses: Mapping[int, str]
    labels: BagLabeler
    stitcher: Stitcher | None  # In its initial state; shared between jobs, so copy before use.
    settings: Settings
    directory: Path


@dataclass(frozen=True)
class BuildSummary:
    """The contents of a dataset's `build.json`. Field names are the stored keys."""

    bag: str
    drone: int
    cameras: Mapping[str, str]
    poses: Mapping[int, str]
    samples: int
    dropped_strips: dict[str, int]
    dropped_pictures: dict[str, int]
    refused_poses: dict[str, int]
    losses: Sequence[str]


def _resolve_cameras(
    bag: Bag, bags: Sequence[Bag], settings: Settings, drone: int | None
) -> dict[int, dict[str, str]]:
    """Return camera topics by drone id; empty if the bag only has drones other than `drone`."""
    cameras = find_cameras(bag, settings)
    if None in cameras and bag.has_duplicate_cameras(bags):
        raise SightflockError(
            f"the camera topics of {bag.name} contain no drone id, and another bag has the same "
            "topics at the same time: build each bag separately, with its --drone"
        )
    is_selected = drone is None or None in cameras or drone in cameras
    return select_cameras(bag, cameras, drone) if is_selected else {}


def create_jobs(bags: Sequence[Bag], settings: Settings, drone: int | None) -> list[BuildJob]:
    """Validate all input and return the jobs. Bags of one flight get one output directory."""
    jobs: list[BuildJob] = []
    flights: list[tuple[Bag, Path]] = []
    errors: list[tuple[Bag, SightflockError]] = []
    stitcher = None
    pose_bag_ids, job_counts = set[int](), Counter[Path]()
    for bag in bags:
        try:
            if not (cameras := _resolve_cameras(bag, bags, settings, drone)):
                continue
        except SightflockError as error:
            errors.append((bag, error))
            continue
        sources = find_poses(bag, bags, settings)
        pose_bag_ids |= {id(source) for pose_bags, _ in sources.values() for source in pose_bags}
        if untracked := set(cameras) - set(sources):
            raise SightflockError(
                f"{bag.name} has the cameras of drone {min(untracked)}, but not its poses: "
                "set mocap.pose_topic, or select another drone with --drone"
            )
        if any(STRIP not in topics for topics in cameras.values()):
            stitcher = stitcher or Stitcher(settings.rig)
        new_flight = Path(f"{len(flights):03d}-{re.sub(r'[^A-Za-z0-9_-]', '_', bag.name)[:60]}")
        flight = next((path for other, path in flights if bag.is_same_flight(other)), new_flight)
        flights.append((bag, flight))
        labels, poses = BagLabeler(sources, settings), {key: s[1] for key, s in sources.items()}
        job_bag = replace(bag, poses={})  # Workers do not need the poses, so do not pickle them.
        for drone_id, topics in cameras.items():
            job_counts[path := flight / f"drone{drone_id}"] += 1
            if job_counts[path] > 1:  # The drone's recorder was restarted.
                path = path.with_name(f"{path.name}-{job_counts[path]}")
            job = BuildJob(job_bag, drone_id, topics, poses, labels, stitcher, settings, path)
            jobs.append(job)
    for bag, camera_error in errors:
        if id(bag) not in pose_bag_ids:
            raise camera_error
    if not jobs:
        raise SightflockError(f"no bag has the cameras of drone {drone}: omit --drone")
    return jobs


def _build_dataset(job: BuildJob) -> BuildSummary:
    writer, samples = DatasetWriter(job.directory, job.settings.airframe.span_m), 0
    unlabeled, dropped = Counter[str](), Counter[str]()
    stream = extract_strips(job.bag, job.cameras, job.settings, dropped, deepcopy(job.stitcher))
    for time_s, strip in tqdm(stream, f"drone {job.drone}", leave=False, delay=2, unit=" strips"):
        label = job.labels.compute_label(time_s, job.drone, CONTROL_LAWS["expert"])
        if isinstance(label, str):
            unlabeled[label] += 1
        else:
            writer.add_sample(Sample(time_s, strip, *label))
            samples += 1
    writer.flush()
    rejected: dict[str, int] = {}
    for drone, track in job.labels.tracks.items():
        rejected |= {f"drone {drone}: {cause}": count for cause, count in track.rejections.items()}
    source, errors = (job.bag.name, job.drone, job.cameras, job.poses), job.bag.read_errors
    summary = BuildSummary(*source, samples, dict(unlabeled), dict(dropped), rejected, errors)
    write_atomically(job.directory / BUILD_NAME, json.dumps(asdict(summary), indent=2).encode())
    return summary


def _build_atomically(job: BuildJob) -> BuildSummary:
    """Build in a temporary directory, so that a retried job finds no partial output."""
    if job.directory.exists():
        return TypeAdapter(BuildSummary).validate_json((job.directory / BUILD_NAME).read_bytes())
    with create_directory_atomically(job.directory) as partial:
        return _build_dataset(replace(job, directory=partial))


def build_datasets(
    jobs: Sequence[BuildJob], directory: Path, cluster: str = ""
) -> Iterator[BuildSummary]:
    resolved_jobs = [replace(job, directory=directory.absolute() / job.directory) for job in jobs]
    return map_parallel(_build_atomically, resolved_jobs, cluster)
