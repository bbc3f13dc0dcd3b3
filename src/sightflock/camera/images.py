"""Decoding of `sensor_msgs/Image` and `CompressedImage` to 8-bit grayscale, without ROS."""

from typing import Protocol

import cv2
import numpy as np

from sightflock.utils.arrays import Pixels
from sightflock.utils.errors import SightflockError

_COLORS = {
    "mono": (1, None),
    "rgb": (3, cv2.COLOR_RGB2GRAY),
    "bgr": (3, cv2.COLOR_BGR2GRAY),
    "rgba": (4, cv2.COLOR_RGBA2GRAY),
    "bgra": (4, cv2.COLOR_BGRA2GRAY),
    # OpenCV names a Bayer pattern by its second row, and ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2GRAY),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2GRAY),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2GRAY),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2GRAY),
}
# Encoding: (bytes per channel, channel count, OpenCV conversion to grayscale).
_ENCODINGS = {
    **{f"{name}{8 * size}": (size, *spec) for name, spec in _COLORS.items() for size in (1, 2)},
    **dict.fromkeys(("yuv422", "uyvy"), (1, 2, cv2.COLOR_YUV2GRAY_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (1, 2, cv2.COLOR_YUV2GRAY_YUY2)),
    "8UC1": (1, 1, None),
}


class RawImage(Protocol):
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: bytes


class CompressedImage(Protocol):
    format: str
    data: bytes


def decode_raw_image(image: RawImage) -> Pixels:
    """Return (height, width) gray levels. `step` may include row padding."""
    if image.encoding not in _ENCODINGS:
        raise SightflockError(
            f"unsupported image encoding '{image.encoding}': set the camera to mono, rgb, bgr, "
            "rgba, bgra or bayer in 8 or 16 bits, or to yuv422"
        )
    size, channels, conversion = _ENCODINGS[image.encoding]
    data, row_bytes = np.frombuffer(image.data, np.uint8), image.width * channels * size
    if not 0 < row_bytes <= image.step or not 0 < data.size == image.height * image.step:
        raise SightflockError(
            f"an image of {image.width} x {image.height} with step {image.step} has "
            f"{data.size} bytes: check the camera's driver"
        )
    levels = data.reshape(image.height, image.step)[:, :row_bytes]
    if size == 2:
        levels = levels.view(">u2" if image.is_bigendian else "<u2").astype(np.uint16)
    if conversion is not None:
        levels = np.asarray(cv2.cvtColor(levels.reshape(image.height, -1, channels), conversion))
    return np.asarray(cv2.convertScaleAbs(levels, alpha=1 / 257) if size == 2 else levels, np.uint8)


def decode_compressed_image(image: CompressedImage) -> Pixels:
    data = np.frombuffer(image.data, np.uint8)
    flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
    levels = cv2.imdecode(data, flags) if data.size else None
    if levels is None or image.format.startswith(("16UC", "32FC")):
        cause = f"a compressed image ('{image.format.strip()}') is damaged, or is a depth image"
        raise SightflockError(f"{cause}: set the camera to JPEG or PNG")
    return np.asarray(levels, np.uint8)
