"""Rebuilds the engine of the last commit, from the checkpoint and the journal after it."""

from concurrent.futures import Executor
from dataclasses import dataclass

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Job
from graphvigil.stream.detectors.incidents import IncidentsRecord
from graphvigil.stream.engine.engine import Engine, EngineRecord
from graphvigil.stream.engine.steps import Repeater, Step
from graphvigil.stream.records import converted
from graphvigil.stream.state import incidents, journal
from graphvigil.stream.state.checkpoint import Checkpoints
from graphvigil.stream.state.shelves import StoredShelf
from graphvigil.stream.state.store import Store

_ENTRIES_AT_A_TIME = 8


@dataclass(frozen=True)
class Recovered:
    """An engine as it was at the last commit."""

    engine: Engine
    shelf: StoredShelf
    started: dict[str, Job]
    """By detector, the jobs that had not finished."""
    entries: int
    """How many entries of the journal follow the checkpoint."""
    faithful: bool
    """Whether repeating the journal gave the incidents that subscribers had been told of."""


def recover(
    store: Store, cluster: Executor | None, progress: Progress = quietly
) -> Recovered | None:
    """Return the engine of the last commit, under the settings that it had then. Return None for
    a state that has no commit yet."""
    with store.decoding():
        if (plain := Checkpoints(store).read()) is None:
            if store.rows("SELECT 1 FROM positions UNION SELECT 1 FROM journal"):
                raise store.damaged("its checkpoint is gone")
            return None
        record, plain = converted(plain, EngineRecord), None
        settings, shelf = Settings.model_validate(record.settings), StoredShelf(store)
        engine = Engine(settings, cluster, shown=True, shelf=shelf, record=record)
    del record
    repeater, position = Repeater(engine, progress), journal.covered(store)
    while True:
        with store.decoding():
            entries = journal.entries(store, position, _ENTRIES_AT_A_TIME)
            steps = [step for _, entry in entries for step in converted(entry, list[Step])]
        if not entries:
            break
        position = entries[-1][0]
        for step in steps:
            repeater.take(step)
    engine.admission.outcomes.clear()
    engine.archive.skip_to_stored()
    faithful = _hold_to_what_was_told(store, engine)
    return Recovered(engine, shelf, repeater.started, position - journal.covered(store), faithful)


def _hold_to_what_was_told(store: Store, engine: Engine) -> bool:
    """Set the engine's open incidents to those that subscribers know, and return whether they were
    so already. A journal may raise other alerts the second time, as after an upgrade."""
    stored, faithful = incidents.stored_open(store), True
    for detector in engine.detectors:
        for own in (detector.incidents, detector.health):
            told = stored.get((own.detector, own.kind), IncidentsRecord([], own.last_opened))
            if {i.name: i.notices for i in told.open} != {i.name: i.notices for i in own.open}:
                own.restore(told)
                detector.review()
                faithful = False
    return faithful
