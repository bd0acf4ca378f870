"""Stores the rejected input records, each with its bytes, its location in its source and the
reason."""

import time
from typing import Any

import msgspec

from graphvigil.stream.sources.partitions.positions import Rejected
from graphvigil.stream.state.store import Store, Transaction

MOST_BYTES = 256_000_000
_OVERHEAD = 200
_SIZE = f"length(event) + length(reason) + coalesce(length(memo), 0) + {_OVERHEAD}"
_PAGE = 200


def add(db: Transaction, rejected: list[Rejected], retried: list[int]) -> None:
    """Store the records that were set aside, and delete those that were fed in again."""
    encode, now = msgspec.json.encode, time.time()
    rows = [
        (n, now, r.source, encode(r.place), r.reason, r.event, encode(r.parts), r.key, r.memo)
        for n, r in zip(db.numbers("rejected", len(rejected)), rejected, strict=True)
    ]
    db.executemany("INSERT INTO rejected VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, ?)", rows)
    db.executemany("DELETE FROM rejected WHERE number = ?", [(number,) for number in retried])


def last_number(store: Store) -> int:
    """Return the number of the last rejected record that is still stored, or 0."""
    return store.rows("SELECT max(number) FROM rejected")[0][0] or 0


def count_after(store: Store, number: int) -> int:
    """Count the rejected records whose numbers are higher than `number`."""
    return int(store.rows("SELECT count(*) FROM rejected WHERE number > ?", number)[0][0])


def reasons(store: Store, source: str, after: int) -> list[tuple[dict[str, Any], str]]:
    """Return where in the input each of a source's rejected records came from, and why it was
    rejected. Rejected records are numbered in order, and only those above `after` are returned."""
    query = "SELECT place, reason FROM rejected WHERE number > ? AND source = ?"
    return [(msgspec.json.decode(place), why) for place, why in store.rows(query, after, source)]


def page(store: Store, after: int, *, to_retry: bool = False, size: int = _PAGE) -> list[Rejected]:
    """Return the next rejected records `after` a number. It also reads a state of format 1, which
    lacks the last columns."""
    wanted = "number > ? AND retry = 1" if to_retry else "number > ?"
    query = f"SELECT * FROM rejected WHERE {wanted} ORDER BY number LIMIT ?"
    decode, rows = msgspec.json.decode, store.rows(query, after, size)
    return [
        Rejected(source, decode(place), reason, event, decode(parts), number, at, *rest)
        for number, at, source, place, reason, event, parts, _, *rest in rows
    ]


class Overflow:
    """Holds the rejected records to `MOST_BYTES` in all, by deleting the oldest."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._bytes = self._measured()
        """An upper bound on the bytes of the rejected records."""

    def note(self, rejected: list[Rejected]) -> None:
        """Add the bytes of newly stored rejected records to the running total, by which their
        storage is capped."""
        self._bytes += sum(
            len(r.event) + len(r.reason) + len(r.memo or b"") + _OVERHEAD for r in rejected
        )

    def trim(self) -> list[str]:
        """Delete the oldest rejected records if all take too much room. Return a message for the
        operator if any were deleted."""
        if self._bytes > MOST_BYTES:
            self._bytes = self._measured()
        if self._bytes <= MOST_BYTES:
            return []
        with self._store.transaction() as db:
            db.execute(
                f"""DELETE FROM rejected WHERE number IN (SELECT number FROM
                (SELECT number, sum({_SIZE}) OVER (ORDER BY number DESC) AS kept FROM rejected)
                AS newest WHERE kept > ?)""",
                (0.9 * MOST_BYTES,),
            )
        self._bytes = self._measured()
        return [
            f"The rejected records take over {MOST_BYTES / 1e6:g} MB, so the oldest are being "
            "deleted. Mend their cause, and send them again from their source."
        ]

    def _measured(self) -> float:
        return float(self._store.rows(f"SELECT sum({_SIZE}) FROM rejected")[0][0] or 0)
