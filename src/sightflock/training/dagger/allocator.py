"""Allocator tuning, so that training reuses its memory between steps."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_TRIM_THRESHOLD_BYTES = 2**30


def tune_allocator() -> None:
    """Stop glibc from unmapping large blocks on free: page faults cost a third of each step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
