"""Image message decoding, compared with Debian's `cv_bridge` in the system Python."""

import subprocess
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from sightflock import SightflockError
from sightflock.camera.images import decode_compressed_image, decode_raw_image
from sightflock.camera.stitcher import Stitcher
from sightflock.geometry.cubemap import FACES
from sightflock.ros.interfaces.conversions import make_image_message, make_stamp

CHANNELS = {"mono": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
CHANNELS |= {f"bayer_{pattern}": 1 for pattern in ("rggb", "bggr", "gbrg", "grbg")}
ENCODINGS = {f"{name}{bits}": (n, bits) for name, n in CHANNELS.items() for bits in (8, 16)}
ENCODINGS["yuv422"] = (2, 8)

CV_BRIDGE = """
import sys
import numpy as np
from cv_bridge import CvBridge
from sensor_msgs.msg import Image

bridge, inputs, outputs = CvBridge(), np.load(sys.argv[1]), {}
for encoding, pixels in inputs.items():
    if encoding == "message":
        height, width, step = inputs["message"][:3]
        data = pixels[3:].astype(np.uint8).tobytes()
        message = Image(height=height, width=width, step=step, encoding="mono8", data=data)
    else:
        message = bridge.cv2_to_imgmsg(pixels, encoding)
        outputs[encoding + " data"] = np.frombuffer(message.data, np.uint8)
    outputs[encoding] = bridge.imgmsg_to_cv2(message, "mono8")
np.savez(sys.argv[2], **outputs)
"""


def make_message(rows, width, encoding, big_endian=0):
    return SimpleNamespace(
        height=len(rows),
        width=width,
        step=rows[0].nbytes,
        encoding=encoding,
        is_bigendian=big_endian,
        data=rows.tobytes(),
    )


def test_encodings_match_cv_bridge_in_both_directions(tmp_path):
    rng = np.random.default_rng(0)
    inputs = {
        encoding: rng.integers(0, 2**bits, (20, 30, channels), f"uint{bits}").squeeze()
        for encoding, (channels, bits) in ENCODINGS.items()
    }
    ros_image = make_image_message(make_stamp(1), inputs["mono8"])
    np.savez(
        tmp_path / "in",
        **inputs,
        message=[ros_image.height, ros_image.width, ros_image.step, *ros_image.data],
    )
    command = ["/usr/bin/python3", "-I", "-c", CV_BRIDGE, tmp_path / "in.npz", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, env={})
    assert result.returncode == 0, f"is python3-cv-bridge installed? {result.stderr}"
    outputs = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(outputs["message"], inputs["mono8"])
    for encoding in ENCODINGS:
        decoded = decode_raw_image(
            make_message(outputs[f"{encoding} data"].reshape(20, -1), 30, encoding)
        )
        np.testing.assert_allclose(decoded.astype(int), outputs[encoding], atol=1, err_msg=encoding)


def test_row_padding_does_not_change_strip():
    rows = np.random.default_rng(0).integers(0, 256, (130, 160), np.uint8)
    strips = []
    for data in (rows, rows[:, :130]):
        stitcher, image = Stitcher(), decode_raw_image(make_message(data, 130, "mono8"))
        strips.append([stitcher.add_image(name, 1.0, image) for name in FACES][-1][1].tobytes())
    assert strips[0] == strips[1]


def test_decoder_handles_big_endian_and_yuy2():
    mono16 = make_message(np.array([[0x8001]], ">u2"), 1, "mono16", big_endian=1)
    assert decode_raw_image(mono16).item() == 128
    yuyv = make_message(np.array([[10, 128, 20, 128]], np.uint8), 2, "yuv422_yuy2")
    assert decode_raw_image(yuyv).tolist() == [[10, 20]]


@pytest.mark.parametrize(
    ("suffix", "label"), [(".jpg", "rgb8; jpeg compressed bgr8"), (".jpg", "jpg"), (".png", "png")]
)
def test_decoder_accepts_compressed_format_variants(suffix, label):
    data = cv2.imencode(suffix, np.full((16, 24, 3), (255, 0, 0), np.uint8))[1].tobytes()
    decoded = decode_compressed_image(SimpleNamespace(format=label, data=data))
    assert decoded.shape == (16, 24) and abs(int(decoded[5, 5]) - 29) <= 1


def test_decoder_rejects_invalid_images():
    rows = np.zeros((4, 160), np.uint8)
    with pytest.raises(SightflockError, match="32FC1"):
        decode_raw_image(make_message(rows, 40, "32FC1"))
    with pytest.raises(SightflockError, match="driver"):
        decode_raw_image(make_message(rows, 161, "mono8"))
    for data in (b"", b"not an image"):
        with pytest.raises(SightflockError, match="damaged"):
            decode_compressed_image(SimpleNamespace(format="jpeg", data=data))
