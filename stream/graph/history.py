"""The edges that were alive at some time in a period.

The live graph has usually moved on by the time a period closes, and its events may have come in
any order. So the answer is worked out from the events themselves: the additions that the graph
still shows, and those that it has retired since the last period closed.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from graphvigil.runtime.arrays import Array, NodePairs
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.edges import ADD, REMOVE_NODE, STALE_ADD, STARTING, EdgeJournal
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record, frozen

_MOST_PINS = 8
"""More periods wait only while a source is cut off. They then see late edges too."""
_SHARED_ROWS = 500_000
"""About so many rows of earlier periods are kept for other histories, beside the last period."""


class PinRecord(Record):
    """A frozen copy of the events behind a graph's present and recent edges, so that later events
    do not change the edges seen by a scan's periods that end by `until`."""

    until: float
    retired: Array
    additions: Array


class HistoryRecord(Record):
    """The retired edge events, and the time from which periods may still be asked for."""

    retired: Array
    start: float
    pins: list[PinRecord]


class _Lasting(NamedTuple):
    """A graph's edges, of which none expires under this `ttl`, and the time of the last one."""

    edges: NodePairs
    ttl: float
    latest: float


_lasting = WeakKeyDictionary[LiveGraph, _Lasting]()
"""Until a graph changes, all of its histories share one list of its edges."""


class _Answer(NamedTuple):
    """The edges of one period, with the retired events that they were worked out from, and those
    events compacted."""

    retired: Array
    compacted: Array
    edges: NodePairs


_answers = WeakKeyDictionary[LiveGraph, dict[tuple[Periods, float, float, float], _Answer]]()
"""Until a graph changes, the histories that hold the same events share the work on a period. It
goes by the periods, the start, the end and the edges' time to live."""


