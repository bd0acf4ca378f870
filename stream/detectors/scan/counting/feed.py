"""Where a scan gets its events: from the engine as they are applied, or else from the archive."""

import math

from graphvigil.stream.detectors.base import Clock, Setup
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.scan.counting.backlog import Backlog, BacklogRecord
from graphvigil.stream.detectors.scan.counting.intake import Intake, IntakeRecord
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.batch import NODE, REMOVE_NODE, Batch
from graphvigil.stream.graph.edges import STARTING
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.replica import Replica
from graphvigil.stream.records import Record

QUEUED = 4
"""Once so many periods wait to be scanned, further events are left in the archive."""


class FeedRecord(Record):
    """The saved input side of a scan: its counts by period, whether it has started, and its
    position in the archive if it is catching up."""

    intake: IntakeRecord
    started: bool
    backlog: BacklogRecord | None


class Feed:
    """The source of a scan's events.

    A scan that keeps up counts each event as it comes, beside the live graph. One that is new
    or behind has a *backlog*: a position in the archive, and a replica of the graph there. It
    reads on a period at a time, and rejoins the live graph at the archive's end."""

    def __init__(self, setup: Setup[ScanSettings], graph: LiveGraph) -> None:
        self._setup, self._archive, self._graph = setup, setup.archive, graph
        self.intake = Intake(setup, graph)
        self._backlog: Backlog | None = None
        self.started = not setup.archive.end
        """A scan that is added to an engine with a past starts when it is first shown the clock."""

    @property
    def position(self) -> int:
        """The archive position of the first event that the scan has yet to count."""
        if not self.started:
            return self._archive.start
        return self._backlog.position if self._backlog else self._archive.end

    @property
    def due(self) -> float:
        """The event time at which the engine should next pass the scan the newly applied events and
        the time, or infinity while the scan is catching up on archived events instead."""
        return math.inf if self._backlog else self.intake.due

    @property
    def since(self) -> float:
        """The wall-clock time since which the scan's oldest unscanned period or unread event has
        waited, or inf if nothing waits."""
        closing = self.intake.closing(self.intake.counts.due).since
        return min(closing, self._backlog.since if self._backlog else math.inf)

    def observe(self, events: Batch, clock: Clock) -> None:
        """Add newly applied events to a scan's counts by period, unless the scan has fallen behind
        and will read them from the event archive later."""
        archive, graph, intake = self._archive, self._graph, self.intake
        if not self.started:
            replica = Replica.before_archive(graph, archive.view.lost_until)
            edges = replica.edges.additions()
            intake.know(*edges[edges[:, 3] == STARTING, :2].astype(int).T)
            self._follow(Backlog(archive, replica, archive.start, -math.inf, clock))
            self.started = True
        elif self._backlog:
            self._backlog.live = clock
        else:
            # Only a stop that is due, and has events, falls at the same step in a journal's replay.
            behind = len(events) and intake.due <= clock.reached and intake.waiting >= QUEUED
            intake.take(events, clock)
            if behind:
                self._fall_behind(clock)

    def disturbed_by(self, events: Batch) -> bool:
        """Return whether these events may change the graph of a period that has ended, and that
        has yet to be scanned."""
        return not self._backlog and (self.intake.disturbed_by(events) or self._relabels(events))

    def keep_past(self, events: Batch, clock: Clock) -> None:
        """Preserve the graph as it is now for the ended periods that have yet to be scanned, before
        these events change it."""
        if self._backlog:  # observing the earlier events has just put the scan behind
            return
        if self._relabels(events):
            self._fall_behind(clock)
        else:
            self.intake.keep_past(events)

    def read(self, stop: int | None) -> bool:
        """Help a scan that is behind to catch up, by counting some more events from the archive, up
        to position `stop` if given. It counts none while a period is ready to be scanned. Without
        `stop`, the scan goes back to live events at the archive's end. Return whether it was
        behind."""
        if not (backlog := self._backlog):
            return False
        backlog.read(self.intake, self._archive.end if stop is None else stop, self._setup.grace)
        derived = self._setup.graph.derived
        backlog.graph.keep_up(
            self._setup.options.columns & {*derived.attributes} if derived else ()
        )
        if stop is None and backlog.position == self._archive.end:
            self.intake.edges.rejoin(self._graph)
            self._backlog = None
        return True

    def forget(self, before: float, incidents: Incidents) -> float:
        """Drop a scan's counts and edges dated before a time. Return the time from which the live
        graph must not reuse the integer indices of removed nodes. That is infinite while the scan
        is reading the archive, whose events name nodes by id."""
        self._graph.keep(self.intake.forget(before - self._lag, incidents))
        if self._backlog:
            self._graph.keep([self._backlog.graph.nodes])
            return math.inf
        return self.intake.edges.start

    def forget_removals(self, before: float) -> None:
        """Have the graph of a scan that is behind forget its removals in step with the live graph,
        which forgets those up to `before`."""
        if self._backlog:
            before -= self._lag
            self._backlog.graph.forget(before, before, self.intake.edges.start)

    def record(self) -> FeedRecord:
        """Return the scan's counts by period, and its position in the archive if it is catching up,
        as a record for a checkpoint."""
        backlog = self._backlog.record() if self._backlog else None
        return FeedRecord(self.intake.record(), self.started, backlog)

    def restore(self, record: FeedRecord) -> None:
        """Load a scan's counts by period from a checkpoint's record, and resume any catching up
        from the archive."""
        self.intake.restore(record.intake)
        self.started = record.started
        if record.backlog:
            replica = Replica(self._graph, record.backlog.graph)
            self._follow(Backlog.restored(self._archive, replica, record.backlog))

    @property
    def _lag(self) -> float:
        """The seconds of event time by which a scan that is catching up is behind the engine, or
        0."""
        live = self._backlog.live.complete if self._backlog else -math.inf
        return live - self.intake.complete if live > self.intake.complete else 0.0

    def _relabels(self, events: Batch) -> bool:
        """Return whether some events set or remove nodes while a period waits whose scan will read
        node labels or attributes. The graph keeps only a node's latest values."""
        reads = self._setup.ignore.reads_labels or self._setup.options.columns
        if not (reads and self.intake.waiting):
            return False
        return bool(((events["op"] == NODE) | (events["op"] == REMOVE_NODE)).any())

    def _fall_behind(self, clock: Clock) -> None:
        """Detach the scan from the live graph: give it a copy of the graph as it is now, and have
        it read further events from the archive at its own pace."""
        archive, replica = self._archive, Replica(self._graph, self._graph.record())
        self._follow(Backlog(archive, replica, archive.end, clock.reached, clock))

    def _follow(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self.intake.edges.follow(backlog.graph)
