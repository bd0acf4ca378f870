"""The live edges: the later time wins, removals are remembered, and edges expire.

`times` maps a pair to the time of its last event. Whether that event added or removed it shows
in the adjacency. Two heaps say when to look at a pair again: to expire it, or to forget it.
"""

import heapq
import math
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.typed import Dict, List

from scoring.adjacency import SIZE, START, Adjacency, can_link, has_edge, link, unlink
from scoring.arrays import Array, inlined, kernel

REMOVE, ADD, REMOVE_NODE, STALE_ADD = range(4)
"""Operations. The last occurs only in a journal: an addition that a later event had preceded."""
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


class EdgeTable:
    def __init__(self, ttl: float | None) -> None:
        self.adjacency = Adjacency()
        self.ttl = ttl or math.inf
        self.removed_at: Array = np.empty(0)
        """By node, the time of its last removal."""
        self._tables = _new_tables()

    def apply(self, events: Array) -> EdgeJournal:
        """Apply rows of (u, v, operation, time), in which u < v unless a node is removed."""
        flips, retired, done = [], [], 0
        while True:
            graph = self.adjacency.rows, self.adjacency.pool, self.removed_at
            done, flipped, outdone = _apply(*graph, self._tables, self.ttl, events, done)
            flips.append(flipped)
            retired.append(outdone)
            if done == len(events):
                return EdgeJournal(np.concatenate(flips), np.concatenate(retired))
            self.adjacency.repack()

    def expire(self, watermark: float) -> EdgeJournal:
        graph = self.adjacency.rows, self.adjacency.pool
        return EdgeJournal(*_expire(*graph, self._tables, self.ttl, watermark))

    def forget_removals(self, before: float) -> None:
        _forget(self.adjacency.rows, self.adjacency.pool, self._tables, before)

    def additions(self) -> Array:
        """The event that added each live edge, as rows like those of a journal."""
        return _additions(self._tables, self.adjacency.edges())


@kernel
def _new_tables() -> Any:
    return Dict.empty(numba.int64, numba.float64), List.empty_list(_ENTRY), List.empty_list(_ENTRY)


@inlined
def _key(u: int, v: int) -> int:
    return int(np.int64(min(u, v)) << 32 | max(u, v))


@inlined
def _notes() -> Notes:
    return [(0.0, 0.0, 0.0, 0.0) for _ in range(0)]


@inlined
def _note(notes: Notes, u: int, v: int, operation: int, time: float) -> None:
    notes.append((float(u), float(v), float(operation), time))


@kernel
def _rows(notes: Notes) -> Array:
    rows = np.empty((len(notes), 4))
    for i, note in enumerate(notes):
        rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3] = note
    return rows


@kernel
def _apply(
    rows: Array, pool: Array, removed_at: Array, tables: Any, ttl: float, events: Array, first: int
) -> tuple[int, Array, Array]:
    """Stops early, at the returned event, if the pool is full."""
    times, expiries, removals = tables
    flips, retired = _notes(), _notes()
    for i in range(first, len(events)):
        u, v, operation, time = (
            int(events[i, 0]),
            int(events[i, 1]),
            int(events[i, 2]),
            events[i, 3],
        )
        if operation == REMOVE_NODE:
            removed_at[u] = max(removed_at[u], time)
            for at in range(rows[u, START] + rows[u, SIZE] - 1, rows[u, START] - 1, -1):
                v = pool[at] + 0
                if times[_key(u, v)] <= time:
                    unlink(rows, pool, u, v)
                    _note(flips, min(u, v), max(u, v), REMOVE, time)
                    _note(retired, min(u, v), max(u, v), ADD, times.pop(_key(u, v)))
            _note(retired, u, u, operation, time)
            continue
        key = _key(u, v)
        last = times[key] if key in times else STARTING  # noqa: SIM401 (`get` is optional-typed)
        if time < last or (operation == ADD and time < max(removed_at[u], removed_at[v])):
            _note(retired, u, v, STALE_ADD if operation == ADD else REMOVE, time)
            continue
        present = has_edge(rows, pool, u, v)
        if present:
            _note(retired, u, v, ADD, last)
        if operation == ADD:
            if not present:
                if not can_link(rows, pool, u, v):
                    return i, _rows(flips), _rows(retired)
                link(rows, pool, u, v)
                _note(flips, u, v, ADD, time)
            if (not present or last == STARTING) and time != STARTING and ttl < math.inf:
                heapq.heappush(expiries, (time, key))
        else:
            if present:
                unlink(rows, pool, u, v)
                _note(flips, u, v, REMOVE, time)
            _note(retired, u, v, REMOVE, time)
            if present or key not in times:
                heapq.heappush(removals, (time, key))
        times[key] = time
    return len(events), _rows(flips), _rows(retired)


@kernel
def _pop_due(rows: Array, pool: Array, times: Any, heap: Any, limit: float, present: bool) -> int:
    """The next pair that is `present` or not, and whose last event is at most `limit`; else -1.

    An entry is not moved when its pair is seen again, but put back when it comes up too soon.
    """
    while len(heap) and heap[0][0] <= limit:
        entry = heapq.heappop(heap)
        key = entry[1]
        repeated = len(heap) > 0 and heap[0] == entry
        if (
            repeated
            or key not in times
            or has_edge(rows, pool, key >> 32, key & 0xFFFFFFFF) != present
        ):
            continue
        if times[key] <= limit:
            return int(key)
        heapq.heappush(heap, (times[key], key))
    return -1


@kernel
def _expire(
    rows: Array, pool: Array, tables: Any, ttl: float, watermark: float
) -> tuple[Array, Array]:
    times, expiries, _ = tables
    flips, retired = _notes(), _notes()
    while True:
        key = _pop_due(rows, pool, times, expiries, watermark - ttl, np.bool_(True))  # type: ignore[arg-type]
        if key < 0:
            return _rows(flips), _rows(retired)
        u, v, added = key >> 32, key & 0xFFFFFFFF, times.pop(key)
        unlink(rows, pool, u, v)
        _note(flips, u, v, REMOVE, added + ttl)
        _note(retired, u, v, ADD, added)


@kernel
def _forget(rows: Array, pool: Array, tables: Any, before: float) -> None:
    times, _, removals = tables
    while True:
        key = _pop_due(rows, pool, times, removals, before, np.bool_(False))  # type: ignore[arg-type]
        if key < 0:
            return
        times.pop(key)


@kernel
def _additions(tables: Any, edges: Array) -> Array:
    times = tables[0]
    events = np.empty((len(edges), 4))
    for i in range(len(edges)):
        u, v = edges[i, 0], edges[i, 1]
        events[i, 0], events[i, 1], events[i, 2], events[i, 3] = u, v, ADD, times[_key(u, v)]
    return events
