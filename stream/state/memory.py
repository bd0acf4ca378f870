"""Stores the facts that sources remember between records, such as the events that each of
Debezium's rows has made."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter

from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote
from graphvigil.stream.state.store import Store, Transaction

_BOUND_AT_A_TIME, _DROPPED_AT_A_TIME = 512, 10_000


def open_memory(store: Store) -> Memory:
    """Return a `Memory` that reads the store's last commit."""

    def stored(keys: Sequence[bytes]) -> Iterator[tuple[bytes, str, bytes]]:
        for some in _pieces(keys):
            marks = ",".join("?" * len(some))
            yield from store.rows(
                f"SELECT key, part, data FROM memory WHERE key IN ({marks})", *some
            )

    return Memory(
        stored, lambda part: store.rows("SELECT key, data FROM memory WHERE part = ?", part)
    )


def add(db: Transaction, notes: list[MemoryNote]) -> None:
    """Store new values of the sources' memory, and delete some values that have expired."""
    notes = sorted(notes, key=attrgetter("number"))
    latest = dict(zip(map(attrgetter("key", "part"), notes), notes, strict=True))
    groups = defaultdict[tuple[str, float | None], list[MemoryNote]](list)
    for note in sorted(latest.values(), key=attrgetter("key")):
        groups[note.part, note.expires].append(note)
    for shared, group in groups.items():
        for values in _pieces(list(chain.from_iterable(map(attrgetter("key", "data"), group)))):
            db.execute(_upsert(len(values) // 2), (*shared, *values))
    db.execute(
        """DELETE FROM memory WHERE (key, part) IN
        (SELECT key, part FROM memory WHERE expires < ? LIMIT ?)""",
        (time.time(), len(notes) + _DROPPED_AT_A_TIME),
    )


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
