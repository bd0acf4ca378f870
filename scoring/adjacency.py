"""An undirected simple graph as sorted neighbour lists inside one integer pool.

Node v's neighbours are `pool[rows[v, START] :][: rows[v, SIZE]]`. A full list moves to the
pool's end with more room, and a full pool is repacked, which reclaims what moves left behind.
`pool[0]` holds the first unused position. Kernels never reallocate: they stop when `link`
refuses, and their caller repacks and resumes.
"""

from typing import TypeAlias

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import inlined, kernel, tight
from graphvigil.scoring.arrays import extended

START, SIZE, ROOM = 0, 1, 2
ListRows: TypeAlias = Array
"""By node, the `START`, `SIZE` and `ROOM` of its list of neighbours in the pool."""
ListPool: TypeAlias = Array
"""All nodes' sorted lists of neighbours, in one array."""
EdgeChanges: TypeAlias = Array
"""Changes of edges, as rows of (u, v, 1 if added or 0 if removed)."""


class Adjacency:
    """An undirected simple graph that can change, in the two arrays that kernels take as `rows,
    pool`."""

    def __init__(self, nodes: int = 0) -> None:
        self.rows: ListRows = np.zeros((nodes, 3), np.int32)
        self.pool: ListPool = np.ones(1, np.int32)

    @property
    def degrees(self) -> Array:
        return self.rows[:, SIZE]

    def neighbours(self, node: int) -> NodeNumbers:
        start, size, _ = self.rows[node]
        return self.pool[start : start + size]

    def reserve(self, nodes: int) -> None:
        self.rows = extended(self.rows, nodes)

    def repack(self) -> None:
        """Compact and enlarge the pool of neighbour lists, so that any one more edge fits."""
        self.pool = _repacked(self.rows, self.pool)

    def apply(self, changes: EdgeChanges) -> None:
        """Apply rows of (u, v, 1 to link or 0 to unlink), each pair at most once."""
        done = 0
        while (done := _apply(self.rows, self.pool, changes, done)) < len(changes):
            self.repack()

    def edges(self) -> Array:
        """List every edge once, as rows of (u, v) with u < v."""
        return _edges(self.rows, self.pool)


@inlined
def position(pool: ListPool, low: int, high: int, value: int) -> int:
    """Return the first position in the sorted `pool[low:high]` whose entry is at least `value`."""
    size = high - low
    while size > 0:  # without a branch to mispredict, so that several searches can overlap
        half = size >> 1
        low += (size - half) & -np.int64(pool[np.uint64(low + half)] < value)  # type: ignore[assignment]
        size = half
    return low


@inlined
def has_edge(rows: ListRows, pool: ListPool, u: int, v: int) -> bool:
    start = np.int64(rows[u, START])
    end = start + rows[u, SIZE]
    at = position(pool, int(start), end, v)
    return bool(at < end and pool[at] == v)


@inlined
def _next_room(size: int) -> int:
    return size + size // 2 + 4


@inlined
def _insert(rows: ListRows, pool: ListPool, u: int, v: int) -> None:
    start, size = rows[u, START], rows[u, SIZE]
    if size == rows[u, ROOM]:
        for i in range(size):
            pool[pool[0] + i] = pool[start + i]
        start = rows[u, START] = pool[0]
        rows[u, ROOM] = _next_room(size)
        pool[0] += rows[u, ROOM]
    at = start + size
    while at > start and pool[at - 1] > v:
        pool[at] = pool[at - 1]
        at -= 1
    pool[at] = v
    rows[u, SIZE] += 1


@inlined
def _delete(rows: ListRows, pool: ListPool, u: int, v: int) -> None:
    end = rows[u, START] + rows[u, SIZE]
    for at in range(position(pool, rows[u, START] + 0, end, v), end - 1):
        pool[at] = pool[at + 1]
    rows[u, SIZE] -= 1


@inlined
def can_link(rows: ListRows, pool: ListPool, u: int, v: int) -> bool:
    needed = pool[0] + 0
    for node in (u, v):
        needed += _next_room(rows[node, SIZE]) * (rows[node, SIZE] == rows[node, ROOM])
    return bool(needed <= len(pool))


@tight
def link(rows: ListRows, pool: ListPool, u: int, v: int) -> None:
    """Add the edge (u, v), which must be absent, and for which `can_link` must hold."""
    _insert(rows, pool, u, v)
    _insert(rows, pool, v, u)


@tight
def unlink(rows: ListRows, pool: ListPool, u: int, v: int) -> None:
    """Remove the edge (u, v), which must be present."""
    _delete(rows, pool, u, v)
    _delete(rows, pool, v, u)


@tight
def _apply(rows: ListRows, pool: ListPool, changes: EdgeChanges, first: int) -> int:
    for i in range(first, len(changes)):
        u, v = changes[i, 0] + 0, changes[i, 1] + 0
        if not changes[i, 2]:
            unlink(rows, pool, u, v)
        elif can_link(rows, pool, u, v):
            link(rows, pool, u, v)
        else:
            return i
    return len(changes)


@kernel
def _repacked(rows: ListRows, pool: ListPool) -> Array:
    total, largest = 0, 0
    for v in range(len(rows)):
        total += rows[v, SIZE]
        largest = max(largest, rows[v, SIZE])
    packed = np.empty(total * 7 // 4 + 2 * _next_room(largest) + len(rows) + 1024, np.int32)
    used = 1
    for v in range(len(rows)):
        size = rows[v, SIZE]
        for i in range(size):
            packed[used + i] = pool[rows[v, START] + i]
        rows[v, START], rows[v, ROOM] = used, size + size // 4
        used += rows[v, ROOM]
    packed[0] = used
    return packed


@kernel
def _edges(rows: ListRows, pool: ListPool) -> Array:
    edges = np.empty((rows[:, SIZE].sum() // 2, 2), np.int32)
    count = 0
    for u in range(len(rows)):
        for at in range(rows[u, START], rows[u, START] + rows[u, SIZE]):
            if u < pool[at]:
                edges[count, 0], edges[count, 1] = u, pool[at]
                count += 1
    return edges
