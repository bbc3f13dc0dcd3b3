"""`sightflock dataset`."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import cv2

from sightflock.bags.bag import Bag, list_bag_files, open_bags
from sightflock.bags.convert import BuildSummary, build_datasets, create_jobs
from sightflock.bags.decoding import get_type_name, is_decodable
from sightflock.camera.rig import list_rig_files
from sightflock.datasets.format import Shard, contains_dataset, deduplicate_shards, find_shards
from sightflock.datasets.statistics import RANGE_EDGES_M, compute_statistics
from sightflock.datasets.validation import find_dataset_errors, is_in_directory, merge_datasets
from sightflock.geometry.cubemap import FACES
from sightflock.requests import DatasetBuildRequest, DatasetOutputRequest, DatasetRequest
from sightflock.settings import load_settings
from sightflock.utils.errors import SightflockError
from sightflock.utils.files import create_output_directory, write_atomically
from sightflock.utils.resuming import UNFINISHED_GLOB, open_run_directory


def _print_topics(bag: Bag) -> None:
    print(f"{bag.name}: {len(bag.files)} file(s), {bag.end_s - bag.start_s:.1f} s")
    width = max(map(len, bag.channels))
    for topic, channel in sorted(bag.channels.items()):
        skipped = "" if is_decodable(channel) else " (skipped: the bag does not define its type)"
        print(f"  {topic:{width}} {bag.counts[topic]:7}  {get_type_name(channel)}{skipped}")
    for error in bag.read_errors:
        print(f"  {error}")


def _print_build_summary(result: BuildSummary) -> None:
    camera, pose = next(iter(result.cameras.values())), result.poses[result.drone]
    print(f"{result.bag}, drone {result.drone}: {result.samples} samples", end=", ")
    print(f"from cameras such as {camera}, and poses {pose} and {len(result.poses) - 1} more")
    dropped = result.dropped_strips, result.dropped_pictures, result.refused_poses
    for kind, causes in zip(("strips", "images", "poses"), dropped, strict=True):
        for cause, count in causes.items():
            print(f"  dropped {count} {kind}: {cause}")


def _build_datasets(request: DatasetBuildRequest) -> None:
    settings = load_settings(request.config, request.overrides)
    bags = open_bags(request.paths, request.cluster)
    jobs, total = create_jobs(bags, settings, request.drone), 0
    files = [*(file for bag in bags for file in bag.files), *list_rig_files(settings.rig)]
    job_key = settings, request.drone
    with open_run_directory(request.output_directory, "dataset", job_key, files) as output:
        for error in (error for bag in bags for error in bag.read_errors):
            print(error)
        for result in build_datasets(jobs, output.path, request.cluster):
            total += result.samples
            _print_build_summary(result)
    if not total:
        hint = "fix the drops listed above, and check that cameras and motion capture share a clock"
        raise SightflockError(f"no strip was labeled: {hint}")
    print(f"dataset: {output.path.absolute()}")


def _inspect_paths(request: DatasetOutputRequest) -> None:
    datasets = [path for path in request.paths if contains_dataset(path)]
    bags = [path for path in request.paths if path not in datasets or list_bag_files(path)]
    for bag in open_bags(bags):
        _print_topics(bag)
    if not datasets:
        return
    stats = compute_statistics(deduplicate_shards(map(find_shards, datasets)))
    print(f"{stats.dataset_count} dataset(s), {stats.sample_count} samples", end=", ")
    print(f"mean label {stats.mean_speed_m_s:.2f} m/s\nneighbors by face and range (m):")
    print(f"{'':8}", *(f"{f'{low:g}-{high:g}':>8}" for low, high in pairwise(RANGE_EDGES_M)))
    for face, counts in zip(FACES, stats.neighbor_counts, strict=True):
        print(f"{face:8}", *(f"{count:8}" for count in counts))
    directory = create_output_directory(request.output_directory, "inspect").absolute()
    sheet_path = directory / "contact-sheet.png"
    write_atomically(sheet_path, cv2.imencode(".png", stats.sheet_bgr)[1].tobytes())
    print(f"contact sheet: {sheet_path}")


def _find_verified_shards(paths: Sequence[Path], output: Path | None = None) -> list[Shard]:
    """Verify `paths`, except for the `output` of an interrupted merge, which may lie inside one."""
    skipped = output if output and any(output.glob(UNFINISHED_GLOB)) else None
    groups = {p: [s for s in find_shards(p) if not is_in_directory(s.path, skipped)] for p in paths}
    errors = [e for path in groups for e in find_dataset_errors(path, groups[path], skipped)]
    if errors:
        print(*errors[1:], sep="\n", end="\n" * (len(errors) > 1))
        raise SightflockError(errors[0])
    shards = deduplicate_shards(groups.values())
    print(f"{len(shards)} shards are valid")
    return shards


def _merge_datasets(request: DatasetOutputRequest) -> None:
    shards = _find_verified_shards(request.paths, request.output_directory)
    files = [shard.path for shard in shards]
    with open_run_directory(request.output_directory, "dataset", "merge", files) as output:
        print(f"{merge_datasets(shards, output.path)} distinct datasets")
    print(f"dataset: {output.path.absolute()}")


def run(request: DatasetRequest) -> None:
    if isinstance(request, DatasetBuildRequest):
        _build_datasets(request)
    elif isinstance(request, DatasetOutputRequest):
        (_merge_datasets if request.action == "merge" else _inspect_paths)(request)
    else:
        _find_verified_shards(request.paths)
