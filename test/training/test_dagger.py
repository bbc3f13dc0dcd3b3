"""The vision networks' training methods, and the DAgger loop that all networks share."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import trimesh
from torch import nn

from bag_writer import generate_messages, write_bag
from sightflock import SightflockError, load_policy
from sightflock.camera.faces import reproject_strip, rotate_strip
from sightflock.cli.main import main
from sightflock.datasets.format import DatasetWriter, Sample, find_shards
from sightflock.flocking.control_laws import compute_reynolds_velocity
from sightflock.geometry.cubemap import project_to_strip
from sightflock.geometry.rotations import attitude_from_degrees
from sightflock.policy.loading import create_policy, load_policy_file
from sightflock.settings import AirframeSettings, CameraSettings, Settings
from sightflock.sim.rendering.procedural_scenes import generate_hall, generate_white
from sightflock.sim.rendering.renderer import Renderer, Skybox
from sightflock.sim.scenario.definition import Scenario
from sightflock.training.dagger.checkpoint import load_checkpoint
from sightflock.training.dagger.train_steps import create_train_step
from sightflock.training.dagger.trainer import DaggerTrainer, TrainConfig
from sightflock.training.dagger.validation import split_flights, split_shards
from sightflock.training.dagger.vision_rollouts import get_termination_reason
from sightflock.training.dagger.vision_task import DataSources, VisionTask
from sightflock.training.data.backgrounds import load_backgrounds
from sightflock.training.data.cell_labels import compute_cell_labels
from sightflock.training.data.randomization import SceneSampler
from sightflock.training.data.samplers import TrainingSample
from sightflock.training.networks.grad_cam import GradCamExplainer
from sightflock.training.networks.onnx_export import create_network
from sightflock.training.networks.registry import (
    RegressionConfig,
    find_model_config,
    make_quick_config,
)
from sightflock.utils.plugins import list_plugins

pytestmark = pytest.mark.slow

NOISELESS_CAMERA, BLANK_STRIP = CameraSettings(noise_levels=0), np.zeros((128, 768), np.uint8)


class ToFloat(nn.Module):
    def forward(self, pixels):
        return pixels.float()


def render_strip(neighbors_m, panorama=generate_white, attitude=None, airframe=None):
    settings = Settings(camera=NOISELESS_CAMERA, airframe=airframe or AirframeSettings())
    renderer = Renderer(Skybox.from_panorama(panorama()), settings, np.random.default_rng(0))
    attitudes = [np.eye(3) if attitude is None else attitude, *[np.eye(3)] * len(neighbors_m)]
    return renderer.render(np.array([(0.0, 0, 0), *neighbors_m]), np.array(attitudes), [0])[0]


@pytest.mark.parametrize("quadrants", [1, 2, 3])
def test_strip_rotation_matches_yawed_render(quadrants):
    neighbors_m = [(2, 1, 0), (0.5, 0.2, 2), (-0.3, 0.6, -2)]
    expected = render_strip(neighbors_m, generate_hall, attitude_from_degrees(0, 0, 90 * quadrants))
    rotated = rotate_strip(render_strip(neighbors_m, generate_hall), quadrants)
    assert abs(rotated - expected.astype(int)).mean() < 0.3


def test_reprojection_matches_paper_camera_model():
    strip = reproject_strip(render_strip([(1.5, -2.1, 0.6)]), (135.0, 90.0))
    rows, columns = np.nonzero(strip[:, 128:256] < 190)
    np.testing.assert_allclose(
        [columns.mean(), rows.mean()], [63.5 + 26.51 * 1.4, 63.5 - 64 * 0.4], atol=2.5
    )


def test_augmentation_rotates_label_with_strip():
    ahead_m = np.array([[2.0, 0, 0]])
    sample = TrainingSample(render_strip(ahead_m), None, ahead_m, ahead_m)
    rng = np.random.default_rng(0)
    faces, model_config = set(), find_model_config("dronet")
    train_step = create_train_step(create_network(model_config), model_config, 1, fine_tuning=False)
    for _ in range(12):
        [strip], [label] = map(np.asarray, train_step.build_batch([sample], rng).values())
        faces.add(face := strip.min(axis=0).argmin() // 128)
        assert project_to_strip(*-label)[0] // 128 == face
        assert np.linalg.norm(label) == pytest.approx(1.5)
    assert faces == {0, 1, 2, 3}


def test_dronet_schedule_halves_learning_rate_then_stops():
    model_config = find_model_config("dronet")
    train_step = create_train_step(create_network(model_config), model_config, 1, fine_tuning=False)
    assert [train_step.end_epoch(epochs) for epochs in range(12)] == [True] * 11 + [False]
    [group] = train_step.state_dict()["param_groups"]
    assert (group["lr"], group["weight_decay"], model_config.batch) == (5e-4, 5e-4, 128)
    wide = find_model_config("dronet-8x48").network()
    assert wide.layers[:5](torch.zeros(1, 1, 128, 768)).shape[2:] == (8, 48)


@pytest.mark.parametrize(
    ("distance_m", "expected"), [(0.9, "collided"), (3, ""), (7.1, "dispersed")]
)
def test_episode_terminates_on_collision_or_dispersion(distance_m, expected):
    assert get_termination_reason(np.array([[0, 0, 5], [distance_m, 0, 5.0]])) == expected


def write_dataset(directory, start_s, shard_count):
    writer = DatasetWriter(directory, 0.5)
    for index in range(shard_count):
        writer.add_sample(
            Sample(start_s + 5 * index, BLANK_STRIP, np.eye(3), np.zeros(3), np.ones((1, 3)))
        )
        writer.flush()
    return find_shards(directory)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_validation_split_selects_every_fifth_flight(tmp_path, is_recorded):
    assert split_flights(range(10))[1] == [1, 6] == split_flights(range(11))[1]
    shards = []
    for flight, drone in np.ndindex(5, 2):
        directory = tmp_path / f"{flight}{drone if is_recorded else ''}" / f"{flight}-{drone}"
        shards += write_dataset(directory, 1 + is_recorded * (2e9 + 100 * flight + drone), 3)
    train, validation = split_shards(shards)
    assert len(train) == 24 and {shard.path.parent.name for shard in validation} == {"1-0", "1-1"}
    assert [shard.index for shard in split_shards(shards[:6])[1]] == [2, 2]


def test_plateau_halves_learning_rate_and_stops_round(tmp_path):
    regression = RegressionConfig(learning_rate=1e-30, max_plateau_epochs=2)
    network = partial(nn.Sequential, nn.Flatten(), ToFloat(), nn.Linear(128 * 768, 3))
    model_config = replace(
        find_model_config("dronet"), network=network, regression=regression, batch=50
    )
    first, last = write_dataset(tmp_path / "data", 0, 2)
    config = TrainConfig(steps=9, rounds=1, seed=0)
    sources = DataSources(None, [first], [last], None)
    trainer = DaggerTrainer(partial(VisionTask, model_config, config, sources), config, tmp_path)
    next(trainer.run_rounds())
    [group] = load_checkpoint(tmp_path / "checkpoint.npz")["learner"]["param_groups"]
    assert trainer.history[0]["steps"] == 4 and group["lr"] == 5e-31


@pytest.mark.parametrize(
    ("name", "quick"), [("sight-cascade", False), ("dronet", False), ("dronet", True)]
)
def test_resumed_training_matches_uninterrupted_weights(tmp_path, monkeypatch, name, quick):
    monkeypatch.setattr("sightflock.training.dagger.vision_task._VALIDATION_STRIPS", 50)
    model_config = make_quick_config(find_model_config(name)) if quick else find_model_config(name)
    model_config = replace(model_config, batch=8, episodes=(Scenario(drones=2, duration_s=1),))
    scenes = SceneSampler([("white", generate_white())], AirframeSettings(), name != "dronet")
    sources = DataSources(scenes, [], [], None)

    def run_rounds(directory):
        (tmp_path / directory).mkdir(exist_ok=True)
        config = TrainConfig(steps=4, rounds=2, seed=3)
        task = partial(VisionTask, model_config, config, sources)
        return DaggerTrainer(task, config, tmp_path / directory).run_rounds()

    assert len(list(run_rounds("uninterrupted"))) == 2
    next(run_rounds("resumed"))
    assert len(list(run_rounds("resumed"))) == 1
    expected, resumed = (
        np.load(tmp_path / run / "checkpoint.npz") for run in ("uninterrupted", "resumed")
    )
    np.testing.assert_equal(dict(resumed), dict(expected))


@pytest.mark.usefixtures("short_rollouts")
def test_dronet_trains_and_uses_auxiliary_detector_for_pilot(tmp_path):
    options = ["--network", "dronet", "--place", "white", "--steps", "1", "--out", str(tmp_path)]
    assert main(["train", *options]) == main(["train", "--resume", str(tmp_path)]) == 0
    assert main(["train", "--resume", str(tmp_path), "--steps", "9"]) == 2
    file, strip = load_policy_file(tmp_path / "policy.onnx"), render_strip([(2, 1, 0)])
    assert (file.info.face_fov_deg, file.info.teacher) == ((135, 90), "reynolds")
    standalone = load_policy(tmp_path / "policy.onnx").step(strip)
    with_detector = create_policy(file, Settings(), for_pilot=True).step(strip)
    assert standalone.neighbours.shape == (0, 3)
    assert (standalone.velocity == with_detector.velocity).all()
    np.testing.assert_allclose(with_detector.neighbours, [(2, 1, 0)], atol=0.3)
    assert GradCamExplainer(file).compute_heatmap(strip)[1].max() == 1


@pytest.mark.usefixtures("short_rollouts")
def test_entry_points_load_control_law_and_network(tmp_path, monkeypatch, capsys, request):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    (tmp_path / "my_paper.py").write_text(page.split("```python")[1].split("```")[0])
    (tmp_path / "faulty.py").write_text(
        "from torch.nn import Flatten, Linear\n"
        "narrow = lambda: Linear(7, 3)\n"
        "nan = lambda neighbours, _: neighbours.sum(axis=-2)\n"
        "flat = lambda neighbours, _: [0, 0]\n"
    )
    (info := tmp_path / "my_paper-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-paper\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[sightflock.laws]\nthree = my_paper:compute_spring_velocity\n"
        "nan = faulty:nan\nflat = faulty:flat\n"
        "[sightflock.networks]\ntiny = my_paper:Tiny\n"
        "wide = faulty:Flatten\nnarrow = faulty:narrow\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    list_plugins.cache_clear()
    request.addfinalizer(list_plugins.cache_clear)
    for command in (
        "fly --policy three --drones 2 --no-report --out law",
        "train --network tiny --place white --steps 2 --rounds 1 --out tiny",
        "fly --policy tiny/policy.onnx --drones 2 --duration 1 --no-report",
    ):
        assert main(command.split()) == 0, capsys.readouterr().err
    first, second = np.loadtxt("law/trajectories.csv", delimiter=",", skiprows=1)[200:202, 3:6]
    assert np.linalg.norm(first - second) == pytest.approx(2.8, abs=0.4)
    for command, hint in (
        ("fly --policy nan", "skip the NaN rows"),
        ("fly --policy flat", "return (..., 3)"),
        ("train --network wide --place white", "return (n, 3)"),
        ("train --network narrow --place white", "take uint8"),
    ):
        assert main(command.split()) == 2 and hint in capsys.readouterr().err.splitlines()[-1]


def test_backgrounds_accept_only_single_drone_recordings(tmp_path):
    cv2.imwrite(str(tmp_path / "0.png"), strip := render_strip([], generate_hall))
    [panorama] = load_backgrounds(str(tmp_path), Settings()).values()
    assert abs(render_strip([], lambda: panorama) - strip.astype(int)).mean() < 5
    single_drone = write_bag(tmp_path / "single", generate_messages(cameras=[0], tracked=[0]))
    assert len(load_backgrounds(str(single_drone), Settings())) == 60
    with pytest.raises(SightflockError, match="several drones"):
        load_backgrounds(
            str(write_bag(tmp_path / "flock", generate_messages(cameras=[0]))), Settings()
        )
    assert main(["dataset", "build", str(tmp_path / "flock"), "--out", str(tmp_path / "data")]) == 0
    with pytest.raises(SightflockError, match="as --dataset"):
        load_backgrounds(str(tmp_path / "data"), Settings())


def test_renderer_scales_airframe_mesh_from_any_unit(tmp_path):
    bar = trimesh.creation.box((30, 1200, 30))
    bar.export(tmp_path / "bar.stl")
    strip = render_strip(
        [(3, 0, 0)], airframe=AirframeSettings(span_m=1, mesh=tmp_path / "bar.stl")
    )
    rows, columns = np.nonzero(strip < 200)
    assert np.ptp(columns) == pytest.approx(64 * 1.2 / 3, abs=2) and np.ptp(rows) <= 3
    with pytest.raises(SightflockError, match="does not suit"):
        render_strip([], airframe=AirframeSettings(span_m=0.5, mesh=tmp_path / "bar.stl"))
    (tmp_path / "invalid.stl").write_text("invalid")
    with pytest.raises(SightflockError, match="no mesh"):
        render_strip([], airframe=AirframeSettings(mesh=tmp_path / "invalid.stl"))


def test_attribution_peaks_at_neighbor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    strip = render_strip([(-1, 2, 0.5)], generate_hall)
    _, heatmap = GradCamExplainer(load_policy_file("sight")).compute_heatmap(strip)
    peak_px = np.unravel_index(heatmap.argmax(), heatmap.shape)[::-1]
    np.testing.assert_allclose(peak_px, project_to_strip(*np.array([-1, 2, 0.5])), atol=12)
    cv2.imwrite("strip.png", strip)
    assert main(["fly", "--drones", "3", "--duration", "1", "--out", "run"]) == 0
    for path in ("strip.png", "run", write_bag("bag", generate_messages(cameras=[0]))):
        assert main(["explain", path, "--out", f"{path}-out"]) == 0
        assert cv2.imread(f"{path}-out/attribution.png").shape[1] == 1536


@pytest.mark.parametrize("name", ["dronet", "dronet-8x48"])
def test_cell_values_sum_to_label_and_network_output(name):
    rng, model_config = np.random.default_rng(0), find_model_config(name)
    network = model_config.network().eval()
    for count in range(12):
        neighbors_m = rng.normal(0, 3, (count, 3))
        cells = compute_cell_labels(neighbors_m, model_config.face_fov_deg, network.cells_per_side)
        np.testing.assert_allclose(
            cells.sum((1, 2)), compute_reynolds_velocity(neighbors_m, Settings()), atol=1e-9
        )
    strips = torch.from_numpy(render_strip([(2, 1, 0)])[None])
    cell_outputs = network.compute_cell_outputs(network.compute_feature_maps(strips))
    assert cell_outputs.shape[1:] == cells.shape
    torch.testing.assert_close(cell_outputs.sum((2, 3)), network(strips), atol=1e-4, rtol=1e-4)


def test_cell_label_peaks_at_neighbor_cell():
    for neighbor_m in np.array([(2.0, 0.2, 0.5), (-0.3, 2, -0.8), (0.2, 0.3, 2), (-2, 0, 0)]):
        strip = reproject_strip(render_strip([neighbor_m]), (135.0, 90.0))
        target = np.abs(compute_cell_labels(neighbor_m[None], (135.0, 90.0), 8)).sum(0)
        cell_px = 16 * np.array(np.unravel_index(target.argmax(), target.shape))
        assert np.abs(np.argwhere(strip < 190) - cell_px).max(axis=1).min() <= 8


def test_quick_config_fits_batch_with_nonzero_activations():
    torch.manual_seed(0)
    model_config, rng = make_quick_config(find_model_config("dronet")), np.random.default_rng(0)
    network = create_network(model_config)
    train_step = create_train_step(network, model_config, 30, fine_tuning=False)
    flocks_m = rng.uniform(-3, 3, (2, 8, 3))
    batch = train_step.build_batch(
        [TrainingSample(render_strip(m), None, m, m) for m in flocks_m], rng
    )
    for _ in range(30):
        train_step.step(batch)
    target_m_s = torch.from_numpy(batch["labels"].sum((2, 3)))
    maps = network.network.compute_feature_maps(batch["strips"])
    predicted_m_s = network.network.compute_cell_outputs(maps).sum((2, 3)) * network.scale_m_s
    assert (predicted_m_s - target_m_s).norm() < 0.3 * target_m_s.norm()
    assert (maps.amax((0, 2, 3)) > 0).all()


@pytest.mark.parametrize("options", [["--place", "white"], ["--network", "graph"]])
def test_train_rejects_quick_for_other_networks(capsys, options):
    assert main(["train", "--quick", *options]) == 2 and "--quick" in capsys.readouterr().err
