import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import bag_writer
from bag_writer import START_S, generate_messages, simulate_flight, write_bag
from sightflock import SightflockError
from sightflock.bags.bag import open_bags
from sightflock.bags.decoding import decode_message, peek_stamp_s
from sightflock.bags.extraction import read_messages
from sightflock.cli.main import main
from sightflock.datasets.format import find_shards
from sightflock.flocking.control_laws import compute_expert_velocity
from sightflock.geometry.rotations import to_body
from sightflock.geometry.timeline import get_stamp_s
from sightflock.settings import AirframeSettings, Settings
from sightflock.sim.rendering.airframe import AirframeAppearance
from sightflock.sim.rendering.mesh_fit import build_airframe_parts
from sightflock.training.data.backgrounds import load_backgrounds
from sightflock.utils import workers

REAL_BAGS_DIRECTORY = Path(__file__).parents[3] / "shared" / "real" / "bags"


@pytest.fixture(autouse=True)
def use_single_process(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "count_usable_cores", lambda: 1)
    monkeypatch.chdir(tmp_path)


def run_dataset_cli(*arguments):
    return main(["dataset", *map(str, arguments)])


def load_samples(directory, drone):
    [drone_directory] = Path(directory).glob(f"*/drone{drone}")
    return [sample for shard in find_shards(drone_directory) for sample in shard.read_samples()]


