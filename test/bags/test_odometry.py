"""PX4 odometry in bags with and without message definitions."""

import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from bag_writer import START_S, load_typestore, write_bag
from sightflock.bags.bag import open_bags
from sightflock.bags.odometry import BagOdometry
from sightflock.cli.main import main
from sightflock.settings import Settings
from sightflock.utils import workers

TOPIC, TYPE = "/fmu/out/vehicle_odometry", "px4_msgs/msg/VehicleOdometry"
STRIP_COUNT = 4
TYPES = {name.split("/")[-1]: kind for name, kind in load_typestore(False).types.items()}


@pytest.fixture(autouse=True)
def use_single_process(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "count_usable_cores", lambda: 1)
    monkeypatch.chdir(tmp_path)


def serialize_odometry(time_s):
    """Return CDR in PX4's layout: level, facing north, with an NED velocity of (1, 2, 3)."""
    stamp_us = round(time_s * 1e6)
    pose = struct.pack("<2QB3x7f", stamp_us, stamp_us, 1, 0, 0, 0, 1, 0, 0, 0)
    return b"\0\1\0\0" + pose + struct.pack("<B3x15fBb", 1, 1, 2, 3, *[0] * 12, 0, 0)


def generate_strips():
    for tick in range(STRIP_COUNT):
        header = TYPES["Header"](TYPES["Time"](START_S, tick * 10**8), "")
        pixels = np.random.default_rng(tick).integers(100, 110, 128 * 768, np.uint8)
        image = TYPES["Image"](header, 128, 768, "mono8", 0, 768, pixels)
        yield "/drone0/strip", START_S + tick / 10, image


def write_sqlite_bag(topic=TOPIC, serialize=serialize_odometry, definition=None, extra_messages=()):
    """Write a bag with odometry. Without `definition` it has Humble's tables."""
    write_bag("bag", [*generate_strips(), *extra_messages], "sqlite3")
    with closing(sqlite3.connect("bag/bag.db3")) as database, database:
        database.execute("INSERT INTO topics VALUES (99, ?, ?, 'cdr', '', '')", (topic, TYPE))
        for time_s in START_S + np.arange(STRIP_COUNT) / 10:
            row = round(time_s * 1e9), serialize(time_s)
            database.execute("INSERT INTO messages VALUES (NULL, 99, ?, ?)", row)
        if definition:
            query = "INSERT INTO message_definitions VALUES (NULL, ?, 'ros2msg', ?, '')"
            database.execute(query, (TYPE, definition))
        else:
            database.execute("DROP TABLE message_definitions")
    return "bag"


@pytest.mark.parametrize("padding", [b"", b"\0\0"])
def test_replay_decodes_odometry_without_definitions(padding, capsys):
    path = write_sqlite_bag(serialize=lambda time_s: serialize_odometry(time_s) + padding)
    assert main(["replay", path]) == 0
    assert "no PX4 odometry" not in capsys.readouterr().out
    motion = BagOdometry(open_bags([Path(path)])[0], 0, Settings()).find_motion(START_S + 0.1)
    np.testing.assert_allclose(motion.velocity_enu_m_s, [2, 1, -3])
    np.testing.assert_allclose(motion.attitude[:, 0], [0, 1, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topic": f"{TOPIC}_v1"}, "message version is unknown"),
        ({"serialize": lambda time_s: serialize_odometry(time_s) + bytes(4)}, "size is not"),
        ({"serialize": lambda time_s: serialize_odometry(time_s)[:-4]}, "size is not"),
        ({"definition": "uint64 timestamp\nuint8[106] other"}, "before PX4 1.14"),
        ({"definition": "?"}, "definition are damaged"),
    ],
)
def test_replay_rejects_undecodable_odometry(options, cause, capsys):
    assert main(["replay", write_sqlite_bag(**options)]) == 2
    [error] = capsys.readouterr().err.splitlines()
    assert f"cannot decode the odometry on {TOPIC}" in error and cause in error
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topic": f"/uav_5{TOPIC}"}, f"no {TOPIC} of drone 0"),
        ({"serialize": lambda time_s: serialize_odometry(time_s - START_S)}, "no sample within"),
        ({"serialize": lambda t: serialize_odometry(t) if t == START_S else b"?"}, "3 messages"),
    ],
)
def test_replay_names_cause_of_missing_odometry(options, cause, capsys):
    assert main(["replay", write_sqlite_bag(**options)]) == 0
    assert cause in capsys.readouterr().out


def test_replay_matches_outputs_recorded_with_another_latency():
    header = TYPES["Header"](TYPES["Time"](START_S, 140_000_000), "")
    twist = TYPES["Twist"](TYPES["Vector3"](1, 2, 3), TYPES["Vector3"](0, 0, 0))
    output = "/drone0/policy/velocity", START_S, TYPES["TwistStamped"](header, twist)
    assert main(["replay", write_sqlite_bag(extra_messages=[output]), "--out", "out"]) == 0
    table = np.genfromtxt("out/commands.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(table["recorded_left"], [np.nan, 2, np.nan, np.nan])
