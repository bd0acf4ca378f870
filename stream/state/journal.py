"""The journal: the steps that the engine has taken since its checkpoint, in one entry a commit.

Entries are numbered without gaps. The checkpoint *covers* the entries whose steps it includes.
"""

from typing import Any
from zlib import crc32

from graphvigil.stream.state import encoding
from graphvigil.stream.state.store import Store, Transaction


def append(db: Transaction, steps: list[Any]) -> None:
    """Append the engine's operations from one commit to the journal, as one entry with a
    checksum."""
    data = encoding.encode(steps)
    db.execute("INSERT INTO journal VALUES (?, ?, ?)", (*db.numbers("journal"), crc32(data), data))


def entries(store: Store, after: int, most: int) -> list[tuple[int, Any]]:
    """Return up to `most` journal entries numbered above `after`, each as its number and its
    decoded data."""
    query = "SELECT * FROM journal WHERE number > ? ORDER BY number LIMIT ?"
    rows = store.rows(query, after, most)
    if any(crc32(data) != checksum for _, checksum, data in rows):
        raise store.damaged("a checksum is wrong")
    return [(number, encoding.decode(data)) for number, _, data in rows]


def last_number(store: Store) -> int:
    """Return the number of the last journal entry, even if that has been deleted, or 0."""
    return store.counter("journal")


def covered(store: Store) -> int:
    """Return the number of the last journal entry whose effects the checkpoint includes, or 0."""
    return store.counter("covered")


def cover(db: Transaction, last: int) -> None:
    """Record that the new checkpoint includes the effects of the journal entries up to `last`."""
    db.set_counter("covered", last)


def clear(db: Transaction, last: int) -> None:
    """Delete the journal entries up to `last`. The checkpoint must already include their
    effects."""
    db.execute("DELETE FROM journal WHERE number <= ?", (last,))
