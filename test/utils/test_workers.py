import os
import subprocess
import sys
from pathlib import Path

import pytest

from crashing_worker import crash_while_tokens_remain
from sightflock import SightflockError
from sightflock.utils import workers

CLUSTER_SCRIPT = """
import os, signal, sys, ray
from pathlib import Path
from ray.cluster_utils import Cluster
from sightflock.cli.main import main
from sightflock.utils.workers import map_parallel

def square_or_crash(number):
    if number == 2 and not Path("crashed").exists():
        Path("crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return number**2

node_options = dict(object_store_memory=80 * 2**20, include_dashboard=False)
cluster = Cluster(initialize_head=True, head_node_args=dict(num_cpus=0, **node_options))
for _ in range(2):
    cluster.add_node(num_cpus=1, **node_options)
fly = "fly --runs 4 --drones 3 --duration 2 --no-report --out".split()
assert main([*fly, "local"]) == main([*fly, "cluster", "--cluster", cluster.address]) == 0
assert list(map_parallel(square_or_crash, range(4), cluster.address)) == [0, 1, 4, 9]
assert Path("crashed").exists()
"""


@pytest.mark.parametrize("crash_count", [1, 9])
def test_worker_pool_retries_crashed_jobs_up_to_limit(tmp_path, monkeypatch, crash_count):
    monkeypatch.setattr(workers, "count_usable_cores", lambda: 2)
    for index in range(crash_count):
        (tmp_path / str(index)).touch()
    results = workers.map_parallel(crash_while_tokens_remain, [(n, tmp_path) for n in range(5)])
    if crash_count == 1:
        assert list(results) == [0, 1, 4, 9, 16]
    else:
        with pytest.raises(SightflockError, match="crashed repeatedly"):
            list(results)


@pytest.mark.slow
def test_ray_cluster_reproduces_local_result(tmp_path):
    # Ray listens on every interface, so run it in a network namespace with only loopback.
    namespace_prefix = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    namespace_prefix += ["--map-root-user"] * bool(os.getuid())
    command = [
        *namespace_prefix,
        "sh",
        "-c",
        'ip link set lo up && exec "$0" -c "$1"',
        sys.executable,
        CLUSTER_SCRIPT,
    ]
    # Without this file in HOME, Ray queries cloud metadata services even with usage stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "RAY_worker_niceness": "0",  # At the default of 15, the other tests starve the workers.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    process = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    local_csv, cluster_csv = (
        Path(tmp_path, name, "trajectories.csv").read_text() for name in ("local", "cluster")
    )
    assert local_csv == cluster_csv
