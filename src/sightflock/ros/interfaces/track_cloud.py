"""`Tracks` as a `PointCloud2`: one point for each neighbor, with named fields."""

import array
from typing import Any

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField

from sightflock.policy.interface import Tracks
from sightflock.utils.arrays import Floats

_UPPER_ROWS, _UPPER_COLUMNS = np.triu_indices(3)
_VALUE_NAMES = ["x", "y", "z", "vx", "vy", "vz"]
_VALUE_NAMES += ["cov_xx", "cov_xy", "cov_xz", "cov_yy", "cov_yz", "cov_zz"]
_POINT_DTYPE = np.dtype([("values", "<f4", len(_VALUE_NAMES)), ("id", "<u4")])
_FIELDS = [
    PointField(name=name, offset=4 * index, datatype=datatype, count=1)
    for index, (name, datatype) in enumerate(
        [*((name, PointField.FLOAT32) for name in _VALUE_NAMES), ("id", PointField.UINT32)]
    )
]
_FORMATS = {
    PointField.INT32: "i4",
    PointField.UINT32: "u4",
    PointField.FLOAT32: "f4",
    PointField.FLOAT64: "f8",
}
_POSITION_TOLERANCE_M = 0.01


def make_tracks_message(header: Any, neighbors_m: Floats, tracks: Tracks) -> Any:
    points = np.empty(len(neighbors_m), _POINT_DTYPE)
    upper_m2 = tracks.covariances_m2[:, _UPPER_ROWS, _UPPER_COLUMNS]
    points["values"] = np.hstack([neighbors_m, tracks.velocities_m_s, upper_m2])
    points["id"] = tracks.ids
    return PointCloud2(
        header=header,
        height=1,
        width=len(points),
        fields=_FIELDS,
        point_step=points.itemsize,
        row_step=points.nbytes,
        data=array.array("B", points.tobytes()),
        is_dense=True,
    )


def read_tracks(message: Any, neighbors_m: Floats) -> Tracks | None:
    """Return None unless `message` is well formed and finite, and its points are `neighbors_m`."""
    names, byte_order = [*_VALUE_NAMES, "id"], ">" if message.is_bigendian else "<"
    by_name = {field.name: field for field in message.fields}
    try:
        formats = [byte_order + _FORMATS[by_name[name].datatype] for name in names]
        offsets, size = [by_name[name].offset for name in names], message.point_step
        dtype = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
        table = np.array(np.frombuffer(message.data, dtype).tolist(), float).reshape(-1, len(names))
    except (KeyError, ValueError, TypeError, OverflowError):
        return None
    if len(table) != len(neighbors_m) or not np.isfinite(table).all():
        return None
    if (np.abs(table[:, :3] - neighbors_m) > _POSITION_TOLERANCE_M).any():
        return None
    covariances_m2 = np.empty((len(table), 3, 3))
    covariances_m2[:, _UPPER_ROWS, _UPPER_COLUMNS] = table[:, 6:12]
    covariances_m2[:, _UPPER_COLUMNS, _UPPER_ROWS] = table[:, 6:12]
    return Tracks((table[:, 12] % 2**32).astype(np.int64), table[:, 3:6], covariances_m2)
