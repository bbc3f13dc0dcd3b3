"""A flight's DDS configuration: loopback only by default, in a domain that it does not share."""

import os
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from string import Template

from sightflock.settings import NetworkSettings
from sightflock.utils.errors import SightflockError

_DOMAINS = range(102)  # Higher domain ids map to ports in Linux's ephemeral range.
_LOOPBACK = "127.0.0.1"
# Participants per machine. The Fast DDS default discovers too few for a flock.
_SIMULATED_PARTICIPANTS, _ONBOARD_PARTICIPANTS = 110, 32


def _get_requested_domain() -> int | None:
    requested = os.environ.get("ROS_DOMAIN_ID")
    if requested and not (requested.isdecimal() and int(requested) <= 232):
        raise SightflockError(f"ROS_DOMAIN_ID is '{requested}': set it to 0 to 232, or unset it")
    return int(requested) if requested else None


@contextmanager
def _reserve_domain(domains: Iterable[int]) -> Iterator[int]:
    """Reserve a domain, so that a simulator never commands a real drone or another simulator."""
    with socket.socket(socket.AF_UNIX) as lock:  # An abstract socket is released at process exit.
        for domain in domains:
            try:
                lock.bind(f"\0sightflock-domain-{domain}")
                break
            except OSError:
                continue
        else:
            raise SightflockError(f"another flight uses ROS domain {domain}: change ROS_DOMAIN_ID")
        yield domain


def _make_dds_profile(network: NetworkSettings, participants: int, shared_memory: bool) -> str:
    if network.peers and not network.address:
        raise SightflockError("network.peers needs network.address: set this machine's IP address")
    if network.address and network.address.is_unspecified:
        raise SightflockError("network.address 0.0.0.0 opens every network: give a trusted address")
    addresses = [_LOOPBACK, *filter(None, [network.address])]

    def format_items(template: str, values: Iterable[object]) -> str:
        return "".join(map(template.format, values))

    transports = ["udp", "memory"] if shared_memory else ["udp"]
    locator = "<locator><udpv4><address>{}</address></udpv4></locator>"
    return Template(Path(__file__).with_name("network.xml").read_text()).substitute(
        participants=participants,
        addresses=format_items("<address>{}</address>", addresses),
        transports=format_items("<transport_id>{}</transport_id>", transports),
        locators=format_items(locator, addresses),
        peers=format_items(locator, [_LOOPBACK, *network.peers]),
    )


@contextmanager
def _open_environment(domain: int, profile: str) -> Iterator[dict[str, str]]:
    with tempfile.NamedTemporaryFile("w", prefix="sightflock-", suffix=".xml") as file:
        file.write(profile)
        file.flush()
        yield {
            "ROS_DOMAIN_ID": str(domain),
            "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
            # These leave the choice of networks to the profile.
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
            "ROS_LOCALHOST_ONLY": "",
            "ROS_STATIC_PEERS": "",
            "ROS_DISCOVERY_SERVER": "",
            "FASTRTPS_DEFAULT_PROFILES_FILE": file.name,
            "GZ_IP": _LOOPBACK,
            "GZ_PARTITION": f"sightflock-{domain}",
            # The arrays are small, and idle threads would starve the working nodes.
            "OPENBLAS_NUM_THREADS": "1",
            "OPENCV_FOR_THREADS_NUM": "1",
        }


@contextmanager
def open_sim_network(*, shared_memory: bool = False) -> Iterator[dict[str, str]]:
    """Yield a simulation's environment: loopback, in `ROS_DOMAIN_ID` or the first free domain."""
    domains = _DOMAINS if (requested := _get_requested_domain()) is None else [requested]
    profile = _make_dds_profile(NetworkSettings(), _SIMULATED_PARTICIPANTS, shared_memory)
    with _reserve_domain(domains) as domain, _open_environment(domain, profile) as environment:
        yield environment


@contextmanager
def open_onboard_network(network: NetworkSettings) -> Iterator[dict[str, str]]:
    """Yield a real drone's environment. Images overflow a UDP socket, so they use shared memory."""
    profile = _make_dds_profile(network, _ONBOARD_PARTICIPANTS, shared_memory=True)
    domains = [_get_requested_domain() or 0]
    with _reserve_domain(domains) as domain, _open_environment(domain, profile) as environment:
        yield environment


def open_client_network(network: NetworkSettings) -> AbstractContextManager[dict[str, str]]:
    """Provide the environment for joining a running flight."""
    profile = _make_dds_profile(network, _SIMULATED_PARTICIPANTS, shared_memory=False)
    return _open_environment(_get_requested_domain() or 0, profile)
