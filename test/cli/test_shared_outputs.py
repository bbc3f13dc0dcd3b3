"""Outputs that people share contain no site coordinates, addresses or devices."""

from pathlib import Path

import pytest

from sightflock.cli.main import main

CONFIG = """
site: {origin_deg: [46.519123, 6.566789]}
network: {address: 127.31.41.59, peers: [127.27.18.28]}
mocap: {pose_topic: "/private_lab/drone{drone}"}
onboard: {px4_device: /dev/private_device}
"""
PRIVATE_VALUES = b"46.519123", b"6.566789", b"127.31.41.59", b"127.27.18.28", b"private_"


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "fly --policy expert",
        "study vision --policy expert --scenario migrate --runs 1",
        "study robustness --policy rule --drones 4 --fail lost:1 --runs 2",
    ],
)
def test_outputs_omit_real_drone_settings(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("site.yaml").write_text(CONFIG)
    assert main([*command.split(), "--duration=0.3", "--config=site.yaml", "--out=out"]) == 0
    contents = {path.name: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    assert "report.html" in contents
    assert not [(name, v) for name in contents for v in PRIVATE_VALUES if v in contents[name]]
