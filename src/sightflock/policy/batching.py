"""Steps a simulated flock's policies with batched inference. Each gets only its drone's inputs."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np

from sightflock.perception.crops import NetworkInputs
from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy.interface import Decision, Inference, OwnMotion, Policy
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.workers import run_in_threads

# One thread tracks while another runs the network. Two tracking threads would exchange the GIL
# at every OpenCV call, which costs more than the call.
_TRACKING_LOCK = threading.Lock()


def _run_batch(file: PolicyFile, requests: Sequence[NetworkInputs]) -> list[list[Floats]]:
    batch = {name: np.concatenate([inputs[name] for inputs in requests]) for name in requests[0]}
    parts = (  # Output i has as many rows as input i.
        np.split(output, np.cumsum([len(inputs[name]) for inputs in requests[:-1]], dtype=int))
        for output, name in zip(file.run(**batch), batch, strict=False)
    )
    return list(map(list, zip(*parts, strict=True)))


def _step_batch(file: PolicyFile, coroutines: Sequence[Inference]) -> list[Decision]:
    with _TRACKING_LOCK:
        requests, outputs = dict(enumerate(map(next, coroutines))), dict[int, Decision]()
    while pending := list(requests):
        responses = _run_batch(file, list(requests.values()))
        with _TRACKING_LOCK:
            for drone, response in zip(pending, responses, strict=True):
                try:
                    requests[drone] = coroutines[drone].send(response)
                except StopIteration as stop:
                    outputs[drone] = stop.value
                    del requests[drone]
    return [outputs[drone] for drone in range(len(coroutines))]


def step_policies(
    policies: Sequence[Policy], strips: Pixels, motions: Sequence[OwnMotion], threads: int
) -> list[Decision]:
    """Return each policy's output. `policies` must be clones of one policy."""
    inputs = zip(policies, strips, motions, strict=True)
    coroutines = [policy.start_inference(strip, motion) for policy, strip, motion in inputs]
    file, size = policies[0].file, policies[0].batch_size
    starts = range(0, len(coroutines), size)
    batches = [partial(_step_batch, file, coroutines[start : start + size]) for start in starts]
    return [output for batch in run_in_threads(batches, threads) for output in batch]
