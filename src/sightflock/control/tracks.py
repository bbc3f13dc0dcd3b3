"""Projects a tracker's state onto each neighbor's line of sight, which is all the filter needs."""

from typing import Any, ClassVar, Protocol

import numpy as np

from sightflock.geometry.rotations import dot, normalize_vectors
from sightflock.utils.arrays import Floats, Ints

TRACK_ID, CLOSING_M_S, RANGE_STD_M = range(3)  # The columns of radial tracks.


class TrackerState(Protocol):
    """The fields of `sightflock.Tracks`, which is in a higher layer."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def ids(self) -> Ints: ...

    @property
    def velocities_m_s(self) -> Floats: ...

    @property
    def covariances_m2(self) -> Floats: ...


def has_row_count(tracks: TrackerState, count: int) -> bool:
    shapes = np.shape(tracks.ids), np.shape(tracks.velocities_m_s), np.shape(tracks.covariances_m2)
    return shapes == ((count,), (count, 3), (count, 3, 3))


def project_tracks(neighbors_m: Floats, tracks: TrackerState | None) -> Floats:
    """Return (n, 3) radial tracks, which no rotation changes. An invalid or unknown row is NaN."""
    if tracks is None or not has_row_count(tracks, len(neighbors_m)):
        return np.full((len(neighbors_m), 3), np.nan)
    directions = normalize_vectors(neighbors_m)
    with np.errstate(all="ignore"):
        variance_m2 = np.einsum("ni,nij,nj->n", directions, tracks.covariances_m2, directions)
        closing_m_s = -dot(directions, tracks.velocities_m_s)[:, 0]
        rows = np.column_stack([tracks.ids, closing_m_s, np.sqrt(variance_m2)])
    return np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, np.nan)
