"""Real-time scheduling for the flight-critical nodes."""

import os
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any


class Priority(IntEnum):
    """A stuck policy must not delay PX4's position input, the pilot or the safety override.

    All are far below the kernel's interrupt threads, at 50.
    """

    STITCHER = 5
    POLICY = 6
    EXPERT = 7
    PILOT = 8
    MOCAP = 9


def set_realtime_priority(node: Any, priority: Priority) -> None:
    """Apply `priority` to all threads, including DDS's. Skip it if a simulator's clock waits."""
    if node.get_parameter("use_sim_time").value:
        return
    try:
        # Try the maximum first: under a lower limit, the policy would preempt the pilot.
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(max(Priority)))
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setscheduler(int(thread.name), os.SCHED_RR, os.sched_param(priority))
    except OSError:
        node.get_logger().warning(
            "running at normal priority, so other processes can delay this node: "
            f"allow real-time priority {max(Priority):d} (ulimit -r)"
        )
