"""Array types and helpers shared by the compiled kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_F = TypeVar("_F", bound=Callable[..., Any])


def kernel(function: _F) -> _F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    return cast(_F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: _F) -> _F:
    """A few lines that are compiled into each kernel that calls them."""
    return cast(_F, numba.njit(inline="always", error_model="numpy")(function))


def extended(array: Array, rows: int, fill: float = 0) -> Array:
    """`array` with at least `rows` rows, growing by half so that appends are amortised."""
    if rows <= len(array):
        return array
    grown = np.full((max(rows, len(array) * 3 // 2), *array.shape[1:]), fill, array.dtype)
    grown[: len(array)] = array
    return grown


@inlined
def mix(value: Any) -> Any:
    """Scramble an integer into 64 well-spread bits (the SplitMix64 finaliser)."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
