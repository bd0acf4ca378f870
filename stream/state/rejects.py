"""Records that were set aside, each with its bytes, its place and the reason."""

import base64
import sqlite3
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec

from graphvigil.stream.events.times import format_time
from graphvigil.stream.state.store import Store

_PAGE = 200


@dataclass(frozen=True)
class Rejected:
    source: str
    """The key of its lane."""
    place: dict[str, str | int]
    reason: str
    event: bytes
    parts: list[int] = field(default_factory=list)
    """Which of its events were refused, if it was mapped to several and others were applied."""
    number: int = 0
    at: float = 0.0

    def entry(self) -> dict[str, Any]:
        """As it is listed."""
        text = self.event.decode(errors="replace")
        entry = {"number": self.number, "at": format_time(self.at), **self.place}
        exact = (
            {} if text.encode() == self.event else {"base64": base64.b64encode(self.event).decode()}
        )
        return entry | {"reason": self.reason, "event": text} | exact


def add(db: sqlite3.Connection, rejected: list[Rejected], retried: list[int]) -> None:
    encode, now = msgspec.json.encode, time.time()
    rows = [(now, r.source, encode(r.place), r.reason, r.event, encode(r.parts)) for r in rejected]
    db.executemany("INSERT INTO rejected VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)", rows)
    db.executemany("DELETE FROM rejected WHERE number = ?", [(number,) for number in retried])


def last_number(store: Store) -> int:
    return store.rows("SELECT max(number) FROM rejected")[0][0] or 0


def mark_to_retry(store: Store, after: int) -> int:
    """Have the service feed in again those with a higher number. Returns how many there are."""
    with store.transaction() as db:
        return db.execute("UPDATE rejected SET retry = 1 WHERE number > ?", (after,)).rowcount


def reasons(store: Store, source: str, after: int) -> list[tuple[dict[str, Any], str]]:
    query = "SELECT place, reason FROM rejected WHERE number > ? AND source = ?"
    return [(msgspec.json.decode(place), why) for place, why in store.rows(query, after, source)]


def page(store: Store, after: int, *, to_retry: bool = False, size: int = _PAGE) -> list[Rejected]:
    query = f"""SELECT source, place, reason, event, parts, number, at FROM rejected
        WHERE number > ? {"AND retry" * to_retry} ORDER BY number LIMIT {size}"""
    decode = msgspec.json.decode
    return [
        Rejected(source, decode(place), reason, event, decode(parts), *rest)
        for source, place, reason, event, parts, *rest in store.rows(query, after)
    ]
