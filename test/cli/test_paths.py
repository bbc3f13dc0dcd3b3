"""Every path argument expands `~` in the same way."""

from pathlib import Path

import pytest

from sightflock.cli.main import main
from sightflock.ros.interfaces.parameters import NodeParameters
from sightflock.utils.errors import SightflockError

UNKNOWN_USER_PATH = "~no-such-user/p"
EXPECTED_ERROR = "no home directory for '~no-such-user'"


@pytest.mark.parametrize(
    "command",
    [
        "fly {}",
        "fly --place {}",
        "fly --policy {}",
        "fly --policy sight+{}",
        "fly --policy {}+resilient",
        "fly --config {}",
        "fly --policy expert --duration 0.1 --out {}",
        "up --autopilot px4 --sim gazebo --px4 {}",
        "study robustness --policy {}",
        "train --place {}",
        "train --dataset {}",
        "train --network graph --policy {}",
        "train --network obstacles --place white --policy {}",
        "dataset verify {}",
        "replay {}",
    ],
)
def test_unknown_user_gives_one_error(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(command.format(UNKNOWN_USER_PATH).split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert EXPECTED_ERROR in line and not any(tmp_path.iterdir())


def test_node_config_reports_unknown_user():
    with pytest.raises(SightflockError, match=EXPECTED_ERROR):
        NodeParameters(config=UNKNOWN_USER_PATH).load_settings()


def test_existing_file_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("~gains.yaml").write_text("world: quadrotor")
    assert main(["fly", "--policy=expert+~gains.yaml", "--duration=0.1", "--no-report"]) == 0
