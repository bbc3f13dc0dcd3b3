"""Child processes that do not outlive their parent."""

from collections.abc import Sequence


def wrap_with_parent_death_signal(command: Sequence[str] = (), signal: str = "TERM") -> list[str]:
    """Prefix `command` so that it receives `signal` when its parent exits or is killed."""
    return ["setpriv", "--pdeathsig", signal, *command]
