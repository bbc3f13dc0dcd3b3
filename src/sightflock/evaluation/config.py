"""The configuration of an experiment. Nothing here starts a flight, so reports may import it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sightflock.policy.loading import PolicySpec, check_vision_policy, parse_policy
from sightflock.requests import RunRequest
from sightflock.settings import Settings, load_settings
from sightflock.sim.flight_log import count_ticks
from sightflock.sim.rendering.airframe import AirframeAppearance
from sightflock.sim.rendering.mesh_fit import build_airframe_parts
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.rendering.scenes import Scene, find_scenes
from sightflock.sim.scenario.definition import RandomStream, Scenario, load_scenario, sample_spawn
from sightflock.sim.scenario.fault_injection import parse_failure
from sightflock.utils.paths import parse_path
from sightflock.utils.resuming import compute_digest

_SceneFinder = Callable[[str], list[Scene]]


@dataclass(frozen=True)
class ExperimentConfig:
    """All inputs of a set of runs, which use consecutive seeds and cycle through `scenes`."""

    scenario_name: str
    scenario: Scenario
    settings: Settings
    policy: PolicySpec
    scenes: tuple[Scene, ...]
    seed: int = 0
    run_count: int = 1
    # These do not affect the flights, so they stay out of the repr, which keys resumed work.
    cluster: str = field(default="", repr=False)  # A Ray address.
    cache_directory: Path | None = field(default=None, repr=False)

    @property
    def tick_count(self) -> int:
        return count_ticks(self.scenario.duration_s)

    @property
    def input_files(self) -> list[Path]:
        paths = [self.policy.path, parse_path(self.policy.graph_controller)]
        paths += [self.settings.airframe.mesh, self.settings.obstacles.network]
        paths += [scene.path for scene in self.scenes]
        return [path for path in paths if path and path.is_file()]

    def get_cache_path(self, run: int) -> Path | None:
        return self.cache_directory and self.cache_directory / compute_digest((self, run))

    def get_scene(self, run: int) -> Scene:
        return self.scenes[run % len(self.scenes)]

    def create_renderer(self, run: int, threads: int | None = None) -> Renderer:
        skybox = Skybox.from_panorama(self.get_scene(run).load_panorama())
        rng = RandomStream.CAMERA.create_rng(self.seed + run)
        return Renderer(skybox, self.settings, rng, threads=threads)

    def override_scenario(self, **values: object) -> "ExperimentConfig":
        return replace(self, scenario=self.scenario.model_copy(update=values))

    def override_settings(self, section: str, **values: float) -> "ExperimentConfig":
        updated = getattr(self.settings, section).model_copy(update=values)
        return replace(self, settings=self.settings.model_copy(update={section: updated}))

    def validate_inputs(self) -> None:
        """Load every input once, so that a bad one is reported before any output is written."""
        if not self.policy.is_control_law:
            check_vision_policy(self.policy, self.settings)
        for scene in self.scenes[: self.run_count]:
            if scene.path:
                scene.load_panorama()
        build_airframe_parts(self.settings.airframe, AirframeAppearance())
        sample_spawn(self.scenario, self.settings, self.seed)


def make_experiment(
    request: RunRequest, scenario_name: str, policy_name: str, finder: _SceneFinder = find_scenes
) -> ExperimentConfig:
    """Return a validated config. A policy trained only in the white scene defaults to it."""
    failures = list(map(parse_failure, request.failures))
    scenario = load_scenario(scenario_name, request.drone_count, request.duration_s, failures)
    settings, policy = load_settings(request.config, request.overrides), parse_policy(policy_name)
    default = "white" if policy.info and policy.info.is_white_scene_only else request.default_scene
    scenes = tuple(finder(default if request.scene is None else request.scene))
    name, runs = Path(scenario_name).stem, (request.seed, request.run_count)
    config = ExperimentConfig(name, scenario, settings, policy, scenes, *runs, request.cluster)
    config.validate_inputs()
    return config
