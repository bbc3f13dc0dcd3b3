"""Samplers of training strips: rendered from stored poses, or read from recorded datasets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightflock.datasets.format import SHARD_SAMPLES, Sample, Shard
from sightflock.geometry.rotations import limit_norm, to_body
from sightflock.perception import crops
from sightflock.settings import DEFAULT_SPAN_M
from sightflock.sim.flight_log import FlightLog
from sightflock.sim.rendering.renderer import Renderer
from sightflock.sim.scenario.forest import NO_TRUNKS, is_occluded
from sightflock.training.data import image_effects, randomization
from sightflock.training.data.randomization import SceneSampler, sample_rotation
from sightflock.utils.arrays import Floats, Pixels

# Creating a skybox costs as much as rendering twenty strips, and a renderer as much as two.
_SAMPLES_PER_SKYBOX, _SAMPLES_PER_RENDERER = 16, 2
_OPEN_SHARDS = 16
_RADIAL_PROBABILITY, _ARTIFACT_PROBABILITY, _FOREST_PROBABILITY = 0.25, 0.15, 0.15
_SHARPNESS_PROBABILITY, _MOVING_SCENERY_PROBABILITY = 0.25, 0.3

Batch = dict[str, Any]  # Arrays or tensors, by name.


@dataclass(frozen=True)
class TrainingSample:
    strip: Pixels
    reference: crops.ReferenceFrame | None
    neighbors_flu_m: Floats  # (n, 3), scaled to the default span.
    previous_flu_m: Floats  # Their positions in the reference strip, in the current body frame.


def _sample_lag(rng: np.random.Generator, available: int) -> int:
    """Sample the age of the reference in strips. 0 means none, to train on appearance alone."""
    if rng.random() < 0.3:
        return 0
    min_lag, max_lag = crops.MIN_REFERENCE_STRIPS, crops.MAX_REFERENCE_STRIPS
    lag = min_lag if rng.random() < 0.4 else int(rng.integers(1, 2 * max_lag))
    return min(lag, max_lag, available)


def _sample_radial_motion(position_m: Floats, drone: int, rng: np.random.Generator) -> Floats:
    """Move the previous positions onto the current bearings, as in an approach or a retreat.

    The image then changes little, which is when a track drifts onto the background.
    """
    current_m = position_m[0] - position_m[0, drone]
    previous_m = current_m * np.exp(rng.normal(-0.1, 0.25, (len(current_m), 1)))
    previous_m += rng.normal(0, 0.06, current_m.shape)
    return np.stack([position_m[0], position_m[1, drone] + previous_m - previous_m[drone]])


def _apply_image_effects(strips: list[Pixels], rng: np.random.Generator) -> list[Pixels]:
    """`strips` holds the current strip, then any reference strip."""
    if rng.random() < _MOVING_SCENERY_PROBABILITY:
        strips = [strips[0], *(image_effects.move_scenery(strip, rng) for strip in strips[1:])]
    if rng.random() < _SHARPNESS_PROBABILITY:
        strips = image_effects.vary_sharpness(strips, rng)
    if rng.random() < _ARTIFACT_PROBABILITY:
        strips = image_effects.apply_sensor_artifacts(strips, rng)
    return strips


class SimulatedSampler:
    """Renders samples from DAgger's aggregated dataset, which stores only poses."""

    def __init__(
        self, flights: Sequence[FlightLog], scenes: SceneSampler, augment_poses: bool = False
    ) -> None:
        """`augment_poses` rotates and scales each flock, which compensates for few flights."""
        self._frames = [(log, tick) for log in flights for tick in range(len(log.attitude))]
        self._scenes, self._augment_poses = scenes, augment_poses

    def __len__(self) -> int:
        return sum(flight.attitude.shape[1] for flight, _ in self._frames)

    def draw_samples(self, count: int, rng: np.random.Generator) -> list[TrainingSample]:
        samples = []
        for index in range(count):
            if index % _SAMPLES_PER_SKYBOX == 0:
                skybox = self._scenes.sample_skybox(rng)
            if index % _SAMPLES_PER_RENDERER == 0:
                renderer = self._scenes.sample_renderer(rng, skybox)
            flight, tick = self._frames[rng.integers(len(self._frames))]
            samples.append(self._render_sample(renderer, flight, tick, rng))
        return samples

    def _render_sample(
        self, renderer: Renderer, flight: FlightLog, tick: int, rng: np.random.Generator
    ) -> TrainingSample:
        randomized = self._scenes.randomized
        lag = _sample_lag(rng, tick) if randomized else 0
        ticks = [tick, tick - lag]
        position_m, attitude = flight.position_enu_m[ticks], flight.attitude[ticks]
        drone = int(rng.integers(position_m.shape[1]))
        # Successful flights lack near misses, distant drones and large tilts, so synthesize them.
        if randomized and rng.random() < 0.6:
            position_m = position_m * np.exp(rng.uniform(-0.9, 0.6))
            position_m[..., 2] *= rng.uniform(0.1, 1)  # Detection is hardest against the horizon.
            tilt_rad = rng.choice([0.12, 0.35, 0.7], p=[0.5, 0.3, 0.2])
            attitude = attitude @ np.stack([sample_rotation(rng, tilt_rad) for _ in attitude[0]])
        if lag and rng.random() < _RADIAL_PROBABILITY:
            position_m = _sample_radial_motion(position_m, drone, rng)
        if self._augment_poses:
            position_m = position_m @ sample_rotation(rng, 2.0) * np.exp(rng.normal(0, 0.2))
            attitude = attitude @ sample_rotation(rng, tilt_rad=0)
        camera_m, trunks = position_m[0, drone], NO_TRUNKS
        if randomized and rng.random() < _FOREST_PROBABILITY:
            trunks = randomization.sample_trunks(rng, position_m, camera_m)
        strips = [*renderer.render(position_m[0], attitude[0], [drone], trunks)]
        if lag:
            # Model the attitude estimation error and the parallax of the near background.
            error_rad = np.exp(rng.uniform(-6, -3)) if rng.random() < 0.2 else 5e-4
            error = randomization.sample_small_rotation(rng, error_rad)
            offset_m = (position_m[1, drone] - position_m[0, drone]) * (rng.random() < 0.5)
            if lag > crops.MIN_REFERENCE_STRIPS:
                offset_m = limit_norm(offset_m, crops.REFERENCE_BASELINE_M)
            box = randomization.sample_parallax_box(rng, offset_m)
            previous_m = (position_m[1] - camera_m) @ error.T + camera_m
            strips += [*renderer.render(previous_m, error @ attitude[1], [drone], trunks, box)]
        if randomized:
            strips = _apply_image_effects(strips, rng)
        rotation = attitude[1, drone].T @ attitude[0, drone]
        reference = crops.ReferenceFrame(strips[1], rotation) if lag else None
        visible = ~is_occluded(camera_m, position_m[0], trunks)
        visible[drone] = False
        others_m = position_m[:, visible] - position_m[:, drone, None]
        current_m, previous_m = (to_body(attitude[0, drone], enu_m) for enu_m in others_m)
        return TrainingSample(strips[0], reference, current_m, previous_m)