def assert_matches_flight(samples, drone):
    flight, strips = simulate_flight()
    for sample in samples:
        tick = round((sample.time_s - START_S) * 10)
        others = (
            np.delete(flight.position_enu_m[tick], drone, 0) - flight.position_enu_m[tick, drone]
        )
        neighbors = to_body(flight.attitude[tick, drone], others)
        np.testing.assert_array_equal(sample.strip, strips[tick][drone])
        np.testing.assert_allclose(sample.neighbours_flu_m, neighbors, atol=0.01)
        np.testing.assert_allclose(
            sample.velocity_flu_m_s, compute_expert_velocity(neighbors, Settings()), atol=0.02
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        *[("ros1", mode) for mode in (None, "BZ2", "LZ4")],
        *[("sqlite3", mode) for mode in (None, "FILE", "MESSAGE")],
        *[("mcap", mode) for mode in (None, "FILE", "STORAGE")],
    ],
)
def test_build_extracts_samples_from_all_formats(kind, compression):
    stream = generate_messages(ros1=kind == "ros1", cameras=[1])
    bag = write_bag("x.bag", stream, kind, compression)
    assert run_dataset_cli("build", bag, "--out", "out") == 0
    samples = load_samples("out", 1)
    assert len(samples) == 60
    assert_matches_flight(samples, 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap"])
def test_build_recovers_samples_from_truncated_bag(kind, capsys):
    bag = Path(write_bag("truncated.bag", generate_messages(ros1=kind == "ros1"), kind))
    if bag.is_dir():
        (bag / "metadata.yaml").unlink()
        [bag] = bag.iterdir()
    bag.write_bytes(truncated := bag.read_bytes()[: int(0.7 * bag.stat().st_size)])
    assert run_dataset_cli("build", "truncated.bag", "--out", "out") == 0
    assert "its data ends after" in capsys.readouterr().out and bag.read_bytes() == truncated
    samples = load_samples("out", 0)
    assert 37 <= len(samples) <= 43
    assert_matches_flight(samples, 0)


def test_build_merges_split_and_per_drone_bags():
    Path("in").mkdir()
    stream = list(generate_messages(ros1=True, cameras=[0], tracked=[0]))
    for part, start in enumerate(range(0, len(stream), 40)):  # Part 10 comes after part 9.
        write_bag(f"in/first_{part}.bag", stream[start : start + 40], "ros1")
    write_bag("in/second", generate_messages(cameras=[1], tracked=[1]))
    write_bag("in/tracker", generate_messages(cameras=[], tracked=[2]), "sqlite3")
    assert run_dataset_cli("build", "in", "--out", "out") == 0
    assert len(list(Path("out").iterdir())) == 1
    for drone in (0, 1):
        samples = load_samples("out", drone)
        assert len(samples) == 60
        assert_matches_flight(samples, drone)


def test_build_separates_flights_with_equal_timestamps():
    write_bag("run_0.bag", generate_messages(ros1=True, cameras=[0], tracked=[0, 1]), "ros1")
    write_bag("run_1.bag", generate_messages(ros1=True, cameras=[0]), "ros1")
    assert run_dataset_cli("build", ".", "--out", "out") == 0
    flights = sorted(Path("out").iterdir())
    first_samples = [find_shards(path)[0].read_samples()[0] for path in flights]
    assert [len(sample.neighbours_flu_m) for sample in first_samples] == [1, 2]


def test_build_separates_numbered_bags_with_time_gap():
    def shift_timestamps(stream):
        for topic, time_s, message in stream:
            message.header.stamp.sec += 3600
            yield topic, time_s + 3600, message

    write_bag("flight_1.bag", generate_messages(ros1=True, cameras=[0], tracked=[0, 1]), "ros1")
    write_bag("flight_2.bag", shift_timestamps(generate_messages(ros1=True, cameras=[0])), "ros1")
    assert run_dataset_cli("build", ".", "--out", "out") == 0
    flights = sorted(Path("out").iterdir())
    counts = [sum(len(shard.read_samples()) for shard in find_shards(path)) for path in flights]
    assert counts == [60, 60]


@pytest.mark.parametrize(
    ("kind", "compression"), [("ros1", None), ("mcap", None), ("sqlite3", "MESSAGE")]
)
def test_peek_stamp_reads_only_uncompressed_messages(kind, compression):
    stream = generate_messages(ros1=kind == "ros1", cameras=[], tracked=[0])
    [bag] = open_bags([Path(write_bag("x.bag", stream, kind, compression))])
    for channel, _, data in bag.iter_records(bag.channels):
        expected_s = np.nan if compression else get_stamp_s(decode_message(channel, data))
        np.testing.assert_equal(peek_stamp_s(channel, data), expected_s)


@pytest.mark.slow
@pytest.mark.parametrize(("topic", "frame"), [("/tf_static", "imu"), ("/tf", "uav/base_link")])
def test_pose_discovery_ignores_onboard_frames(topic, frame):
    types = {
        name.split("/")[-1]: kind for name, kind in bag_writer.load_typestore(False).types.items()
    }
    header = types["Header"](types["Time"](START_S, 0), frame)
    mount = types["Transform"](types["Vector3"](0.1, 0, 0), types["Quaternion"](0, 0, 0, 1))
    parts = [types["TransformStamped"](header, f"cam{index}", mount) for index in range(6)]
    tree = topic, START_S, types["TFMessage"](parts)
    single_drone = write_bag("single", [tree, *generate_messages(cameras=[0], tracked=[])])
    assert len(load_backgrounds(single_drone, Settings())) == 60
    flock = write_bag(
        "flock", [tree, *generate_messages(cameras=[0], pose="/vrpn/uav{drone}/pose")]
    )
    assert run_dataset_cli("build", flock) == 0


def test_backgrounds_reject_ambiguous_scene_name():
    write_bag("hall", generate_messages(cameras=[0], tracked=[]))
    with pytest.raises(SightflockError, match=r"pass \./hall"):
        load_backgrounds("hall", Settings())
    assert len(load_backgrounds("./hall", Settings())) == 60


def test_backgrounds_reject_truncated_jpeg():
    content = cv2.imencode(".jpg", simulate_flight()[1][0][0])[1].tobytes()
    Path("strip.jpg").write_bytes(content[: len(content) // 2])
    with pytest.raises(SightflockError, match="not a complete strip"):
        load_backgrounds("strip.jpg", Settings())


def test_mesh_fit_rejects_y_up_airframe(tmp_path):
    trimesh.creation.box((0.4, 0.15, 0.4)).export(tmp_path / "drone.glb")
    with pytest.raises(SightflockError, match="on its side"):
        build_airframe_parts(AirframeSettings(mesh=tmp_path / "drone.glb"), AirframeAppearance())


@pytest.mark.slow
def test_build_handles_recorder_restart_and_drone_filter():
    Path("in").mkdir()
    write_bag("in/a", generate_messages(cameras=[0]))
    stream = list(generate_messages(cameras=[1]))
    write_bag("in/b", [record for record in stream if record[1] < START_S + 1.95])
    write_bag("in/c", [record for record in stream if record[1] > START_S + 3.95])
    assert run_dataset_cli("build", "in", "--out", "out") == 0
    assert run_dataset_cli("build", "in", "--drone", 0) == 0
    assert sum(len(shard.read_samples()) for shard in find_shards(Path("out"))) == 60 + 20 + 20


def test_build_rejects_ambiguous_flight_or_drone(capsys):
    for name, drone in zip("abcd", (0, 1, 0, 1), strict=True):
        write_bag(name, generate_messages(cameras=[drone], tracked=[drone]))
        write_bag(name * 2, generate_messages(cameras=[drone], camera="/camera/{face}"))
    assert run_dataset_cli("build", *"abcd") == 2
    assert run_dataset_cli("build", "aa", "bb", "--drone", 0) == 2
    flights, drones = capsys.readouterr().err.splitlines()
    assert "one flight's bags at a time" in flights and "with its --drone" in drones


def generate_modified_messages(modify_pose):
    for topic, time_s, message in generate_messages(cameras=[0], pose="/uav{drone}/pose"):
        if topic.endswith("pose"):
            modify_pose(topic, round((time_s - START_S) * 10), message)
        yield topic, time_s, message


def test_build_rejects_local_frame_and_y_up_poses(capsys):
    def set_local_frame(topic, _, message):
        message.header.frame_id = f"{topic}/map"

    def convert_to_y_up(_, __, message):
        xyz, quat = message.pose.position, message.pose.orientation
        xyz.y, xyz.z, quat.y, quat.z = xyz.z, -xyz.y, quat.z, -quat.y

    for name, modify_pose in (("frames", set_local_frame), ("y", convert_to_y_up)):
        bag = write_bag(name, generate_modified_messages(modify_pose))
        assert run_dataset_cli("build", bag) == 2
    assert "set mocap.up to y" in capsys.readouterr().err
    assert run_dataset_cli("build", "y", "--set", "mocap.up=y", "--out", "out") == 0
    assert_matches_flight(load_samples("out", 0), 0)


def test_build_counts_outlier_stamps_and_camera_timeouts(capsys):
    def clear_stamp(_, tick, message):
        message.header.stamp.sec *= tick != 5

    stream = [
        row
        for row in generate_modified_messages(clear_stamp)
        if "top" not in row[0] or row[1] < START_S + 3
    ]
    assert run_dataset_cli("build", write_bag("bag", stream)) == 0
    output = capsys.readouterr().out
    assert "camera top: no recent images" in output and "2 poses: drone 1: its stamp" in output


def test_topic_discovery_infers_or_lists_custom_topics(capsys):
    camera = "/uav{drone}/cam_{face}/image/compressed"
    stream = list(generate_messages(cameras=[2], camera=camera, pose="/vrpn/uav{drone}/pose"))
    stream += generate_messages(cameras=[], pose="/uav{drone}/mavros/local_position/pose")
    bag = write_bag("unambiguous", stream)
    assert run_dataset_cli("build", bag, "--out", "out", "--set=site.take_off_m=2") == 0
    assert_matches_flight(load_samples("out", 2), 2)
    assert "/vrpn/uav2/pose" in capsys.readouterr().out

    stream += generate_messages(cameras=[], pose="/vicon/uav{drone}")
    assert run_dataset_cli("build", write_bag("ambiguous", stream)) == 2
    assert "/vicon/uav{drone}, /vrpn/uav{drone}/pose" in capsys.readouterr().err
    assert not Path("runs").exists()
    assert run_dataset_cli("build", "ambiguous", "--set", "mocap.pose_topic=/vicon/uav{drone}") == 0


def test_build_counts_dropped_data_by_cause():
    stream = []
    for topic, time_s, message in generate_messages(cameras=[0]):
        tick = round((time_s - START_S) * 10)
        if "back" in topic and 10 <= tick < 13:
            message.data = message.data * 0
        if not (topic == "/drone2/mocap/pose" and 20 <= tick < 40):
            stream.append((topic, time_s, message))
    assert run_dataset_cli("build", write_bag("bag", stream), "--out", "out") == 0
    summary = json.loads(next(Path("out").rglob("build.json")).read_text())
    assert summary["samples"] == 37 == len(load_samples("out", 0))
    assert summary["dropped_strips"] == {"no pose of drone 2 at the image stamp": 20}
    [(cause, count)] = summary["dropped_pictures"].items()
    assert "camera back: images are black" in cause and count == 3


def test_decoder_uses_embedded_definitions_or_skips_type(monkeypatch, capsys):
    store, name = get_typestore(Stores.ROS2_HUMBLE), "px4_msgs/msg/VehicleLandDetected"
    store.register(get_types_from_msg("uint64 timestamp\nbool landed", name))
    monkeypatch.setattr(bag_writer, "load_typestore", lambda _: store)
    stream = [
        ("/fmu/out/landed", START_S, store.types[name](7, True)),
        *generate_messages(cameras=[0]),
    ]
    [bag] = open_bags([Path(write_bag("new", stream))])
    [(_, message)] = read_messages(bag, ["/fmu/out/landed"])
    assert (message.timestamp, message.landed) == (7, True)

    with closing(sqlite3.connect(Path(write_bag("old", stream, "sqlite3"), "old.db3"))) as database:
        database.execute("DROP TABLE message_definitions")
    assert run_dataset_cli("inspect", "old") == run_dataset_cli("build", "old", "--out", "out") == 0
    assert f"{name} (skipped" in capsys.readouterr().out and len(load_samples("out", 0)) == 60


def test_dataset_cli_inspects_merges_and_verifies_datasets(capsys):
    assert run_dataset_cli("build", write_bag("bag", generate_messages()), "--out", "one") == 0
    shutil.copytree("one", "copy")
    assert run_dataset_cli("merge", "one", "copy", "--out", "all") == 0
    assert run_dataset_cli("inspect", "all", "--out", "inspection") == 0
    assert run_dataset_cli("verify", "all") == 0
    output = capsys.readouterr().out
    rows = [
        line.split()[1:] for line in output.splitlines() if line.startswith(tuple(bag_writer.FACES))
    ]
    assert "3 dataset(s), 180 samples" in output and np.array(rows, int).sum() == 360
    sheet = cv2.imread("inspection/contact-sheet.png")
    assert sheet.shape[1] == 1536 and (sheet[..., 2] - 100 > sheet[..., 0]).any()

    first, _, second, *_ = (shard.path for shard in find_shards(Path("all")))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-5000])
    assert run_dataset_cli("verify", "all") == run_dataset_cli("merge", "all", "--out", "bad") == 2
    output = "".join(capsys.readouterr())
    assert "lacks shard 0" in output and "10 of its 60" in output and "is damaged" in output
    assert not Path("bad").exists()


def test_dataset_cli_deduplicates_nested_paths(capsys):
    bag = write_bag("bag", generate_messages(cameras=[0]))
    assert run_dataset_cli("build", bag, "--out", "one") == 0
    assert run_dataset_cli("inspect", "one", "one/000-bag") == 0
    assert run_dataset_cli("verify", "one", "one/000-bag") == 0
    output = capsys.readouterr().out
    assert "1 dataset(s), 60 samples" in output and "2 shards are valid" in output


def test_dataset_reader_reports_corrupt_headers_and_values(capsys):
    bag = write_bag("bag", generate_messages(cameras=[0]))
    assert run_dataset_cli("build", bag, "--out", "one") == 0
    shard = find_shards(Path("one"))[1]
    content, arrays = shard.path.read_bytes(), dict(np.load(shard.path))
    method, directory_offset = content.rindex(b"PK\x01\x02") + 10, len(content) - 3
    for offset in (method, directory_offset):
        shard.path.write_bytes(content[:offset] + b"\x63" + content[offset + 1 :])
        with pytest.raises(SightflockError, match="is damaged"):
            shard.read_samples()
    for name, invalid in [
        ("time_s", arrays["time_s"] * np.nan),
        ("time_s", arrays["time_s"][:, None]),
        ("neighbours_flu_m", arrays["neighbours_flu_m"] + np.inf),
    ]:
        np.savez(shard.path, **arrays | {name: invalid})
        with pytest.raises(SightflockError, match="is damaged"):
            shard.read_samples()
    shard.path.with_name("build.json").write_text("")
    assert run_dataset_cli("verify", "one") == 2
    assert "build.json is damaged" in capsys.readouterr().err


def test_replay_compares_policy_with_expert():
    bag = write_bag("bag", generate_messages())
    assert main(["replay", bag, "--drone", "2", "--out", "out"]) == 0
    assert Path("out/commands.csv").read_text().splitlines()[0].endswith("teacher_left,teacher_up")
    table = np.loadtxt("out/commands.csv", delimiter=",", skiprows=1)
    assert table.shape == (60, 7) and np.median(abs(table[:, 1:4] - table[:, 4:])) < 0.15
    assert "appearance alone" in Path("out/report.html").read_text()


@pytest.fixture(scope="module")
def small_bags(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    for kind in ("ros1", "sqlite3", "mcap"):
        write_bag(
            directory / f"{kind}.bag", generate_messages(ros1=kind == "ros1", cameras=[]), kind
        )
    return [directory / "ros1.bag", *directory.glob("*/*.db3"), *directory.glob("*/*.mcap")]


@given(index=st.integers(0, 2), position=st.floats(0, 1), noise=st.binary(min_size=1, max_size=9))
def test_inspect_handles_random_corruption(small_bags, index, position, noise):
    data = bytearray(small_bags[index].read_bytes())
    offset = int(position**2 * len(data))
    data[offset : offset + len(noise)] = noise
    (damaged := small_bags[0].with_name(f"damaged{small_bags[index].suffix}")).write_bytes(data)
    assert main(["dataset", "inspect", str(damaged)]) in (0, 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("notes.txt", b"hello", "is not a bag"),
        ("empty.bag", b"", "before any message"),
        ("text.mcap", b"hello, world", "before any message"),
        ("text.db3", b"hello, world" * 99, "before any message"),
    ],
)
def test_open_bags_rejects_invalid_file(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(SightflockError, match=f"{name}.*{cause}"):
        open_bags([Path(name)])


@pytest.mark.skipif(not REAL_BAGS_DIRECTORY.is_dir(), reason="../shared/real/bags is missing")
def test_dataset_cli_lists_real_bags_and_reports_missing_topics(capsys):
    counts = {}
    for path in sorted(REAL_BAGS_DIRECTORY.iterdir()):
        assert run_dataset_cli("inspect", path) == 0 and run_dataset_cli("build", path) == 2
        output = capsys.readouterr()
        assert (
            "lacks" in output.err and "skipped" not in output.out and "truncated" not in output.out
        )
        counts[path.name] = [int(line.split()[1]) for line in output.out.splitlines()[1:]]
    assert counts["tiny.bag"] == counts["tiny.mcap"] == [4, 3]
    assert counts["tf_example"] == counts["tf_example.bag"] == [517, 1]
    assert counts["nav2_turtlebot.mcap"] == [135, 2639, 5422, 1]
