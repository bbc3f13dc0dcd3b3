"""Datasets, ONNX round trips and an end-to-end training of the detector."""

import json
import threading

import numpy as np
import pytest

from sightflock import SightflockError, load_policy
from sightflock.cli.main import main
from sightflock.datasets.async_writer import BackgroundWriter
from sightflock.datasets.format import DatasetWriter, Sample, find_shards
from sightflock.perception.onnx_model import PolicyFile
from sightflock.policy.loading import load_policy_file
from sightflock.report.learning import render_training_page
from sightflock.training.data.randomization import SceneSampler
from sightflock.training.networks.onnx_export import export_policy, import_network
from sightflock.training.networks.registry import find_model_config


def make_sample(index):
    strip = np.full((128, 768), index, np.uint8)
    return Sample(index / 10, strip, np.eye(3), np.full(3, index), np.ones((index % 3, 3)))


@pytest.fixture
def dataset_directory(tmp_path):
    writer = DatasetWriter(tmp_path / "drone0", span_m=0.5)
    for index in range(60):
        writer.add_sample(make_sample(index))
    writer.flush()
    return tmp_path


def test_dataset_round_trips_and_rejects_overwrite(dataset_directory):
    samples = [item for shard in find_shards(dataset_directory) for item in shard.read_samples()]
    np.testing.assert_equal(
        [vars(item) for item in samples], [vars(make_sample(i)) for i in range(60)]
    )
    with pytest.raises(SightflockError, match="never overwritten"):
        DatasetWriter(dataset_directory / "drone0", span_m=0.5)


def test_reader_rejects_corrupt_shard_and_newer_format(dataset_directory):
    shard = find_shards(dataset_directory)[0]
    shard.path.write_bytes(shard.path.read_bytes()[:9999])
    with pytest.raises(SightflockError, match=r"shard-000000\.npz is damaged"):
        shard.read_samples()
    (dataset_directory / "drone0" / "dataset.json").write_text('{"format_version": 2}')
    with pytest.raises(SightflockError, match="upgrade"):
        find_shards(dataset_directory)


def test_policy_round_trips_through_torch(tmp_path):
    bundled = load_policy_file("sight")
    model = export_policy(import_network(bundled), find_model_config(bundled.info.network), {})
    (tmp_path / "exported.onnx").write_bytes(model)
    rng = np.random.default_rng(0)
    inputs = {
        "faces": rng.integers(0, 256, (1, 2, 128, 128), np.uint8),
        "crops": rng.integers(0, 256, (5, 2, 36, 36), np.uint8),
        "context": rng.random((5, 4), np.float32),
    }
    np.testing.assert_equal(
        PolicyFile(tmp_path / "exported.onnx").run(**inputs), bundled.run(**inputs)
    )


@pytest.mark.slow
@pytest.mark.usefixtures("short_rollouts")
def test_dagger_reduces_loss_and_exports_policy(tmp_path):
    options = "--place white --steps 60 --batch 4 --rounds 2 --out"
    assert main(["train", *options.split(), str(tmp_path)]) == 0
    first, second = json.loads((tmp_path / "training.json").read_text())["history"]
    assert second["loss"] < 0.8 * first["loss"] and second["flights"] >= 2
    assert "Miss rate on held-out flights" in (tmp_path / "report.html").read_text()
    assert PolicyFile(tmp_path / "policy.onnx").info.training["places"] == ["white"]
    output = load_policy(tmp_path / "policy.onnx").step(make_sample(200).strip)
    assert np.isfinite(output.velocity).all()


@pytest.mark.slow
@pytest.mark.usefixtures("short_rollouts")
def test_validation_scenes_stay_out_of_training(tmp_path, monkeypatch):
    scene_names, sample_skybox = [], SceneSampler.sample_skybox

    def record_names(scenes, rng):
        scene_names.extend(scenes.names)
        return sample_skybox(scenes, rng)

    monkeypatch.setattr(SceneSampler, "sample_skybox", record_names)
    options = "--place white --validation-place hall --steps 2 --rounds 1 --mix 1 --out"
    assert main(["train", *options.split(), str(tmp_path)]) == 0
    assert scene_names[:2] == ["white"] * 2 and set(scene_names[2:]) == {"hall"}
    assert PolicyFile(tmp_path / "policy.onnx").info.training["places"] == ["white"]


def test_training_page_accepts_rounds_with_another_metric():
    """A run that an earlier release validated by velocity error can be resumed."""
    first = {"loss": 2, "best_round": 1, "error_m_s": 0.713, "best_error_m_s": 0.713}
    second = {"loss": 1, "best_round": 2, "miss_rate": 0.417, "best_miss_rate": 0.417}
    assert b"0.713" in render_training_page("sight", [first])
    assert b"0.417" in render_training_page("sight", [first, second])


def test_background_writer_tolerates_slow_or_full_disk(tmp_path, monkeypatch):
    disk_ready, written = threading.Event(), []

    def write_file(path, content):
        disk_ready.wait()
        if len(written) == 2:
            raise OSError("no space")
        written.append(path)

    writer = BackgroundWriter(DatasetWriter(tmp_path, span_m=0.5))
    monkeypatch.setattr("sightflock.datasets.format.write_atomically", write_file)
    accepted = [writer.submit_sample(make_sample(1)) for _ in range(400)]
    assert all(accepted[:300]) and not accepted[-1] and not written
    disk_ready.set()
    with pytest.raises(OSError, match="no space"):
        writer.close()
    assert len(written) == 2 and not writer.submit_sample(make_sample(1)) and writer.error
