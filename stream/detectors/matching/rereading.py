"""Gives a matcher some stretches of the archive in the order of their times, a slice at a time."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.archive.view import Stretch, View
from graphvigil.stream.detectors.matching.intake import FIRST_SERIAL, IndexedBatch
from graphvigil.stream.detectors.matching.records import RereadingRecord
from graphvigil.stream.events.batch import EDGE, NODE, REMOVE_EDGE, REMOVE_NODE

_OF_NODES, _OF_EDGES = 1 << NODE | 1 << REMOVE_NODE, 1 << EDGE | 1 << REMOVE_EDGE


class Rereading:
    """A pass over the archive's past events in order of time, one time range at a time, to feed a
    rule's matcher. After the last range, the matcher is to advance to the time `until`."""

    def __init__(self, record: RereadingRecord) -> None:
        self._stretches = [Stretch(*each) for each in record.stretches]
        self._slices = [Stretch(*each) for each in record.slices]
        self.loaded, self.until, self.events = record.loaded, record.until, record.events
        """The time up to which the matcher has all events, or None if it needs the next slice; and
        how many events have been read."""

    @classmethod
    def of(cls, rule: Rule, spans: Iterable[tuple[float, float]], until: float) -> "Rereading":
        """Plan a pass over the edges in some spans of time. Node events are read first, and from
        all time, since a node's values hold until they change."""
        rules = rule, *(absence.rule for absence in rule.absences)
        ops = _OF_NODES if any(each.reads_nodes for each in rules) else 1 << REMOVE_NODE
        stretches = [(-math.inf, math.inf, ops), *((*span, _OF_EDGES) for span in spans)]
        return cls(RereadingRecord(stretches, [], None, until, 0))

    @property
    def last(self) -> bool:
        """Whether the pass over the archive has no more time ranges to load."""
        return not (self._stretches or self._slices)

    def load(self, archive: View, stop: int) -> Iterator[IndexedBatch]:
        """Yield the events of the next slice of time, leaving out those from position `stop` on."""
        if self._stretches:
            self._slices, self._stretches = archive.sliced(self._stretches, stop), []
        some = self._slices.pop(0)
        self.loaded = some.high if some.ops == _OF_EDGES else -math.inf
        for events in archive.pieces(some, stop):
            self.events += len(events)
            yield IndexedBatch(events, serials=FIRST_SERIAL + events["offset"])
            # What was first said of a node without a time is taken to have always been so.
            if len(undated := events[np.flatnonzero(events["undated"] & (events["op"] == NODE))]):
                undated["time"][:] = -math.inf
                yield IndexedBatch(undated, serials=-1 - undated["offset"])

    def record(self) -> RereadingRecord:
        """Return the progress of this pass over the archive, with the time ranges left to read, as
        a record for a checkpoint."""
        lists = ([(s.low, s.high, s.ops) for s in each] for each in (self._stretches, self._slices))
        return RereadingRecord(next(lists), next(lists), self.loaded, self.until, self.events)
