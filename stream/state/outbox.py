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
_TARGET = "\x1f"


class About(msgspec.Struct):
    """What filters need and an alert does not say."""

    labels: set[float]
    """Of its nodes, as `text_code` gives them."""
    more_nodes: list[str]


@dataclass(frozen=True)
class Stored:
    """An alert as the outbox holds it."""

    number: int
    alert: Alert
    about: About


def add(db: sqlite3.Connection, alerts: list[Alert], engine: Engine) -> None:
    """Store some alerts, each with what filters need, and note them in their incidents."""
    labels, numbers = engine.graph.columns.get(LABEL) if alerts else None, engine.graph.numbers
    for alert in alerts:
        nodes = alert.nodes
        if len(nodes) == MAX_NODES:
            opened = (i for detector in engine.detectors for i in detector.incidents.open)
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
    """That of the last alert, even if it has been pruned, or 0."""
    return sum(n for (n,) in store.rows("SELECT seq FROM sqlite_sequence WHERE name = 'alerts'"))


def following(store: Store, after: int, limit: int) -> list[tuple[int, bytes]]:
    """The numbers and the JSON of the next alerts."""
    query = "SELECT number, data FROM alerts WHERE number > ? ORDER BY number LIMIT ?"
    return store.rows(query, after, limit)


def reset_reader(store: Store, name: str, *, wanted: bool) -> None:
    """Forget all about it. If it is `wanted`, it starts at the end."""
    with store.transaction() as db:
        for table in _OF_A_READER:
            db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))
        if wanted:
            db.execute("INSERT INTO readers VALUES (?, ?)", (name, last_number(store)))


def reader_of(subscription: str, target: str) -> str:
    """The name under which one target of a subscription keeps its place."""
    return f"{subscription}{_TARGET}{target}" if target else subscription


def keep_readers(store: Store, names: Collection[str]) -> dict[str, int]:
    """Keep the places of these readers only. Returns the subscriptions that are gone, each with
    how many alerts it had not looked at.

    A new reader starts at the end, unless its subscription has lost a target. Then it is that
    target under a mended address, and takes over what was waiting. Dead letters start at 0.
    """
    with store.transaction() as db:
        end = last_number(store)
        known = dict(db.execute("SELECT name, position FROM readers ORDER BY position DESC"))
        gone = {name: position for name, position in known.items() if name not in names}
        hindmost = {_subscription_of(name): name for name in gone}
        for name in set(names) - known.keys():
            former = hindmost.get(_subscription_of(name))
            position = gone[former] if former else 0 if name == DEAD_LETTERS else end
            db.execute("INSERT INTO readers VALUES (?, ?)", (name, position))
            for table, columns in (("told", "incident"), ("parked", "alert, reason, retry")):
                copy = f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE name = ?"
                db.execute(copy, (name, former))
        for table in _OF_A_READER:
            db.executemany(f"DELETE FROM {table} WHERE name = ?", [(name,) for name in gone])
    kept = {DEAD_LETTERS, *map(_subscription_of, names)}
    return {name: end - gone[reader] for name, reader in hindmost.items() if name not in kept}


def parked(store: Store) -> list[tuple[str, str, bytes]]:
    """The subscription, the reason and the JSON of each parked alert, the oldest first."""
    query = "SELECT name, reason, data FROM parked JOIN alerts ON alert = number ORDER BY number"
    return [(_subscription_of(name), reason, data) for name, reason, data in store.rows(query)]


def _subscription_of(reader: str) -> str:
    return reader.partition(_TARGET)[0]


def prune(store: Store, before: float) -> None:
    """Never an alert that is undelivered, parked, the last of an open incident or of one with a
    verdict, nor a rejected event that a dead-letter topic is still owed."""
    with store.transaction() as db:
        db.execute(
            """DELETE FROM alerts WHERE at < ?1
            AND number <= (SELECT min(position) FROM readers WHERE name != ?2)
            AND number NOT IN (SELECT alert FROM open_incidents UNION SELECT alert FROM parked)
            AND incident NOT IN (SELECT incident FROM register WHERE verdict IS NOT NULL)""",
            (before, DEAD_LETTERS),
        )
        incidents.prune(db, before)
        db.execute(
            """DELETE FROM rejected WHERE at < ?1 AND NOT retry
            AND number <= coalesce((SELECT position FROM readers WHERE name = ?2), number)""",
            (before, DEAD_LETTERS),
        )


class Cursor:
    """One reader's place, the open incidents that it was told of, and its parked alerts."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self.name = store, name
        self.position = self._saved = 0
        self.told, self._changed = set[str](), set[str]()
        self.retired = False
        """Once it is, it stores nothing, since its name may go to another."""

    def load(self) -> None:
        """Read what was last saved."""
        store, name = self._store, self.name
        for (position,) in store.rows("SELECT position FROM readers WHERE name = ?", name):
            self.position = self._saved = position
        self.told = {row[0] for row in store.rows("SELECT incident FROM told WHERE name = ?", name)}

    def following(self) -> list[Stored]:
        """The next page of alerts."""
        return self._read(f"WHERE number > ? ORDER BY number LIMIT {_PAGE}", self.position)

    def open(self) -> list[Stored]:
        """The last alert of each open incident, as far as this reader has come."""
        query = "WHERE number IN (SELECT alert FROM open_incidents) AND number <= ? ORDER BY number"
        return self._read(query, self.position)

    def to_retry(self) -> list[Stored]:
        """Its parked alerts that are to be sent again."""
        query = (
            "WHERE number IN (SELECT alert FROM parked WHERE name = ? AND retry) ORDER BY number"
        )
        return self._read(query, self.name)

    def superseding(self, stored: Stored) -> list[Stored]:
        """The last later alert of the same incident that this reader has passed, if any."""
        query = "WHERE incident = ? AND number > ? AND number <= ? ORDER BY number DESC LIMIT 1"
        return self._read(query, stored.alert.incident, stored.number, self.position)

    def parked(self) -> int:
        """How many of its alerts are parked."""
        return int(self._store.rows("SELECT count(*) FROM parked WHERE name = ?", self.name)[0][0])

    def note(self, alert: Alert) -> None:
        """Remember that it was told of an incident, or of its end."""
        (self.told.discard if alert.status == "resolved" else self.told.add)(alert.incident)
        self._changed.add(alert.incident)

    def park(self, number: int, reason: str | None) -> None:
        """Park an alert, or with no reason take it out again."""
        with self._store.transaction() as db:
            if self.retired:
                return
            db.execute("DELETE FROM parked WHERE name = ? AND alert = ?", (self.name, number))
            if reason:
                db.execute("INSERT INTO parked VALUES (?, ?, ?, 0)", (self.name, number, reason))

    def save(self) -> None:
        """Store its place and what it was told, if they have changed."""
        if self._saved == self.position and not self._changed:
            return
        with self._store.transaction() as db:
            if self.retired:
                return
            db.execute("UPDATE readers SET position = ? WHERE name = ?", (self.position, self.name))
            for incident in self._changed:
                db.execute(
                    "DELETE FROM told WHERE name = ? AND incident = ?", (self.name, incident)
                )
            db.executemany(
                "INSERT INTO told VALUES (?, ?)",
                [(self.name, i) for i in self._changed & self.told],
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