class RecordedSampler:
    """Streams samples from disk, with at most `_OPEN_SHARDS` shards in memory."""

    def __init__(self, shards: Sequence[Shard], rng: np.random.Generator) -> None:
        self._shards = shards
        self._loaded = [self._read_shard(i) for i in rng.permutation(len(shards))[:_OPEN_SHARDS]]

    def __len__(self) -> int:
        return len(self._shards) * SHARD_SAMPLES

    def _read_shard(self, index: int) -> tuple[list[Sample], float]:
        shard = self._shards[index]
        return shard.read_samples(), DEFAULT_SPAN_M / shard.info.span_m

    def draw_samples(self, count: int, rng: np.random.Generator) -> list[TrainingSample]:
        if len(self._shards) > _OPEN_SHARDS:
            replacement = self._read_shard(int(rng.integers(len(self._shards))))
            self._loaded = [*self._loaded[1:], replacement]
        return [self._draw_sample(rng) for _ in range(count)]

    def _draw_sample(self, rng: np.random.Generator) -> TrainingSample:
        samples, span_scale = self._loaded[rng.integers(len(self._loaded))]
        index = int(rng.integers(len(samples)))
        lag = _sample_lag(rng, min(index, crops.MIN_REFERENCE_STRIPS))
        sample, previous = samples[index], samples[index - lag]
        curve = np.arange(256) * rng.uniform(0.75, 1.25) + rng.uniform(-15, 15)
        lut = curve.clip(0, 255).astype(np.uint8)
        sigma_levels, rotation = rng.uniform(0, 3), previous.attitude.T @ sample.attitude
        strip, previous_strip = (
            image_effects.add_noise(lut[item.strip], sigma_levels, rng)
            for item in (sample, previous)
        )
        reference = crops.ReferenceFrame(previous_strip, rotation) if lag else None
        current_m, previous_m = (item.neighbours_flu_m * span_scale for item in (sample, previous))
        return TrainingSample(strip, reference, current_m, previous_m @ rotation)
