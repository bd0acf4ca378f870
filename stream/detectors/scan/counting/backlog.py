"""The archived events that a new scan, or one that has fallen behind, has yet to count."""

import math
import sys

import numpy as np

from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.detectors.base import Clock
from graphvigil.stream.detectors.scan.counting.intake import Intake
from graphvigil.stream.events.batch import HEARTBEAT, Batch
from graphvigil.stream.graph.live import GraphRecord
from graphvigil.stream.graph.replica import Replica
from graphvigil.stream.records import Record

PIECE, _STOPS = 65_536, 64
"""One job reads at most so many events, and stops its clock at most so many times."""


class BacklogRecord(Record):
    """The saved progress of a scan that is catching up from the archive: its position there, with
    the event time and a copy of the graph at that position."""

    position: int
    reached: float
    began: float
    live: Clock
    graph: GraphRecord


class Backlog:
    """Replays archived events to a scan that is new or has fallen behind, with the clock that the
    engine would have given. It keeps the scan's position in the archive, and a copy of the graph
    there."""

    def __init__(
        self, archive: Archive, graph: Replica, position: int, reached: float, live: Clock
    ) -> None:
        """Prepare to replay archived events to a scan from `position`. `graph` and `reached` are
        the graph and the event time at that position, and `live` is the engine's present clock."""
        self._archive, self.graph, self.position, self._reached = archive, graph, position, reached
        self.live, self._began = live, live.now
        """The engine's latest clock, and the wall clock when the scan was left behind."""
        self._piece, self._piece_stop = Batch.blank(0), position
        """The events that were last decompressed, and the position after them."""

    @classmethod
    def restored(cls, archive: Archive, graph: Replica, record: BacklogRecord) -> "Backlog":
        """Rebuild a scan's place among the archived events that it has yet to count. `graph` is the
        graph as it was there."""
        backlog = cls(archive, graph, record.position, record.reached, record.live)
        backlog._began = record.began
        return backlog

    @property
    def since(self) -> float:
        """Roughly the wall-clock time since which the oldest archived event that this scan has not
        counted has been waiting."""
        read = (s.arrived for s in self._archive.view.segments[::-1] if s.stop <= self.position)
        return max(self._began, next(read, -math.inf))

    def read(self, intake: Intake, stop: int, grace: float) -> None:
        """Replay archived events before position `stop` into a scan's counts, `intake`. Return
        early once a period is ready to close, or after one job's worth of events."""
        stop = min(stop, (self.position // PIECE + 1) * PIECE)
        if self.position < self._archive.starting:
            intake.preload(self._applied(self._unread(min(stop, self._archive.starting))))
            return
        for _ in range(_STOPS):
            if self.position == stop or intake.waiting:
                return
            self._advance(intake, self._unread(stop), grace)

    def record(self) -> BacklogRecord:
        """Return a catching-up scan's position in the archive, and its copy of the graph there, as
        a record for a checkpoint."""
        graph = self.graph.record()
        return BacklogRecord(self.position, self._reached, self._began, self.live, graph)

    def _unread(self, stop: int) -> Batch:
        if self._piece_stop != stop:
            self._piece, self._piece_stop = self._archive.view.read(self.position, stop), stop
        return self._piece[len(self._piece) - (stop - self.position) :]  # type: ignore[no-any-return]

    def _applied(self, events: Batch) -> Batch:
        """Apply the next archived events to the scan's own copy of the graph, and advance its
        position in the archive. Return a copy of the events with their node numbers."""
        events = self.graph.number(events[np.arange(len(events))])
        self.graph.apply(events, self.live.now)
        self.position += len(events)
        return events

    def _advance(self, intake: Intake, events: Batch, grace: float) -> None:
        """Replay archived `events` for a scan that is catching up: apply them to its copy of the
        graph and count them in `intake`. Stop at the event at which a period may close, or just
        past a heartbeat."""
        places = np.maximum.accumulate(events["place"])
        cut = int(places.searchsorted(max(intake.due, -sys.float_info.max)))
        cause = float(places[min(cut, len(events) - 1)])
        if len(beats := np.flatnonzero(events["op"][: cut + 1] == HEARTBEAT)):
            cut, cause = int(beats[0]) + 1, float(places[beats[0]])
        intake.keep_past(events[:cut])
        events, cause = self._applied(events[:cut]), max(cause, self._reached)
        for time in [intake.due] * (self._reached < intake.due < cause) + [cause]:
            self._reached, complete = time, min(time, self.live.complete)
            self.graph.expire(time - grace)
            intake.take(events, Clock(time, complete, time - grace, self.since, cause=cause))
            events = events[:0]
