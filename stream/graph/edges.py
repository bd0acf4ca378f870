"""The live edges: the later time wins, removals are remembered, and edges expire.

Two tables map a pair to the time of its last event: `added` for live edges and `removed` for
remembered removals. A heap holds the edges that expire soon, and is refilled from `added` eight
times in a TTL; a heap of all edges would take half as much memory again as the table.
"""

import heapq
import math
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.typed import Dict, List

from graphvigil.runtime.arrays import Array, Digests, Times
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scoring.adjacency import (
    SIZE,
    START,
    Adjacency,
    ListPool,
    ListRows,
    can_link,
    link,
    unlink,
)
from graphvigil.scoring.arrays import extended
from graphvigil.stream.graph import occurrences
from graphvigil.stream.graph.occurrences import (
    GONE,
    clear,
    forget,
    insert,
    new_occurrences,
    unkeyed,
    withdraw,
)
from graphvigil.stream.records import Record

REMOVE, ADD, REMOVE_NODE, STALE_ADD = range(4)
"""The operations on the edge table. `STALE_ADD` occurs only in an `EdgeJournal`, for an addition
that came after a later event."""
STARTING = -math.inf
"""The time of an edge that never expires and yields to any event."""
_PIECE = 50_000
_ENTRY = numba.types.Tuple((numba.float64, numba.int64))

Notes = list[tuple[float, float, float, float]]


@dataclass(frozen=True)
class EdgeJournal:
    """The changes that some events made to the edges. Both arrays have rows of (u, v, operation,
    time)."""

    flips: Array
    """Edges that appeared or vanished, in order."""
    retired: Array
    """Events that the live edges no longer show: removals, and additions that were outdone."""


class EdgesRecord(Record):
    """The edge table. A pair is u << 32 | v, and each has the time of its last event."""

    added: tuple[Array, Array]
    removed: tuple[Array, Array]
    removed_at: Times
    keyed: tuple[Array, Array, Array]
    """For the occurrences with a key: each key's digest, its pair of nodes and its time."""


class EdgeTable:
    """The live edges: the pairs of nodes that are linked, each with the time of its last event."""

    def __init__(self, ttl: float | None) -> None:
        self.adjacency = Adjacency()
        self.ttl = ttl or math.inf
        self.removed_at: Times = np.empty(0)
        """By node, the time of its last removal."""
        self._tables = _new_tables()
        self._flat = *self._tables[:3], *self._tables[3]
        """The table's arrays as separate arguments, for the frequent calls: Numba takes long to
        find the type of a tuple."""
        self._heaped = STARTING
        """Every edge added up to this time is in the heap."""
        self.expired = STARTING
        """Every edge added up to this time has expired."""

    def __len__(self) -> int:
        return int(_count(self._tables))

    def reserve(self, nodes: int) -> None:
        """Make room for so many nodes."""
        self.removed_at = extended(self.removed_at, nodes, STARTING)
        self.adjacency.reserve(nodes)

    def apply(self, events: Array, keys: Digests) -> EdgeJournal:
        """Apply events that add or remove edges, or remove nodes, and return a log of the edges'
        changes. `events` has rows of (u, v, operation, time), in which u < v unless a node is
        removed.

        `keys` has the hash of each event's key or 0, and may be empty if none has one.
        """
        flips, retired, done = list[Array](), list[Array](), 0
        while True:
            graph = self.adjacency.rows, self.adjacency.pool, self.removed_at
            done, flipped, outdone = _apply(*graph, self._heaped, events, keys, done, *self._flat)
            if done == len(events) and not flips:
                return EdgeJournal(flipped, outdone)
            flips.append(flipped)
            retired.append(outdone)
            if done == len(events):
                return EdgeJournal(np.concatenate(flips), np.concatenate(retired))
            self.adjacency.repack()

    def expire(self, watermark: float) -> EdgeJournal:
        """Cut the edges whose time to live has passed."""
        limit, heaped = watermark - self.ttl, self._heaped
        if limit > heaped:
            self._heaped = limit + self.ttl / 8
        self.expired = limit
        graph, times = (self.adjacency.rows, self.adjacency.pool), (heaped, self._heaped, limit)
        return EdgeJournal(*_expire(*graph, *times, self.ttl, *self._flat))

    def forget_removals(self, before: float) -> None:
        """Forget the removals up to a time. An addition from before that can then no longer be told
        from a current one."""
        _forget(self._tables, before, self.expired)

    def remembered(self) -> Array:
        """The nodes of the pairs whose removal is remembered."""
        pairs = _entries(self._tables[1])[0]
        return np.concatenate([pairs >> 32, pairs & 0xFFFFFFFF])

    def additions(self) -> Array:
        """The event that added each live edge, as rows like those of a journal."""
        return _events(*_entries(self._tables[0]), ADD)

    def record(self) -> EdgesRecord:
        """Return the live edges, the remembered removals and the keyed edge events, for a
        checkpoint."""
        added, removed = _entries(self._tables[0]), _entries(self._tables[1])
        keyed = occurrences.listed(self._tables[3])
        return EdgesRecord(added, removed, self.removed_at.copy(), keyed)

    def restore(self, record: EdgesRecord) -> None:
        """Fill an empty table from a record."""
        self.reserve(len(record.removed_at))
        for operation, (pairs, times) in ((REMOVE, record.removed), (ADD, record.added)):
            for at in range(0, len(pairs), _PIECE):
                some = _events(pairs[at : at + _PIECE], times[at : at + _PIECE], operation)
                self.apply(some, np.empty(0, np.int64))
        self.removed_at = record.removed_at
        if len(order := np.argsort(record.keyed[2], kind="stable")):
            occurrences.fill(self._tables[3], *(column[order] for column in record.keyed))


