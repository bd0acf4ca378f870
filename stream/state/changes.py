"""The audit log: who changed what through the API, and when. Entries are never deleted."""

import time
from typing import Any

from graphvigil.stream.events.times import format_time
from graphvigil.stream.state.store import Store

_FIELDS = ("number", "at", "author", "operation", "subject")


def add(store: Store, author: str, operation: str, subject: str) -> None:
    """Record that an author has used an operation on a subject, such as an incident."""
    with store.transaction(any_member=True) as db:
        row = *db.numbers("changes"), time.time(), author, operation, subject
        db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", row)


def page(store: Store, before: int, size: int, author: str | None) -> list[dict[str, Any]]:
    """Return the entries `before` a number, the newest first: all, or those of one author."""
    query = f"""SELECT {", ".join(_FIELDS)} FROM changes
        WHERE number < ? AND author = coalesce(?, author) ORDER BY number DESC LIMIT ?"""
    rows = store.rows(query, before, author, size)
    entries = (dict(zip(_FIELDS, row, strict=True)) for row in rows)
    return [entry | {"at": format_time(entry["at"])} for entry in entries]
