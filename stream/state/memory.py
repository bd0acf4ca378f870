"""Stores the facts that sources remember between records, such as the events that each of
Debezium's rows has made.

A value is a row of the table `memory`. But new values whose keys differ only at their ends, as
those of a snapshot do, share one row, a *block*. It is split into rows when any of them changes.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote, MemoryRun
from graphvigil.stream.state.store import Store, Transaction

_BOUND_AT_A_TIME, _DROPPED_AT_A_TIME = 512, 10_000
_END = 20
"""The bytes in which the keys of a block may differ. For a row with a serial primary key, those are
its last two digits and its digest."""
_LONG = 40
"""A key of so many bytes, as for a UUID, has no such neighbours, and is in no block."""
_BLOCK = bytes(16)
"""The key of a block ends with this, after the part that its values' keys share."""
_FEWEST, _MOST = 4, 256
"""The number of values that a block may have."""
_Place = tuple[bytes, str]
"""A key and a part."""
_unpacked = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode


def open_memory(store: Store) -> Memory:
    """Open the key-value store in which the input decoders remember facts between records, reading
    its committed values from the database `store`."""

    def stored(keys: Sequence[bytes]) -> Iterator[tuple[bytes, str, bytes]]:
        wanted = set(keys)
        for key, part, data in _around(store, wanted | _blocks_for(wanted)):
            values = _values_in(key, data)
            yield from ((own, part, values[own]) for own in wanted.intersection(values))

    def stored_part(part: str) -> Iterator[tuple[bytes, bytes]]:
        for key, data in store.rows("SELECT key, data FROM memory WHERE part = ?", part):
            yield from _values_in(key, data).items()

    return Memory(stored, stored_part)


def add(db: Transaction, notes: Sequence[MemoryNote | MemoryRun]) -> None:
    """Write `notes`, the pending updates of the input decoders' key-value store, to the database,
    and delete some of its expired values."""
    singles = sorted((n for n in notes if isinstance(n, MemoryNote)), key=attrgetter("number"))
    runs = [note for note in notes if isinstance(note, MemoryRun)]
    rows = _in_blocks(db, runs, _blocks_for(note.key for note in singles))
    rows |= {(note.key, note.part): (note.data, note.expires) for note in singles}
    groups = defaultdict[tuple[str, float | None], list[tuple[bytes, bytes]]](list)
    for (key, part), (data, expires) in rows.items():
        groups[part, expires].append((key, data))
    for shared, group in groups.items():
        for values in _pieces(list(chain.from_iterable(sorted(group)))):
            db.execute(_upsert(len(values) // 2), (*shared, *values))
    db.execute(
        """DELETE FROM memory WHERE (key, part) IN
        (SELECT key, part FROM memory WHERE expires < ? LIMIT ?)""",
        (time.time(), len(singles) + _DROPPED_AT_A_TIME),
    )


def _in_blocks(
    db: Transaction, runs: list[MemoryRun], changing: set[bytes]
) -> dict[_Place, tuple[bytes, float | None]]:
    """Return the rows that store the values of `runs`, and those of the blocks whose keys are in
    `changing`. These blocks are deleted, as is any that would grow too large."""
    blocks = defaultdict[_Place, dict[bytes, bytes]](dict)
    for run in runs:
        by_start = defaultdict[bytes, dict[bytes, bytes]](dict)
        for start, key, data in zip(_starts(run.keys), run.keys, run.data, strict=True):
            by_start[start][key] = data
        for start, values in by_start.items():
            blocks[start and start + _BLOCK, run.part] |= values
    split = []
    for key, part, data in _select(db.execute, changing | {key for key, _ in blocks if key}):
        if key in changing or (key, part) in blocks:
            blocks[key, part] |= _unpacked(data)
            split += [(key, part)] * (key in changing or len(blocks[key, part]) > _MOST)
    db.executemany("DELETE FROM memory WHERE key = ? AND part = ?", split)
    rows: dict[_Place, tuple[bytes, float | None]] = {}
    for (key, part), values in blocks.items():
        if key and key not in changing and _FEWEST <= len(values) <= _MOST:
            rows[key, part] = msgspec.msgpack.encode(values), None
        else:
            rows |= {(own, part): (data, None) for own, data in values.items()}
    return rows


def _starts(keys: Iterable[bytes]) -> list[bytes]:
    """Return the start that each key would share with the others in its block, or nothing."""
    return [key[:-_END] if len(key) < _LONG else b"" for key in keys]


def _blocks_for(keys: Iterable[bytes]) -> set[bytes]:
    """Return the keys of the blocks that could hold the values under some keys."""
    return {start + _BLOCK for start in set(_starts(keys)) if start}


def _values_in(key: bytes, data: bytes) -> dict[bytes, bytes]:
    return _unpacked(data) if key.endswith(_BLOCK) else {key: data}


def _around(store: Store, keys: set[bytes]) -> Iterable[tuple[bytes, str, bytes]]:
    """Return the key, part and data of the rows under some keys, and maybe of others. If few rows
    lie between the keys, as for new serial keys, that is cheaper than to look for each."""
    if (most := len(keys) // 4) > _FEWEST:
        between = "FROM memory WHERE key BETWEEN ? AND ? LIMIT ?"
        bounds = min(keys), max(keys), most
        if store.rows(f"SELECT count(*) FROM (SELECT 1 {between}) AS few", *bounds)[0][0] < most:
            return store.rows(f"SELECT key, part, data {between}", *bounds)
    return _select(lambda statement, values: store.rows(statement, *values), keys)


def _select(
    query: Callable[[str, Sequence[object]], list[Any]], keys: Collection[bytes]
) -> Iterator[tuple[bytes, str, bytes]]:
    """Yield the key, part and data of the rows under some keys."""
    for some in _pieces(sorted(keys)):
        marks = ",".join("?" * len(some))
        yield from query(f"SELECT key, part, data FROM memory WHERE key IN ({marks})", some)


def _pieces(values: Sequence[bytes]) -> Iterator[list[bytearray]]:
    """Split values into lists for one statement each, whose lengths are powers of two, so that the
    database prepares few statements. SQLite takes a `bytearray` in half the time of `bytes`."""
    start = 0
    while left := len(values) - start:
        size = min(_BOUND_AT_A_TIME, 1 << left.bit_length() - 1)
        yield list(map(bytearray, values[start : start + size]))
        start += size


@cache
def _upsert(count: int) -> str:
    """Return the statement that takes a part, an expiry, and then `count` keys with their data."""
    rows = ", ".join(f"(?{2 * row + 3}, ?1, ?{2 * row + 4}, ?2)" for row in range(count))
    return f"""INSERT INTO memory VALUES {rows}
        ON CONFLICT (key, part) DO UPDATE SET data = excluded.data, expires = excluded.expires"""
