"""The commit, which is here and nowhere else, and the way back from it after a restart.

A commit appends the steps since the last one to a journal, so it costs in proportion to them. From
time to time a checkpoint of the whole engine takes the journal's place. It is written over several
commits, a little with each.
"""

import math
import sqlite3
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Job
from graphvigil.stream.detectors.incidents import Incidents, IncidentsRecord
from graphvigil.stream.driver import Pending
from graphvigil.stream.engine.engine import Engine, EngineRecord
from graphvigil.stream.engine.steps import Configure, Repeater, Step
from graphvigil.stream.records import Record, converted
from graphvigil.stream.sources import posted
from graphvigil.stream.sources.partitions.positions import Committed
from graphvigil.stream.state import encoding, inbox, journal, memory, outbox, rejects
from graphvigil.stream.state.checkpoint import Checkpoints, Draft
from graphvigil.stream.state.incidents import trace
from graphvigil.stream.state.shelves import StoredShelf
from graphvigil.stream.state.store import Store

_AT_A_TIME = 1 << 22
"""The bytes of a checkpoint that one commit writes. It deletes four times as many. Every alert and
posted event of that moment waits for them."""
SERVICE = ""
"""Where the service's own incidents are filed; no detector can have this name."""


class HealthRecord(Record):
    """The incidents that the service raises, by the name of the detector that each is about."""

    incidents: dict[str, IncidentsRecord]


@dataclass(frozen=True)
class Recovered:
    """An engine as it was at the last commit."""

    engine: Engine
    started: dict[str, Job]
    """The jobs that had not finished."""
    entries: int
    """How many of the journal it took."""
    faithful: bool
    """Whether that gave the alerts that had been told."""


