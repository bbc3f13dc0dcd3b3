"""One drone's inputs in real time: a mock autopilot, motion capture and eight neighbors."""

import time
from typing import Any

import cv2
import numpy as np

from sightflock.geometry.cubemap import FACE_PX, split_faces
from sightflock.geometry.rotations import attitude_from_degrees
from sightflock.pilot.state_machine import TICK_S
from sightflock.ros.interfaces.parameters import Spin
from sightflock.ros.interfaces.pilot_client import PilotClient
from sightflock.ros.sim.px4_endpoint import Px4Endpoint
from sightflock.ros.sim.sensors import SimulatedSensors
from sightflock.settings import Settings
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.scenario.definition import Scenario
from sightflock.sim.scenario.launch_positions import create_launch_layout
from sightflock.sim.sitl.backend import BuiltinBackend
from sightflock.sim.sitl.session import SitlSession
from sightflock.utils.arrays import Floats, Pixels

_CORNERS_M = np.indices((2, 2, 2)).reshape(3, -1).T * (4.0, 4.0, 2.4) - (2.0, 2.0, 1.2)
_ORBIT_RATE_DEG_S = 8.0


class SimulatedVehicle:
    """The neighbors exist only in the rendered images, where they orbit the drone."""

    def __init__(self, node: Any, panorama: Pixels, drone: int = 0, namespace: str = "") -> None:
        settings, rng = Settings(), np.random.default_rng(drone)
        layout = create_launch_layout(Scenario(drones=1), settings, drone)
        self.sitl = SitlSession(BuiltinBackend(layout, panorama, settings), layout, duration_s=0)
        [self.autopilot] = self.sitl.autopilots
        self.autopilot.system_id = drone + 1
        self.endpoint = Px4Endpoint(node, namespace, self.autopilot)
        self.sensors = SimulatedSensors(node, drone, settings, rng)
        self.pilot, self.image_px = PilotClient(node, drone), FACE_PX
        self._renderer = Renderer(Skybox.from_panorama(panorama), settings, rng, threads=1)

    @property
    def state(self) -> tuple[Floats, Floats, Floats]:
        backend = self.sitl.backend
        return backend.position_enu_m[0], backend.velocity_enu_m_s[0], backend.attitude[0]

    def render_images(self) -> Pixels:
        rotation = attitude_from_degrees(0, 0, _ORBIT_RATE_DEG_S * self.sitl.now_s)
        positions_m = np.vstack([np.zeros(3), _CORNERS_M @ rotation])
        attitudes = np.array([self.state[2], *[rotation] * len(_CORNERS_M)])
        faces = split_faces(self._renderer.render(positions_m, attitudes, [0])[0])
        return np.array([cv2.resize(face, (self.image_px,) * 2) for face in faces])

    def run_tick(self, spin: Spin, deadline_s: float) -> float | None:
        """Publish one tick, and spin until the monotonic time `deadline_s`.

        On an image tick, return the latency from the last image to the pilot's setpoint,
        measured by the stamp of the status that directly follows the setpoint.
        """
        images = self.render_images() if self.sitl.is_image_tick else None
        stamp_s, delay_s = time.time(), None
        self.endpoint.publish_state(stamp_s, *self.state)
        if images is not None:
            sent_s = self.sensors.publish_images(stamp_s, images)
            delay_s = TICK_S  # Reported if the pilot does not respond within the tick.
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            spin(remaining_s)
            output_stamp_s = self.pilot.get_floats("decided_s")
            if delay_s == TICK_S and output_stamp_s and abs(output_stamp_s[0] - stamp_s) < 1e-3:
                delay_s = self.pilot.stamp_s - sent_s
        self.sitl.step()
        return delay_s
