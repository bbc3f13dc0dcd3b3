"""`sightflock order`."""

from functools import partial

from sightflock.pilot.operator_commands import OperatorCommand
from sightflock.requests import GoalRequest, OperatorRequest
from sightflock.ros.launch.dds_config import open_client_network
from sightflock.ros.runtime import open_node
from sightflock.settings import load_settings


def run(request: OperatorRequest) -> None:
    settings = load_settings(request.config)
    with (
        open_client_network(settings.network) as environment,
        open_node("operator", environment, []) as (node, executor),
    ):
        from sightflock.ros.operator_client import OperatorClient  # Imports the ROS messages.

        client = OperatorClient(node, executor.spin_once, request.drones or settings.site.drones)
        try:
            if request.action == "start":
                client.start_drones(partial(print, flush=True))
            elif isinstance(request, GoalRequest):
                client.set_goal([request.east_m, request.north_m, request.up_m])
            elif request.action == "status":
                client.wait_for_status()
            else:
                client.stop_drones(OperatorCommand(request.action))
        finally:
            for drone, pilot in sorted(client.pilots.items()):
                if pilot.values:
                    status = f"{pilot.status.state.value} at ({pilot.values['position']})"
                    print(f"drone {drone}: {status} {pilot.status.reason or ''}".rstrip())
