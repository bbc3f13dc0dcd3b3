"""Copies of a flight never reach both sides of the training/validation split."""

from pathlib import Path

import numpy as np
import pytest

from sightflock.cli.main import main
from sightflock.datasets.format import DatasetWriter, Sample, deduplicate_shards, find_shards
from sightflock.geometry.cubemap import STRIP_SHAPE
from sightflock.training.dagger.validation import split_shards


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sightflock.datasets.format.SHARD_SAMPLES", 2)


def write_dataset(root, flight, drone, ticks=range(6)):
    """Write a simulated drone's dataset. Each label is (flight, drone, tick)."""
    writer = DatasetWriter(Path(root, f"run{flight}", f"drone{drone}"), 0.5)
    for tick in ticks:
        strip, label = np.zeros(STRIP_SHAPE, np.uint8), np.array([flight, drone, tick], float)
        writer.add_sample(Sample(tick / 10, strip, np.eye(3), label, np.ones((1, 3))))
    writer.flush()


def read_labels(shards):
    return [tuple(sample.velocity_flu_m_s) for shard in shards for sample in shard.read_samples()]


def split_labels(paths, is_merged):
    if is_merged:
        assert main(["dataset", "merge", *paths, "--out", "merged"]) == 0
        paths = ["merged"]
    shards = deduplicate_shards(find_shards(Path(path)) for path in paths)
    return map(read_labels, split_shards(shards))


@pytest.mark.slow
@pytest.mark.parametrize("is_merged", [True, False])
@pytest.mark.parametrize("paths", [("early", "all"), ("all", "early")])
@pytest.mark.parametrize("tick_count", [1, 3, 4, 6])
@pytest.mark.parametrize("flight_count", [3, 6])
def test_partial_copy_adds_no_sample_and_no_flight(is_merged, paths, tick_count, flight_count):
    for flight, drone in np.ndindex(flight_count, 2):
        write_dataset("all", flight, drone)
    for flight in range(2):
        write_dataset("early", flight, 0, range(tick_count))
    training, validation = split_labels(paths, is_merged)
    assert validation and sorted(training + validation) == list(np.ndindex(flight_count, 2, 6))
    if flight_count >= 5:
        assert not {label[0] for label in training} & {label[0] for label in validation}


@pytest.mark.slow
@pytest.mark.parametrize("is_merged", [True, False])
def test_chain_of_partial_copies_is_one_flight(is_merged):
    for flight in range(6):
        for root, drones in {"a": (0, 1), "b": (2, 3), "c": (1, 2)}.items():
            for drone in drones:
                write_dataset(root, flight, drone)
    training, validation = split_labels(["a", "b", "c"], is_merged)
    assert len(training) == 5 * 24 and len({label[0] for label in validation}) == 1


def test_merge_keeps_datasets_that_diverge_after_a_shared_shard():
    write_dataset("a", 0, 0, [0, 1, 2, 3])
    write_dataset("b", 0, 0, [0, 1, 4, 5])
    training, validation = split_labels(["a", "b"], is_merged=True)
    assert {label[2] for label in training + validation} == set(range(6))


def test_relative_and_absolute_paths_name_one_flight():
    for flight, drone in np.ndindex(6, 2):
        write_dataset("all", flight, drone)
    paths = [f"all/run{flight}/drone0" for flight in range(6)]
    paths += [str(Path(f"all/run{flight}/drone1").absolute()) for flight in range(6)]
    training, validation = split_labels(paths, is_merged=False)
    assert not {label[0] for label in training} & {label[0] for label in validation}
