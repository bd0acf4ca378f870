"""Keeps a core durable. The commit is here, and nowhere else.

A commit appends the steps since the last one to a journal, so it costs in proportion to them. Once
taking the journal again would cost many times more than storing the whole core, a commit stores
that instead, and empties the journal.
"""

import math
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from zlib import crc32

import msgspec

from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import EventError
from graphvigil.stream.sources.base import Mark
from graphvigil.stream.state import checkpoint, inbox, journal, outbox, rejects, saving
from graphvigil.stream.state.journal import Entry, Step
from graphvigil.stream.state.store import Store

SERVICE = ""
"""Where the service's own incidents are filed; no detector can have this name."""
_LEAST_DEBT, _DEBT_TIMES = 0.5, 10
"""A checkpoint is due after this many seconds of work, and this many times what the last took."""
_encode = msgspec.msgpack.Encoder(enc_hook=float).encode
_T = TypeVar("_T")


@dataclass
class Pending:
    """All that the next commit stores."""

    steps: list[Step] = field(default_factory=list)
    stepped: list[str] = field(default_factory=list)
    """The ids of the alerts that those raised."""
    alerts: list[Alert] = field(default_factory=list)
    rejected: list[rejects.Rejected] = field(default_factory=list)
    retried: list[int] = field(default_factory=list)
    marks: dict[str, Mark] = field(default_factory=dict)


class Keeper:
    """`make` gives a new core for some settings. Call `open` first."""

    core: Engine

    def __init__(self, store: Store, make: Callable[[Settings], Engine]) -> None:
        self._store, self._make, self.pending = store, make, Pending()
        self.debt, self._cost = 0.0, 0.0
        """The seconds of work since the last checkpoint, and what that took."""
        self._idle: journal.Batch | None = None
        self.health = self._stored_incidents().get(
            (SERVICE, "health"), Incidents("graphvigil", "health")
        )

    def open(self, settings: Settings) -> bool:
        """Bring back the last commit, under new settings if need be. False if there was none."""
        saved = checkpoint.read(self._store)
        if saved is None:
            if self._store.rows("SELECT 1 FROM positions UNION SELECT 1 FROM journal"):
                raise self._store.damaged("its checkpoint is gone")
            self.core, self.debt = self._make(settings), math.inf
            return False
        same, started = saved.settings == saving.recorded(settings), time.perf_counter()
        self.core = self._make(settings if same else Settings.model_validate(saved.settings))
        self.pending.alerts += saving.restore(self.core, saved)
        self._cost, saved = (time.perf_counter() - started) / 4, None
        self._catch_up()
        if not same:
            saved, self.core = saving.save(self.core), self._make(settings)
            self.pending.alerts += saving.restore(self.core, saved)
            self.debt = math.inf
        return True

    def marks(self) -> dict[str, Mark]:
        rows = self._store.rows("SELECT lane, data FROM positions")
        return {lane: self._decoded(data, Mark) for lane, data in rows}

    def take(self, step: Step, reject: Callable[[int, EventError], None] = lambda *_: None) -> None:
        """A step that only lets time pass is kept back until another depends on it."""
        started, rounds, pending = time.perf_counter(), self.core.rounds, self.pending
        alerts = journal.take(self.core, step, reject)
        if self.core.rounds == rounds and not getattr(step, "events", None):
            self._idle = step if isinstance(step, journal.Batch) else self._idle
            return
        pending.steps += [self._idle, step] if self._idle else [step]
        pending.stepped += [alert.id for alert in alerts]
        pending.alerts += alerts
        self._idle, self.debt = None, self.debt + time.perf_counter() - started

    def commit(self, *, whole: bool = False) -> Pending:
        """Store all that is pending in one transaction, and return it."""
        pending, started = self.pending, time.perf_counter()
        whole = (whole and self.debt > 0) or self.debt > max(_LEAST_DEBT, _DEBT_TIMES * self._cost)
        if not whole and pending == Pending():
            return pending
        with self._store.transaction() as db:
            self._store_core(db, whole)  # 1. the graph, the counts and what the detectors know
            self._store_incidents(db, whole)  # 2. the incidents, as subscribers will know them
            outbox.add(db, pending.alerts, self.core)  # 3. the alerts, for the workers to send
            rejects.add(db, pending.rejected, pending.retried)  # 4. what was set aside
            self._store_marks(db)  # 5. where reading goes on
        if whole:
            self.debt, self._cost = 0.0, time.perf_counter() - started
        self.pending = Pending()
        return pending

    def _store_core(self, db: sqlite3.Connection, whole: bool) -> None:
        if whole:
            checkpoint.write(db, saving.save(self.core))
            db.execute("DELETE FROM journal")
        elif self.pending.steps:
            data = _encode(Entry(self.pending.steps, self.pending.stepped))
            db.execute("INSERT INTO journal VALUES (NULL, ?, ?)", (crc32(data), data))

    def _store_incidents(self, db: sqlite3.Connection, whole: bool) -> None:
        changed = {(alert.detector, alert.kind) for alert in self.pending.alerts}
        if whole:
            db.execute("DELETE FROM incidents")
        for key, incidents in [
            *saving.incidents_of(self.core).items(),
            ((SERVICE, "health"), self.health),
        ]:
            if whole or (incidents.detector, incidents.kind) in changed:
                db.execute("REPLACE INTO incidents VALUES (?, ?, ?)", (*key, _encode(incidents)))

    def _store_marks(self, db: sqlite3.Connection) -> None:
        marks = [(lane, _encode(mark)) for lane, mark in self.pending.marks.items()]
        db.executemany("REPLACE INTO positions VALUES (?, ?)", marks)
        if posted := self.pending.marks.get(inbox.LANE):
            inbox.clear(db, posted.position[0])

    def _catch_up(self) -> None:
        """Take the journal's steps again. Should they raise other alerts this time, as after an
        upgrade, the incidents are set to what subscribers were told."""
        started, number, faithful = time.perf_counter(), 0, True
        query = "SELECT * FROM journal WHERE number > ? ORDER BY number LIMIT 1"
        while rows := self._store.rows(query, number):
            number, checksum, data = rows[0]
            if crc32(data) != checksum:
                raise self._store.damaged("a checksum is wrong")
            entry = self._decoded(data, Entry)
            raised = [alert.id for step in entry.steps for alert in journal.take(self.core, step)]
            faithful &= raised == entry.alerts
        self.debt = (time.perf_counter() - started) * (number > 0)
        if not faithful:
            stored, self.debt = self._stored_incidents(), math.inf
            for key, incidents in saving.incidents_of(self.core).items():
                incidents.open, incidents.last_opened = stored[key].open, stored[key].last_opened
            for detector in self.core.subgraphs:
                detector.review()
        self.core.outcomes.clear()

    def _stored_incidents(self) -> dict[tuple[str, str], Incidents]:
        rows = self._store.rows("SELECT * FROM incidents")
        return {(name, kind): self._decoded(data, Incidents) for name, kind, data in rows}

    def _decoded(self, data: bytes, kind: type[_T]) -> _T:
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise self._store.damaged(error) from None
