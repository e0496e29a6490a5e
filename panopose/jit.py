"""Inner loops that numba compiles."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.extending import register_jitable

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "arcp", "reassoc", "nsz"}}


def kernel(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile it once for each machine, or for each command if no folder can be written. NaN keeps its meaning.

    The cache notices a change to the kernel's own file only.
    """
    compiled = partial(numba.njit, nogil=True, **_OPTIONS)
    try:
        return compiled(cache=True)(loop)
    except RuntimeError:
        return compiled()(loop)


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels to call. It makes no arrays, so it counts no references, which would cost more than it."""
    return register_jitable(_nrt=False, **_OPTIONS)(function)
