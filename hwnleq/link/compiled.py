"""JIT compilation of the loops that NumPy cannot vectorize."""

from collections.abc import Callable

import numba


def jit_compile(function: Callable) -> Callable:
    """Compile with Numba, which caches beside the source or in the user's cache directory."""
    try:
        return numba.njit(cache=True, fastmath=True)(function)
    except RuntimeError:  # neither can be written, as in a read-only container
        return numba.njit(fastmath=True)(function)
