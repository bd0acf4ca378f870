"""Events that were posted to the API. They wait here until the commit that applies them.

Events are numbered in order, and a request's row has the number of its last one.
"""

import time

import msgspec

from graphvigil.stream.state.store import Store, Transaction

MOST = 200_000


def add(store: Store, events: list[bytes]) -> range | None:
    """Store the events of one HTTP request, and return their numbers. Return None, and store
    nothing, if too many events are waiting."""
    data = msgspec.msgpack.encode(events)
    with store.transaction(any_member=True) as db:
        if db.execute("SELECT coalesce(sum(events), 0) FROM inbox")[0][0] >= MOST:
            return None
        numbers = db.numbers("inbox", len(events))
        row = numbers[-1], time.time(), len(events), data
        db.execute("INSERT INTO inbox VALUES (?, ?, ?, ?)", row)
    return numbers


def holds(store: Store, number: int) -> bool:
    """Return whether some events that were posted to the API still wait in the database to be
    applied. `number` is the sequence number of that request's last event."""
    return bool(store.rows("SELECT 1 FROM inbox WHERE number = ?", number))


def requests(store: Store, after: int, most: int) -> list[tuple[int, float, list[bytes]]]:
    """Return the stored POST requests with events numbered above `after`. Each is the number of its
    last event, its time of arrival, and its events.

    Together they hold more than `most` such events, unless no more requests are stored.
    """
    query = """SELECT number, at, data FROM inbox WHERE number > ?1
        AND number - events < (SELECT min(number) FROM inbox WHERE number > ?1) + ?2"""
    rows = store.rows(f"{query} ORDER BY number", after, most)
    return [(last, at, msgspec.msgpack.decode(data, type=list[bytes])) for last, at, data in rows]


def clear(db: Transaction, last: int) -> None:
    """Delete the stored POST requests whose events have all been applied, up to the event numbered
    `last`."""
    db.execute("DELETE FROM inbox WHERE number <= ?", (last,))
