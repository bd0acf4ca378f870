"""Counts a scan's events into its periods, and says which periods wait to be scanned."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.stream.detectors.base import Clock, Setup
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.scan.counting.attributes import ColumnHistory, Snapshot
from graphvigil.stream.detectors.scan.counting.cases import Cases, CasesRecord
from graphvigil.stream.detectors.scan.counting.extraction import counts_in, edges_in
from graphvigil.stream.detectors.scan.counting.flows import FlowRun, KeyedFlows
from graphvigil.stream.detectors.scan.counting.peers import Peers, PeersRecord
from graphvigil.stream.detectors.scan.counting.periods import PeriodCounts, PeriodCountsRecord
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.batch import EDGE, HEARTBEAT, REMOVE_EDGE, REMOVE_NODE, Batch
from graphvigil.stream.events.times import DAY
from graphvigil.stream.graph.history import EdgeHistory, HistoryRecord
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.reading import among_ignored
from graphvigil.stream.records import Record


class Closing(NamedTuple):
    """A note of when a scan's periods up to the time `end` became ready to be closed and scanned,
    by the wall clock and in event time."""

    end: float
    since: float
    """The wall clock's time at that moment."""
    cause: float
    """The time of the input that made them ready."""


class IntakeRecord(Record):
    """A scan's saved input: its counts by node and period, and the edges of the periods that it has
    yet to analyse."""

    ledger: PeriodCountsRecord
    cases: CasesRecord
    flows: list[FlowRun]
    peers: PeersRecord
    edges: HistoryRecord
    columns: list[Snapshot]
    closable: float
    complete: float
    strata: list[str]