def _events(pairs: Array, times: Times, operation: int) -> Array:
    return np.column_stack([pairs >> 32, pairs & 0xFFFFFFFF, np.full(len(pairs), operation), times])


@kernel
def _new_tables() -> Any:
    added, removed = Dict.empty(numba.int64, numba.float64), Dict.empty(numba.int64, numba.float64)
    return added, removed, List.empty_list(_ENTRY), new_occurrences()


@inlined
def _pair(u: int, v: int) -> int:
    return int(np.int64(min(u, v)) << 32 | max(u, v))


@kernel
def _notes() -> Notes:
    return [(0.0, 0.0, 0.0, 0.0) for _ in range(0)]


@kernel
def _note(notes: Notes, pair: int, operation: int, time: float) -> None:
    notes.append((float(pair >> 32), float(pair & 0xFFFFFFFF), float(operation), time))


@kernel
def _rows(notes: Notes) -> Array:
    rows = np.empty((len(notes), 4))
    for i, note in enumerate(notes):
        rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3] = note
    return rows


@kernel
def _cut(
    rows: ListRows,
    pool: ListPool,
    tables: Any,
    pair: int,
    time: float,
    flips: Notes,
    retired: Notes,
) -> None:
    unlink(rows, pool, pair >> 32, pair & 0xFFFFFFFF)
    _note(flips, pair, REMOVE, time)
    _note(retired, pair, ADD, tables[0][pair])
    del tables[0][pair]


@kernel
def _remove(
    rows: ListRows,
    pool: ListPool,
    tables: Any,
    pair: int,
    time: float,
    flips: Notes,
    retired: Notes,
) -> None:
    """Remove the edge between a pair of nodes as of `time`: drop its edge events up to then, and
    unlink the nodes unless there is a later one."""
    if len(tables[3][1]):
        clear(tables[3], pair, time)
    if tables[0].get(pair, math.inf) <= time:
        _cut(rows, pool, tables, pair, time, flips, retired)


@kernel
def _withdraw(
    rows: ListRows,
    pool: ListPool,
    tables: Any,
    heaped: float,
    key: int,
    time: float,
    flips: Notes,
    retired: Notes,
) -> None:
    """Retract the edge event that has `key`. The edge takes the time of its latest remaining event,
    or is removed if none remains."""
    added, _, soon, keyed = tables
    if key not in keyed[0] or keyed[0][key][0] == GONE:
        keyed[0][key] = np.int64(GONE), time, np.int64(0), np.int64(0)
        return
    pair = keyed[0][key][0]
    latest = withdraw(keyed, key, time)
    if np.isnan(latest):
        _cut(rows, pool, tables, pair, time, flips, retired)
        _note(retired, pair, REMOVE, time)
    elif latest < added[pair]:
        added[pair] = latest
        if STARTING < latest <= heaped:
            heapq.heappush(soon, (latest, pair))


