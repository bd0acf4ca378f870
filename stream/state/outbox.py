"""The committed alerts, and how far each subscription has come through them."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import msgspec
from msgspec.json import decode

from graphvigil.scoring.attributes import LABEL
from graphvigil.stream.alerts import MAX_NODES, Alert, Status
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.state.store import Store, Transaction
from graphvigil.stream.state.triage import incidents, silences

STANDARD_OUTPUT, DEAD_LETTERS = "", "\n"
"""The names of the two readers of the outbox that belong to no subscription."""
_OF_A_READER = ("readers", "told", "parked", "held")
_TAKEN_OVER = {
    "told": "incident",
    "parked": "alert, reason, retry",
    "held": "alert, stage, episode, status",
}
_PAGE = 200
_TARGET = "\x1f"


class About(msgspec.Struct):
    """Extra data stored beside an alert for subscription filters: the labels of its incident's
    nodes, and the node ids that did not fit in the alert."""

    labels: set[float]
    """The labels of the incident's nodes, as `text_code` gives them."""
    more_nodes: list[str]


@dataclass(frozen=True)
class Stored:
    """An alert as it is stored for delivery, with its sequence number and the time of its
    commit."""

    number: int
    alert: Alert
    about: About
    at: float = 0.0
    """When the alert was committed, by the wall clock."""


class Held(NamedTuple):
    """An alert that delivery has read past but still keeps: it is silenced, queued, or sent in a
    group that is still open."""

    stored: Stored
    stage: Literal["silenced", "waiting", "sent"]
    """A `sent` alert is held until its whole group has resolved."""
    episode: str | None = None
    """The group that the alert is in, if the reader groups."""


def add(db: Transaction, alerts: list[Alert], engine: Engine) -> None:
    """Store new alerts, each with the facts that filters need, and update their incidents."""
    labels, numbers = engine.graph.columns.get(LABEL) if alerts else None, engine.graph.numbers
    notices, rows, now = list[incidents.NumberedAlert](), [], time.time()
    for number, alert in zip(db.numbers("alerts", len(alerts)), alerts, strict=True):
        nodes = alert.nodes
        if len(nodes) == MAX_NODES:
            opened = (detector.incidents.named(alert.incident) for detector in engine.detectors)
            nodes = next((sorted(incident.nodes) for incident in opened if incident), nodes)
        codes = (
            [] if labels is None else labels[[numbers[n] for n in nodes if n in numbers]].tolist()
        )
        about = msgspec.json.encode(About({c for c in codes if c == c}, nodes[MAX_NODES:]))
        rows.append((number, now, alert.incident, alert.json(), about))
        notices.append(incidents.NumberedAlert(number, alert, nodes))
    db.executemany("INSERT INTO alerts VALUES (?, ?, ?, ?, ?)", rows)
    incidents.note(db, notices)
    for detector in engine.detectors:
        if detector.refreshed:
            incidents.refresh(db, detector.refreshed.values())
            detector.refreshed.clear()


def with_status(stored: Stored, status: Status) -> Stored:
    """Return a copy of a stored alert with its status changed, such as from `updated` to
    `firing`."""
    return replace(stored, alert=msgspec.structs.replace(stored.alert, status=status))


def last_number(store: Store) -> int:
    """Return the number of the last alert, even if that has been pruned, or 0."""
    return store.counter("alerts")


def following(store: Store, after: int, limit: int) -> list[tuple[int, bytes]]:
    """Return the number and the JSON of up to `limit` alerts `after` a number."""
    query = "SELECT number, data FROM alerts WHERE number > ? ORDER BY number LIMIT ?"
    return store.rows(query, after, limit)


def reset_reader(db: Transaction, name: str, position: int | None) -> None:
    """Delete the stored delivery progress of the alert consumer `name`. Given a `position`, it
    starts anew after that alert number."""
    for table in _OF_A_READER:
        db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))
    if position is not None:
        db.execute("INSERT INTO readers VALUES (?, ?)", (name, position))


def reader_of(subscription: str, target: str) -> str:
    """Return the name under which one target of a subscription stores its position among the
    alerts."""
    return f"{subscription}{_TARGET}{target}" if target else subscription


