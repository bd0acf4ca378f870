"""The array type, the kernel decorator and the graph form that scans work on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

Array = NDArray[Any]
_F = TypeVar("_F", bound=Callable[..., Any])
_EDITION = crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def kernel(function: _F) -> _F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    # Numba's cache goes by name, and would miss a change in a file that the kernel calls into.
    function.__qualname__ += f"_{_EDITION:x}"
    return cast(_F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


class Map(NamedTuple):
    """Node v is adjacent to `neighbours[starts[v] : starts[v + 1]]`."""

    starts: Array
    neighbours: Array


def map_from(edges: Array, nodes: int) -> Map:
    """From rows of (u, v), in which repeats and self-loops are harmless."""
    u, v = edges[edges[:, 0] != edges[:, 1]].T
    both = np.concatenate([u, v]), np.concatenate([v, u])
    matrix = coo_array((np.ones(2 * len(u), bool), both), shape=(nodes, nodes)).tocsr()
    return Map(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))
