"""The obstacle network's training task: supervised learning on paths through random forests."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import torch

from sightflock.geometry.rotations import limit_norm, normalize_vectors
from sightflock.perception import horizon
from sightflock.perception.horizon import OBSTACLE_RANGE_M, SECTORS
from sightflock.perception.onnx_model import PolicyFile, PolicyInfo
from sightflock.sim.rendering.renderer import Renderer
from sightflock.sim.scenario.forest import NO_TRUNKS, RADIUS
from sightflock.training.dagger.train_steps import ObstacleTrainStep
from sightflock.training.dagger.trainer import RoundData, TrainConfig, TrainingTask
from sightflock.training.data import randomization
from sightflock.training.data.image_effects import apply_sensor_artifacts
from sightflock.training.data.randomization import SceneSampler, sample_small_rotation
from sightflock.training.data.samplers import Batch
from sightflock.training.networks.losses import CLASS_WEIGHT
from sightflock.training.networks.obstacle import ObstacleNetwork, compute_obstacle_loss
from sightflock.training.networks.onnx_export import export_network, import_weights
from sightflock.utils.arrays import Floats

_PATHS_PER_BATCH, _PATHS_PER_SCENE, _POSES_PER_PATH = 6, 3, 3
_VALIDATION_BATCHES = 10
_IGNORE_RANGE_M = 1.5 * OBSTACLE_RANGE_M


def _build_targets(trunks_m: Floats) -> Floats:
    """Label one positive sector per trunk. Adjacent sectors get only the regression loss."""
    targets = np.zeros((6, SECTORS), np.float32)
    targets[CLASS_WEIGHT] = 1
    measurements = horizon.to_measurements(trunks_m)
    indices = np.argsort(-measurements[:, 2])  # Near trunks overwrite far ones.
    measurements = measurements[indices[measurements[indices, 2] < np.log(_IGNORE_RANGE_M)]]
    in_range = measurements[:, 2] < np.log(OBSTACLE_RANGE_M)
    visible = in_range & ~horizon.is_occluded(measurements, measurements)
    encoded = horizon.encode_measurements(measurements)
    for (column, log_width, log_range), is_visible in zip(encoded, visible, strict=True):
        center, weight = round(column), 0.3 * is_visible
        for sector in range(center - 1, center + 2):
            if abs(column - sector) < 1 + max(log_width, 0) / 3:
                targets[:, sector % SECTORS] = 0, 0, column - sector, log_width, log_range, weight
        if is_visible:  # Weight by inverse range: a near false negative causes a collision.
            weight = min(2 * np.exp(-log_range), 5)
            targets[:, center % SECTORS] = 1, weight, column - center, log_width, log_range, 1
    return targets


def _sample_path(renderer: Renderer, rng: np.random.Generator) -> list[tuple[Floats, ...]]:
    """Return (panorama pair, displacement, targets) for each ordered pair of poses on a path."""
    heading = normalize_vectors(rng.normal(0, (1, 1, 0.3)))
    steps_m = heading * rng.uniform(0.25, 0.65, (_POSES_PER_PATH, 1))
    steps_m += rng.normal(0, 0.05, steps_m.shape)
    path_m = np.array([0, 0, rng.uniform(1.5, 9)]) + steps_m.cumsum(axis=0)
    flock_m = rng.normal(0, (2.5, 2.5, 1), (rng.integers(7), 3))
    has_forest = rng.random() < 0.7
    trunks = randomization.sample_trunks(rng, path_m, path_m[0]) if has_forest else NO_TRUNKS
    box, has_parallax = randomization.sample_parallax_box(rng, np.zeros(3)), rng.random() < 0.5
    yaw_rotation, attitudes, strips = randomization.sample_rotation(rng, 0), [], []
    for point_m in path_m:
        flock_m = flock_m + rng.normal(0, 0.15, flock_m.shape)
        position_m = point_m + np.vstack([np.zeros(3), flock_m])
        attitude = np.stack([yaw_rotation @ sample_small_rotation(rng, 0.12) for _ in position_m])
        # Halve the horizontal parallax, or a background tree would be a near but unlabeled trunk.
        offset_m = limit_norm(point_m - path_m[1], 1) * (0.5, 0.5, 1) * has_parallax
        shifted_box = replace(box, camera_enu_m=offset_m)
        strips += [*renderer.render(position_m, attitude, [0], trunks, shifted_box)]
        error_rad = np.exp(rng.uniform(-6, -3.5)) if rng.random() < 0.15 else 5e-4
        attitudes.append(sample_small_rotation(rng, error_rad) @ attitude[0])
    if rng.random() < 0.15:
        strips = apply_sensor_artifacts(strips, rng)
    panoramas = np.array(list(map(horizon.make_horizon_panorama, strips, attitudes)))
    targets = [_build_targets(trunks[:, : RADIUS + 1] - (*point_m[:2], 0)) for point_m in path_m]
    pairs = permutations(range(_POSES_PER_PATH), 2)
    return [(panoramas[[i, j]], path_m[i] - path_m[j], targets[i]) for i, j in pairs]


def _sample_batch(scenes: SceneSampler, path_count: int, rng: np.random.Generator) -> Batch:
    samples = []
    for index in range(path_count):
        if index % _PATHS_PER_SCENE == 0:
            renderer = scenes.sample_renderer(rng)
        samples += _sample_path(renderer, rng)
    panoramas, displacement_m, targets = map(np.stack, zip(*samples, strict=True))
    displacement_m *= rng.normal(1, 0.05, (len(samples), 1))  # Velocity estimation error.
    motion = horizon.encode_displacements(displacement_m)
    return {"panoramas": panoramas, "motion": motion, "targets": targets}


def _validate_policy(batches: Sequence[Batch], policy: PolicyFile) -> float:
    losses = []
    for batch in batches:
        [outputs] = policy.run(bands=batch["panoramas"], ways=batch["motion"])
        losses.append(compute_obstacle_loss(*map(torch.from_numpy, (outputs, batch["targets"]))))
    return float(np.mean(losses))


class ObstacleTask(TrainingTask):
    """Trains on the CPU, because rendering a batch takes as long as the optimizer step."""

    name, metric_name = "obstacles", "held_out_loss"

    def __init__(
        self, scenes: SceneSampler, config: TrainConfig, initial: PolicyFile | None
    ) -> None:
        self._scenes, self.initial, self.flights = scenes, initial, []
        self._path_count = config.batch or _PATHS_PER_BATCH
        self.network = ObstacleNetwork()
        if initial:
            self.network.load_state_dict(import_weights(initial))
        self.train_step = ObstacleTrainStep(self.network, config.steps, bool(initial))

    def get_provenance(self) -> dict[str, Any]:
        return {"method": "supervised", "places": list(self._scenes.names)}

    def export_model(self, training: dict[str, Any]) -> bytes:
        shape = 3, 2, horizon.PANORAMA_ROWS, horizon.PANORAMA_COLUMNS
        inputs = {"bands": torch.zeros(shape).byte(), "ways": torch.zeros(3, 2, SECTORS)}
        info = PolicyInfo(kind="obstacles", network=self.name, training=training)
        return export_network(self.network, inputs, ["answers"], info)

    def prepare_round(
        self, index: int, steps: int, policy: PolicyFile, rng: np.random.Generator
    ) -> RoundData:
        sample_batch = partial(_sample_batch, self._scenes, self._path_count, rng)
        validation = [sample_batch() for _ in range(min(_VALIDATION_BATCHES, steps))]
        batches = (sample_batch() for _ in range(steps))
        return RoundData({}, batches, steps, partial(_validate_policy, validation))