class Committer:
    """Makes an engine durable."""

    def __init__(self, store: Store) -> None:
        self._store, self._checkpoints = store, Checkpoints(store)
        self.shelf = StoredShelf(store)
        self._draft: Draft | None = None
        self._covers: int | None = None
        """Until the draft is adopted, the last entry of the journal that it makes needless."""
        self._archive_start = 0
        """And where its archive starts."""

    @property
    def checkpointing(self) -> bool:
        """Whether a checkpoint is under way."""
        return self._draft is not None

    def positions(self) -> dict[str, Committed]:
        """How far each partition has been applied, by its key."""
        rows = self._store.rows("SELECT * FROM positions")
        return {key: self._decoded(data, Committed) for key, data in rows}

    def health(self) -> dict[str, IncidentsRecord]:
        """The incidents that the service itself has raised."""
        query = "SELECT data FROM incidents WHERE detector = ?"
        stored = [self._decoded(data, HealthRecord) for (data,) in self._store.rows(query, SERVICE)]
        return stored[0].incidents if stored else {}

    def new_engine(self, settings: Settings, cluster: Executor | None) -> Engine:
        """The engine of a state that has none. A first start that was cut short may have left
        part of an archive, which goes."""
        with self._store.transaction() as db:
            self.shelf.delete(db, math.inf)
        return Engine(settings, cluster, shown=True, shelf=self.shelf)

    def store_archive(self) -> None:
        """Before the first checkpoint: move what a long history has archived out of memory."""
        with self._store.transaction() as db:
            self.shelf.write(db)
        self.shelf.committed()

    def recover(self, cluster: Executor | None, progress: Progress = quietly) -> Recovered | None:
        """The engine of the last commit, under the settings that it had. None if there was none."""
        with self._store.decoding():
            if (plain := self._checkpoints.read()) is None:
                if self._store.rows("SELECT 1 FROM positions UNION SELECT 1 FROM journal"):
                    raise self._store.damaged("its checkpoint is gone")
                return None
            record, plain = converted(plain, EngineRecord), None
            settings = Settings.model_validate(record.settings)
            self.shelf = StoredShelf(self._store)
            engine = Engine(settings, cluster, shown=True, shelf=self.shelf, record=record)
        del record
        repeater, entries = Repeater(engine, progress), 0
        for steps in self._journal():
            entries += 1
            for step in steps:
                repeater.take(step)
        engine.admission.outcomes.clear()
        engine.archive.skip_to_stored()
        faithful = self._hold_to_what_was_told(engine)
        return Recovered(engine, repeater.started, entries, faithful)

    def begin_checkpoint(self, engine: Engine) -> None:
        """Have the next commits store the engine as it is. It must have no steps pending."""
        self._draft = self._checkpoints.draft(engine.record())
        self._covers, self._archive_start = journal.last_number(self._store), engine.archive.start

    def commit(
        self, engine: Engine, pending: Pending, health: dict[str, Incidents], *, whole: bool = False
    ) -> None:
        """Store all that is pending in one transaction; if `whole`, with all of any checkpoint."""
        engine.archive.save()
        with self._store.transaction() as db:
            self._store_engine(db, pending, whole)  # 1. the events, and the steps that they caused
            self._store_incidents(db, engine, pending, health)  # 2. as subscribers will know them
            outbox.add(db, pending.alerts, engine)  # 3. the alerts, for the workers to send
            rejects.add(db, pending.rejected, pending.retried)  # 4. what was set aside
            self._store_positions(db, pending)  # 5. where reading goes on, and what it knows
        self.shelf.committed()
        for note in pending.notes:
            note.memory.release(note)

    def _store_engine(self, db: sqlite3.Connection, pending: Pending, whole: bool) -> None:
        self.shelf.write(db)
        if pending.steps:
            journal.append(db, pending.steps)
        draft, most = self._draft, math.inf if whole else _AT_A_TIME
        if draft and self._covers is not None and draft.write(db, most):
            draft.adopt(db)
            journal.clear(db, self._covers)
            self.shelf.delete(db, self._archive_start)
            self._covers = None
        if draft and self._covers is None and draft.sweep(db, 4 * most):
            self._draft = None

    def _store_incidents(
        self, db: sqlite3.Connection, engine: Engine, pending: Pending, health: dict[str, Incidents]
    ) -> None:
        changed = {(alert.detector, alert.kind) for alert in pending.alerts}
        if anew := any(isinstance(step, Configure) for step in pending.steps):
            db.execute("DELETE FROM incidents")
        records: list[tuple[str, str, Record]] = [
            (incidents.detector, incidents.kind, incidents.record())
            for incidents in engine.detectors.incidents
            if anew or (incidents.detector, incidents.kind) in changed
        ]
        if anew or any(kind == "health" for _, kind in changed):
            own = HealthRecord({name: incidents.record() for name, incidents in health.items()})
            records.append((SERVICE, "health", own))
        rows = [(name, kind, encoding.encode(record)) for name, kind, record in records]
        db.executemany("REPLACE INTO incidents VALUES (?, ?, ?)", rows)
        for detector in engine.detectors:
            if detector.courses:
                trace(db, detector.courses)
                detector.courses = {}

    def _store_positions(self, db: sqlite3.Connection, pending: Pending) -> None:
        rows = [(key, encoding.encode(committed)) for key, committed in pending.positions.items()]
        db.executemany("REPLACE INTO positions VALUES (?, ?)", rows)
        if pending.notes:
            memory.add(db, pending.notes)
        if applied := pending.positions.get(posted.KEY):
            inbox.clear(db, applied.position.offset)

    def _journal(self) -> Iterable[list[Step]]:
        with self._store.decoding():
            for entry in journal.entries(self._store):
                yield converted(entry, list[Step])

    def _hold_to_what_was_told(self, engine: Engine) -> bool:
        """The journal may raise other alerts the second time, as after an upgrade. The incidents
        are then set to those that subscribers know. Returns whether they were the same."""
        rows = self._store.rows("SELECT * FROM incidents WHERE detector != ?", SERVICE)
        stored = {(name, kind): self._decoded(data, IncidentsRecord) for name, kind, data in rows}
        notices: Callable[[Any], object] = lambda held: [(i.name, i.notices) for i in held.open]  # noqa: E731
        faithful = True
        for detector in engine.detectors:
            for incidents in (detector.incidents, detector.health):
                none = IncidentsRecord([], incidents.last_opened)
                told = stored.get((incidents.detector, incidents.kind), none)
                if notices(told) != notices(incidents):
                    incidents.restore(told)
                    detector.review()
                    faithful = False
        return faithful

    def _decoded(self, data: bytes, kind: type[Any]) -> Any:
        with self._store.decoding():
            return converted(encoding.decode(data), kind)
