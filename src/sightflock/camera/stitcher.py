"""Synchronization, health checks and stitching of the rig's cameras."""

from dataclasses import dataclass

import numpy as np

from sightflock.camera.remap import Remapper
from sightflock.camera.rig import get_camera_settings, load_rig
from sightflock.settings import POLICY_PERIOD_S, RigSettings
from sightflock.utils.arrays import Pixels
from sightflock.utils.errors import SightflockError

CAMERA_TIMEOUT_S = 0.5
_BLACK_LEVEL = 8
_VIDEO_BLACK_LEVEL, _BLACK_NOISE = 28, 5  # In YUV and most video, black is 16.
# Six free-running cameras always have a set of images within 5/6 of a period. With a larger
# skew the next image is due, and the oldest one belongs to the previous set.
_MAX_SKEW_FRACTION = 0.85


@dataclass
class _CameraState:
    latency_s: float
    image: Pixels | None = None
    time_s: float | None = None
    period_s: float = POLICY_PERIOD_S
    usable: bool = False
    fault: str = ""


class Stitcher:
    """Produces strips at up to 10 Hz, each from a new image of every camera.

    A timed-out, frozen or black camera blocks the strip and therefore the policy output. The
    pilot then holds position instead of treating the unobserved direction as free space.
    """

    def __init__(self, rig: RigSettings = RigSettings()) -> None:  # noqa: B008 (frozen)
        cameras = load_rig(rig)
        self.remap = Remapper(cameras)
        if np.mean(list(self.remap.blind_fractions.values())) > rig.max_unseen:
            cause = f"{self.remap.coverage}, which is a collision risk"
            hint = "check that no T_cam_imu is really a T_imu_cam, or raise rig.max_unseen"
            raise SightflockError(f"{cause}: add or rotate cameras, {hint}")
        self.cameras = list(cameras)
        self._states = {
            name: _CameraState(camera.effective_latency_s)
            for name, camera in get_camera_settings(rig).items()
        }
        self._stitched_s = float("-inf")

    def add_image(self, name: str, time_s: float, image: Pixels) -> tuple[float, Pixels] | None:
        """Add a grayscale image; return (capture time, strip) once a synchronized set is full."""
        state = self._states[name]
        try:
            self.remap.check_shape(name, image)
        except SightflockError as error:
            self.reject_image(name, str(error))
            return None
        resized = self.remap.downsample_image(self.cameras.index(name), image)
        state.fault = _find_image_fault(resized, state.image)
        if state.time_s is not None and time_s > state.time_s:
            state.period_s = time_s - state.time_s
        state.image, state.time_s, state.usable = resized, time_s, not state.fault
        return self._stitch_images()

    def reject_image(self, name: str, fault: str) -> None:
        self._states[name].fault, self._states[name].usable = fault, False

    def get_camera_fault(self, name: str) -> str:
        """Return the fault of the camera's last image, or an empty string."""
        return self._states[name].fault

    def _stitch_images(self) -> tuple[float, Pixels] | None:
        states = self._states.values()
        if not all(state.usable for state in states):
            return None
        times_s = np.array([state.time_s for state in states], float)
        periods_s = np.minimum([state.period_s for state in states], POLICY_PERIOD_S)
        time_s = float(times_s.min() + times_s.max()) / 2
        is_skewed = np.any(times_s.max() - times_s > _MAX_SKEW_FRACTION * periods_s)
        if is_skewed or abs(time_s - self._stitched_s) < POLICY_PERIOD_S - periods_s.min() / 2:
            return None
        self._stitched_s = time_s
        for state in states:
            state.usable = False
        # Only now subtract the latencies: the latest images of unequal cameras would never match.
        captures_s = times_s - [state.latency_s for state in states]
        strip = self.remap.assemble_strip([f.image for f in states if f.image is not None])
        return float(captures_s.min() + captures_s.max()) / 2, strip

    def describe_faults(self, now_s: float) -> str:
        """Return the current faults with their camera names, or an empty string."""
        faults: dict[str, list[str]] = {}
        for name, state in self._states.items():
            stale = state.time_s is None or abs(now_s - state.time_s) > CAMERA_TIMEOUT_S
            stale_message = "no recent images: check the driver, the topic and the timestamps"
            if fault := state.fault or stale_message * stale:
                faults.setdefault(fault, []).append(name)
        return "; ".join(f"camera {', '.join(names)}: {fault}" for fault, names in faults.items())

    def describe_rates(self, now_s: float) -> dict[str, str]:
        return {
            name: f"{1 / state.period_s:.1f} Hz, {now_s - state.time_s + state.latency_s:.2f} s old"
            for name, state in self._states.items()
            if state.time_s is not None
        }


def _find_image_fault(image: Pixels, previous: Pixels | None) -> str:
    level = (sample := image[::4, ::4]).mean()
    if level < _BLACK_LEVEL or (level < _VIDEO_BLACK_LEVEL and sample.std() < _BLACK_NOISE):
        return "images are black: uncover the lens, or raise the exposure"
    if previous is not None and np.array_equal(image, previous):  # A live sensor always has noise.
        return "images are frozen or all white: restart the driver, or lower the exposure"
    return ""
