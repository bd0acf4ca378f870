"""Array helpers that the kernels share."""

import mmap
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined


def extended(array: Array, rows: int, fill: float = 0) -> Array:
    """Return `array` grown to at least `rows` rows, by an eighth or more so appends are
    amortised."""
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
    """Return the sorted distinct values of some arrays, in far less time and memory than
    `np.unique`."""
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
