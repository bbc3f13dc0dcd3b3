"""Conversion between torch networks and ONNX policy files."""

import copy
import io
import warnings
from typing import Any

import onnx
import torch
from torch import nn

from sightflock.geometry.cubemap import FACE_PX, STRIP_SHAPE
from sightflock.perception import onnx_model
from sightflock.perception.crops import CROP_PX
from sightflock.perception.onnx_model import PolicyFile, PolicyInfo
from sightflock.training.networks.normalization import StandardizedNetwork
from sightflock.training.networks.registry import ModelConfig, find_model_config


def create_network(model_config: ModelConfig) -> nn.Module:
    network = model_config.network()
    return StandardizedNetwork(network) if model_config.regression else network


def export_policy(network: nn.Module, model_config: ModelConfig, training: dict[str, Any]) -> bytes:
    """Serialize a vision network as a policy file, with `training` as its provenance."""
    info = PolicyInfo(
        kind="end-to-end" if model_config.regression else "sight",
        network=model_config.name,
        teacher=model_config.expert,
        face_fov_deg=model_config.face_fov_deg,
        training=training,
    )
    if model_config.regression:
        strips = torch.zeros(3, *STRIP_SHAPE, dtype=torch.uint8)
        return export_network(network, {"strips": strips}, ["velocity"], info)
    faces, crops = (torch.zeros(3, 2, side, side, dtype=torch.uint8) for side in (FACE_PX, CROP_PX))
    inputs = {"faces": faces, "crops": crops, "context": torch.zeros(3, 4)}
    return export_network(network, inputs, ["peaks", "answers"], info)


def export_network(
    network: nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str], info: PolicyInfo
) -> bytes:
    """Trace `network` on example `inputs`. Layers stay named and unfused, for fine-tuning."""
    # The first axis is dynamic: `k` for the detector's per-crop tensors, otherwise `n`.
    per_crop = ("crops", "context", "answers") if info.kind == "sight" else ()
    exported: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The dynamo exporter takes seconds longer than tracing, and embeds source paths.
        torch.onnx.export(
            copy.deepcopy(network).cpu(),
            tuple(inputs.values()),
            exported,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={key: {0: "k" if key in per_crop else "n"} for key in (*inputs, *outputs)},
            opset_version=17,
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    properties = {onnx_model.INFO_KEY: info.model_dump_json(exclude_none=True)}
    # Metadata is serialized last, so this placeholder occupies the final bytes of the file.
    properties[onnx_model.CHECKSUM_KEY] = "0" * onnx_model.CHECKSUM_LENGTH
    onnx.helper.set_model_props(model, properties)
    return onnx_model.write_checksum(model.SerializeToString())


def import_weights(file: PolicyFile) -> dict[str, torch.Tensor]:
    graph = onnx.load_from_string(file.model).graph
    weights = {w.name: torch.tensor(onnx.numpy_helper.to_array(w)) for w in graph.initializer}
    # The exporter deduplicates equal tensors, and represents the duplicates as Identity nodes.
    copies = [n for n in graph.node if n.op_type == "Identity" and n.input[0] in weights]
    return weights | {node.output[0]: weights[node.input[0]] for node in copies}


def import_network(file: PolicyFile) -> nn.Module:
    """Rebuild the torch network of a vision policy file."""
    network = create_network(find_model_config(file.info.network))
    network.load_state_dict(import_weights(file))
    return network
