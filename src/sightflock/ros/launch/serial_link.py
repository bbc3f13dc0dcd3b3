"""The bandwidth budget of the serial link from PX4."""

from sightflock.settings import OnboardSettings
from sightflock.utils.errors import SightflockError

_BITS_PER_BYTE = 10  # 8N1 adds a start bit and a stop bit.
# The rates from 115,200 that both PX4's XRCE client and the agent support.
_BAUD_RATES = (115_200, 230_400, 460_800, 921_600, 1_000_000, *range(1_500_000, 4_000_001, 500_000))


def _compute_capacity_kb_s(baud: int) -> float:
    return baud / _BITS_PER_BYTE / 1000


def check_serial_link(onboard: OnboardSettings) -> str:
    """Return the link's utilization, or raise if `px4_baud` cannot carry `px4_load_kb_s`."""
    baud, load_kb_s = onboard.px4_baud, onboard.px4_load_kb_s
    capacity_kb_s = _compute_capacity_kb_s(baud)
    usable_rates = [rate for rate in _BAUD_RATES if _compute_capacity_kb_s(rate) > load_kb_s]
    budget = f"carries {capacity_kb_s:.0f} kB/s, and PX4 sends up to {load_kb_s:g} kB/s"
    if baud in usable_rates:
        return f"{baud} baud {budget} ({load_kb_s / capacity_kb_s:.0%})"
    hint = f"set it and PX4's baud rate to one of {', '.join(map(str, usable_rates))}"
    if capacity_kb_s > load_kb_s:
        raise SightflockError(f"onboard.px4_baud {baud} is not a supported rate: {hint}")
    hint += ", or reduce PX4's topics and onboard.px4_load_kb_s"
    raise SightflockError(f"onboard.px4_baud {baud} {budget}: {hint}")
