"""The array type, the kernel decorator and the graph form that scans work on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numba.core.types import unliteral
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

Array = NDArray[Any]
_F = TypeVar("_F", bound=Callable[..., Any])
_SOURCES = map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))
_EDITION = crc32(b"".join(s for s in _SOURCES if b"@kernel" in s or b"@tight" in s))


def _cached(function: Callable[..., Any], **options: bool) -> Any:
    # Numba's cache goes by name, and would miss a change in a file that the kernel calls into.
    function.__qualname__ += f"_{_EDITION:x}"
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    # It would also compile a kernel anew for each constant that another one passes to it.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: typed(tuple(map(unliteral, args)), kws)
    return compiled


def kernel(function: _F) -> _F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    return cast(_F, _cached(function))


def tight(function: _F) -> _F:
    """A kernel that allocates nothing, and so need not count references to arrays."""
    return cast(_F, _cached(function, _nrt=False, no_cfunc_wrapper=True))


class Map(NamedTuple):
    """Node v is adjacent to `neighbours[starts[v] : starts[v + 1]]`."""

    starts: Array
    neighbours: Array

    def beside(self, node: int) -> Array:
        return self.neighbours[self.starts[node] : self.starts[node + 1]]

    @property
    def matrix(self) -> "csr_array[np.bool_]":
        links, shape = np.ones(len(self.neighbours), bool), (len(self.starts) - 1,) * 2
        return csr_array((links, self.neighbours, self.starts), shape=shape)


def map_from(edges: Array, nodes: int) -> Map:
    """From rows of (u, v), in which repeats and self-loops are harmless."""
    u, v = edges[edges[:, 0] != edges[:, 1]].T
    both = np.concatenate([u, v]), np.concatenate([v, u])
    matrix = coo_array((np.ones(2 * len(u), bool), both), shape=(nodes, nodes)).tocsr()
    return Map(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


def taken(array: Array, sources: Array, fill: float = 0) -> Array:
    """`array` with its last axis in the order of `sources`, in which -1 stands for `fill`."""
    padded = np.concatenate([array, np.full((*array.shape[:-1], 1), fill, array.dtype)], -1)
    # In the layout that it has after a restart, or sums would differ in their last bits.
    return np.ascontiguousarray(padded[..., sources])
