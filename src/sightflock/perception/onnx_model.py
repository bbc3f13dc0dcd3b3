"""The policy file: an ONNX model with embedded metadata and a trailing SHA-256 checksum."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

import onnxruntime
from numpy.typing import NDArray
from pydantic import Field

from sightflock.geometry.cubemap import FACE_FOV_DEG, FACE_PX, FACES
from sightflock.settings import DEFAULT_SPAN_M, Section, validate_section
from sightflock.utils.arrays import Floats
from sightflock.utils.errors import SightflockError

FORMAT_VERSION = 1
INFO_KEY, CHECKSUM_KEY = "sightflock", "sightflock_sha256"
CHECKSUM_LENGTH = 64
MAX_POLICY_BYTES = 256 * 2**20

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "policy" / "weights"
BUNDLED_POLICIES = {name: WEIGHTS_DIRECTORY / f"{name}.onnx" for name in ("sight", "dronet")}
BUNDLED_OBSTACLE_MODEL = WEIGHTS_DIRECTORY / "obstacles.onnx"

_Angle = Annotated[float, Field(gt=0, lt=180)]


class PolicyInfo(Section):
    format_version: int = FORMAT_VERSION
    kind: Literal["sight", "end-to-end", "graph", "obstacles"] = "sight"
    network: str = "sight"
    teacher: Literal["expert", "reynolds", "centralized"] = "expert"
    world: str | None = None  # The environment that a graph network was trained in.
    faces: tuple[str, ...] = FACES
    face_px: int = FACE_PX
    face_fov_deg: tuple[_Angle, _Angle] = FACE_FOV_DEG
    span_m: float = DEFAULT_SPAN_M
    training: dict[str, Any]

    @property
    def is_end_to_end(self) -> bool:
        return self.kind == "end-to-end"

    @property
    def is_white_scene_only(self) -> bool:
        """Whether training had only the white scene, so that scenery causes false positives."""
        return self.training.get("places") == ["white"] and not self.training.get("recorded_shards")


def write_checksum(model: bytes) -> bytes:
    """Fill in the trailing checksum. ONNX Runtime itself would accept corrupted weights."""
    body = model[:-CHECKSUM_LENGTH]
    return body + hashlib.sha256(body).hexdigest().encode()


class PolicyFile:
    """A validated model in a single-threaded session, which any number of drones can share."""

    def __init__(self, path: Path, processor: str = "cpu", model: bytes = b"") -> None:
        """Load `model` if given, in which case `path` serves only for error messages."""
        provider = f"{processor.upper()}ExecutionProvider"
        no_gpu_error = SightflockError(
            "onboard.processor is cuda, but this ONNX Runtime finds no CUDA GPU: "
            "install the build that suits the GPU, or set onboard.processor to cpu"
        )
        if provider not in onnxruntime.get_available_providers():
            raise no_gpu_error
        hint = "copy it again, or create one with 'sightflock train'"
        if not model and path.stat().st_size > MAX_POLICY_BYTES:
            raise SightflockError(f"{path} is over 256 MiB, too large for a policy: {hint}")
        self.model = model or path.read_bytes()
        if write_checksum(self.model) != self.model:
            raise SightflockError(f"{path} is damaged or not a policy (bad checksum): {hint}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(self.model, options, [provider])
            metadata = json.loads(self._session.get_modelmeta().custom_metadata_map[INFO_KEY])
        except Exception as error:  # ONNX Runtime's errors have no common base.
            cause = f"{path} does not load in ONNX Runtime {onnxruntime.__version__}"
            raise SightflockError(f"{cause}: upgrade onnxruntime, or {hint}") from error
        if provider not in self._session.get_providers():  # A silent fallback to the CPU.
            raise no_gpu_error
        if (version := metadata.get("format_version")) != FORMAT_VERSION:
            cause = f"{path} has policy format {version}, and this release reads {FORMAT_VERSION}"
            raise SightflockError(f"{cause}: upgrade sightflock")
        self.info = info = validate_section(PolicyInfo, metadata, str(path))
        # An end-to-end policy reprojects the strip to its field of view.
        valid_fov = info.is_end_to_end or info.face_fov_deg == FACE_FOV_DEG
        if (info.faces, info.face_px) != (FACES, FACE_PX) or not valid_fov:
            faces = f"{info.faces} at {info.face_px} px, {info.face_fov_deg} degrees"
            raise SightflockError(f"{path} was trained on other faces ({faces}): retrain it")

    def run(self, **inputs: NDArray[Any]) -> list[Floats]:
        outputs: list[Floats] = self._session.run(None, inputs)
        return outputs