class Intake:
    """Gathers a scan's events into counts by period, and keeps the graph that each period had until
    it is scanned.

    It takes events and a clock from the engine or from the archive alike. Its graph, `edges.graph`,
    must already have applied those events.
    """

    def __init__(self, setup: Setup[ScanSettings], graph: LiveGraph) -> None:
        self._setup, self._settings = setup, setup.options
        settings, periods, horizon = setup.options, setup.options.periods, setup.horizon
        grace = setup.grace if settings.grace is None else settings.grace
        self.counts = PeriodCounts(periods, grace, horizon, reported=not settings.count)
        self.cases = Cases(self.counts, graph, horizon, by_stream=bool(settings.streams))
        self.flows = KeyedFlows()
        self.peers = Peers(settings.count == "new-peers", horizon / settings.period)
        self.edges, self.columns = EdgeHistory(graph, periods), ColumnHistory(settings.columns)
        self.strata: dict[str, int] = {}
        self.due = self.closable = self.complete = self._next_end = -math.inf
        """It is `due` to be shown the clock at that time. Periods may close up to `closable`."""
        self._closings: deque[Closing] = deque()

    @property
    def waiting(self) -> int:
        """The number of periods that are ready to close."""
        if self.counts.open is None or self.counts.due > self.closable:
            return 0
        return max(1, int(self.counts.periods.holding(self.closable)) - self.counts.open)

    def closing(self, end: float) -> Closing:
        """Return when the first open period, which ends at `end`, became ready to be scanned: by
        the wall clock (`since`) and in event time (`cause`). If it is not ready, or was so before a
        restart, those are inf and -inf."""
        while self._closings and self._closings[0].end < end:
            self._closings.popleft()
        return self._closings[0] if self._closings else Closing(end, math.inf, -math.inf)

    def preload(self, events: Batch) -> None:
        """Note the edges among some events of the starting graph, so that their ends never count as
        new peers."""
        edges = events["op"] == EDGE
        self.know(events["node_number"][edges], events["target_number"][edges])

    def know(self, nodes: NodeNumbers, peers: NodeNumbers) -> None:
        """Record each pair from `nodes` and `peers` as already linked, so that a scan of
        `new-peers` never counts it as new."""
        if self._settings.count == "new-peers":
            self.peers.know(self.edges.graph.ids, nodes, peers)

    def disturbed_by(self, events: Batch) -> bool:
        """Return whether these events may change the edges of a scan period that has ended but is
        not yet scanned. If so, `keep_past` must save those edges before the graph applies the
        events."""
        return bool(self.edges.pins) or self._late_change(events) > -math.inf

    def keep_past(self, events: Batch) -> None:
        """Freeze the edges of the periods that have ended but are not yet scanned, before the graph
        applies late events that would change them.

        As for counts, an event is late by how far the stream's time had come when it arrived. So a
        period has the same edges however long it waits for an idle partition, or for its turn to be
        scanned.
        """
        if self.edges.pins and len(events):  # a partition that lagged may still add to them
            self.edges.unpin(self._ready_at(float(events["place"][0])))
        place = self._late_change(events)
        if place > -math.inf and (until := self._ready_at(place)) >= self.counts.due:
            self.edges.pin(until)

    def take(self, events: Batch, clock: Clock) -> None:
        """Add events to their periods' counts, and then advance to `clock`, which may make periods
        ready to close. Only the last event may be a heartbeat."""
        if len(events):
            beats = events["op"][-1] == HEARTBEAT
            self._count(counted := events[: len(events) - beats], clock)
            if beats:
                self._vouch(events[-1:], float(counted["place"].max(initial=self.complete)))
        self.complete = max(self.complete, clock.complete)
        self._may_close(self.counts.progress.closable(clock.complete), clock.now, clock.cause)
        if self.due <= clock.reached > -math.inf:
            self._schedule(clock.reached)

    def end(self, clock: Clock) -> list[float]:
        """Let every period with counts close, since the input has ended. Returns the starts of the
        periods that are too far ahead for that."""
        timely = -math.inf if self.counts.progress.lateness else clock.complete
        last, early = self.counts.ending(clock.reached)
        self._may_close(max(timely, last), clock.now, clock.cause)
        return early

    def forget(self, before: float, incidents: Incidents) -> list[Array]:
        """Drop the scan's cases, edges and attribute copies dated before a time, unless an open
        period or incident needs them. Return arrays of the node numbers that are still in use."""
        self.cases.forget(before, incidents, self._settings.window_lengths[-1])
        first = before if self.counts.open is None else min(self.counts.due, self.complete)
        self.edges.forget(first - 2 * self._settings.period)
        self.columns.forget(first)
        self.flows.forget(self.counts.revisable)
        counted = self.counts.nodes(peers=self._settings.of_peers)
        return [*counted, *self.edges.nodes, *(run.nodes for run in self.flows.runs)]

    def record(self) -> IntakeRecord:
        """Return the scan's counts by period, and the graph of the periods yet to be scanned, as a
        record for a checkpoint."""
        return IntakeRecord(
            self.counts.record(),
            self.cases.record(),
            list(self.flows.runs),
            self.peers.record(),
            self.edges.record(),
            list(self.columns.snapshots),
            self.closable,
            self.complete,
            list(self.strata),
        )

    def restore(self, record: IntakeRecord) -> None:
        """Load a scan's counts by period, and the graph of the periods yet to be scanned, from a
        checkpoint's record."""
        self.counts.restore(record.ledger)
        self.cases.restore(record.cases)
        self.flows.restore(record.flows)
        self.peers.restore(record.peers)
        self.edges.restore(record.edges)
        self.columns.snapshots = record.columns
        self.closable, self.complete = record.closable, record.complete
        self.strata = {stratum: number for number, stratum in enumerate(record.strata, 1)}

    def _late_change(self, events: Batch) -> float:
        """Return the stream time at the arrival of the first event that is late enough to change
        the edges of a period that is ready but not yet closed, or -inf if there is no such
        event."""
        places, ops = events["place"], events["op"]
        if not len(events) or self.counts.progress.passed(places[-1]) < self.counts.due:
            return -math.inf
        passed = self.counts.progress.passed(places)
        late = (ops == EDGE) | (ops == REMOVE_EDGE) | (ops == REMOVE_NODE)
        late &= (events["time"] < passed) & (passed >= self.counts.due)
        return float(places[late.argmax()]) if late.any() else -math.inf

    def _ready_at(self, place: float) -> float:
        """Return the end time of the last scan period that could close if the watermark of all
        input were at the time `place`."""
        periods, time = self.counts.periods, self.counts.progress.would_close(place)
        return float(periods.start(periods.holding(time))) if time > -math.inf else time

    def _count(self, events: Batch, clock: Clock) -> None:
        stream, graph, places = not self._settings.count, self.edges.graph, events["place"].copy()
        entries, rows = (
            counts_in(events, self._settings, self.strata)
            if stream
            else edges_in(events, self._settings)
        )
        if ignore := self._setup.ignore:
            seen = ~among_ignored(ignore, graph, events["node_number"][rows])
            if not stream:
                seen &= ~among_ignored(ignore, graph, events["target_number"][rows])
            entries, rows = entries[seen], rows[seen]
        if stream:
            late, closable = self.cases.add(events, entries, rows, clock.complete)
            events["late"][late] = True
        else:
            if self._settings.count == "edges":
                entries, rows = self.flows.revised(events, entries, rows)
            closable = self.counts.add(entries, rows, places, clock.complete).closable
        closable = np.maximum.accumulate(closable)
        while (row := closable.searchsorted(self._next_closing())) < len(closable):
            self._may_close(float(closable[row]), clock.now, float(places[row]))

    def _next_closing(self) -> float:
        """The end time of the scan's first period that is not yet ready to be closed and
        scanned."""
        if not self.waiting:
            return self.counts.due
        periods = self.counts.periods
        end = float(periods.start(periods.holding(self.closable) + 1))
        return max(end, math.nextafter(self.closable, math.inf))

    def _vouch(self, heartbeat: Batch, place_before: float) -> None:
        """Apply a heartbeat, an event which says that all counts up to its time have been sent, so
        that the scan's periods up to then can close.

        It is ignored if it is for another stream, or is dated too far ahead of the stream's
        watermark. The wall clock may have held the watermark back by a day or a period, but no
        more.
        """
        time, place = float(heartbeat["time"][0]), float(heartbeat["place"][0])
        ahead = min(max(DAY, self._settings.period), self._setup.horizon)
        of, streams = heartbeat.spelt("stream")[0], self._settings.counted_streams
        # One stream's heartbeat says nothing of the other streams of a scan.
        own = [of] == streams or not (of or streams)
        if (own or of is None) and time <= place + ahead:
            self.counts.vouch(time, place_before, own=own)
            if of:
                self.counts.begin(time)

    def _may_close(self, until: float, now: float, cause: float) -> None:
        self.closable = max(self.closable, until)
        if self.counts.due <= self.closable:
            periods = self.counts.periods
            end = float(periods.start(periods.holding(self.closable)))
            if not self._closings or self._closings[-1].end < end:
                self._closings.append(Closing(end, now, cause))

    def _schedule(self, reached: float) -> None:
        """Set `due`, the event time at which the scan must next see the clock: when a period can
        next close, or when one ends if the scan reads node attributes. Copy those attributes if a
        period has just ended."""
        periods, grace = self.counts.periods, self.counts.grace
        self.due = float(periods.start(periods.holding(reached - grace) + 1)) + grace
        if self._settings.columns:
            if reached >= self._next_end:
                self.columns.note(self.edges.graph, reached)
                self._next_end = float(periods.start(periods.holding(reached) + 1))
            self.due = min(self.due, self._next_end)
        self.due = max(self.due, math.nextafter(reached, math.inf))
