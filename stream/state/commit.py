"""The commit, which stores all that the engine has done since the last one in one transaction.

A commit appends the engine's steps to a journal, so it costs in proportion to them. From
time to time a checkpoint of the whole engine takes the journal's place. It is written over several
commits, a little with each.
"""

import math
import time
from collections import defaultdict, deque
from concurrent.futures import Executor

from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.incidents import Incidents, IncidentsRecord
from graphvigil.stream.driver import Pending
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.engine.steps import Configure
from graphvigil.stream.records import converted
from graphvigil.stream.sources import posted
from graphvigil.stream.sources.partitions.positions import Committed
from graphvigil.stream.state import encoding, inbox, journal, memory, outbox, rejects
from graphvigil.stream.state.checkpoint import Checkpoints, Draft
from graphvigil.stream.state.shelves import StoredShelf
from graphvigil.stream.state.store import Store, Transaction
from graphvigil.stream.state.triage import incidents

_AT_A_TIME = 1 << 22
"""The bytes of a new checkpoint that one commit writes, while it deletes four times as many of an
old one. Every alert and posted event of that moment waits for the commit."""
_KEPT_FOR_STANDBYS = 30.0
"""In a shared state, the journal and the archive keep for so many seconds what a checkpoint has
made needless."""
_ARCHIVE_START = "archive start"
"""The counter that holds the first position of the archive that the checkpoint needs."""
_SERVICE = "service"
"""The kind under which the incidents that the service itself raises are stored."""


def stored_positions(store: Store) -> dict[str, Committed]:
    """Return how far each partition has been applied, by its key."""
    with store.decoding():
        rows = store.rows("SELECT * FROM positions")
        return {key: converted(encoding.decode(data), Committed) for key, data in rows}


def stored_health(store: Store) -> dict[str, IncidentsRecord]:
    """Return the open incidents that the service itself has raised, by their detector's name."""
    return {name: record for (name, _), record in incidents.stored_open(store, _SERVICE).items()}


class Committer:
    """Commits the engine's events, alerts and checkpoints to the database. After a recovery, pass
    as `shelf` the storage that the recovered engine's archive of events already uses."""

    def __init__(self, store: Store, shelf: StoredShelf | None = None) -> None:
        self._store, self._checkpoints = store, Checkpoints(store)
        self.shelf = shelf or StoredShelf(store)
        self._draft: Draft | None = None
        self._covers: int | None = None
        """Until the new checkpoint is adopted, the last entry of the journal that it covers."""
        self._archive_start = 0
        """Where the draft's archive starts."""
        self._needless = deque([(0.0, journal.covered(store), store.counter(_ARCHIVE_START))])
        """For each adopted checkpoint: when to delete the journal up to which entry, and the
        archive before which position."""

    @property
    def checkpointing(self) -> bool:
        """Whether a checkpoint is under way."""
        return self._draft is not None

    def new_engine(self, settings: Settings, cluster: Executor | None) -> Engine:
        """Make the engine of a state that has no commit yet, which computes on the Dask `cluster`
        if there is one. Delete any part of an archive that an interrupted first start has left."""
        with self._store.transaction() as db:
            self.shelf.delete(db, math.inf)
        return Engine(settings, cluster, shown=True, shelf=self.shelf)

    def store_archive(self) -> None:
        """Write the newly archived events to the database before the first checkpoint, so that
        loading a long history does not fill the memory."""
        with self._store.transaction() as db:
            self.shelf.write(db)
        self.shelf.committed()

    def begin_checkpoint(self, engine: Engine) -> None:
        """Capture the engine's present state as a checkpoint, which the next commits write to the
        database a part at a time. All that the engine has done so far must have been committed."""
        self._draft = self._checkpoints.draft(engine.record())
        self._covers, self._archive_start = journal.last_number(self._store), engine.archive.start

    def commit(
        self, engine: Engine, pending: Pending, health: dict[str, Incidents], *, whole: bool = False
    ) -> None:
        """Store the pending work in one transaction, with a piece of any checkpoint that is under
        way, or with the `whole` of it."""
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

    def _store_engine(self, db: Transaction, pending: Pending, whole: bool) -> None:
        self.shelf.write(db)
        if pending.steps:
            journal.append(db, pending.steps)
        draft, most = self._draft, math.inf if whole else _AT_A_TIME
        if draft and self._covers is not None and draft.write(db, most):
            draft.adopt(db)
            journal.cover(db, self._covers)
            db.set_counter(_ARCHIVE_START, self._archive_start)
            due = time.monotonic() + _KEPT_FOR_STANDBYS * self._store.shared
            self._needless.append((due, self._covers, self._archive_start))
            self._covers, self.shelf.dropped = None, 0
        while self._needless and self._needless[0][0] <= time.monotonic():
            _, entry, position = self._needless.popleft()
            journal.clear(db, entry)
            self.shelf.delete(db, position)
        if draft and self._covers is None and draft.sweep(db, 4 * most):
            self._draft = None

    def _store_incidents(
        self, db: Transaction, engine: Engine, pending: Pending, health: dict[str, Incidents]
    ) -> None:
        """Store the open incidents that have a new alert, or all after a change of settings."""
        alerted = defaultdict[tuple[str, str], list[str]](list)
        for alert in pending.alerts:
            alerted[alert.detector, alert.kind].append(alert.incident)
        if anew := any(isinstance(step, Configure) for step in pending.steps):
            db.execute("DELETE FROM incidents")
            db.execute("DELETE FROM last_opened")
        owners = [(each.kind, each) for each in engine.detectors.incidents]
        for kind, each in (*owners, *((_SERVICE, each) for each in health.values())):
            names = [i.name for i in each.open] if anew else alerted[each.detector, each.kind]
            if anew or names:
                incidents.store_open(db, kind, each, set(names))
        for detector in engine.detectors:
            if detector.courses:
                incidents.trace(db, detector.courses)
                detector.courses = {}

    def _store_positions(self, db: Transaction, pending: Pending) -> None:
        rows = [(key, encoding.encode(committed)) for key, committed in pending.positions.items()]
        db.executemany(
            """INSERT INTO positions VALUES (?, ?)
            ON CONFLICT (key) DO UPDATE SET data = excluded.data""",
            rows,
        )
        if pending.notes:
            memory.add(db, pending.notes)
        if applied := pending.positions.get(posted.KEY):
            inbox.clear(db, applied.position.offset)
