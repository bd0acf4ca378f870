"""Hash tables as arrays of records, for kernels that allocate nothing.

A table is any structured array whose first field is an int64 `key`, itself a hash. A slot with the
key 0 is free, and is all zeros. The last slot is no slot: its key counts the others that are taken.
Nothing is deleted, so owners rebuild their tables as they drop what has ended.
"""

from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.arrays import mix


def table_of(entries: Array, room: int = 0) -> Array:
    """Build a hash table, as an array of records, that holds `entries` and has `room` for so many
    more."""
    table = np.zeros((1 << int(2 * (len(entries) + room) + 15).bit_length()) + 1, entries.dtype)
    _fill(table, entries)
    return table


def entries_of(table: Array) -> Array:
    """Return the records that a hash table holds, without its free slots."""
    return np.asarray(table[:-1][table["key"][:-1] != 0])


def with_room(table: Array, room: int) -> Array:
    """Return the hash table `table` if it can take `room` more entries, and otherwise a larger
    copy."""
    enough = 3 * (table["key"][-1] + room) < 2 * len(table)
    return table if enough else table_of(entries_of(table), room)


@inlined
def has_room(table: Array, room: int) -> bool:
    """Whether a hash table can take `room` more entries without growing."""
    return bool(3 * (table[len(table) - 1].key + room) < 2 * len(table))


@inlined
def hashed(value: Any) -> Any:
    """Hash an integer to a 64-bit key for the matcher's hash tables. It is never 0, which marks a
    free position in them."""
    return np.int64(mix(value)) | 1


@inlined
def hashed_value(value: Any) -> Any:
    """A key for a float, the same for any two that are equal, and for all that are NaN."""
    return hashed(0 if np.isnan(value) else np.float64(value + 0.0).view(np.int64) + 1)


@inlined
def slot_of(table: Array, key: int) -> int:
    """Return the index of `key` in a hash table. If it is absent, return that of a free slot, which
    is all zeros."""
    mask = len(table) - 2
    at = (key >> 8) & mask
    while table[at].key != key and table[at].key != 0:
        at = (at + 1) & mask
    return at


@inlined
def claim(table: Array, key: int) -> int:
    """Return the index of `key` in a hash table, inserting the key if it is absent."""
    at = slot_of(table, key)
    if table[at].key == 0:
        table[at].key = key
        table[len(table) - 1].key += 1
    return at


@tight
def _fill(table: Array, entries: Array) -> None:
    for i in range(len(entries)):
        table[claim(table, entries[i].key)] = entries[i]
