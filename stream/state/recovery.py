"""Rebuilds the engine of the last commit, from the checkpoint and the journal after it.

A restart does so once. A standby goes on repeating the journal as the leader adds to it.
"""

import threading
import time
from collections import deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Finish, Job
from graphvigil.stream.detectors.incidents import IncidentsRecord
from graphvigil.stream.detectors.resident import RemoteJob
from graphvigil.stream.engine.engine import Engine, EngineRecord
from graphvigil.stream.engine.steps import Repeater, Step
from graphvigil.stream.records import converted
from graphvigil.stream.state import journal
from graphvigil.stream.state.checkpoint import Checkpoints
from graphvigil.stream.state.shelves import PinnedShelf, StoredShelf
from graphvigil.stream.state.store import Store
from graphvigil.stream.state.triage import incidents

_ENTRIES_AT_A_TIME = 8
_MOST_BEHIND = 3.0
"""A recovery that has been behind the journal for so many seconds, and for twice as long as the
checkpoint took to load, skips to a newer checkpoint if there is one."""


@dataclass(frozen=True)
class Recovered:
    """The result of recovery: the engine as of the last commit, rebuilt from the checkpoint and the
    journal, with its unfinished jobs and how long that took."""

    engine: Engine
    shelf: StoredShelf
    started: dict[str, Job]
    """By detector, the jobs that had not finished."""
    loading: float
    """The seconds that it took to load a checkpoint."""
    repeating: float
    """The seconds that it took to repeat the journal after the latest checkpoint."""
    faithful: bool
    """Whether repeating the journal gave the incidents that subscribers had been told of."""


class _AbandonedError(Exception):
    """Ends a job whose engine has been given up."""


