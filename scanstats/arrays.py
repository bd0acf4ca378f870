"""The adjacency arrays that scans work on."""

from typing import NamedTuple

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array


class Map(NamedTuple):
    """An undirected graph, in which node v is adjacent to `neighbours[starts[v] : starts[v +
    1]]`."""

    starts: Array
    neighbours: Array

    def beside(self, node: int) -> Array:
        return self.neighbours[self.starts[node] : self.starts[node + 1]]

    def walk(self, first: int, among: Array) -> list[int]:
        """List the nodes `among` that can be reached from `first` within them, breadth first."""
        order, left = [first], set(among.tolist()) - {first}
        for node in order:
            near = left.intersection(self.beside(node).tolist())
            order += sorted(near)
            left -= near
        return order

    @property
    def matrix(self) -> "scipy.sparse.csr_array[np.bool_]":
        links, shape = np.ones(len(self.neighbours), bool), (len(self.starts) - 1,) * 2
        return scipy.sparse.csr_array((links, self.neighbours, self.starts), shape=shape)


def map_from(edges: Array, nodes: int) -> Map:
    """Build a graph of so many nodes from rows of (u, v). Repeats and self-loops are dropped."""
    u, v = edges[edges[:, 0] != edges[:, 1]].astype(np.int64).T
    keys = np.concatenate([u << 32 | v, v << 32 | u])
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return Map(keys.searchsorted(np.arange(nodes + 1) << 32), (keys & 0xFFFFFFFF).astype(np.int32))
