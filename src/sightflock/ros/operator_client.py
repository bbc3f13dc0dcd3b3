"""Operator commands for one drone or all, each confirmed by the pilot's status."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sightflock import topics
from sightflock.pilot.operator_commands import FlightState, OperatorCommand, select_start_command
from sightflock.ros.interfaces.diagnostics import HealthSubscriber
from sightflock.ros.interfaces.parameters import Spin
from sightflock.ros.interfaces.pilot_client import NO_RESPONSE, PilotClient
from sightflock.utils.errors import SightflockError

_DISCOVERY_S, _RESPONSE_TIMEOUT_S, _STATUS_TIMEOUT_S, _POLL_PERIOD_S = 2.5, 6.0, 3.0, 0.1
_DISCOVERY_IDLE_S = 2.0
_REQUIRED_NODES = ("stitcher", "policy", "pilot")
_NO_DRONE = "no drone responds: check its nodes, ROS_DOMAIN_ID and the network settings"


class OperatorClient:
    """If `drones` is empty, it addresses every drone that it discovers."""

    def __init__(self, node: Any, spin: Spin, drones: Iterable[int]) -> None:
        self._node, self._spin, self._health = node, spin, HealthSubscriber(node)
        self.pilots = {drone: PilotClient(node, drone) for drone in drones}
        self._is_discovering = self._targets_all = not self.pilots

    def _find_unlisted_drones(self) -> list[int]:
        matches = (re.match(r"/drone(\d+)/", name) for name in self._health.nodes)
        return sorted({int(match[1]) for match in matches if match} - set(self.pilots))

    def _poll_messages(self) -> Iterator[float]:
        """Spin indefinitely, yielding the elapsed seconds after each poll period."""
        start_s = time.monotonic()
        while True:
            deadline_s = time.monotonic() + _POLL_PERIOD_S
            while (remaining_s := deadline_s - time.monotonic()) > 0:
                self._spin(remaining_s)
            for drone in self._find_unlisted_drones() if self._is_discovering else ():
                self.pilots[drone] = PilotClient(self._node, drone)
            yield time.monotonic() - start_s

    def _wait_until_no_fault(self, get_fault: Callable[[int, PilotClient], str | None]) -> None:
        """Wait until no drone has a fault. On timeout, raise with the remaining faults."""
        node_count, discovery_end_s = 0, _DISCOVERY_S
        for elapsed_s in self._poll_messages():
            if self._is_discovering and len(self._health.nodes) > node_count:  # More may follow.
                node_count = len(self._health.nodes)
                discovery_end_s = max(discovery_end_s, elapsed_s + _DISCOVERY_IDLE_S)
            results = {drone: get_fault(drone, self.pilots[drone]) for drone in sorted(self.pilots)}
            faults = [f"drone {drone}: {fault}" for drone, fault in results.items() if fault]
            if results and not faults and (elapsed_s > discovery_end_s or not self._is_discovering):
                self._is_discovering = False
                return
            if elapsed_s > max(_RESPONSE_TIMEOUT_S, discovery_end_s):
                raise SightflockError("; ".join(faults) or _NO_DRONE)

    def wait_for_status(self) -> None:
        self._wait_until_no_fault(lambda _, pilot: _get_timeout_fault(pilot))

    def stop_drones(self, command: OperatorCommand) -> None:
        """Send hold or land to each drone at once, regardless of the other drones' faults."""

        def try_command(_: int, pilot: PilotClient) -> str | None:
            state, timeout_fault = pilot.status.state, _get_timeout_fault(pilot)
            if timeout_fault or command.get_next_state(state) or state is FlightState.ARMING:
                pilot.send_command(command)
                return timeout_fault or f"it is still {state.value}"
            is_too_late = state is FlightState.LANDING and command is OperatorCommand.HOLD
            if is_too_late or state is FlightState.RELEASED:
                return f"it is {state.value} and cannot {command.value}: use the RC transmitter"
            return None

        self._wait_until_no_fault(try_command)

    def set_goal(self, goal_enu_m: list[float]) -> None:
        def try_goal(_: int, pilot: PilotClient) -> str | None:
            if pilot.get_floats("goal") == goal_enu_m:
                return None
            pilot.set_goal(goal_enu_m)
            return _get_timeout_fault(pilot) or pilot.values["refused_goal"] or "goal not confirmed"

        self._wait_until_no_fault(try_goal)

    def _get_readiness_fault(self, drone: int, pilot: PilotClient) -> str | None:
        namespace, nodes = topics.get_namespace(drone), self._health.nodes
        if missing := [name for name in _REQUIRED_NODES if f"{namespace}/{name}" not in nodes]:
            return f"its {' and '.join(missing)} node is not running: see its log, and restart it"
        if _is_flight_ending(state := pilot.status.state):
            return f"it is {state.value}: restart its nodes once it is back at its launch position"
        return nodes[f"{namespace}/stitcher"][0] or pilot.status.reason

    def start_drones(self, log_command: Callable[[str], None]) -> None:
        """Take off only if all drones are ready, and land all if one fails before flocking."""
        self._wait_until_no_fault(self._get_readiness_fault)
        pilots, last_command = list(self.pilots.values()), None
        holding = {pilot for pilot in pilots if pilot.status.state is FlightState.HOLDING}
        for elapsed_s in self._poll_messages():
            states = [pilot.status.state for pilot in pilots]
            if set(states) == {FlightState.FLOCKING}:
                if self._targets_all and (unlisted := self._find_unlisted_drones()):
                    raise SightflockError(
                        f"drone {unlisted[0]} was discovered too late and stays on the ground: "
                        "list the flock in site.drones, so that commands wait for every drone"
                    )
                return
            holding -= {pilot for pilot in pilots if pilot.status.state is not FlightState.HOLDING}
            for drone, pilot in self.pilots.items():
                state, timeout_fault = pilot.status.state, _get_timeout_fault(pilot)
                if state is FlightState.HOLDING and pilot not in holding:
                    raise SightflockError(f"drone {drone} received 'hold': send 'start' to resume")
                is_stuck = state is FlightState.WAITING and elapsed_s > _RESPONSE_TIMEOUT_S
                if is_stuck or _is_flight_ending(state) or timeout_fault:
                    reason = timeout_fault or pilot.status.reason or "see its log"
                    with suppress(SightflockError):  # That drone may no longer accept commands.
                        self.stop_drones(OperatorCommand.LAND)
                    raise SightflockError(f"drone {drone} is {state.value}, so all land: {reason}")
            command = select_start_command(states)
            for pilot in pilots:
                if command and command.get_next_state(pilot.status.state):
                    pilot.send_command(command)
            if command and command is not last_command:
                log_command((last_command := command).value.replace("_", " "))


def _is_flight_ending(state: FlightState) -> bool:
    return state.is_descent or state is FlightState.LANDING or state.is_terminal


def _get_timeout_fault(pilot: PilotClient) -> str | None:
    return NO_RESPONSE if time.monotonic() - pilot.received_s > _STATUS_TIMEOUT_S else None
