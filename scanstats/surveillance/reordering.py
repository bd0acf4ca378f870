"""Reorders the arrays that go by node, after a scan's nodes have come or gone."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel


def taken(array: Array, sources: Array, fill: float = 0) -> Array:
    """Reorder an array's last axis by the indices `sources`, with `fill` where an index is -1,
    or past the end."""
    *outer, nodes = array.shape
    rows = _taken(array.reshape(math.prod(outer), nodes), sources, float(fill))
    return rows.reshape(*outer, len(sources))


@kernel
def _taken(rows: Array, sources: Array, fill: float) -> Array:
    result = np.empty((len(rows), len(sources)), rows.dtype)
    for row in range(len(rows)):
        for place, source in enumerate(sources):
            if 0 <= source < rows.shape[1]:
                result[row, place] = rows[row, source]
            else:
                result[row, place] = fill
    return result
