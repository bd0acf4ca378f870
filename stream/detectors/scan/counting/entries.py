"""Holds one period's counts as a log of entries. Each entry adds to a node's count, or is a total
that replaces the entries dated before it."""

import zlib
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array, Indices, NodeNumbers
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scoring.arrays import distinct, mix
from graphvigil.stream.records import Record, frozen

COUNT, DENOMINATOR, BASELINE = range(3)
"""An entry's `field`."""
ENTRY = np.dtype(
    [
        ("time", "<f8"),
        ("amount", "<f8"),  # NaN if the count is missing
        ("node", "<i4"),
        ("part", "<i4"),  # the number of a stratum, or of a peer
        ("field", "u1"),
        ("replaces", "?"),  # as a total or a baseline does; otherwise it adds
    ]
)
NO_ENTRIES = np.empty(0, ENTRY)
_BYTES = np.dtype((np.void, ENTRY.itemsize))
_FEW = 2
"""So few late counts are no history."""
_STORED = "time", "amount", "node", "part", "field", "replaces"


class Packed(Record):
    """A period's log of counts, compressed column by column. `size` is its number of rows."""

    size: int
    data: Array


def joined(pieces: list[Array]) -> Array:
    """Concatenate structured arrays of `ENTRY` rows, in order. Each row adds to a node's count, or
    replaces it. A single array is not copied."""
    if len(pieces) < 2:
        return pieces[0] if pieces else NO_ENTRIES
    return np.concatenate([piece.view(_BYTES) for piece in pieces]).view(ENTRY)


def taken(entries: Array, rows: Indices) -> Array:
    """Copy some count entries, many times faster than by indexing."""
    return entries.view(_BYTES).take(rows).view(ENTRY)


def packed(entries: Array) -> Packed:
    """Compress an array of count records (`ENTRY` rows) column by column, to a tenth of its size or
    less."""
    planes = (
        entries[name].copy().view(np.uint8).reshape(-1, ENTRY[name].itemsize).T for name in _STORED
    )
    data = zlib.compress(b"".join(plane.tobytes() for plane in planes), 1)
    return Packed(len(entries), frozen(np.frombuffer(data, np.uint8)))


def unpacked(record: Packed) -> Array:
    """Decompress one period's stored counts into a structured array of type `ENTRY`, in which each
    row adds to a node's count or sets its total."""
    entries, at = np.empty(record.size, ENTRY), 0
    data = np.frombuffer(zlib.decompress(record.data.data), np.uint8)
    for name in _STORED:
        width = ENTRY[name].itemsize
        planes = data[at : (at := at + width * record.size)].reshape(width, record.size)
        entries[name] = planes.T.copy().view(ENTRY[name]).ravel()
    return entries


def sums(entries: Array, field: int) -> tuple[Array, Array]:
    """Sum a period's count records of one `field` (count, denominator or baseline) by node, across
    strata. Return the sorted numbers of the nodes that have any, and their sums."""
    (own,) = (entries["field"] == field).nonzero()
    if not len(own):
        return own, np.empty(0)
    nodes, places = compacted(entries["node"][own])
    return nodes, np.bincount(places, entries["amount"][own], len(nodes))


def is_history(closed: dict[int, Packed], late: dict[int, list[Array]]) -> bool:
    """Whether some `late` entries, by period, are a past that the `closed` periods
    lack, such as a further region's, and not reports that are delayed or revised.

    A series is a node's counts in one stream and stratum. It is filled in if it gains more
    periods than it had, by a tenth of the closed periods, which a stray case at a quiet node does
    not. The entries are a history if such series gain, between them, most of the closed periods.
    """
    if 2 * len(late) <= len(closed):
        return False
    had = {period: _series(unpacked(kept)) for period, kept in closed.items()}
    none = np.empty(0, np.int64)
    gained = [np.setdiff1d(_series(joined(own)), had.get(p, none), True) for p, own in late.items()]
    series, places = np.unique(np.concatenate([*gained, *had.values()]), return_inverse=True)
    sizes = list(map(len, gained))
    gains, held = (
        np.bincount(own, minlength=len(series)) for own in np.split(places, [sum(sizes)])
    )
    periods = np.repeat(list(late), sizes)[(gains - held > len(closed) / 10)[places[: sum(sizes)]]]
    return len(periods) > _FEW and 2 * len(np.unique(periods)) > len(closed)


def _series(entries: Array) -> Array:
    """Return a number for each distinct node and part among some entries."""
    return distinct(entries["node"].astype(np.int64) << 32 | entries["part"])


def compacted(nodes: NodeNumbers) -> tuple[NodeNumbers, Indices]:
    """Return the distinct numbers in an array of any shape, sorted, and the array with the place
    of each number among those."""
    if not nodes.size:
        return nodes.ravel(), nodes
    places = np.empty(int(nodes.max()) + 1, np.int64)
    flat, order = nodes.ravel(), np.arange(nodes.size)
    places[flat] = order  # Of the repeats of a number, one is left there.
    numbers = flat.compress(places.take(flat) == order)
    numbers.sort()
    places[numbers] = np.arange(len(numbers))
    return numbers, places.take(nodes)


@inlined
def _cell(entry: Any) -> int:
    return int(np.int64(entry["node"]) << 33 | np.int64(entry["part"]) << 2 | entry["field"])


@inlined
def _slot(table: Array, entries: Array, i: int) -> int:
    """Return the place of an entry's cell in a hash table, which holds for each cell the index of
    its first entry, or -1. Its length is a power of two, and it is never full."""
    cell, last = _cell(entries[i]), len(table) - 1
    at = np.int64(mix(cell)) & last
    while table[at] >= 0 and _cell(entries[table[at]]) != cell:
        at = (at + 1) & last
    return int(at)


@kernel
def settled(entries: Array) -> Array:
    """Compact a period's log of counts: for each node, stratum or peer, and field, keep the last
    total and the sum of the increments after it. At equal times, the order in the log decides.
    The totals come first.

    The sum has the time of its last increment, so a total that comes afterwards but is dated among
    those increments has them all added to it.
    """
    size = 2
    while size < 2 * len(entries):
        size *= 2
    table, firsts = np.full(size, -1, np.int32), np.empty(len(entries), np.int32)
    totals, places = np.full(len(entries), -1, np.int32), np.full(len(entries), -1, np.int32)
    for i, entry in enumerate(entries):
        at = _slot(table, entries, i)
        first = firsts[i] = table[at] = i if table[at] < 0 else table[at]
        total = totals[first]
        if entry["replaces"] and (total < 0 or entry["time"] >= entries[total]["time"]):
            totals[first] = i
    results, count = np.empty_like(entries), 0
    for i, entry in enumerate(entries):
        if totals[firsts[i]] == i:
            results[count], count = entry, count + 1
    for i, entry in enumerate(entries):
        total, place = np.int64(totals[firsts[i]]), places[firsts[i]]
        if entry["replaces"] or (
            total >= 0 and (entry["time"], i) < (entries[total]["time"], total)
        ):
            continue
        if place < 0:
            results[count], places[firsts[i]], count = entry, count, count + 1
        else:
            results[place]["amount"] += entry["amount"]
            results[place]["time"] = max(results[place]["time"], entry["time"])
    return results[:count]
