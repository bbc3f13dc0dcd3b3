"""A network that maps a strip directly to a velocity, like the vision paper's DroNet."""

from dataclasses import replace

from sightflock.camera.faces import reproject_strip
from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy.interface import Decision, Inference, OwnMotion, Policy, check_inputs
from sightflock.settings import Settings
from sightflock.utils.arrays import Pixels, make_empty_points


class EndToEndPolicy(Policy):
    """Detects no neighbors itself. The auxiliary `detector` supplies those that a pilot needs."""

    def __init__(self, file: PolicyFile, settings: Settings, detector: Policy | None = None):
        self.file, self._settings, self._detector = file, settings, detector
        self._scale = settings.airframe.span_m / file.info.span_m

    def fresh(self) -> "EndToEndPolicy":
        return EndToEndPolicy(self.file, self._settings, self._detector and self._detector.fresh())

    def run_deferred_work(self) -> None:
        if self._detector:
            self._detector.run_deferred_work()

    def start_inference(self, strip: Pixels, motion: OwnMotion | None) -> Inference:
        check_inputs(strip, motion)
        [outputs] = yield {"strips": reproject_strip(strip, self.file.info.face_fov_deg)[None]}
        velocity_m_s = outputs[0].astype(float) * self._scale
        if not self._detector:
            return Decision(velocity_m_s, make_empty_points())
        return replace(self._detector.step(strip, motion), velocity=velocity_m_s)
