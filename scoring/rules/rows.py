"""Arrays of records, which NumPy copies many times faster as plain bytes than field by field."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from graphvigil.runtime.kernels import Array

_Arrays = TypeVar("_Arrays", bound=tuple[Any, ...])


def picked(array: Array, rows: Array) -> Array:
    """A copy of the rows at some places, or where a mask is set."""
    return array.take(np.flatnonzero(rows) if rows.dtype == bool else rows, axis=0)


def joined(arrays: Sequence[Array]) -> Array:
    """A new array with the rows of all."""
    return np.concatenate([_plain(array) for array in arrays]).view(arrays[0].dtype)


def ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """All the places in some ranges, and for each, which range it is in."""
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
    """A named tuple in which some arrays have at least so many rows."""
    short = {n: padded(a, count) for n in names if len(a := getattr(arrays, n)) < count}
    return arrays._replace(**short) if short else arrays  # type: ignore[attr-defined]


def _plain(array: Array) -> Array:
    return array.view((np.void, array.itemsize)) if array.dtype.names else array
