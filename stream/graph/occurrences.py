"""Tracks the individual edge events (occurrences) between two nodes of the live graph, so that one
can be removed by its `key`. Only pairs that have an event with a key are tracked.

Each such pair has a linked list of its events, the latest first, and all lists share one table. A
pair's events without a key are one entry. A removed key stays for a while as a tombstone, so that
an older event cannot bring it back.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.typed import Dict

from graphvigil.runtime.arrays import Array, Digests, Times
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scoring.arrays import mix

GONE = -1
"""The value that stands for the pair of a key whose occurrence has been withdrawn."""
_ENTRY = numba.types.Tuple((numba.int64, numba.float64, numba.int64, numba.int64))
"""The type of an occurrence's entry: its pair, its time, and the keys of the next later and the
next earlier occurrence, or 0."""


@kernel
def new_occurrences() -> Any:
    """Make the two empty hash tables that track edge events with keys: the events by key, and by
    node pair the key of its latest event."""
    return Dict.empty(numba.int64, _ENTRY), Dict.empty(numba.int64, numba.int64)


@inlined
def unkeyed(pair: int) -> int:
    """Return the substitute key under which a node pair's edge events that have no key are
    stored."""
    return int(np.int64(mix(pair)) | 1)


@kernel
def _latest(heads: Any, pair: int) -> int:
    return int(heads.get(pair, 0) + 0)  # to Numba, what `get` gives may be None


@kernel
def insert(occurrences: Any, key: int, pair: int, time: float) -> None:
    """Insert an edge event into its node pair's linked list, which is ordered by time. Its key must
    not be in any list yet."""
    entries, heads = occurrences
    later, earlier = 0, _latest(heads, pair)
    while earlier and entries[earlier][1] > time:
        later, earlier = earlier, entries[earlier][3]
    entries[key] = pair, time, later, earlier
    _join(occurrences, pair, later, key)
    _join(occurrences, pair, key, earlier)


@kernel
def withdraw(occurrences: Any, key: int, time: float) -> float:
    """Retract the edge event that has `key` from the events recorded between its two nodes, leaving
    a tombstone dated `time`. Return the time of the latest event left between them, or NaN."""
    entries, heads = occurrences
    pair, _, later, earlier = entries[key]
    entries[key] = np.int64(GONE), time, np.int64(0), np.int64(0)
    _join(occurrences, pair, later, earlier)
    return float(entries[heads[pair]][1]) if pair in heads else math.nan


@kernel
def clear(occurrences: Any, pair: int, until: float) -> None:
    """Remove a node pair's edge events up to the time `until` from its list, leaving a tombstone
    for each key."""
    entries, heads = occurrences
    key = _latest(heads, pair)
    while key:
        _, time, _, earlier = entries[key]
        if time <= until:
            withdraw(occurrences, key, time)
        key = earlier


@kernel
def forget(occurrences: Any, before: float, expired: float) -> None:
    """Drop the tombstones of edge keys dated up to `before`, and the edge events up to `expired`
    whose pair has a later one. A pair's latest event goes only with its edge."""
    entries = occurrences[0]
    for key in list(entries.keys()):
        pair, time, later, _ = entries[key]
        if pair != GONE and later and -math.inf < time <= expired:
            withdraw(occurrences, key, time)
            pair = GONE
        if pair == GONE and time <= before:
            del entries[key]


@kernel
def listed(occurrences: Any) -> tuple[Array, Array, Array]:
    """Return the key, node pair and time of every edge event in the tables `occurrences`, as three
    arrays."""
    entries = occurrences[0]
    keys, pairs = np.empty(len(entries), np.int64), np.empty(len(entries), np.int64)
    times = np.empty(len(entries))
    for i, (key, entry) in enumerate(entries.items()):
        keys[i], pairs[i], times[i] = key, entry[0], entry[1]
    return keys, pairs, times


@kernel
def fill(occurrences: Any, keys: Digests, pairs: Array, times: Times) -> None:
    """Rebuild the tables of keyed edge events from arrays of their keys, node pairs and times. It
    is quick if the times rise."""
    for i, key in enumerate(keys):
        if pairs[i] == GONE:
            occurrences[0][key] = np.int64(GONE), times[i], np.int64(0), np.int64(0)
        else:
            insert(occurrences, key, pairs[i], times[i])


@kernel
def _join(occurrences: Any, pair: int, later: int, earlier: int) -> None:
    """Link the edge events with the keys `later` and `earlier` as neighbours in a node pair's
    doubly linked list of events. Either may be 0, for an end of the list."""
    entries, heads = occurrences
    if later:
        entry = entries[later]
        entries[later] = entry[0], entry[1], entry[2], earlier
    elif earlier:
        heads[pair] = earlier
    else:
        del heads[pair]
    if earlier:
        entry = entries[earlier]
        entries[earlier] = entry[0], entry[1], later, entry[3]
