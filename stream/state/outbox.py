"""The committed alerts, and how far each subscription has come through them."""

import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from graphvigil.scoring.attributes import LABEL
from graphvigil.stream.alerts import MAX_NODES, Alert
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.state import incidents
from graphvigil.stream.state.store import Store

STANDARD_OUTPUT, DEAD_LETTERS = "", "\n"
"""The names of two readers that are no subscriptions."""
_OF_A_READER = ("readers", "told", "parked")
_PAGE = 200


class About(msgspec.Struct):
    """What filters need and an alert does not say."""

    labels: set[float]
    """Of its nodes, as `text_code` gives them."""
    more_nodes: list[str]


@dataclass(frozen=True)
class Stored:
    number: int
    alert: Alert
    about: About


def add(db: sqlite3.Connection, alerts: list[Alert], core: Engine) -> None:
    labels, numbers = core.graph.columns.get(LABEL), core.graph.numbers
    for alert in alerts:
        nodes = alert.nodes
        if len(nodes) == MAX_NODES:
            opened = (i for detector in core.detectors for i in detector.incidents.open)
            nodes = next((sorted(i.nodes) for i in opened if i.name == alert.incident), nodes)
        codes = (
            [] if labels is None else labels[[numbers[n] for n in nodes if n in numbers]].tolist()
        )
        about = msgspec.json.encode(About({c for c in codes if c == c}, nodes[MAX_NODES:]))
        row = db.execute(
            "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?)",
            (time.time(), alert.incident, alert.json(), about),
        )
        incidents.note(db, row.lastrowid, alert, nodes)


def last_number(store: Store) -> int:
    return sum(n for (n,) in store.rows("SELECT seq FROM sqlite_sequence WHERE name = 'alerts'"))


def following(store: Store, after: int, limit: int) -> list[tuple[int, bytes]]:
    query = "SELECT number, data FROM alerts WHERE number > ? ORDER BY number LIMIT ?"
    return store.rows(query, after, limit)


def reset_reader(store: Store, name: str, *, wanted: bool) -> None:
    """Forget all about it. If it is `wanted`, it starts at the end."""
    with store.transaction() as db:
        for table in _OF_A_READER:
            db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))
        if wanted:
            db.execute("INSERT INTO readers VALUES (?, ?)", (name, last_number(store)))


def keep_readers(store: Store, names: Collection[str], dead_letters: bool) -> dict[str, int]:
    """A new one starts at the end. Returns how many alerts each that is gone had not looked at."""
    with store.transaction() as db:
        end = last_number(store)
        if not dead_letters:
            db.execute("DELETE FROM readers WHERE name = ?", (DEAD_LETTERS,))
        known = db.execute("SELECT * FROM readers WHERE name != ?", (DEAD_LETTERS,)).fetchall()
        gone = {name: end - position for name, position in known if name not in names}
        for table in _OF_A_READER:
            db.executemany(f"DELETE FROM {table} WHERE name = ?", [(name,) for name in gone])
        db.executemany("INSERT OR IGNORE INTO readers VALUES (?, ?)", [(n, end) for n in names])
    return gone


def prune(store: Store, before: float) -> None:
    """Never an alert that is undelivered, parked, or the last of an open incident, nor a rejected
    event that a dead-letter topic is still owed."""
    with store.transaction() as db:
        db.execute(
            """DELETE FROM alerts WHERE at < ?1
            AND number <= (SELECT min(position) FROM readers WHERE name != ?2)
            AND number NOT IN (SELECT alert FROM open_incidents UNION SELECT alert FROM parked)""",
            (before, DEAD_LETTERS),
        )
        db.execute("DELETE FROM register WHERE at < ? AND status = 'resolved'", (before,))
        db.execute(
            """DELETE FROM rejected WHERE at < ?1 AND NOT retry
            AND number <= coalesce((SELECT position FROM readers WHERE name = ?2), number)""",
            (before, DEAD_LETTERS),
        )


class Cursor:
    """One subscription's place, the open incidents that it was told of, and its parked alerts."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self.position = self._saved = 0
        self.told, self._changed = set[str](), set[str]()
        self.retired = False
        """Once it is, it stores nothing, since its name may go to another."""

    def load(self) -> None:
        store, name = self._store, self._name
        for (position,) in store.rows("SELECT position FROM readers WHERE name = ?", name):
            self.position = self._saved = position
        self.told = {row[0] for row in store.rows("SELECT incident FROM told WHERE name = ?", name)}

    def following(self) -> list[Stored]:
        return self._read(f"WHERE number > ? ORDER BY number LIMIT {_PAGE}", self.position)

    def open(self) -> list[Stored]:
        """The last alert of each open incident, as far as this reader has come."""
        query = "WHERE number IN (SELECT alert FROM open_incidents) AND number <= ? ORDER BY number"
        return self._read(query, self.position)

    def to_retry(self) -> list[Stored]:
        query = (
            "WHERE number IN (SELECT alert FROM parked WHERE name = ? AND retry) ORDER BY number"
        )
        return self._read(query, self._name)

    def superseding(self, stored: Stored) -> list[Stored]:
        """The last later alert of the same incident that this reader has passed, if any."""
        query = "WHERE incident = ? AND number > ? AND number <= ? ORDER BY number DESC LIMIT 1"
        return self._read(query, stored.alert.incident, stored.number, self.position)

    def counts(self) -> tuple[int, int]:
        """The alerts that it has yet to look at, and the parked ones."""
        query = """SELECT (SELECT coalesce(max(number), 0) FROM alerts), count(*)
            FROM parked WHERE name = ?"""
        last, parked = self._store.rows(query, self._name)[0]
        return max(0, last - self.position), parked

    def note(self, alert: Alert) -> None:
        (self.told.discard if alert.status == "resolved" else self.told.add)(alert.incident)
        self._changed.add(alert.incident)

    def park(self, number: int, reason: str | None) -> None:
        """With no reason, it is no longer parked."""
        with self._store.transaction() as db:
            if self.retired:
                return
            db.execute("DELETE FROM parked WHERE name = ? AND alert = ?", (self._name, number))
            if reason:
                db.execute("INSERT INTO parked VALUES (?, ?, ?, 0)", (self._name, number, reason))

    def save(self) -> None:
        if self._saved == self.position and not self._changed:
            return
        with self._store.transaction() as db:
            if self.retired:
                return
            db.execute(
                "UPDATE readers SET position = ? WHERE name = ?", (self.position, self._name)
            )
            for incident in self._changed:
                db.execute(
                    "DELETE FROM told WHERE name = ? AND incident = ?", (self._name, incident)
                )
            db.executemany(
                "INSERT INTO told VALUES (?, ?)",
                [(self._name, i) for i in self._changed & self.told],
            )
        self._saved, self._changed = self.position, set()

    def _read(self, clauses: str, *values: object) -> list[Stored]:
        rows = self._store.rows(f"SELECT number, data, about FROM alerts {clauses}", *values)
        try:
            return [
                Stored(
                    n, msgspec.json.decode(data, type=Alert), msgspec.json.decode(about, type=About)
                )
                for n, data, about in rows
            ]
        except msgspec.DecodeError as error:
            raise self._store.damaged(error) from None
