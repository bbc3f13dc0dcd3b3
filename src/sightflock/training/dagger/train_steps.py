"""The optimizer step of each kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from sightflock.camera.faces import reproject_strip, rotate_strip
from sightflock.flocking.control_laws import CONTROL_LAWS
from sightflock.geometry.rotations import attitude_from_degrees, to_body
from sightflock.settings import Settings
from sightflock.training.dagger.detector_loss import compute_detector_loss
from sightflock.training.dagger.device import create_autocast, move_to_device
from sightflock.training.dagger.muon import MuonOptimizer
from sightflock.training.data.cell_labels import compute_cell_labels
from sightflock.training.data.detector_samples import stack_samples
from sightflock.training.data.replay_buffer import ReplayBuffer
from sightflock.training.data.samplers import Batch, TrainingSample
from sightflock.training.networks.detector import SightNetwork
from sightflock.training.networks.dronet import DroNet
from sightflock.training.networks.graph import GraphNetwork
from sightflock.training.networks.normalization import StandardizedNetwork
from sightflock.training.networks.obstacle import compute_obstacle_loss
from sightflock.training.networks.registry import ModelConfig
from sightflock.utils.arrays import Floats

_DEFAULTS = Settings()
_MUON_RATE, _MUON_FINE_TUNING_RATE = 4e-3, 1.5e-3
_GRAPH_RATE, _HUBER_BETA = 5e-4, 0.02
_SUM_WEIGHT = 0.3  # Weight of the summed velocity's error, relative to the per-cell error.
_FLOCK_NEIGHBORS = 8
_TARGET_MAP_MEAN = -0.5  # Target mean of each final feature map, in its standard deviations.
_MICROBATCH_SIZE = 8  # Small enough for the feature maps to stay in the CPU cache.

_Samples = Sequence[TrainingSample]


def _create_muon(
    network: nn.Module, steps: int, fine_tuning: bool, head: Tensor | None = None
) -> MuonOptimizer:
    rate = _MUON_FINE_TUNING_RATE if fine_tuning else _MUON_RATE
    return MuonOptimizer(network, rate, steps, head)


class TrainStep(ABC):
    _optimizer: MuonOptimizer | torch.optim.Adam

    @abstractmethod
    def step(self, batch: Batch) -> float:
        """Update the network on `batch`, and return the loss."""

    def end_epoch(self, plateau_epochs: int) -> bool:
        """Return whether the round continues after `plateau_epochs` without improvement."""
        return True

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state)


class GraphTrainStep(TrainStep):
    """Adam, with a learning rate that decays to zero over the last third of `steps`."""

    _optimizer: torch.optim.Adam

    def __init__(self, network: GraphNetwork, steps: int) -> None:
        self._network = network
        self._optimizer = torch.optim.Adam(network.parameters(), _GRAPH_RATE, fused=True)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._optimizer, lambda step: min(1.0, 3 * (1 - step / steps))
        )

    def step(self, batch: Batch) -> float:
        aggregates, labels = map(torch.from_numpy, batch.values())
        error = (self._network(aggregates) - labels) / self._network.max_m_s2
        # A squared error neglects the small accelerations at steady state, so the flock jitters.
        loss = nn.functional.smooth_l1_loss(error, torch.zeros_like(error), beta=_HUBER_BETA)
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()
        self._schedule.step()
        return float(loss.item())

    def state_dict(self) -> dict[str, Any]:
        return {"adam": super().state_dict(), "schedule": self._schedule.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["adam"])
        self._schedule.load_state_dict(state["schedule"])


class ObstacleTrainStep(TrainStep):
    _optimizer: MuonOptimizer

    def __init__(self, network: nn.Module, steps: int, fine_tuning: bool) -> None:
        self._network, self._optimizer = network, _create_muon(network, steps, fine_tuning)

    def step(self, batch: Batch) -> float:
        panoramas, motion, targets = map(torch.from_numpy, batch.values())
        loss = compute_obstacle_loss(self._network(panoramas, motion), targets)
        self._optimizer.step(loss)
        return loss.item()


class SightTrainStep(TrainStep):
    _optimizer: MuonOptimizer

    def __init__(self, network: SightNetwork, steps: int, fine_tuning: bool) -> None:
        self._network, self._optimizer = network, _create_muon(network, steps, fine_tuning)
        self._replay_buffer: ReplayBuffer | None = None

    def end_epoch(self, plateau_epochs: int) -> bool:
        self._replay_buffer = None  # Match a resumed run, whose checkpoint stores no samples.
        return True

    def build_batch(self, samples: _Samples, rng: np.random.Generator) -> Batch:
        return stack_samples(samples)

    def step(self, batch: Batch) -> float:
        samples = move_to_device(batch)
        if samples["strips"].is_cuda:
            if not self._replay_buffer:
                torch.backends.cudnn.benchmark = True
                self._replay_buffer = ReplayBuffer(samples, torch.cuda.mem_get_info()[1])
            samples = self._replay_buffer.add_and_sample(samples)
        loss = compute_detector_loss(self._network, samples)
        self._optimizer.step(loss)
        return loss.item()


class _RegressionTrainStep(TrainStep):
    def __init__(self, network: StandardizedNetwork, model_config: ModelConfig) -> None:
        assert model_config.regression
        self._network, self._fov_deg = network, model_config.face_fov_deg
        self._config, self._expert = model_config.regression, CONTROL_LAWS[model_config.expert]

    def _compute_label(self, neighbors_flu_m: Floats) -> Floats:
        return self._expert.compute_velocity(neighbors_flu_m, _DEFAULTS)

    def build_batch(self, samples: _Samples, rng: np.random.Generator) -> Batch:
        """Label `samples` after a random yaw in 90 degree steps and a lighting jitter."""
        strips, labels, jitter = [], [], self._config.light_jitter
        for sample in samples:
            quadrant = int(rng.integers(4))
            brightness, contrast = 1 + rng.uniform(-jitter, jitter, 2)
            mean = sample.strip[::4, ::4].mean()
            lut = (brightness * (mean + contrast * (np.arange(256) - mean))).clip(0, 255)
            strip = reproject_strip(rotate_strip(sample.strip, quadrant), self._fov_deg)
            strips.append(cv2.LUT(strip, lut.astype(np.uint8)))
            attitude = attitude_from_degrees(0, 0, 90 * quadrant)
            labels.append(self._compute_label(to_body(attitude, sample.neighbors_flu_m)))
        return {"strips": torch.from_numpy(np.stack(strips)), "labels": np.array(labels, "float32")}


class VelocityTrainStep(_RegressionTrainStep):
    """Adam with weight decay, on the mean squared error of standardized velocities."""

    _optimizer: torch.optim.Adam

    def __init__(
        self, network: StandardizedNetwork, model_config: ModelConfig, fine_tuning: bool
    ) -> None:
        super().__init__(network, model_config)
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        rate = self._config.fine_tuning_rate if fine_tuning else self._config.learning_rate
        self._optimizer = torch.optim.Adam(
            network.parameters(), rate, weight_decay=self._config.weight_decay, fused=True
        )

    def step(self, batch: Batch) -> float:
        network, (strips, labels) = self._network, move_to_device(batch).values()
        network.calibrate_scale(labels)
        self._optimizer.zero_grad()
        total, size = 0.0, len(strips) if strips.is_cuda else _MICROBATCH_SIZE
        for start in range(0, len(strips), size):
            rows = slice(start, start + size)
            with create_autocast():
                errors = (network(strips[rows]) - labels[rows]) / network.scale_m_s
            loss = errors.square().sum() / labels.numel()
            loss.backward()
            total += loss.item()
        self._optimizer.step()
        return total

    def end_epoch(self, plateau_epochs: int) -> bool:
        if plateau_epochs == self._config.max_plateau_epochs:
            self._optimizer.param_groups[0]["lr"] /= 2
        return plateau_epochs <= self._config.max_plateau_epochs


class CellTrainStep(_RegressionTrainStep):
    """Supervises each cell of DroNet's final feature maps with its term of the velocity."""

    _optimizer: MuonOptimizer

    def __init__(
        self, network: StandardizedNetwork, model_config: ModelConfig, steps: int, fine_tuning: bool
    ) -> None:
        super().__init__(network, model_config)
        assert isinstance(network.network, DroNet)
        self._dronet = network.network
        if not fine_tuning:  # With a random head, noise from the empty cells would dominate.
            nn.init.zeros_(self._dronet.head_weight)
        self._optimizer = _create_muon(network, steps, fine_tuning, self._dronet.head_weight)

    def _compute_label(self, neighbors_flu_m: Floats) -> Floats:
        return compute_cell_labels(neighbors_flu_m, self._fov_deg, self._dronet.cells_per_side)

    def build_batch(self, samples: _Samples, rng: np.random.Generator) -> Batch:
        # The law averages over neighbors, so unweighted, a single neighbor would outweigh a flock.
        counts = np.array([len(sample.neighbors_flu_m) for sample in samples], np.float32)
        weights = (counts / _FLOCK_NEIGHBORS).clip(1 / _FLOCK_NEIGHBORS, 1)
        return super().build_batch(samples, rng) | {"weights": weights}

    def step(self, batch: Batch) -> float:
        strips, labels, weights = move_to_device(batch).values()
        self._network.calibrate_scale(labels.sum((2, 3)) * weights[:, None])
        with create_autocast():
            maps = self._dronet.compute_feature_maps(strips).float()
        errors = self._dronet.compute_cell_outputs(maps) - labels / self._network.scale_m_s
        cell_error, sum_error = errors.flatten(1).norm(dim=1), errors.sum((2, 3)).norm(dim=1)
        loss: Tensor = (weights * (cell_error + _SUM_WEIGHT * sum_error)).mean()
        # Most cells are empty, so without this regularizer nearly all ReLU channels die.
        mean_error = maps.mean((0, 2, 3)) / maps.std((0, 2, 3)) - _TARGET_MAP_MEAN
        self._optimizer.step(loss + mean_error.square().mean())
        return loss.item()


VisionTrainStep = SightTrainStep | VelocityTrainStep | CellTrainStep


def create_train_step(
    network: nn.Module, model_config: ModelConfig, steps: int, *, fine_tuning: bool
) -> VisionTrainStep:
    if isinstance(network, SightNetwork):
        return SightTrainStep(network, steps, fine_tuning)
    assert isinstance(network, StandardizedNetwork)
    if model_config.quick:
        return CellTrainStep(network, model_config, steps, fine_tuning)
    return VelocityTrainStep(network, model_config, fine_tuning)
