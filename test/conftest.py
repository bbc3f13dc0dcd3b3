import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

from sightflock.utils import workers

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Their ports are above Linux's ephemeral range, and no flight selects them by default.
TEST_DOMAINS = range(215, 232)
# Longest first, with single-process files between those that fly ROS nodes. The remaining files
# follow, those with slow tests first.
LONGEST_FILES = (
    *("test_up.py", "test_faults.py", "test_arm.py", "test_gazebo.py", "test_flights.py"),
    *("test_state_machine.py", "test_up_faults.py", "test_stress.py", "test_docs.py"),
    *("test_bench.py", "test_package.py", "test_training.py", "test_dagger.py"),
)


@pytest.fixture(scope="session", autouse=True)
def reserve_ros_domain():
    """Give each pytest process its own ROS domain, so that ROS tests can run in parallel."""
    with socket.socket(socket.AF_UNIX) as lock, pytest.MonkeyPatch.context() as patch:
        for domain in TEST_DOMAINS if sys.platform == "linux" else ():
            with suppress(OSError):
                lock.bind(f"\0sightflock-test-domain-{domain}")
                patch.setenv("ROS_DOMAIN_ID", str(domain))
                break
        yield


@pytest.fixture(autouse=True)
def run_jobs_in_process(monkeypatch):
    """Start no worker processes, which take seconds: the other tests occupy the cores anyway."""
    monkeypatch.setattr(workers, "count_usable_cores", lambda: 1)


@pytest.fixture
def short_rollouts(monkeypatch):
    """Limit a vision training to episodes of 2 s and 50 validation strips."""
    from sightflock.training.dagger import vision_task  # Imports torch.

    def run_short_episodes(config, *arguments):
        episodes = tuple(item.model_copy(update={"duration_s": 2}) for item in config.episodes)
        return run_episodes(replace(config, episodes=episodes), *arguments)

    run_episodes = vision_task.run_episodes
    monkeypatch.setattr(vision_task, "run_episodes", run_short_episodes)
    monkeypatch.setattr(vision_task, "_VALIDATION_STRIPS", 50)


@pytest.fixture(scope="session")
def cli_runner():
    """Return a function that runs the CLI in a subprocess."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "sightflock", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)

    return run_command


@pytest.fixture(scope="session")
def panorama_directory():
    directory = Path(__file__).parents[2] / "shared" / "places" / "validation"
    if not directory.is_dir():
        pytest.skip("../shared/places/validation (panorama images) is missing")
    return directory


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that the xdist workers finish together."""
    slow_paths = {item.path for item in items if item.get_closest_marker("slow")}
    ranks = {name: rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(
        key=lambda item: (ranks.get(item.path.name, len(ranks)), item.path not in slow_paths)
    )
