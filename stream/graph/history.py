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
        as rows of (u, v), perhaps repeated. While they last unchanged, the answer is the same
        read-only array."""
        self.forget(start)
        self._compact()
        pin = next((pin for pin in self.pins if pin.until >= end), None)
        self.pins = [pin for pin in self.pins if pin.until > end]
        retired, ttl = (
            self._compacted(pin.retired) if pin else self._retired[0],
            self.graph.edges.ttl,
        )
        plain, known = not (pin or len(retired)), _lasting.get(self.graph)
        if plain and known and known.ttl == ttl and known.latest < end:
            return known.edges
        additions = pin.additions if pin else self.graph.edges.additions()
        edges = np.concatenate([self._added_before(end, own) for own in (retired, additions)])
        if plain and len(edges) == len(additions):
            latest = float(additions[:, 3].max(initial=STARTING))
            if ttl == np.inf or latest == STARTING:
                _lasting[self.graph] = _Lasting(frozen(edges), ttl, latest)
        return edges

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
        _lasting.pop(self.graph, None)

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
        _lasting.pop(self.graph, None)
        if len(journal.retired):
            rows = journal.retired
            # The removal that outdid an addition this old may have been dropped already.
            rows = rows[(rows[:, 2] != STALE_ADD) | (rows[:, 3] > self.start)]
            rows[rows[:, 2] == STALE_ADD, 2] = ADD
            self._retired.append(rows)
            self._size += len(journal.retired) + 10
            if self._size > self._allowed:
                self._compact()

    def _added_before(self, end: float, events: Array) -> NodePairs:
        chosen = (events[:, 2] == ADD) & (events[:, 3] < end) & self._unexpired(events)
        return events[:, :2].astype(np.int32).compress(chosen, axis=0)

    def _unexpired(self, events: Array) -> Array:
        times = events[:, 3]
        return np.asarray((times == STARTING) | (times > self.start - self.graph.edges.ttl))

    def _compact(self) -> None:
        self._retired = [self._compacted(np.concatenate(self._retired))]
        self._size = len(self._retired[0])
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
