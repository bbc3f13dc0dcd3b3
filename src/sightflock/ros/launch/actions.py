"""Convert a `LaunchFile` into the actions of `launch` and `launch_ros`."""

import atexit
import shlex
import sys
from contextlib import ExitStack
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, LogInfo, OpaqueFunction, Shutdown
from launch_ros.actions import Node as RosNode

from sightflock.ros.launch.processes import PACKAGE, LaunchFile, Process, Program, Session
from sightflock.utils.children import wrap_with_parent_death_signal
from sightflock.utils.errors import SightflockError

_RESPAWN_DELAY_S = 2.0


def _make_action(process: Process, session: Session, on_exit: Any) -> Any:
    # On SIGTERM, `ros2 launch` exits without stopping its children.
    prefix = wrap_with_parent_death_signal()
    options = {"output": "both", "on_exit": on_exit}
    options |= {"respawn": process.respawn, "respawn_delay": _RESPAWN_DELAY_S}
    if isinstance(process, Program):
        command, env = [*prefix, *process.command], {**session.environment, **process.environment}
        return ExecuteProcess(cmd=command, name=process.name, additional_env=env, **options)
    is_internal = process.package == PACKAGE
    return RosNode(
        package=process.package,
        executable=process.executable,
        name=process.node,
        exec_name=process.name.strip("/").replace("/", "-"),
        namespace=process.namespace or "/",
        arguments=[process.node] if is_internal else [],
        parameters=[process.write_parameters(session.logs)],
        prefix=shlex.join(prefix + [sys.executable] * is_internal),
        additional_env=dict(session.environment),
        **options,
    )


def make_launch_description(launch: LaunchFile) -> Any:
    def start_session(context: Any) -> list[Any]:
        stack = ExitStack()
        atexit.register(stack.close)
        session = launch.create_session(context.launch_configurations, stack)
        first, *others = session.processes

        def on_first_exit(event: Any, context: Any) -> list[Any]:
            if context.is_shutdown:
                return []
            if event.returncode:
                raise SightflockError(f"{first.name} stopped: the cause is in its output above")
            session.write_results()
            return [Shutdown(reason=f"{first.name} has finished")]

        return [
            LogInfo(msg=f"ROS domain {session.environment['ROS_DOMAIN_ID']}, in {session.logs}"),
            _make_action(first, session, None if first.respawn else on_first_exit),
            *(_make_action(process, session, None) for process in others),
        ]

    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=text, choices=choices)
        for name, text, default, choices in launch.arguments
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=start_session)])
