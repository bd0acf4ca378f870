"""Arrays of records, which NumPy copies many times faster as plain bytes than field by field."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from graphvigil.runtime.arrays import Array

_Arrays = TypeVar("_Arrays", bound=tuple[Any, ...])


def picked(array: Array, rows: Array) -> Array:
    """Return a copy of some rows of an array, chosen by their indices or by a mask."""
    return array.take(np.flatnonzero(rows) if rows.dtype == bool else rows, axis=0)


def joined(arrays: Sequence[Array]) -> Array:
    """Concatenate arrays of the same type, quickly even if they hold records."""
    return np.concatenate([_plain(array) for array in arrays]).view(arrays[0].dtype)


def ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Expand ranges, given by their `starts` and `sizes`. Returns every index in them, and the
    number of the range that each comes from."""
    owners = np.repeat(np.arange(len(starts)), sizes)
    return np.arange(len(owners)) + (starts - (sizes.cumsum() - sizes))[owners], owners


def keyed_times(keys: Array, times: Any) -> Array:
    """Pairs of a key and a time as complex numbers, which NumPy orders by one part and then the
    other."""
    pairs = np.empty(len(keys), complex)
    pairs.real, pairs.imag = keys, times
    return pairs


def padded(array: Array, count: int) -> Array:
    """`array` with at least so many rows, the new ones zeros. It grows by a quarter or more."""
    if count <= len(array):
        return array
    longer = np.zeros((max(count, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    _plain(longer)[: len(array)] = _plain(array)
    return longer


def grown(arrays: _Arrays, count: int, *names: str) -> _Arrays:
    """Return a named tuple of arrays, with the fields in `names` padded to at least `count`
    rows."""
    short = {n: padded(a, count) for n in names if len(a := getattr(arrays, n)) < count}
    return arrays._replace(**short) if short else arrays  # type: ignore[attr-defined]


def _plain(array: Array) -> Array:
    return array.view((np.void, array.itemsize)) if array.dtype.names else array
