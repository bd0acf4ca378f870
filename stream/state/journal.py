"""The journal: the steps that the engine has taken since its checkpoint, an entry a commit."""

import sqlite3
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from graphvigil.stream.state import encoding
from graphvigil.stream.state.store import Store


def append(db: sqlite3.Connection, steps: list[Any]) -> None:
    """Add one commit's steps."""
    data = encoding.encode(steps)
    db.execute("INSERT INTO journal VALUES (NULL, ?, ?)", (crc32(data), data))


def entries(store: Store) -> Iterator[Any]:
    """Each entry as plain data, the oldest first."""
    number, query = 0, "SELECT * FROM journal WHERE number > ? ORDER BY number LIMIT 1"
    while rows := store.rows(query, number):
        number, checksum, data = rows[0]
        if crc32(data) != checksum:
            raise store.damaged("a checksum is wrong")
        yield encoding.decode(data)


def last_number(store: Store) -> int:
    """That of the last entry, or 0."""
    return store.rows("SELECT max(number) FROM journal")[0][0] or 0


def clear(db: sqlite3.Connection, last: int) -> None:
    """Delete the entries that a checkpoint has made needless."""
    db.execute("DELETE FROM journal WHERE number <= ?", (last,))