@kernel
def _list(tables: Any, pair: int, key: int, time: float) -> None:
    """Add an edge event to its node pair's list of events, which is kept once any of them has a
    key. Those without a key share one entry."""
    added, keyed, plain = tables[0], tables[3], unkeyed(pair)
    if pair not in keyed[1] and pair in added:
        insert(keyed, plain, pair, added[pair])
    if not key and plain in keyed[0] and keyed[0][plain][0] != GONE:
        time = max(time, keyed[0][plain][1])
        withdraw(keyed, plain, time)
    insert(keyed, key if key else plain, pair, time)


@kernel
def _apply(
    rows: ListRows,
    pool: ListPool,
    removed_at: Times,
    heaped: float,
    events: Array,
    keys: Digests,
    first: int,
    added: Any,
    removed: Any,
    soon: Any,
    entries: Any,
    heads: Any,
) -> tuple[int, Array, Array]:
    """Apply edge events to the table's arrays. If the pool of neighbours is full, it stops early
    and returns the index of that event."""
    keyed = entries, heads
    tables = added, removed, soon, keyed
    flips, retired = _notes(), _notes()
    for i in range(first, len(events)):
        u, v, operation = int(events[i, 0]), int(events[i, 1]), int(events[i, 2])
        time, pair, key = events[i, 3], _pair(u, v), keys[i] if len(keys) else 0
        if operation == ADD and not can_link(rows, pool, u, v):
            return i, _rows(flips), _rows(retired)
        if key:
            if key in keyed[0] and time < keyed[0][key][1]:
                continue
            _withdraw(rows, pool, tables, heaped, key, time, flips, retired)
        if operation == REMOVE_NODE:
            removed_at[u] = max(removed_at[u], time)
            for at in range(rows[u, START] + rows[u, SIZE] - 1, rows[u, START] - 1, -1):
                _remove(rows, pool, tables, _pair(u, pool[at]), time, flips, retired)
            _note(retired, pair, REMOVE_NODE, time)
        elif operation == REMOVE and not key:
            _remove(rows, pool, tables, pair, time, flips, retired)
            removed[pair] = max(time, removed.get(pair, STARTING) + 0.0)
            _note(retired, pair, REMOVE, time)
        elif operation == ADD:
            ended = removed.get(pair, STARTING) + 0.0 if len(removed) else STARTING
            if time < max(ended, removed_at[u], removed_at[v]):
                _note(retired, pair, STALE_ADD, time)
                continue
            if key or (len(keyed[1]) and pair in keyed[1]):
                _list(tables, pair, key, time)
            last = added.get(pair, math.nan) + 0.0
            if time < last:
                _note(retired, pair, STALE_ADD, time)
                continue
            if np.isnan(last):
                link(rows, pool, u, v)
                _note(flips, pair, ADD, time)
            else:
                _note(retired, pair, ADD, last)
            added[pair] = time
            if STARTING < time <= heaped:
                heapq.heappush(soon, (time, pair))
    return len(events), _rows(flips), _rows(retired)


@kernel
def _expire(
    rows: ListRows,
    pool: ListPool,
    heaped: float,
    wanted: float,
    limit: float,
    ttl: float,
    added: Any,
    removed: Any,
    soon: Any,
    entries: Any,
    heads: Any,
) -> tuple[Array, Array]:
    """Remove the edges last added at or before `limit`, and return the changes. First push those
    added up to `wanted` on to the expiry heap."""
    keyed = entries, heads
    tables = added, removed, soon, keyed
    if wanted > heaped:
        for pair, time in added.items():
            if heaped < time <= wanted:
                heapq.heappush(soon, (time, pair))
    flips, retired = _notes(), _notes()
    while len(soon) and soon[0][0] <= limit:
        time, pair = heapq.heappop(soon)
        if added.get(pair, STARTING) == time:
            if len(keyed[1]):
                clear(keyed, pair, time)
            _cut(rows, pool, tables, pair, time + ttl, flips, retired)
    return _rows(flips), _rows(retired)


@kernel
def _forget(tables: Any, before: float, expired: float) -> None:
    removed = tables[1]
    for pair in [pair for pair, time in removed.items() if time <= before]:
        removed.pop(pair)
    forget(tables[3], before, expired)


@kernel
def _count(tables: Any) -> int:
    return len(tables[0])


@kernel
def _entries(table: Any) -> tuple[Array, Array]:
    keys, times = np.empty(len(table), np.int64), np.empty(len(table))
    for i, (key, time) in enumerate(table.items()):
        keys[i], times[i] = key, time
    return keys, times
