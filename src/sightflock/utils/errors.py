"""User-facing errors. Each message states the cause and how to fix it."""

from collections.abc import Iterable


class SightflockError(Exception):
    """Base of every error that is reported without a traceback."""


class UnknownNameError(SightflockError):
    """A name that is neither built in nor a file."""

    def __init__(self, kind: str, name: object, choices: Iterable[str], alternative: str) -> None:
        super().__init__(f"unknown {kind} '{name}': choose {', '.join(choices)}, or {alternative}")
