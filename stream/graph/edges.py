"""The live edges: the later time wins, removals are remembered, and edges expire.

Two tables map a pair to the time of its last event: `added` for live edges and `removed` for
remembered removals. A heap holds the edges that expire soon, and is refilled from `added` eight
times in a TTL; a heap of all edges would take half as much memory again as the table.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.typed import Dict, List

from graphvigil.kernels import Array, inlined, kernel
from graphvigil.scoring.adjacency import SIZE, START, Adjacency, can_link, link, unlink

REMOVE, ADD, REMOVE_NODE, STALE_ADD = range(4)
"""Operations. The last occurs only in a journal: an addition that came after a later event."""
STARTING = -math.inf
"""The time of an edge that never expires and yields to any event."""
_ENTRY = numba.types.Tuple((numba.float64, numba.int64))

Notes = list[tuple[float, float, float, float]]


@dataclass(frozen=True)
class EdgeJournal:
    """Both arrays have rows of (u, v, operation, time)."""

    flips: Array
    """Edges that appeared or vanished, in order."""
    retired: Array
    """Events that the live edges no longer show: removals, and additions that were outdone."""


@dataclass
class SavedEdges:
    """Each pair as u << 32 | v, and the time of its last event."""

    added: tuple[Array, Array]
    removed: tuple[Array, Array]
    removed_at: Array


class EdgeTable:
    def __init__(self, ttl: float | None) -> None:
        self.adjacency = Adjacency()
        self.ttl = ttl or math.inf
        self.removed_at: Array = np.empty(0)
        """By node, the time of its last removal."""
        self._tables = _new_tables()
        self._heaped = STARTING
        """Every edge added up to this time is in the heap."""

    def apply(self, events: Array) -> EdgeJournal:
        """Apply rows of (u, v, operation, time), in which u < v unless a node is removed."""
        flips, retired, done = [], [], 0
        while True:
            graph = self.adjacency.rows, self.adjacency.pool, self.removed_at
            done, flipped, outdone = _apply(*graph, self._tables, self._heaped, events, done)
            flips.append(flipped)
            retired.append(outdone)
            if done == len(events):
                return EdgeJournal(np.concatenate(flips), np.concatenate(retired))
            self.adjacency.repack()

    def expire(self, watermark: float) -> EdgeJournal:
        limit, heaped = watermark - self.ttl, self._heaped
        if limit > heaped:
            self._heaped = limit + self.ttl / 8
        graph = self.adjacency.rows, self.adjacency.pool, self._tables
        return EdgeJournal(*_expire(*graph, heaped, self._heaped, limit, self.ttl))

    def forget_removals(self, before: float) -> None:
        _forget(self._tables, before)

    def __len__(self) -> int:
        return int(_count(self._tables))

    def save(self) -> SavedEdges:
        return SavedEdges(
            _entries(self._tables, True), _entries(self._tables, False), self.removed_at
        )

    def restore(self, saved: SavedEdges) -> Iterator[EdgeJournal]:
        """Into an empty table, whose adjacency has room for every node."""
        self.removed_at = np.full(len(saved.removed_at), STARTING)
        for operation, (keys, times) in ((ADD, saved.added), (REMOVE, saved.removed)):
            for at in range(0, len(keys), 50_000):
                some, when = keys[at : at + 50_000], times[at : at + 50_000]
                yield self.apply(
                    np.c_[some >> 32, some & 0xFFFFFFFF, np.full(len(some), operation), when]
                )
        self.removed_at = saved.removed_at

    def additions(self) -> Array:
        """The event that added each live edge, as rows like those of a journal."""
        keys, times = _entries(self._tables, True)
        return np.column_stack([keys >> 32, keys & 0xFFFFFFFF, np.full(len(keys), ADD), times])


@kernel
def _new_tables() -> Any:
    added, removed = Dict.empty(numba.int64, numba.float64), Dict.empty(numba.int64, numba.float64)
    return added, removed, List.empty_list(_ENTRY)


@inlined
def _key(u: int, v: int) -> int:
    return int(np.int64(min(u, v)) << 32 | max(u, v))


@inlined
def _notes() -> Notes:
    return [(0.0, 0.0, 0.0, 0.0) for _ in range(0)]


@inlined
def _note(notes: Notes, key: int, operation: int, time: float) -> None:
    notes.append((float(key >> 32), float(key & 0xFFFFFFFF), float(operation), time))


@kernel
def _rows(notes: Notes) -> Array:
    rows = np.empty((len(notes), 4))
    for i, note in enumerate(notes):
        rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3] = note
    return rows


@kernel
def _cut(
    rows: Array, pool: Array, added: Any, key: int, time: float, flips: Notes, retired: Notes
) -> None:
    unlink(rows, pool, key >> 32, key & 0xFFFFFFFF)
    _note(flips, key, REMOVE, time)
    _note(retired, key, ADD, added[key])
    del added[key]


@kernel
def _apply(
    rows: Array,
    pool: Array,
    removed_at: Array,
    tables: Any,
    heaped: float,
    events: Array,
    first: int,
) -> tuple[int, Array, Array]:
    """Stops early, at the returned event, if the pool is full."""
    added, removed, soon = tables
    flips, retired = _notes(), _notes()
    for i in range(first, len(events)):
        u, v, operation = int(events[i, 0]), int(events[i, 1]), int(events[i, 2])
        time, key = events[i, 3], _key(u, v)
        if operation == REMOVE_NODE:
            removed_at[u] = max(removed_at[u], time)
            for at in range(rows[u, START] + rows[u, SIZE] - 1, rows[u, START] - 1, -1):
                if added[_key(u, pool[at])] <= time:
                    _cut(rows, pool, added, _key(u, pool[at]), time, flips, retired)
            _note(retired, key, REMOVE_NODE, time)
            continue
        present = key in added
        last = added[key] if present else removed.get(key, STARTING)
        if operation == REMOVE:
            if time >= last:
                if present:
                    _cut(rows, pool, added, key, time, flips, retired)
                removed[key] = time
            _note(retired, key, REMOVE, time)
        elif time < max(last, removed_at[u], removed_at[v]):
            _note(retired, key, STALE_ADD, time)
        elif present or can_link(rows, pool, u, v):
            if present:
                _note(retired, key, ADD, last)
            else:
                link(rows, pool, u, v)
                _note(flips, key, ADD, time)
                removed.pop(key, STARTING)
            added[key] = time
            if STARTING < time <= heaped:
                heapq.heappush(soon, (time, key))
        else:
            return i, _rows(flips), _rows(retired)
    return len(events), _rows(flips), _rows(retired)


@kernel
def _expire(
    rows: Array, pool: Array, tables: Any, heaped: float, wanted: float, limit: float, ttl: float
) -> tuple[Array, Array]:
    """Heap the edges added up to `wanted`, then cut those added up to `limit`."""
    added, _, soon = tables
    if wanted > heaped:
        for key, time in added.items():
            if heaped < time <= wanted:
                heapq.heappush(soon, (time, key))
    flips, retired = _notes(), _notes()
    while len(soon) and soon[0][0] <= limit:
        time, key = heapq.heappop(soon)
        if added.get(key, STARTING) == time:
            _cut(rows, pool, added, key, time + ttl, flips, retired)
    return _rows(flips), _rows(retired)


@kernel
def _forget(tables: Any, before: float) -> None:
    removed = tables[1]
    for key in [key for key, time in removed.items() if time <= before]:
        removed.pop(key)


@kernel
def _count(tables: Any) -> int:
    return len(tables[0])


@kernel
def _entries(tables: Any, added: bool) -> tuple[Array, Array]:
    table = tables[0] if added else tables[1]
    keys, times = np.empty(len(table), np.int64), np.empty(len(table))
    for i, (key, time) in enumerate(table.items()):
        keys[i], times[i] = key, time
    return keys, times
