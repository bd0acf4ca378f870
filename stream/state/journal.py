"""The journal: the steps that the engine has taken since its checkpoint, in one entry a commit.

Entries are numbered without gaps. The checkpoint *covers* the entries whose steps it includes.
"""

from typing import Any
from zlib import crc32

from graphvigil.stream.state import encoding
from graphvigil.stream.state.store import Store, Transaction


def append(db: Transaction, steps: list[Any]) -> None:
    """Add the steps of one commit as the next entry."""
    data = encoding.encode(steps)
    db.execute("INSERT INTO journal VALUES (?, ?, ?)", (*db.numbers("journal"), crc32(data), data))


def entries(store: Store, after: int, most: int) -> list[tuple[int, Any]]:
    """Return the number and the plain data of at `most` so many entries `after` a number."""
    query = "SELECT * FROM journal WHERE number > ? ORDER BY number LIMIT ?"
    rows = store.rows(query, after, most)
    if any(crc32(data) != checksum for _, checksum, data in rows):
        raise store.damaged("a checksum is wrong")
    return [(number, encoding.decode(data)) for number, _, data in rows]


def last_number(store: Store) -> int:
    """Return the number of the last entry, even if that has been deleted, or 0."""
    return store.counter("journal")


def covered(store: Store) -> int:
    """Return the number of the last entry that the checkpoint covers, or 0."""
    return store.counter("covered")


def cover(db: Transaction, last: int) -> None:
    """Note that a new checkpoint covers the entries up to a number."""
    db.set_counter("covered", last)


def clear(db: Transaction, last: int) -> None:
    """Delete the entries up to a number, which the checkpoint must cover."""
    db.execute("DELETE FROM journal WHERE number <= ?", (last,))
