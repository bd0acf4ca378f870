"""Stores a rule's edge events (*occurrences*) in columns, indexed by time for each node and each
pair of nodes.

Every index is a list inside one shared array, the pool, sorted by time and then by edge number. A
node has two, `around[2 * node]` for its outgoing edges and `around[2 * node + 1]` for its incoming
ones. Each ordered pair has one in the table `between`. A node's list that grows long gets a `key`,
and its edges are then also listed in `lookups`, by the template edge that they fit and a bucket of
their value. A full list moves to the pool's end.
"""

from typing import Any, NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Times
from graphvigil.runtime.kernels import inlined, kernel, tight
from graphvigil.scoring.rules.plan import BY_RANGE, BY_VALUE
from graphvigil.scoring.rules.tables import (
    claim,
    has_room,
    hashed,
    hashed_value,
    slot_of,
    with_room,
)

LONG = 64
"""A list of so many edges is long."""
_STEPS, _LEAST, _MOST = 16, -10, 60
BUCKETS = 2 * (_STEPS * (_MOST - _LEAST) + 1)
"""Numbers of each sign have `_STEPS` buckets for each power of two from `_LEAST` to `_MOST`, and
one for the least. Those count from 1; bucket 0 is for edges that lack the number."""

NODE = np.dtype(
    [
        ("hash", "i8"),
        ("removed", "f8"),
        ("busy_until", "f8"),  # until then, searches first try only its latest edges
        ("flooded_until", "f8"),  # it has had too many matches
        ("spent_until", "f8"),  # even a patient search has failed there
        ("roles", "i8"),
    ]
)
OCCURRENCE = np.dtype(
    [
        ("time", "f8"),
        ("arrived", "f8"),  # the clock when it was added
        ("key", "i8"),  # the hash of its key, or 0
        ("serial", "i8"),  # the caller's name for it
        ("source", "i4"),
        ("target", "i4"),
        ("fits", "i4"),  # as bits, the links that it can stand for; 0 once it is gone
        ("match", "i4"),  # the first entry of the chain of matches that use it, or -1
    ]
)
ENTRY = np.dtype([("time", "f8"), ("occurrence", "i4"), ("other", "i4")])
LIST = np.dtype([("key", "i8"), ("start", "i8"), ("size", "i4"), ("room", "i4")])
KEYED = np.dtype([("key", "i8"), ("occurrence", "i8")])
REMOVAL = np.dtype([("key", "i8"), ("time", "f8")])
TALLY = np.dtype(
    [
        ("now", "f8"),
        ("disturbed", "f8"),  # an event from before this time may lack what it would have matched
        ("searching", "f8"),  # an edge from before this time is not searched from
        ("occurrences", "i8"),
        ("retired", "i8"),  # those before this one are past their window
        ("pooled", "i8"),
        ("longest", "i8"),  # no list has been longer
        ("heaped", "i8"),
    ]
)


class EdgeIndex(NamedTuple):
    """The nodes and edges that a rule can still match, with the indexes that find edges by node,
    pair, key and time."""

    tally: Array
    nodes: Array
    node_values: Array
    node_times: Times
    """When each value was set."""
    occurrences: Array
    edge_values: Array
    around: Array
    between: Array
    pool: Array
    keyed: Array
    """A table of the latest occurrence with each key."""
    removals: Array
    """A table of when each key was last given or removed, and each pair removed."""
    heap: Array
    """Entries by when their occurrences expire, if they do."""
    lookups: Array


@inlined
def pair_key(nodes: Array, source: int, target: int) -> Any:
    """Hash an ordered pair of nodes, for the table of the edges between pairs."""
    return hashed(nodes[source].hash * 3 + nodes[target].hash)


@inlined
def first_from(pool: Array, low: int, high: int, time: float, occurrence: int) -> int:
    """Binary-search a sorted list of edges, `pool[low:high]`, for the first whose time and edge
    number are not before (`time`, `occurrence`). Returns its index in `pool`."""
    while low < high:
        middle = (low + high) >> 1
        entry = pool[middle]
        if entry.time < time or (entry.time == time and entry.occurrence < occurrence):
            low = middle + 1
        else:
            high = middle
    return low


@tight
def during(pool: Array, listed: Any, earliest: float, latest: float) -> tuple[int, int]:
    """Return the start and end, in `pool`, of the entries of one time-sorted list of edges that lie
    from `earliest` to `latest`, both included."""
    low, high = listed.start, listed.start + listed.size
    if low == high or pool[high - 1].time < earliest:
        return low, low
    if pool[high - 1].time > latest:
        high = first_from(pool, low, high, latest, 1 << 31)
    if pool[low].time < earliest:
        low = first_from(pool, low, high, earliest, 0)
    return low, high


