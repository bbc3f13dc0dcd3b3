"""Grad-CAM: the influence of each region of a strip on a policy's output."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from sightflock.camera.faces import reproject_strip
from sightflock.geometry.cubemap import FACE_PX, FACES
from sightflock.perception.crops import make_face_pairs
from sightflock.perception.onnx_model import PolicyFile
from sightflock.training.networks.detector import Proposer, SightNetwork
from sightflock.training.networks.onnx_export import import_network
from sightflock.utils.arrays import Floats, Pixels
from sightflock.utils.errors import SightflockError

_HEATMAP_ALPHA = 0.45


def _compute_grad_cam(layer: nn.Module, network: nn.Module, inputs: Pixels) -> Floats:
    """Return (n, rows, columns) attributions at `layer`, of the detections or of the speed."""
    activations: list[Tensor] = []
    hook = layer.register_forward_hook(lambda _, __, maps: activations.append(maps))
    outputs = network(torch.from_numpy(inputs))
    hook.remove()
    # The gradient of softplus is the probability; a sigmoid's vanishes on confident detections.
    is_detector = isinstance(network, Proposer)
    objective = nn.functional.softplus(outputs[:, 0]).sum() if is_detector else outputs.norm()
    [gradient] = torch.autograd.grad(objective, activations[-1])
    # Use per-position gradients, not their spatial mean: the head weights vary by position.
    return np.asarray((gradient * activations[-1]).sum(1).relu().detach().numpy())


class GradCamExplainer:
    def __init__(self, file: PolicyFile) -> None:
        self._network, self._fov_deg = import_network(file).eval(), file.info.face_fov_deg

    def compute_heatmap(self, strip: Pixels) -> tuple[Pixels, Floats]:
        """Return the strip in the network's projection, and a per-pixel attribution in [0, 1]."""
        network, image = self._network, reproject_strip(strip, self._fov_deg)
        if isinstance(network, SightNetwork):
            faces = make_face_pairs(strip, None, range(len(FACES)))
            maps = _compute_grad_cam(network.proposer.body, network.proposer, faces)
            heatmap = np.hstack([cv2.resize(face_map, (FACE_PX, FACE_PX)) for face_map in maps])
        elif layers := [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]:
            spatial_layers = [layer for layer in layers if layer.kernel_size != (1, 1)] or layers
            [coarse] = _compute_grad_cam(spatial_layers[-1], network, image[None])
            heatmap = cv2.resize(coarse, image.shape[::-1])
        else:
            raise SightflockError("Grad-CAM requires a Conv2d layer, and this network has none")
        return image, np.asarray(heatmap / max(heatmap.max(), 1e-12), np.float32)

    def render_overlay(self, strip: Pixels) -> Pixels:
        """Return a BGR image of the strip above its heatmap, with the highest attribution red."""
        image, heatmap = self.compute_heatmap(strip)
        colors = cv2.applyColorMap((heatmap * 255).astype(np.uint8), cv2.COLORMAP_JET)
        gray = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
        blend = cv2.addWeighted(colors, _HEATMAP_ALPHA, gray, 1 - _HEATMAP_ALPHA, 0)
        return np.asarray(np.vstack([gray, blend]), np.uint8)
