"""Decides which events of a batch are applied, and which are repeats or must be set aside."""

import logging
from collections import Counter
from dataclasses import dataclass

import numpy as np

from graphvigil.runtime.arrays import Array, Digests, Indices, Mask
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Clock
from graphvigil.stream.engine.detectors import Detectors
from graphvigil.stream.engine.repeats import EventIds, Run
from graphvigil.stream.events.batch import ABSENT, COUNT, NOTHING, OPS, Batch
from graphvigil.stream.events.digests import digests
from graphvigil.stream.graph.limits import refuse_excess
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record

log = logging.getLogger(__name__)

OUTCOMES = ("applied", "late", "ignored", "duplicate", "rejected")
_APPLIED, _LATE, _IGNORED, _DUPLICATE, _REJECTED = range(5)
_KINDS = (*OPS, "unknown", "")
_WARNED = 100


class AdmissionRecord(Record):
    """The ids of the recent events."""

    event_ids: list[Run]


@dataclass(frozen=True)
class Admitted:
    """A batch of events that has been checked for repeats and faults, and given node numbers, so
    that the engine can apply it."""

    events: Batch
    """The batch's events with node numbers. One that is not to be applied has the op `NOTHING`."""
    ops: Array
    outcomes: Array
    id_rows: Indices
    """The rows whose event ids are new, in the order of those ids' `digests`."""
    digests: Digests


class Admission:
    """Filters duplicate and unusable events out of each batch before the engine applies it. Call
    `admit` on a batch, apply some or all of it, and then call `settle` with how much was
    applied."""

    def __init__(self, graph: LiveGraph, record: AdmissionRecord | None = None) -> None:
        self._graph, self.event_ids = graph, EventIds(record.event_ids if record else None)
        self.outcomes: Counter[tuple[str, str]] = Counter()
        """The number of events so far, by their kind and their outcome."""
        self._unread: set[str] = set()

    def admit(
        self, batch: Batch, settings: Settings, detectors: Detectors, clock: Clock
    ) -> Admitted:
        """Check a batch of events: mark the invalid ones as rejected, blank out those and the
        duplicates, and give the nodes of the rest their numbers in the graph. Return the batch,
        ready to apply."""
        events, ops = batch, batch["op"].copy()
        outcomes = np.where(ops == NOTHING, _IGNORED, _APPLIED)
        np.maximum(batch["place"], clock.complete, out=batch["place"])
        if (ops == COUNT).any():
            outcomes[self._unread_counts(batch, detectors.streams)] = _IGNORED
        rows, ids = _event_ids(batch)
        if len(rows):
            known = self.event_ids.known(ids)
            outcomes[rows[known]], rows, ids = _DUPLICATE, rows[~known], ids[~known]
            events = _without(events, outcomes == _DUPLICATE)
        for detector in detectors:
            detector.refuse(events)
        refuse_excess(events, self._graph, settings.graph)
        batch["fault"][:] = events["fault"]
        outcomes[refused := events["fault"] != ABSENT] = _REJECTED
        if len(rows):
            rows, ids = rows[~refused[rows]], ids[~refused[rows]]
            again = np.append(False, ids[1:] == ids[:-1])[: len(ids)]
            if again.any():  # the sort was not stable
                rows = rows[np.lexsort((rows, ids))]
            outcomes[rows[again]], rows, ids = _DUPLICATE, rows[~again], ids[~again]
        events = self._graph.number(_without(events, outcomes >= _DUPLICATE))
        return Admitted(events, ops, outcomes, rows, ids)

    def settle(self, admitted: Admitted, applied: int, now: float, span: float) -> None:
        """Record that the first `applied` events of a checked batch were applied: add them to the
        counts by outcome, and remember their ids to detect duplicates."""
        events = admitted.events[:applied]
        outcomes = np.where(events["late"], _LATE, admitted.outcomes[:applied])
        counts = np.bincount(outcomes * len(_KINDS) + admitted.ops[:applied])
        for cell in np.flatnonzero(counts).tolist():
            outcome, op = divmod(cell, len(_KINDS))
            if _KINDS[op]:
                self.outcomes[_KINDS[op], OUTCOMES[outcome]] += int(counts[cell])
        if (taken := admitted.id_rows < applied).any():
            step = span / 8
            self.event_ids.add(admitted.digests[taken], (now // step + 1) * step)

    def forget(self, before: float) -> None:
        """Forget the event ids, kept to detect duplicates, that arrived before this wall-clock
        time."""
        self.event_ids.forget(before)

    def record(self) -> AdmissionRecord:
        """Return, for a checkpoint, the hashes of recent event ids, by which duplicate events are
        recognised."""
        return AdmissionRecord(list(self.event_ids.runs))

    def _unread_counts(self, batch: Batch, streams: list[str]) -> Mask:
        """Return a mask of the count events that no detector reads. A count without a stream gets
        the scanned stream, if there is only one."""
        counts, codes = batch["op"] == COUNT, batch["stream"]
        if (bare := counts & (codes == ABSENT)).any() and len(streams) == 1:
            codes[bare] = batch.code(streams[0])
        elif streams:
            batch.refuse(np.flatnonzero(bare), f"the count needs a `stream`: {', '.join(streams)}")
        unread = counts & ~batch.among(codes, streams)
        for stream in batch.texts_of(batch.used(codes[unread])) if unread.any() else ():
            if stream not in self._unread and len(self._unread) < _WARNED:
                self._unread.add(stream)
                log.warning("No detector scans the stream %.80r.", stream)
        return np.asarray(unread)


def _event_ids(batch: Batch) -> tuple[Array, Array]:
    """Return the rows that have an event id and the digests of those ids, sorted by digest."""
    rows = np.flatnonzero((batch["event_id"] != ABSENT) & (batch["fault"] == ABSENT))
    if not len(rows):
        return rows, rows
    ids = digests(batch.texts_of(batch["event_id"][rows]))
    order = np.argsort(ids)
    return rows[order], ids[order]


def _without(batch: Batch, dropped: Array) -> Batch:
    """Return a batch with the `dropped` rows blanked out."""
    if not dropped.any():
        return batch
    copy = batch[np.arange(len(batch))]
    copy["op"][dropped], copy.attrs = NOTHING, copy.attrs[~dropped[copy.attrs["row"]]]
    copy["node"][dropped] = copy["target"][dropped] = ABSENT
    return copy  # type: ignore[no-any-return]