class EdgeHistory:
    """Records the edges that leave a graph, so that it can list the edges of a past period. It
    listens to the graph until it is closed."""

    def __init__(self, graph: LiveGraph, periods: Periods) -> None:
        self.graph, self._periods = graph, periods
        self._retired: list[Array] = [np.empty((0, 4))]
        self._size, self._allowed = 0, 100_000
        self.start = STARTING
        self.pins: list[PinRecord] = []
        graph.edge_listeners.append(self._note)

    def alive(self, start: float, end: float) -> NodePairs:
        """Return the edges that were alive at some time from `start` up to but not including `end`,
        as read-only rows of (u, v), perhaps repeated. While they last unchanged, the answer is the
        same array."""
        self.forget(start)
        pin = next((pin for pin in self.pins if pin.until >= end), None)
        self.pins = [pin for pin in self.pins if pin.until > end]
        if pin:
            self._compact()
            return self._added_before(end, self._compacted(pin.retired), pin.additions)
        question = self._periods, self.start, end, self.graph.edges.ttl
        answers, retired = _answers.setdefault(self.graph, {}), np.concatenate(self._retired)
        known = answers.get(question)
        if not (known and np.array_equal(known.retired, retired)):
            compacted = self._compacted(retired)
            known = _Answer(retired, compacted, self._unpinned(end, compacted))
            if len(answers) * (len(retired) + len(known.edges) + 1000) > _SHARED_ROWS:
                answers.clear()
            answers[question] = known
        self._hold(known.compacted)
        return known.edges

    def pin(self, until: float) -> None:
        """Take a copy of the graph's edge events, so that periods that end by `until` keep their
        present edges whatever events come later. Only a few copies are kept."""
        if len(self.pins) < _MOST_PINS and all(pin.until < until for pin in self.pins):
            self.pins.append(
                PinRecord(until, np.concatenate(self._retired), self.graph.edges.additions())
            )

    def unpin(self, after: float) -> None:
        """Drop the frozen copies of the edges for periods that end after a time, so that those
        periods see later events again."""
        self.pins = [pin for pin in self.pins if pin.until <= after]

    @property
    def nodes(self) -> list[Array]:
        """Return the numbers of the nodes that the history's edge events name."""
        pinned = [rows for pin in self.pins for rows in (pin.retired, pin.additions)]
        return [rows[:, :2].astype(np.int64) for rows in (*self._retired, *pinned)]

    def follow(self, graph: LiveGraph) -> None:
        """Listen to another graph, which has the same node numbers."""
        self.close()
        self.graph = graph
        graph.edge_listeners.append(self._note)

    def rejoin(self, graph: LiveGraph) -> None:
        """Switch to recording another graph that has had the same events. Edges that have already
        expired there are kept in the history."""
        own, other = self.graph.edges.additions(), graph.edges.additions()
        self._retired.append(own[~np.isin(_pairs(own), _pairs(other))])
        self.follow(graph)

    def close(self) -> None:
        """Stop recording the graph's changes."""
        self.graph.edge_listeners.remove(self._note)
        self._drop_shared()

    def record(self) -> HistoryRecord:
        """Return the past edge events and the frozen copies of the edges, for a checkpoint."""
        return HistoryRecord(np.concatenate(self._retired), float(self.start), list(self.pins))

    def restore(self, record: HistoryRecord) -> None:
        """Restore the past edge events and the frozen copies of the edges from a checkpoint."""
        self._retired, self._size, self.start = [record.retired], len(record.retired), record.start
        self.pins = list(record.pins)

    def forget(self, before: float) -> None:
        """Allow the history before a time to be dropped, since no period that starts earlier will
        be asked for."""
        self.start = max(self.start, before)

    def _note(self, journal: EdgeJournal) -> None:
        self._drop_shared()
        if len(rows := journal.retired):
            if (stale := rows[:, 2] == STALE_ADD).any():
                # The removal that outdid an addition this old may have been dropped already.
                rows = rows.compress(~stale | (rows[:, 3] > self.start), axis=0)
                rows[rows[:, 2] == STALE_ADD, 2] = ADD
            self._retired.append(rows)
            self._size += len(journal.retired) + 10
            if self._size > self._allowed:
                self._compact()

    def _drop_shared(self) -> None:
        _lasting.pop(self.graph, None)
        _answers.pop(self.graph, None)

    def _unpinned(self, end: float, retired: Array) -> NodePairs:
        """Return the edges of the period that ends at `end`, from the graph as it is now and the
        compacted events that it has `retired`."""
        known, ttl = _lasting.get(self.graph), self.graph.edges.ttl
        if not len(retired) and known and known.ttl == ttl and known.latest < end:
            return known.edges
        additions = self.graph.edges.additions()
        edges = self._added_before(end, retired, additions)
        if not len(retired) and len(edges) == len(additions):
            latest = float(additions[:, 3].max(initial=STARTING))
            if ttl == np.inf or latest == STARTING:
                _lasting[self.graph] = _Lasting(edges, ttl, latest)
        return edges

    def _added_before(self, end: float, *logs: Array) -> NodePairs:
        pieces = []
        for events in logs:
            chosen = (events[:, 2] == ADD) & (events[:, 3] < end) & self._unexpired(events)
            pieces.append(events[:, :2].astype(np.int32).compress(chosen, axis=0))
        return frozen(np.concatenate(pieces))

    def _unexpired(self, events: Array) -> Array:
        times = events[:, 3]
        return np.asarray((times == STARTING) | (times > self.start - self.graph.edges.ttl))

    def _compact(self) -> None:
        self._hold(self._compacted(np.concatenate(self._retired)))

    def _hold(self, compacted: Array) -> None:
        self._retired, self._size = [compacted], len(compacted)
        self._allowed = 100_000 + 2 * self._size

    def _compacted(self, events: Array) -> Array:
        """Thin out a log of edge events that the live graph no longer shows, keeping only those
        needed to list each period's edges from the time `self.start` on: little more than a row for
        each edge and period."""
        if not len(events):
            return events
        events = events.take(np.argsort(events[:, 3], kind="stable"), axis=0)
        past = int(events[:, 3].searchsorted(self.start, "right"))
        kinds, times, rank = events[:, 2], events[:, 3], np.arange(len(events))

        # Of a pair's events up to `start` only the last counts, unless the removal of an end
        # came later still. After `start`, so does the last of each kind in each period, where a
        # removal on a period's first instant differs from one inside it.
        periods, groups = self._periods.holding(times[past:]), np.zeros(len(events))
        first_instant = times[past:] == self._periods.start(periods)
        groups[past:] = 6 * (periods - periods[:1]) + kinds[past:] + 3 * first_instant + 1
        keys = _pairs(events)
        order = np.lexsort((groups, keys))
        keys, groups, keep = keys[order], groups[order], np.ones(len(events), bool)
        keep[order[:-1]] = (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1])
        keep[:past] &= (kinds[:past] == ADD) & self._unexpired(events[:past])
        if len(removals := np.flatnonzero(kinds[:past] == REMOVE_NODE)):
            ended, (u, v) = np.full(self.graph.capacity, -1), events[:past, :2].astype(np.int64).T
            np.maximum.at(ended, u[removals], removals)
            keep[:past] &= rank[:past] > np.maximum(ended[u], ended[v])
        return events.compress(keep, axis=0)


def _pairs(events: Array) -> Array:
    return np.asarray(events[:, 0].astype(np.int64) << 32 | events[:, 1].astype(np.int64))
