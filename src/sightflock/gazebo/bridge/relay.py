"""The Gazebo Transport bridge: publishes velocity commands and receives camera images."""

import json
import os
import sys
import threading
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# Ubuntu has Harmonic's bindings; conda-forge has only the next release's, which are compatible.
_TRANSPORT, _MESSAGES = (13, 10) if find_spec("gz.transport13") else (14, 11)
transport = import_module(f"gz.transport{_TRANSPORT}")
Boolean = import_module(f"gz.msgs{_MESSAGES}.boolean_pb2").Boolean
Image = import_module(f"gz.msgs{_MESSAGES}.image_pb2").Image
Twist = import_module(f"gz.msgs{_MESSAGES}.twist_pb2").Twist


class TransportBridge:
    def __init__(self, models: list[str], faces: list[str]) -> None:
        self._node = node = transport.Node()
        self._twists = [node.advertise(f"/{model}/twist", Twist) for model in models]
        self._enables = [node.advertise(f"/{model}/enable", Boolean) for model in models]
        topics = [f"/{model}/camera/{face}/image" for model in models for face in faces]
        self._images = dict.fromkeys(topics, (-1.0, b""))
        self._condition = threading.Condition()
        for topic in topics:
            node.subscribe(Image, topic, partial(self._on_image, topic))

    def _on_image(self, topic: str, image: Any) -> None:
        stamp = image.header.stamp
        with self._condition:
            self._images[topic] = stamp.sec + stamp.nsec * 1e-9, image.data[1::3]  # R = G = B.
            self._condition.notify()

    def publish_commands(self, commands: list[list[float]]) -> None:
        for twists, enables, command in zip(self._twists, self._enables, commands, strict=True):
            twist = Twist()
            powered, twist.linear.x, twist.linear.y, twist.linear.z, twist.angular.z = command
            twists.publish(twist)
            enables.publish(Boolean(data=bool(powered)))

    def wait_for_images(self, time_s: float, timeout_s: float) -> bytes:
        """Return all cameras' images stamped `time_s`, concatenated, or b"" on timeout."""
        with self._condition:
            images = self._images.values()  # A live view, which `_on_image` updates.
            ready = self._condition.wait_for(
                lambda: all(abs(stamp_s - time_s) < 0.01 for stamp_s, _ in images), timeout_s
            )
            return b"".join(data for _, data in images) if ready else b""


def main(socket_fd: str, models: str, faces: str) -> None:
    bridge = TransportBridge(models.split(","), faces.split(","))
    with os.fdopen(int(socket_fd), "rb") as requests, os.fdopen(int(socket_fd), "wb") as responses:
        for line in requests:
            request, data = json.loads(line), b""
            if "commands" in request:
                bridge.publish_commands(request["commands"])
            else:
                data = bridge.wait_for_images(request["time_s"], request["timeout_s"])
            responses.write(b"%d\n%b" % (len(data), data))
            responses.flush()
        os._exit(0)  # The transport's threads would call into a finalizing interpreter.


if __name__ == "__main__":
    main(*sys.argv[1:])
