"""Array types and helpers shared by the compiled kernels."""

import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_F = TypeVar("_F", bound=Callable[..., Any])
_EDITION = crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def _cached(function: Callable[..., Any], **options: bool) -> Any:
    # Numba's cache outlives an upgrade, and misses a change in a file that a kernel calls into.
    # It goes by name, so the name is made to depend on all of this package.
    function.__qualname__ += f"_{_EDITION:x}"
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)


def kernel(function: _F) -> _F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    return cast(_F, _cached(function))


def tight(function: _F) -> _F:
    """A kernel that allocates nothing, and so can do without counting references to arrays.

    Where a call does little work on many arrays, that counting costs more than the work.
    """
    return cast(_F, _cached(function, _nrt=False))


def inlined(function: _F) -> _F:
    """A few lines that are compiled into each kernel that calls them."""
    return cast(_F, numba.njit(inline="always", error_model="numpy")(function))


def extended(array: Array, rows: int, fill: float = 0) -> Array:
    """`array` with at least `rows` rows, growing by an eighth so that appends are amortised."""
    if rows <= len(array):
        return array
    shape = (max(rows, len(array) * 9 // 8), *array.shape[1:])
    grown = np.empty(shape, array.dtype)
    if grown.nbytes > 1 << 20:
        # Mapped memory goes back to the system when it is outgrown; malloc would keep the hole.
        grown = np.ndarray(shape, array.dtype, mmap.mmap(-1, grown.nbytes, access=mmap.ACCESS_COPY))
    grown[: len(array)], grown[len(array) :] = array, fill
    return grown


def distinct(*arrays: Any) -> Array:
    """The sorted, distinct values. NumPy's `unique` hashes, in far more time and memory."""
    values = np.concatenate(arrays, axis=None)
    values.sort()
    return np.asarray(values[np.r_[True, values[1:] != values[:-1]][: len(values)]])


@inlined
def mix(value: Any) -> Any:
    """Scramble an integer into 64 well-spread bits (the SplitMix64 finaliser)."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
