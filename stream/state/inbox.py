"""Events that were posted to the API. They wait here until the commit that applies them."""

import sqlite3
import time

from graphvigil.stream.state.store import Store

LANE = "api"
MOST = 200_000


def add(store: Store, records: list[bytes]) -> range | None:
    """Their numbers, once they are on the disk. None if too many are waiting."""
    with store.transaction() as db:
        if waiting(store) >= MOST:
            return None
        now = time.time()
        db.executemany("INSERT INTO inbox VALUES (NULL, ?, ?)", [(now, raw) for raw in records])
        last = db.execute("SELECT max(number) FROM inbox").fetchone()[0]
    return range(last - len(records) + 1, last + 1)


def waiting(store: Store) -> int:
    query = "SELECT (SELECT max(number) FROM inbox) - (SELECT min(number) FROM inbox) + 1"
    return store.rows(query)[0][0] or 0


def holds(store: Store, number: int) -> bool:
    return bool(store.rows("SELECT 1 FROM inbox WHERE number = ?", number))


def page(store: Store, after: int, size: int) -> list[tuple[int, float, bytes]]:
    return store.rows("SELECT * FROM inbox WHERE number > ? ORDER BY number LIMIT ?", after, size)


def clear(db: sqlite3.Connection, last: int) -> None:
    db.execute("DELETE FROM inbox WHERE number <= ?", (last,))
