"""Compilation of the perception kernels, by numba.

numba's cache detects only changes in a kernel's own file: delete `__pycache__` after changing a
constant or a vector function that a kernel imports.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

from sightflock.geometry import vector3

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compile_kernel(function: _Function) -> _Function:
    """Compile `function` at its first call, and again for any other argument types."""
    return cast(_Function, njit(cache=True, nogil=True, error_model="numpy")(function))


def compile_subroutine(function: _Function) -> _Function:
    """Let kernels call `function`. Called from Python, it is still interpreted."""
    return register_jitable(error_model="numpy")(function)


for _name in (
    "get_vector",
    "dot",
    "cross",
    "compute_length",
    "scale_vector",
    "add_scaled",
    "rotate",
):
    compile_subroutine(getattr(vector3, _name))
