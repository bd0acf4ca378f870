"""Stores the facts that sources remember between records, such as the events that each of
Debezium's rows has made."""

import time
from collections.abc import Iterator, Sequence
from operator import attrgetter

from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote
from graphvigil.stream.state.store import Store, Transaction

_READ_AT_A_TIME, _DROPPED_AT_A_TIME = 500, 10_000
_AS_ROW = attrgetter("key", "part", "data", "expires")


def open_memory(store: Store) -> Memory:
    """Return a `Memory` that reads the store's last commit."""

    def stored(keys: Sequence[bytes]) -> Iterator[tuple[bytes, str, bytes]]:
        for start in range(0, len(keys), _READ_AT_A_TIME):
            some = keys[start : start + _READ_AT_A_TIME]
            marks = ",".join("?" * len(some))
            yield from store.rows(
                f"SELECT key, part, data FROM memory WHERE key IN ({marks})", *some
            )

    return Memory(
        stored, lambda part: store.rows("SELECT key, data FROM memory WHERE part = ?", part)
    )


def add(db: Transaction, notes: list[MemoryNote]) -> None:
    """Store new values of the sources' memory, and delete some values that have expired."""
    latest = {(note.key, note.part): note for note in sorted(notes, key=attrgetter("number"))}
    rows = map(_AS_ROW, sorted(latest.values(), key=attrgetter("key")))
    db.executemany(
        """INSERT INTO memory VALUES (?, ?, ?, ?)
        ON CONFLICT (key, part) DO UPDATE SET data = excluded.data, expires = excluded.expires""",
        rows,
    )
    db.execute(
        """DELETE FROM memory WHERE (key, part) IN
        (SELECT key, part FROM memory WHERE expires < ? LIMIT ?)""",
        (time.time(), len(notes) + _DROPPED_AT_A_TIME),
    )
