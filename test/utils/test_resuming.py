"""The run directory's lock and cleanup."""

import pytest

from sightflock import SightflockError
from sightflock.utils.resuming import UNFINISHED_GLOB, open_run_directory


def test_run_directory_rejects_second_writer_and_removes_lock(tmp_path):
    with open_run_directory(tmp_path, "test", "key", []) as run:
        (run.path / "result").touch()
        with (
            pytest.raises(SightflockError, match="another command is writing"),
            open_run_directory(tmp_path, "test", "key", []),
        ):
            pass
    assert [path.name for path in tmp_path.rglob("*")] == ["result"]


def test_run_directory_is_empty_after_error_without_results(tmp_path):
    with pytest.raises(ValueError), open_run_directory(tmp_path, "test", "key", []):
        raise ValueError
    assert not any(tmp_path.iterdir())


def test_run_directory_reports_unusable_lock_file(tmp_path):
    with pytest.raises(ValueError), open_run_directory(tmp_path, "test", "key", []) as run:
        (run.path / "result").touch()
        raise ValueError
    [lock_path] = tmp_path.glob(f"{UNFINISHED_GLOB}/*")
    lock_path.unlink()
    lock_path.mkdir()
    with (
        pytest.raises(SightflockError, match="cannot be locked"),
        open_run_directory(tmp_path, "test", "key", []),
    ):
        pass