@tight
def fetch(store: EdgeIndex, edges: Array, first: int, last: int) -> int:
    """Prefetch into the processor's cache the adjacency lists that `edges[first:last]` will touch.
    These reads overlap, unlike those of `index` and `unindex`. The result means nothing, but must
    be used, or the compiler would drop the reads."""
    total = 0
    for i in range(first, min(last, len(edges))):
        u, v = edges[i].source, edges[i].target
        if min(u, v) >= 0:
            total += store.between[
                (pair_key(store.nodes, u, v) >> 8) & (len(store.between) - 2)
            ].size
            for listed in (2 * u, 2 * u + 1, 2 * v, 2 * v + 1):
                end = store.around[listed].start + store.around[listed].size
                total += store.pool[max(end - 1, 0)].other
    return total


@inlined
def pool_has_room(store: EdgeIndex) -> bool:
    """Whether the preallocated arrays that index a rule's edges by node and by pair have room for
    one more edge, between any two nodes."""
    tally = store.tally[0]
    entries, lists = room_for_one(len(store.lookups), tally.longest)
    return bool(tally.pooled + entries <= len(store.pool)) and has_room(store.between, lists)


@tight
def room_for_one(links: int, longest: int) -> tuple[int, int]:
    """Return the most pool entries, and the most new lists, that adding one edge to the index can
    take."""
    return (3 + 2 * links) * (2 * longest + 1) + 10 * links * LONG, 1 + 2 * links * LONG


