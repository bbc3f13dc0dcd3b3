"""Remapping of a rig's images to the strip with one lookup table."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from sightflock.camera.rig import CalibratedCamera
from sightflock.geometry.cubemap import FACE_PX, FACES, STRIP_SHAPE, compute_strip_rays
from sightflock.geometry.rotations import norm, normalize_vectors
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.errors import SightflockError

_FILL_LEVEL = 128


def _compute_working_size(camera: CalibratedCamera) -> tuple[int, int]:
    """Halve the image size down to about face resolution, so that thin arms do not alias."""
    halvings = max(int(np.log2(camera.lens.px_per_rad / (0.9 * FACE_PX / 2))), 0)
    width, height = (max(side >> halvings, 1) for side in camera.lens.size_px)
    return width, height


class Remapper:
    """Samples each strip pixel from the camera whose optical axis is closest to its ray."""

    def __init__(self, cameras: Mapping[str, CalibratedCamera]) -> None:
        self._cameras = cameras
        self._sizes = [_compute_working_size(camera) for camera in cameras.values()]
        self._row_offsets = np.cumsum([0] + [height for _, height in self._sizes])
        self._mosaic = np.zeros((self._row_offsets[-1], max(self._sizes)[0]), np.uint8)
        rays = compute_strip_rays().astype(float)
        table, best = np.full((*STRIP_SHAPE, 2), -10.0), np.full(STRIP_SHAPE, -np.inf)
        for index, camera in enumerate(cameras.values()):
            size, top = self._sizes[index], self._row_offsets[index]
            camera_rays = normalize_vectors(rays) @ camera.to_body
            uv = (camera.lens.project_rays(camera_rays) + 0.5) / camera.lens.size_px
            better = ~np.isnan(uv[..., 0]) & (camera_rays[..., 2] > best)
            if camera.masked is not None:
                last = np.subtract(camera.masked.shape, 1)
                index = np.minimum(uv[better][:, ::-1] * camera.masked.shape, last).astype(int)
                better[better] = ~camera.masked[index[:, 0], index[:, 1]]
            table[better] = (uv[better] * size - 0.5).clip(0, np.subtract(size, 1)) + (0, top)
            best[better] = camera_rays[better, 2]
        self._table = cv2.convertMaps(table.astype(np.float32), None, cv2.CV_16SC2)  # type: ignore[call-overload]
        row, column = np.indices(STRIP_SHAPE)
        identity = np.stack([column % FACE_PX, row + column // FACE_PX * FACE_PX], axis=-1)
        has_face_sizes = self._sizes == [(FACE_PX, FACE_PX)] * len(FACES)
        self._is_identity = has_face_sizes and np.allclose(table, identity, rtol=0, atol=0.01)
        solid_angle = (norm(rays)[..., 0] ** -3).reshape(FACE_PX, len(FACES), FACE_PX)
        self._blind = blind = np.isinf(best).reshape(solid_angle.shape)
        fractions = (blind * solid_angle).sum(axis=(0, 2)) / solid_angle.sum(axis=(0, 2))
        self.blind_fractions: dict[str, float] = dict(zip(FACES, fractions.tolist(), strict=True))

    @property
    def coverage(self) -> str:
        """A description of the solid angle that no camera covers, in total and by face."""
        fractions = self.blind_fractions
        parts = [f"{value:.0%} of {face}" for face, value in fractions.items() if value >= 0.005]
        details = f" ({', '.join(parts)})" if parts else ""
        return f"{np.mean(list(fractions.values())):.0%} of all directions are unseen{details}"

    def find_largest_blind_cone(self) -> tuple[Floats, float]:
        """Return the body-frame axis and half angle in radians of the widest uncovered cone."""
        rays, blind = normalize_vectors(compute_strip_rays()).reshape(-1, 3), self._blind.ravel()
        if blind.all() or not blind.any():
            return rays[0], np.pi * blind.any()
        tree = cv2.flann.Index(rays[~blind], {"algorithm": 4})  # KDTREE_SINGLE, an exact search.
        squared_chords = tree.knnSearch(rays[blind], 1)[1]
        return rays[blind][squared_chords.argmax()], np.arccos(1 - squared_chords.max() / 2)

    def check_shape(self, name: str, image: Pixels) -> None:
        """Require the calibrated aspect ratio: an image may be scaled, but not cropped."""
        (height, width), expected = image.shape, self._cameras[name].lens.size_px
        if abs(width * expected[1] / (height * expected[0]) - 1) > 0.01:
            sizes = f"{width} x {height}, but the calibration is for {expected[0]} x {expected[1]}"
            hint = f"set rig.cameras.{name}.calibration to one for this resolution"
            raise SightflockError(f"images are {sizes}: {hint}")

    def downsample_image(self, index: int, image: Pixels) -> Pixels:
        size = self._sizes[index]
        while image.shape[1] >= 2 * size[0]:  # Exact halving is OpenCV's fast path.
            image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5))
        return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)

    def assemble_strip(self, images: Sequence[Pixels]) -> Pixels:
        if self._is_identity:
            return np.hstack(images)
        for image, top in zip(images, self._row_offsets, strict=False):
            self._mosaic[top : top + len(image), : image.shape[1]] = image
        map1, map2 = self._table
        strip = cv2.remap(self._mosaic, map1, map2, cv2.INTER_LINEAR, borderValue=_FILL_LEVEL)
        return np.asarray(strip, np.uint8)
