"""Single-threaded latency of one policy step: `sight` against DroNet."""

import io
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import cv2
import numpy as np
import onnx  # noqa: F401 (without it, torch's exporter fails late and obscurely)
import onnxruntime
import torch

from sightflock.bench.result import BenchmarkResult, Row, Target
from sightflock.bench.timing import measure_medians
from sightflock.evaluation.config import ExperimentConfig
from sightflock.policy.interface import Inference, OwnMotion, Policy
from sightflock.policy.loading import load_policy
from sightflock.sim.batch.loop import simulate_flights
from sightflock.sim.batch.vision_policy import VisionController
from sightflock.training.networks.dronet import DroNet
from sightflock.utils.arrays import Floats, Pixels

_DRONET_STRIPS = 100  # DroNet's latency does not depend on the image content.

_Inputs = list[tuple[Pixels, OwnMotion | None]]


class _RecordingPolicy(Policy):
    """Records a policy's inputs. Each clone appends its list of inputs to `drones`."""

    def __init__(self, policy: Policy, drones: list[_Inputs]) -> None:
        self._policy, self._drones = policy, drones
        self.file, self.batch_size = policy.file, policy.batch_size
        self._inputs: _Inputs = []

    def fresh(self) -> "_RecordingPolicy":
        copy = _RecordingPolicy(self._policy.fresh(), self._drones)
        self._drones.append(copy._inputs)
        return copy

    def run_deferred_work(self) -> None:
        self._policy.run_deferred_work()

    def start_inference(self, strip: Pixels, motion: OwnMotion | None) -> Inference:
        self._inputs.append((strip, motion))
        return self._policy.start_inference(strip, motion)


def run_benchmark(config: ExperimentConfig) -> BenchmarkResult:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    policy, network = load_policy(config.policy.name, config.settings), DroNet().eval()
    drones: list[_Inputs] = []
    recorder = _RecordingPolicy(policy, drones)
    controller = VisionController(recorder, config.create_renderer(0), config.scenario.drones)
    simulate_flights(controller, config.scenario, config.settings, [config.seed])
    batches = [strip[None] for strip, _ in drones[0][:_DRONET_STRIPS]]
    session = _create_onnx_session(network, batches[0])
    # Torch's default layout sets the target, but channels_last is much faster on a CPU.
    tuned = DroNet().eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def time_sight() -> Floats:
        runs = ((policy.fresh(), inputs) for inputs in drones)
        return _time_calls_ms(partial(copy.step, *args) for copy, inputs in runs for args in inputs)

    @torch.inference_mode()
    def time_torch(dronet: DroNet) -> Floats:
        return _time_calls_ms(partial(dronet, torch.from_numpy(batch)) for batch in batches)

    def time_onnx() -> Floats:
        return _time_calls_ms(partial(session.run, None, {"strips": batch}) for batch in batches)

    candidates = time_sight, partial(time_torch, network), partial(time_torch, tuned), time_onnx
    (mean_ms, p99_ms), torch_ms, tuned_ms, onnx_ms = measure_medians("policy", *candidates)
    rows = [
        Row("policy", "ms, mean", mean_ms, "DroNet, torch", torch_ms[0], Target("<=", 1 / 12)),
        Row("policy", "ms, 99th percentile", p99_ms, "DroNet, torch", torch_ms[1]),
        Row("policy", "ms, mean", mean_ms, "DroNet, torch channels_last", tuned_ms[0]),
        Row("policy", "ms, mean", mean_ms, "DroNet, ONNX Runtime", onnx_ms[0], Target("<=", 1 / 2)),
    ]
    baselines = {
        "torch": f"{torch.__version__}, eager, one thread",
        "ONNX Runtime": f"{onnxruntime.__version__}, one thread",
    }
    return BenchmarkResult(rows, baselines)


def _time_calls_ms(calls: Iterable[Callable[[], object]]) -> Floats:
    """Return the mean and the 99th percentile of the calls' wall times."""
    times_s = []
    for call in calls:
        start_s = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - start_s)
    return 1000 * np.array([np.mean(times_s), np.percentile(times_s, 99)])


def _create_onnx_session(network: DroNet, batch: Pixels) -> Any:
    model: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.from_numpy(batch),)
        torch.onnx.export(network, example, model, input_names=["strips"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model.getvalue(), options, ["CPUExecutionProvider"])