class Recovery:
    """Rebuilds the engine from a state's checkpoint, and replays the journal as it grows, under the
    settings stored with them.

    If it is `eager`, a detector's job starts on its own thread when the journal says that it
    started, and so runs alongside the leader's. Otherwise it runs when the journal says that it
    ended.
    """

    def __init__(
        self,
        store: Store,
        cluster: Executor | None,
        progress: Progress = quietly,
        *,
        eager: bool = False,
    ) -> None:
        self._store, self._cluster, self._progress, self._eager = store, cluster, progress, eager
        self.engine: Engine | None = None
        """None until `advance` has loaded a checkpoint."""
        self.position = 0
        """The number of the last entry of the journal that the engine has taken."""
        self.caught_up_at = time.monotonic()
        """When the engine was last known to have taken every entry, or was loaded."""
        self._loading, self._spent = 0.0, deque[tuple[int, float]]()
        """The seconds for the checkpoint, and those for the entries up to each of some numbers."""

    def advance(self) -> bool:
        """Load the checkpoint, or repeat a few more entries of the journal. Return whether that
        has brought the engine to the last commit, or there is no commit yet."""
        store, asked_at = self._store, time.monotonic()
        if not self.engine:
            return not self._load()
        if (last := journal.last_number(store)) != self.position:
            self._repeat(self.engine)
        if caught_up := bool(self.engine) and self.position >= last:
            self.caught_up_at = asked_at
        return caught_up

    def finish(self) -> Recovered | None:
        """Advance to the last commit, and hand over the engine. No other service may be leading."""
        while not self.advance():
            pass
        if not (engine := self.engine):
            return None
        engine.archive.skip_to_stored()
        faithful = _hold_to_what_was_told(self._store, engine)
        seconds = self._loading, sum(spent for _, spent in self._spent)
        return Recovered(engine, self._shelf, self._repeater.started, *seconds, faithful)

    def _load(self) -> bool:
        """Make the engine from the checkpoint. Return whether the state has one."""
        store, started = self._store, time.monotonic()
        with store.decoding():
            with store.snapshot():
                store.refuse_if_newer(store.format)
                if (plain := Checkpoints(store).read()) is None:
                    if store.rows("SELECT 1 FROM positions UNION SELECT 1 FROM journal"):
                        raise store.damaged("its checkpoint is gone")
                    return False
                self.position, self._shelf = journal.covered(store), PinnedShelf(store)
            record, plain = converted(plain, EngineRecord), None
            settings = Settings.model_validate(record.settings)
            engine = Engine(settings, self._cluster, shown=True, shelf=self._shelf, record=record)
        self._repeater = Repeater(engine, self._progress, self._begun)
        self.engine, self.caught_up_at = engine, time.monotonic()
        self._loading, self._spent = self.caught_up_at - started, deque()
        return True

    def _repeat(self, engine: Engine) -> None:
        """Replay the next few journal entries on the engine. If a newer checkpoint has overtaken
        it, discard the engine so that the checkpoint is loaded instead."""
        store, started, first = self._store, time.monotonic(), self.position + 1
        with store.snapshot(), store.decoding():
            store.refuse_if_newer(store.format)
            covered, last = journal.covered(store), journal.last_number(store)
            entries = journal.entries(store, self.position, _ENTRIES_AT_A_TIME)
            steps = [step for _, entry in entries for step in converted(entry, list[Step])]
            shelf = PinnedShelf(store, self._shelf, engine.archive.start)
        whole = entries and entries[-1][0] == self.position + len(entries)
        slow = started - self.caught_up_at > max(_MOST_BEHIND, 2 * self._loading)
        if not whole and covered < first <= last:
            raise store.damaged("a part of its journal is gone")
        if not whole or (slow and first <= covered and len(entries) == _ENTRIES_AT_A_TIME):
            return self._give_up()
        if engine.archive.follow(shelf):
            self._shelf = shelf
        try:
            for step in steps:
                self._repeater.take(step)
        except BaseException as error:
            self._give_up()
            # The leader may have deleted a segment of the archive since its next checkpoint.
            if not (isinstance(error, KeyError) and first <= journal.covered(store)):
                raise
        self.position = entries[-1][0]
        engine.admission.outcomes.clear()
        for detector in engine.detectors:
            detector.courses = {}  # they were committed with these entries
        self._spent.append((self.position, time.monotonic() - started))
        while self._spent and self._spent[0][0] <= covered:
            self._spent.popleft()

    def _give_up(self) -> None:
        self.engine = None
        del self._repeater

    def _begun(self, job: Job) -> Job:
        """Start a replayed detector job on a thread at once if `eager` is set, and return a job
        that waits for its result. Otherwise, or for a remote job, return the job unchanged."""
        if not self._eager or isinstance(job, RemoteJob):
            return job
        result = Future[Finish]()
        work = partial(self._run, self.engine, job, result)
        threading.Thread(target=work, name="repeated-job", daemon=True).start()
        return lambda _: result.result()

    def _run(self, engine: Engine | None, job: Job, result: Future[Finish]) -> None:
        def progress(done: int, total: int) -> None:
            if self.engine is not engine:
                raise _AbandonedError
            self._progress(done, total)

        try:
            result.set_result(job(progress))
        except Exception as error:
            result.set_exception(error)


def recover(
    store: Store, cluster: Executor | None, progress: Progress = quietly
) -> Recovered | None:
    """Return the engine of a state's last commit, or None if it has no commit yet."""
    return Recovery(store, cluster, progress).finish()


def _hold_to_what_was_told(store: Store, engine: Engine) -> bool:
    """After replaying the journal, reset the engine's open incidents to those stored in the
    database, which subscribers were told of. Return whether they already agreed. A replay may raise
    different alerts from the first run, as after an upgrade."""
    stored, faithful = incidents.stored_open(store), True
    for detector in engine.detectors:
        for own in (detector.incidents, detector.health):
            told = stored.get((own.detector, own.kind), IncidentsRecord([], own.last_opened))
            if {i.name: i.notices for i in told.open} != {i.name: i.notices for i in own.open}:
                own.restore(told)
                detector.review()
                faithful = False
    if not faithful:
        engine.episodes.keep_open({i.name for told in stored.values() for i in told.open})
    return faithful
