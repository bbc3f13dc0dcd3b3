"""Initializes rclpy in this process."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sightflock.ros.px4.message_build import require_ros


def create_node(name: str, **options: Any) -> Any:
    import rclpy

    # Parameters are read once; their services would only slow discovery and every wait set.
    options |= {"enable_rosout": False, "start_parameter_services": False}
    return rclpy.create_node(name, automatically_declare_parameters_from_overrides=True, **options)


@contextmanager
def open_node(
    name: str, environment: Mapping[str, str], arguments: list[str], is_simulator: bool = False
) -> Iterator[tuple[Any, Any]]:
    """Yield a node and its executor, leaving Python's signal handlers in place."""
    require_ros()
    os.environ.update(environment)
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from sightflock.ros.executor import BatchExecutor

    arguments = [*arguments, "--ros-args", "--disable-external-lib-logs"]
    rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = create_node(name)
        # `BatchExecutor` calls rclpy's private interface, which a real drone must not depend on.
        is_simulated = is_simulator or node.get_parameter("use_sim_time").value
        executor = BatchExecutor() if is_simulated else SingleThreadedExecutor()
        executor.add_node(node)
        yield node, executor
    finally:
        rclpy.try_shutdown()
