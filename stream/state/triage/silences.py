"""The stored silences, each of which keeps some incidents from being delivered for a time."""

import math
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from graphvigil.stream.alerts import SERVICE
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.state.store import Store, Transaction


class Silence(NamedTuple):
    """The incidents that a silence covers, its span on the wall clock, and who made it and why."""

    number: int
    detector: str | None
    node: str | None
    tag: str | None
    starts: float
    ends: float
    author: str
    reason: str
    ended_by: str | None = None
    """Who ended the silence before its time, if anybody did."""

    def state(self, now: float) -> Literal["pending", "active", "ended"]:
        """Return how the silence stands at a time."""
        return "ended" if self.ends <= now else "pending" if now < self.starts else "active"

    def covers(self, detector: str, tags: Collection[str], nodes: Collection[str]) -> bool:
        """Return whether this silence, which mutes alerts, applies to an incident: its detector,
        tag and node must each match, where given. A silence by tag never mutes the service's own
        health incidents, since they carry the tags of several detectors."""
        return (
            self.detector in (None, detector)
            and (self.tag is None or (self.tag in tags and detector != SERVICE))
            and (self.node is None or self.node in nodes)
        )


def add(store: Store, silence: Silence) -> Silence:
    """Store a silence under a new number, and return it with that."""
    with store.transaction(any_member=True) as db:
        silence = silence._replace(number=db.numbers("silences")[0])
        db.execute("INSERT INTO silences VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", silence)
    return silence


def end(store: Store, number: int, now: float, author: str) -> None:
    """End a silence now, unless it has ended."""
    with store.transaction(any_member=True) as db:
        db.execute(
            "UPDATE silences SET ends = ?1, ended_by = ?2 WHERE number = ?3 AND ends > ?1",
            (now, author, number),
        )


def numbered(store: Store, number: int) -> Silence:
    """Return the silence of that number."""
    if not (rows := store.rows("SELECT * FROM silences WHERE number = ?", number)):
        raise UnknownError(f"there is no silence {number}")
    return Silence(*rows[0])


def ending_after(store: Store, time: float = -math.inf) -> list[Silence]:
    """Return the silences that end after a time, the newest first."""
    query = "SELECT * FROM silences WHERE ends > ? ORDER BY number DESC"
    return [Silence(*row) for row in store.rows(query, time)]


def active(store: Store, now: float) -> list[Silence]:
    """Return the silences that are in force."""
    return [silence for silence in ending_after(store, now) if silence.starts <= now]


def until(
    silences: Iterable[Silence], detector: str, tags: Collection[str], nodes: Collection[str]
) -> float | None:
    """Return the last end of the silences that cover an incident, or None if none does."""
    return max((s.ends for s in silences if s.covers(detector, tags, nodes)), default=None)


def prune(db: Transaction, before: float) -> None:
    """Delete the silences that ended before a time."""
    db.execute("DELETE FROM silences WHERE ends < ?", (before,))
