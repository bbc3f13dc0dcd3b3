"""Lens projection models. The camera frame is x right, y down, z forward."""

from dataclasses import dataclass

import numpy as np

from sightflock.geometry.rotations import normalize_vectors
from sightflock.utils.arrays import Floats

_MAX_ANGLE_RAD = np.radians(115)


@dataclass(frozen=True)
class Lens:
    """The double sphere model: Kalibr's omni model if `alpha` is 0, a pinhole if `xi` is 0 too."""

    size_px: tuple[int, int]  # Width and height.
    focal_px: tuple[float, float]
    center_px: tuple[float, float]
    xi: float = 0.0
    alpha: float = 0.0
    equidistant: bool = False
    # OpenCV's order: k1 to k4 if equidistant, else k1, k2, p1, p2, k3 to k6.
    distortion: tuple[float, ...] = ()

    def _project_to_plane(self, rays: Floats) -> Floats:
        """Return normalized image coordinates (..., 2); NaN behind the projection center."""
        x, y, z = np.moveaxis(normalize_vectors(rays), -1, 0)
        k = (*self.distortion, *(0.0,) * 8)
        if self.equidistant:
            off_axis = np.maximum(np.hypot(x, y), 1e-12)
            angle = np.arctan2(off_axis, z)
            scale = angle * np.polyval([k[3], k[2], k[1], k[0], 1], angle**2) / off_axis
            return np.stack([x * scale, y * scale], axis=-1)
        z = z + self.xi
        depth = self.alpha * np.sqrt(x * x + y * y + z * z) + (1 - self.alpha) * z
        depth = np.where(depth > 1e-3, depth, np.nan)
        x, y = x / depth, y / depth
        r2 = x * x + y * y
        radial = np.polyval([k[4], k[1], k[0], 1], r2) / np.polyval([k[7], k[6], k[5], 1], r2)
        right = x * radial + 2 * k[2] * x * y + k[3] * (r2 + 2 * x * x)
        return np.stack([right, y * radial + 2 * k[3] * x * y + k[2] * (r2 + 2 * y * y)], axis=-1)

    def project_rays(self, rays: Floats) -> Floats:
        """Return pixel (column, row) pairs (..., 2); NaN for a ray outside the image."""
        # Reject rays beyond the distortion polynomial's monotonic range: they fold into the image.
        angles = np.linspace(0, _MAX_ANGLE_RAD, 460)
        sweep = np.stack([np.sin(angles), 0 * angles, np.cos(angles)], axis=-1)
        radius = self._project_to_plane(sweep)[:, 0]
        max_angle_rad = angles[np.argmin(np.append(np.diff(radius) > 0, False))]
        pixels = self._project_to_plane(rays) * self.focal_px + self.center_px
        inside = np.all((pixels >= -0.5) & (pixels <= np.subtract(self.size_px, 0.5)), axis=-1)
        visible = inside & (normalize_vectors(rays)[..., 2] > np.cos(max_angle_rad))
        return np.where(visible[..., None], pixels, np.nan)

    @property
    def px_per_rad(self) -> float:
        """The angular resolution at the principal point."""
        return min(self.focal_px) / (1 + self.xi)
