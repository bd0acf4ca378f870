"""Holds one period's counts as a log of entries. Each entry adds to a node's count, or is a total
that replaces the entries dated before it."""

import zlib
from typing import Any

import numba
import numpy as np
from numba.typed import Dict

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, kernel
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
_STORED = "time", "amount", "node", "part", "field", "replaces"


class Packed(Record):
    """A period's log of counts, compressed column by column. `size` is its number of rows."""

    size: int
    data: Array


def joined(pieces: list[Array]) -> Array:
    """Concatenate several arrays of count entries, in order."""
    return np.concatenate([piece.view(_BYTES) for piece in (NO_ENTRIES, *pieces)]).view(ENTRY)


def packed(entries: Array) -> Packed:
    """Compress an array of count records (`ENTRY` rows) column by column, to a tenth of its size or
    less."""
    planes = (
        entries[name].copy().view(np.uint8).reshape(-1, ENTRY[name].itemsize).T for name in _STORED
    )
    data = zlib.compress(b"".join(plane.tobytes() for plane in planes), 1)
    return Packed(len(entries), frozen(np.frombuffer(data, np.uint8)))


def unpacked(record: Packed) -> Array:
    """Decompress a period's log of counts into an array of `ENTRY` rows."""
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
    own = entries[entries["field"] == field]
    nodes, places = np.unique(own["node"], return_inverse=True)
    return nodes, np.bincount(places, own["amount"], len(nodes))


@inlined
def _cell(entry: Any) -> int:
    return int(np.int64(entry["node"]) << 33 | np.int64(entry["part"]) << 2 | entry["field"])


def settled(entries: Array) -> Array:
    """Compact a period's log of counts: for each node, stratum or peer, and field, keep the last
    total and the sum of the increments after it. At equal times, the order in the log decides.

    The sum has the time of its last increment, so a total that comes afterwards but is dated among
    those increments has them all added to it.
    """
    kept = _standing(entries)
    return np.asarray(kept.view(_BYTES)[np.argsort(~kept["replaces"], kind="stable")].view(ENTRY))


@kernel
def _standing(entries: Array) -> Array:
    winners = Dict.empty(numba.int64, numba.int64)
    for i, entry in enumerate(entries):
        if entry["replaces"] and entry["time"] >= entries[winners.get(_cell(entry), i) + 0]["time"]:
            winners[_cell(entry)] = i
    results, places, count = np.empty_like(entries), Dict.empty(numba.int64, numba.int64), 0
    for i, entry in enumerate(entries):
        winner = winners.get(_cell(entry), -1) + 0 if len(winners) else -1
        if entry["replaces"]:
            if winner == i:
                results[count], count = entry, count + 1
        elif winner < 0 or (entry["time"], i) > (entries[winner]["time"], winner):
            place = places.get(_cell(entry), count) + 0
            if place == count:
                results[count], places[_cell(entry)], count = entry, count, count + 1
            else:
                results[place]["amount"] += entry["amount"]
                results[place]["time"] = max(results[place]["time"], entry["time"])
    return results[:count]
