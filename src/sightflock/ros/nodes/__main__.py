"""Runs one node: `python -m sightflock.ros.nodes NAME --ros-args ...`."""

import signal
import sys
from contextlib import suppress
from importlib import import_module

from sightflock.ros.px4.message_build import provide_px4_msgs
from sightflock.ros.runtime import open_node
from sightflock.utils.errors import SightflockError, UnknownNameError

NODES = ("stitcher", "policy", "pilot", "graph", "expert", "mocap", "simulator")
_SHUTDOWN_TIMEOUT_S = 4


def main() -> int:
    name = sys.argv[1] if len(sys.argv) > 1 else ""
    stop_signals: list[int] = []  # Polled, so that no signal interrupts a callback or a write.
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda received, _: stop_signals.append(received))
    try:
        if name not in NODES:
            raise UnknownNameError("node", name, NODES, "run 'sightflock up'")
        provide_px4_msgs()
        with open_node(name, {}, sys.argv[2:], is_simulator=name == "simulator") as (
            node,
            executor,
        ):

            def spin_once(timeout_s: float = 0.2) -> None:
                if stop_signals:
                    raise KeyboardInterrupt
                executor.spin_once(timeout_s)

            with suppress(KeyboardInterrupt):
                import_module(f"sightflock.ros.nodes.{name}").run(node, spin_once)
            # All results are saved. The middleware can hang on shutdown, so set a timeout.
            signal.alarm(_SHUTDOWN_TIMEOUT_S)
    except (SightflockError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