@tight
def bucket_of(value: float) -> int:
    """Return the bucket of a number: the narrow range by which a hub's edges are indexed."""
    if np.isnan(value):
        return 0
    size = int(np.float64(abs(value)).view(np.int64) >> 48) - (1023 + _LEAST) * _STEPS + 1
    size = min(max(size, 0), BUCKETS // 2 - 1)
    return int(BUCKETS // 2 + 1 + size if value >= 0 else BUCKETS // 2 - size)


@tight
def bucket_start(bucket: int) -> float:
    """Return the lower limit of the numbers in a bucket, one of the narrow ranges by which a hub's
    edges are indexed."""
    size = abs(bucket - BUCKETS // 2 - 1)
    bound = np.int64(size - 1 + (1023 + _LEAST) * _STEPS << 48).view(np.float64) if size else 0.0
    return float((np.inf if size >= BUCKETS // 2 else bound) * (1 if 2 * bucket > BUCKETS else -1))


@inlined
def lookup_key(store: EdgeIndex, around: int, link: int, bucket: int) -> Any:
    """Return the hash key of one list in a busy node's index by value: its edges in one direction
    that fit the template's `link` and whose value falls in `bucket`."""
    return hashed(hashed(store.nodes[around >> 1].hash + 2 * link + (around & 1)) + 2 * bucket)


@tight
def relist(store: EdgeIndex, number: int, side: int, fits: int, time: float, adding: bool) -> None:
    """Add an edge to the index by value of its source (`side` 0) or target (1), or remove it unless
    `adding`. `fits` is a bit mask of the template edges to list it under. Only busy nodes have such
    an index."""
    edge = store.occurrences[number]
    around, other = (2 * edge.target + 1, edge.source) if side else (2 * edge.source, edge.target)
    for link in range(len(store.lookups) if store.around[around].key else 0):
        lookup, bucket = store.lookups[link], 0
        if fits >> link & lookup.sides >> side & 1:
            if lookup.kind == BY_VALUE:
                bucket = hashed_value(store.edge_values[number, lookup.column]) >> 8
            elif lookup.kind == BY_RANGE:
                bucket = bucket_of(store.edge_values[number, lookup.column])
                lookup.lowest = min(lookup.lowest, bucket or lookup.lowest)
                lookup.highest = max(lookup.highest, bucket)
            listed = store.between[claim(store.between, lookup_key(store, around, link, bucket))]
            if adding:
                _insert(store.pool, store.tally[0], listed, time, number, other)
            else:
                _delete(store.pool, listed, time, number)


@tight
def _relist_long(store: EdgeIndex, number: int, side: int, around: int, time: float) -> None:
    """Add edge `number` to a high-degree node's secondary index, which finds its edges by attribute
    value. If the node has only just gained enough edges to need that index, build it from all of
    them."""
    listed = store.around[around]
    if listed.key:
        relist(store, number, side, store.occurrences[number].fits + 0, time, True)
        return
    listed.key = 1
    for at in range(listed.start, listed.start + listed.size):
        entry = store.pool[at]
        fits = store.occurrences[entry.occurrence].fits + 0
        relist(store, entry.occurrence + 0, side, fits, entry.time + 0.0, True)


@inlined
def index(store: EdgeIndex, number: int, timed: bool) -> None:
    """Add an edge to the lists of its source, its target and its pair. Unless `timed`, those are
    ordered by number alone."""
    edge, tally = store.occurrences[number], store.tally[0]
    time = edge.time if timed else 0.0
    pair = store.between[claim(store.between, pair_key(store.nodes, edge.source, edge.target))]
    _insert(store.pool, tally, store.around[2 * edge.source], time, number, edge.target)
    _insert(store.pool, tally, store.around[2 * edge.target + 1], time, number, edge.source)
    _insert(store.pool, tally, pair, time, number, edge.target)
    for side in range(2):
        around = 2 * edge.target + 1 if side else 2 * edge.source
        if store.around[around].key or store.around[around].size >= LONG:
            _relist_long(store, number + 0, side, around, time)


@inlined
def unindex(store: EdgeIndex, number: int, timed: bool) -> None:
    """Remove an edge from the lists of its source, its target and its pair, and mark it as gone."""
    edge = store.occurrences[number]
    time = edge.time if timed else 0.0
    if store.around[2 * edge.source].key or store.around[2 * edge.target + 1].key:
        for side in range(2):
            relist(store, number + 0, side, edge.fits + 0, time, False)
    edge.fits = 0
    pair = store.between[slot_of(store.between, pair_key(store.nodes, edge.source, edge.target))]
    _delete(store.pool, store.around[2 * edge.source], time, number)
    _delete(store.pool, store.around[2 * edge.target + 1], time, number)
    _delete(store.pool, pair, time, number)


@tight
def _insert(pool: Array, tally: Any, listed: Any, time: float, number: int, other: int) -> None:
    if listed.size == listed.room:
        for i in range(listed.size):
            pool[tally.pooled + i] = pool[listed.start + i]
        listed.start, listed.room = tally.pooled, 2 * listed.size + 1
        tally.pooled += listed.room
    at = listed.start + listed.size
    while at > listed.start and pool[at - 1].time > time:
        pool[at] = pool[at - 1]
        at -= 1
    pool[at].time, pool[at].occurrence, pool[at].other = time, number, other
    listed.size += 1
    tally.longest = max(tally.longest, listed.size)


@tight
def _delete(pool: Array, listed: Any, time: float, number: int) -> None:
    """Remove the edge event with this `time` and `number` from `listed`, a list sorted by time that
    lies within the shared array `pool`. The gap is closed from the nearer end."""
    start, end = listed.start, listed.start + listed.size
    at = start if pool[start].occurrence == number else first_from(pool, start, end, time, number)
    listed.size -= 1
    if at - start < end - 1 - at:
        for i in range(at, start, -1):
            pool[i] = pool[i - 1]
        listed.start, listed.room = start + 1, listed.room - 1
    else:
        for i in range(at, end - 1):
            pool[i] = pool[i + 1]


@tight
def push(heap: Array, tally: Any, time: float, number: int) -> None:
    """Add a time and a row's number to a binary heap that has the earliest first."""
    at = tally.heaped
    tally.heaped += 1
    while at and _sooner(time, number, heap[(at - 1) >> 1]):
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at].time, heap[at].occurrence = time, number


@tight
def pop(heap: Array, tally: Any) -> None:
    """Remove the heap's first entry."""
    tally.heaped -= 1
    last, at = heap[tally.heaped], 0
    while 2 * at + 1 < tally.heaped:
        child = 2 * at + 1
        if _sooner(heap[child + 1].time, heap[child + 1].occurrence, heap[child]):
            child += 1
        if not _sooner(heap[child].time, heap[child].occurrence, last):
            break
        heap[at] = heap[child]
        at = child
    heap[at] = last


@inlined
def _sooner(time: float, number: int, entry: Any) -> bool:
    return bool(time < entry.time or (time == entry.time and number < entry.occurrence))


@kernel
def repacked(pool: Array, tally: Array, around: Array, between: Array, links: int) -> Array:
    """Return a compacted copy of the array that holds all the lists of edges, with room to index
    any one more edge. The lists are updated to point into it."""
    needed = longest = 0
    for lists in (around, between):
        for i in range(len(lists)):
            needed, longest = needed + lists[i].size, max(longest, lists[i].size)
    spare = 2 * room_for_one(links, longest)[0] + len(around) + len(between)
    packed = np.empty(3 * needed + spare, pool.dtype)
    used = 0
    for lists in (around, between):
        for i in range(len(lists)):
            listed = lists[i]
            for j in range(listed.size):
                packed[used + j] = pool[listed.start + j]
            listed.start, listed.room = used, listed.size + listed.size // 2
            used += listed.room
    tally[0].pooled, tally[0].longest = used, longest
    return packed


def with_room_to_index(store: EdgeIndex, edges: int) -> EdgeIndex:
    """Return the store with its index grown, if need be, to take at least one more edge, and
    probably so many."""
    tally, links = store.tally[0], len(store.lookups)
    entries, lists = room_for_one(links, int(tally["longest"]))
    store = store._replace(between=with_room(store.between, lists + edges))
    if tally["pooled"] + entries <= len(store.pool):
        return store
    return store._replace(
        pool=repacked(store.pool, store.tally, store.around, store.between, links)
    )


@tight
def index_from(store: EdgeIndex, first: int, timed: bool, ttl: float) -> int:
    """Rebuild the indexes of the stored edges, from number `first` on. Returns the number of the
    edge at which room ran out, or the count of edges if all are done."""
    for number in range(first, store.tally[0].occurrences):
        edge = store.occurrences[number]
        if edge.fits:
            if not pool_has_room(store):
                return number
            index(store, number, timed)
            if edge.key:
                store.keyed[claim(store.keyed, edge.key)].occurrence = number
            if np.isfinite(edge.time + ttl):
                push(store.heap, store.tally[0], edge.time + ttl, number)
    return int(store.tally[0].occurrences)
