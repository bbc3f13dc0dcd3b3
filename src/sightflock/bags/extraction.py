"""Strips and labels from a bag, computed by the same stitcher and labeler as in flight."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sightflock.bags.bag import POSE_COLUMNS, Bag
from sightflock.bags.decoding import COMPRESSED_IMAGE, decode_message, get_type_name
from sightflock.bags.topic_discovery import STRIP, PoseSource
from sightflock.camera.images import decode_compressed_image, decode_raw_image
from sightflock.camera.stitcher import CAMERA_TIMEOUT_S, Stitcher
from sightflock.flocking.control_laws import ControlLaw
from sightflock.geometry.cubemap import STRIP_SHAPE
from sightflock.geometry.rotations import blend_attitudes
from sightflock.geometry.timeline import get_stamp_s
from sightflock.mocap.labeler import Label, compute_label
from sightflock.mocap.pose_filter import PoseFilter
from sightflock.pilot.vehicle import Pose
from sightflock.settings import Settings
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.errors import SightflockError

_MAX_GAP_S = 0.12
_TIME_TOLERANCE_S = 1e-3
_MIN_HEIGHT_M, _MIN_TILT_COSINE, _MAX_INVALID_FRACTION = -0.3, 0.5, 0.05
_MAX_REORDER_S = 1.0  # Messages may be out of order by this much.


def extract_strips(
    bag: Bag,
    cameras: Mapping[str, str],
    settings: Settings,
    dropped: Counter[str],
    stitcher: Stitcher | None = None,
) -> Iterator[tuple[float, Pixels]]:
    """Yield (stamp, strip) at up to 10 Hz, and count unusable images by cause in `dropped`."""
    names = {topic: name for name, topic in cameras.items()}
    stitcher = None if STRIP in cameras else stitcher or Stitcher(settings.rig)
    stitched_s: float | None = None
    for channel, _, data in bag.iter_records(names):
        name, is_compressed = names[channel.topic], get_type_name(channel) == COMPRESSED_IMAGE
        decode_image = decode_compressed_image if is_compressed else decode_raw_image
        try:
            message = decode_message(channel, data)
            time_s, image = get_stamp_s(message), decode_image(message)
            if stitcher is None and image.shape != STRIP_SHAPE:
                raise SightflockError(f"{channel.topic} has images that are not 768 x 128 strips")
        except SightflockError as error:
            dropped[str(error)] += 1
            continue
        stitched_s = time_s if stitched_s is None else stitched_s
        if stitcher is None:
            yield time_s, image
        elif stitched := stitcher.add_image(name, time_s, image):
            stitched_s = stitched[0]
            yield stitched
        elif fault := stitcher.get_camera_fault(name):
            dropped[f"camera {name}: {fault}"] += 1
        elif abs(time_s - stitched_s) > CAMERA_TIMEOUT_S:
            dropped[stitcher.describe_faults(time_s) or "camera stamps are not synchronized"] += 1


def read_messages(bag: Bag, topics: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield (topic, message), skipping messages that cannot be decoded."""
    for channel, _, data in bag.iter_records(topics):
        with suppress(SightflockError):
            yield channel.topic, decode_message(channel, data)


class PoseTrack:
    """One body's poses, filtered as in flight and interpolated across gaps up to `_MAX_GAP_S`."""

    def __init__(self, name: str, rows: Floats, settings: Settings) -> None:
        rows, self.rejections = rows.reshape(-1, POSE_COLUMNS), Counter[str]()
        median_s = np.median(sliding_window_view(np.pad(rows[:, 0], 2, "reflect"), 5), axis=1)
        if (outliers := ~(abs(rows[:, 0] - median_s) < _MAX_REORDER_S)).any():
            self.rejections["its stamp is an outlier"] = int(outliers.sum())
            rows = rows[~outliers]
        if len(jumps := np.flatnonzero(np.diff(rows[:, 0]) < -_MAX_REORDER_S)):
            raise SightflockError(
                f"stamps on {name} jump backward after {rows[jumps[0], 0]:.1f} s: "
                "split the bag there, and pass each part separately"
            )
        body, count = PoseFilter(settings), 0
        table = np.empty((len(rows), 13))
        for row in rows[np.argsort(rows[:, 0], kind="stable")]:
            if pose := body.filter_pose(row[0], row[1:4], row[4:]):
                table[count, 0], table[count, 1:4] = row[0], pose.position_enu_m
                table[count, 4:], count = pose.attitude.ravel(), count + 1
            else:
                self.rejections[str(body.rejection_reason)] += 1
        self._times_s, self._table = table[:count, 0].copy(), table[:count]
        # Neither condition occurs in flight; both are typical of y-up poses read as z-up.
        invalid = (self._table[:, 3] < _MIN_HEIGHT_M) | (self._table[:, -1] < _MIN_TILT_COSINE)
        is_up_axis_set = "up" in settings.mocap.model_fields_set
        if invalid.sum() > _MAX_INVALID_FRACTION * count and not is_up_axis_set:
            raise SightflockError(
                f"{name} is often below the ground or tilted over 60 degrees: set mocap.up to y "
                "if that axis is up, or to z to accept these poses"
            )

    def interpolate_pose(self, time_s: float, *, blend: bool) -> Pose | None:
        """Return the pose, or None in a gap. Without `blend` (slow), hold the previous attitude."""
        after = int(np.searchsorted(self._times_s, time_s - _TIME_TOLERANCE_S))
        if after == len(self._times_s):
            return None
        first = last = self._table[after]
        weight = 0.0
        if last[0] - time_s > _TIME_TOLERANCE_S:
            first = self._table[after - 1]
            if not after or last[0] - first[0] > _MAX_GAP_S:
                return None
            weight = (time_s - first[0]) / (last[0] - first[0])
        attitude = first[4:].reshape(3, 3)
        if blend:
            attitude = blend_attitudes(attitude, last[4:].reshape(3, 3), weight)
        return Pose(time_s, first[1:4] + weight * (last[1:4] - first[1:4]), attitude)


class BagLabeler:
    def __init__(self, sources: Mapping[int, PoseSource], settings: Settings) -> None:
        self._settings = settings
        self.tracks = {
            drone: PoseTrack(body, np.concatenate([bag.poses[body] for bag in bags]), settings)
            for drone, (bags, body) in sources.items()
        }

    def compute_label(self, time_s: float, drone: int, control_law: ControlLaw) -> Label | str:
        """Return the label, or the reason why there is none."""
        poses = []
        for other in dict.fromkeys((drone, *self.tracks)):
            if not (pose := self.tracks[other].interpolate_pose(time_s, blend=other == drone)):
                return f"no pose of drone {other} at the image stamp"
            poses.append(pose)
        return compute_label(poses, control_law, self._settings) or "two drones' poses overlap"
