"""Edge occurrences in columns, indexed by time from each end and for each pair.

Every index is a list of entries inside one pool, sorted by time and then by number. A node has two,
`around[2 * node]` for what leaves it and `around[2 * node + 1]` for what enters it. Each ordered
pair has one in the table `between`. A full list moves to the pool's end, as in `Adjacency`.
"""

from typing import Any, NamedTuple

import numpy as np

from graphvigil.runtime.kernels import Array, inlined, kernel, tight
from graphvigil.scoring.rules.tables import claim, hashed, slot_of

NODE = np.dtype([("hash", "i8"), ("removed", "f8"), ("busy_until", "f8"), ("roles", "i8")])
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
        ("occurrences", "i8"),
        ("retired", "i8"),  # those before this one are past their window
        ("pooled", "i8"),
        ("longest", "i8"),  # no list has been longer
        ("heaped", "i8"),
    ]
)


class Store(NamedTuple):
    """The nodes and occurrences that a rule can still use."""

    tally: Array
    nodes: Array
    node_values: Array
    node_times: Array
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


@inlined
def pair_key(nodes: Array, source: int, target: int) -> Any:
    """The key of an ordered pair."""
    return hashed(nodes[source].hash * 3 + nodes[target].hash)


@inlined
def first_from(pool: Array, low: int, high: int, time: float, occurrence: int) -> int:
    """The first place in `pool[low:high]` that is not before this time and number."""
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
    """The part of the pool that holds a list's entries between two times, both included."""
    low, high = listed.start, listed.start + listed.size
    if low == high or pool[high - 1].time < earliest:
        return low, low
    if pool[high - 1].time > latest:
        high = first_from(pool, low, high, latest, 1 << 31)
    if pool[low].time < earliest:
        low = first_from(pool, low, high, earliest, 0)
    return low, high


@tight
def fetch(store: Store, edges: Array, first: int, last: int) -> int:
    """Bring the lists of some edges into the processor's cache. These reads do not wait for each
    other, as those of `index` and `unindex` do. The result means nothing, but must be kept."""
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
def pool_has_room(store: Store) -> bool:
    """Whether any occurrence can be indexed."""
    tally = store.tally[0]
    return bool(tally.pooled + 3 * (2 * tally.longest + 1) <= len(store.pool))


@inlined
def index(store: Store, number: int, timed: bool) -> None:
    """Enter an occurrence in its three lists. Unless `timed`, they go by number alone."""
    edge, tally = store.occurrences[number], store.tally[0]
    time = edge.time if timed else 0.0
    pair = store.between[claim(store.between, pair_key(store.nodes, edge.source, edge.target))]
    _insert(store.pool, tally, store.around[2 * edge.source], time, number, edge.target)
    _insert(store.pool, tally, store.around[2 * edge.target + 1], time, number, edge.source)
    _insert(store.pool, tally, pair, time, number, edge.target)


@inlined
def unindex(store: Store, number: int, timed: bool) -> None:
    """Take an occurrence out of its lists, and mark it as gone."""
    edge = store.occurrences[number]
    time, edge.fits = edge.time if timed else 0.0, 0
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
    """Closes the gap from the nearer end."""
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
    """Add to the heap."""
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
def repacked(pool: Array, tally: Array, around: Array, between: Array) -> Array:
    """A new pool without the gaps that moves left behind, and with room for any occurrence."""
    needed = longest = 0
    for lists in (around, between):
        for i in range(len(lists)):
            needed, longest = needed + lists[i].size, max(longest, lists[i].size)
    packed = np.empty(3 * needed + 12 * longest + len(around) + len(between) + 1024, pool.dtype)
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


@tight
def index_from(store: Store, first: int, timed: bool, ttl: float) -> int:
    """Index stored occurrences anew. Returns the one at which the pool was full, or their count."""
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