def keep_readers(store: Store, names: Collection[str]) -> dict[str, int]:
    """Keep the delivery positions of the named alert consumers, and delete all others. Return the
    subscriptions that are gone, each with its number of unread alerts.

    A new consumer starts after the last alert, unless its subscription has lost a target. Then it
    counts as that target under a corrected address, and inherits its undelivered alerts. The
    dead-letter consumer starts at 0.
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
            for table, columns in _TAKEN_OVER.items():
                copy = f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE name = ?"
                db.execute(copy, (name, former))
        for name in gone:
            reset_reader(db, name, None)
    kept = {DEAD_LETTERS, *map(_subscription_of, names)}
    return {name: end - gone[reader] for name, reader in hindmost.items() if name not in kept}


def last_parked(store: Store) -> int:
    """Return the highest number of an alert that a receiver has refused and that is kept for a
    retry, or 0."""
    return store.rows("SELECT max(alert) FROM parked")[0][0] or 0


def parked(store: Store) -> list[tuple[str, str, bytes]]:
    """Return the subscription, the reason and the JSON of each alert that a receiver has refused,
    the oldest first."""
    query = "SELECT name, reason, data FROM parked JOIN alerts ON alert = number ORDER BY number"
    return [(_subscription_of(name), reason, data) for name, reason, data in store.rows(query)]


def _subscription_of(reader: str) -> str:
    return reader.partition(_TARGET)[0]


def prune(store: Store, before: float) -> None:
    """Delete the alerts, incidents, silences and rejected records from `before` a time. Keep an
    alert that is undelivered, parked, held, the last of an open incident or of one with a verdict,
    and a rejected record that has yet to reach the dead-letter topic."""
    with store.transaction() as db:
        db.execute(
            """DELETE FROM alerts WHERE at < ?1
            AND number <= (SELECT min(position) FROM readers WHERE name != ?2)
            AND number NOT IN (SELECT alert FROM open_incidents UNION SELECT alert FROM parked
                UNION SELECT alert FROM held)
            AND incident NOT IN (SELECT incident FROM register WHERE verdict IS NOT NULL)""",
            (before, DEAD_LETTERS),
        )
        incidents.prune(db, before)
        silences.prune(db, before)
        db.execute(
            """DELETE FROM rejected WHERE at < ?1 AND retry = 0
            AND number <= coalesce((SELECT position FROM readers WHERE name = ?2), number)""",
            (before, DEAD_LETTERS),
        )


class Cursor:
    """One alert consumer's stored progress: its position among the alerts, the open incidents that
    it was told of, and its refused, silenced and queued alerts."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self.name = store, name
        self.position = self._saved = 0
        self.told, self._changed = set[str](), set[str]()
        self._holds: dict[int, Held | None] = {}
        """The unsaved changes to the held alerts, by number."""
        self.retired = False
        """Whether the reader has been stopped for good. It then stores nothing, since its name may
        go to another."""

    def load(self) -> None:
        """Load a subscription's saved delivery progress: its position in the log of alerts, and the
        open incidents that its destination has been told of."""
        self.load_position()
        query = "SELECT incident FROM told WHERE name = ?"
        self.told = {incident for (incident,) in self._store.rows(query, self.name)}

    def load_position(self) -> None:
        """Load from the database how far this consumer had come through the numbered alerts,
        without the rest of its saved progress."""
        for (saved,) in self._store.rows("SELECT position FROM readers WHERE name = ?", self.name):
            self.position = self._saved = saved

    def following(self) -> list[Stored]:
        """Return the next page of alerts after the reader's position."""
        return self._read(f"WHERE number > ? ORDER BY number LIMIT {_PAGE}", self.position)

    def open(self) -> list[Stored]:
        """Return the latest alert of each open incident, leaving out any that lie past this
        consumer's position."""
        query = "WHERE number IN (SELECT alert FROM open_incidents) AND number <= ? ORDER BY number"
        return self._read(query, self.position)

    def to_retry(self) -> list[Stored]:
        """Return the stored alerts that this subscription's destination refused, and that the user
        has asked to send again."""
        wanted = "SELECT alert FROM parked WHERE name = ? AND retry = 1"
        return self._read(f"WHERE number IN ({wanted}) ORDER BY number", self.name)

    def superseding(self, stored: Stored) -> list[Stored]:
        """Return the newest later alert of the same incident up to this consumer's position, as a
        list of one or none."""
        query = "WHERE incident = ? AND number > ? AND number <= ? ORDER BY number DESC LIMIT 1"
        return self._read(query, stored.alert.incident, stored.number, self.position)

    def parked(self) -> int:
        """Count the alerts that this consumer's receiver has refused, and that are kept for a
        retry."""
        return int(self._store.rows("SELECT count(*) FROM parked WHERE name = ?", self.name)[0][0])

    def held(self) -> list[Held]:
        """Return this consumer's silenced, queued and already sent grouped alerts, as last saved,
        in order."""
        query = "SELECT alert, stage, episode, status FROM held WHERE name = ? ORDER BY alert"
        own = "WHERE number IN (SELECT alert FROM held WHERE name = ?)"
        alerts = {stored.number: stored for stored in self._read(own, self.name)}
        return [
            Held(with_status(alerts[number], status), stage, episode)
            for number, stage, episode, status in self._store.rows(query, self.name)
        ]

    def queued(self) -> int:
        """Count the alerts in this consumer's saved queue that are still waiting to be sent."""
        query = "SELECT count(*) FROM held WHERE name = ? AND stage = 'waiting'"
        return int(self._store.rows(query, self.name)[0][0])

    def hold(self, held: Held) -> None:
        """Record an alert's stage of delivery to this consumer: silenced, queued, or sent in a
        grouped message. The next `save` stores that, so that it survives a restart."""
        self._holds[held.stored.number] = held

    def release(self, number: int) -> None:
        """Stop keeping the alert with this `number` among a subscription's silenced, queued or
        grouped alerts. The database changes at the next `save`."""
        self._holds[number] = None

    def note(self, incident: str, *, told: bool) -> None:
        """Add an incident to the set that this subscription's destination believes to be open, or
        remove it if `told` is false."""
        (self.told.add if told else self.told.discard)(incident)
        self._changed.add(incident)

    def park(self, numbers: list[int], reason: str | None) -> None:
        """Store some alerts as refused by the receiver, with the `reason`, for a later retry. With
        no reason, clear that mark."""
        with self._store.transaction() as db:
            if self.retired:
                return
            keys = [(self.name, number) for number in set(numbers)]
            db.executemany("DELETE FROM parked WHERE name = ? AND alert = ?", keys)
            rows = [(*key, reason) for key in keys if reason]
            db.executemany("INSERT INTO parked VALUES (?, ?, ?, 0)", rows)

    def save(self) -> None:
        """Store the reader's position, the incidents that it was told of and the alerts that it
        holds, if they have changed."""
        if self._saved == self.position and not self._changed and not self._holds:
            return
        with self._store.transaction() as db:
            if self.retired:
                return
            db.execute("UPDATE readers SET position = ? WHERE name = ?", (self.position, self.name))
            db.executemany(
                "DELETE FROM told WHERE name = ? AND incident = ?",
                [(self.name, i) for i in self._changed],
            )
            db.executemany(
                "INSERT INTO told VALUES (?, ?)",
                [(self.name, i) for i in self._changed & self.told],
            )
            keys = [(self.name, number) for number in self._holds]
            db.executemany("DELETE FROM held WHERE name = ? AND alert = ?", keys)
            db.executemany(
                "INSERT INTO held VALUES (?, ?, ?, ?, ?)",
                [
                    (self.name, stored.number, stage, episode, stored.alert.status)
                    for stored, stage, episode in filter(None, self._holds.values())
                ],
            )
        self._saved, self._changed, self._holds = self.position, set(), {}

    def _read(self, clauses: str, *values: object) -> list[Stored]:
        rows = self._store.rows(f"SELECT number, data, about, at FROM alerts {clauses}", *values)
        try:
            return [
                Stored(n, decode(data, type=Alert), decode(about, type=About), at)
                for n, data, about, at in rows
            ]
        except msgspec.DecodeError as error:
            raise self._store.damaged(error) from None
