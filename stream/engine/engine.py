"""The engine: batches in, jobs and alerts out. It does no I/O and reads no clock, so the same
steps always give the same state."""

import math
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.alerts import Alert
from graphvigil.stream.archive.archive import Archive, ArchiveRecord
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Clock, Detector, Finish, Job
from graphvigil.stream.engine.admission import Admission, AdmissionRecord
from graphvigil.stream.engine.detectors import Detectors, DetectorsRecord
from graphvigil.stream.engine.episodes import Episodes, EpisodesRecord
from graphvigil.stream.engine.removals import RecentRemovals
from graphvigil.stream.engine.ties import Ties
from graphvigil.stream.events.batch import HEARTBEAT, Batch
from graphvigil.stream.events.times import DAY, WEEK, format_time
from graphvigil.stream.graph.derived import Derived, DerivedRecord
from graphvigil.stream.graph.live import GraphRecord, LiveGraph, as_starting
from graphvigil.stream.records import Record
from graphvigil.stream.settings.alerts import describe

_NEVER = -math.inf
_EARLIEST = -sys.float_info.max
_STALE_DELAYS = 5
"""An incident takes in new ones for a week after its last alert, or for so many times a detector's
`delay` if that is longer. For a scan, that is ten periods."""
_TIDIED = 8
"""So many times in the span of what is remembered."""


class EngineRecord(Record):
    """A checkpoint of the engine: its graph, detectors, event archive and clocks, with the settings
    that it ran under."""

    settings: dict[str, Any]
    reached: float
    complete: float
    now: float
    tidy_at: tuple[float, float]
    removals: list[tuple[float, float]]
    archive: ArchiveRecord
    admission: AdmissionRecord
    graph: GraphRecord
    derived: DerivedRecord | None
    detectors: DetectorsRecord
    episodes: EpisodesRecord


class Engine:
    """Applies events to the live graph, shows them to the detectors, and collects their alerts.

    The caller runs the detectors' jobs, wherever it likes: `start` gives one, and `finish` takes
    its result. With `shown`, a console is attached, and alerts get pictures.
    """

    def __init__(
        self,
        settings: Settings,
        cluster: Executor | None = None,
        *,
        shown: bool = False,
        shelf: Shelf | None = None,
        record: EngineRecord | None = None,
    ) -> None:
        """Create an engine whose archive of events uses the storage `shelf`. To restore an engine
        from a checkpoint, give its `record` with the storage and the settings that it had."""
        self.settings, self.cluster, self._shown = settings, cluster, shown
        self.graph = LiveGraph(settings.graph.edge_ttl)
        self.archive = Archive(shelf, record.archive if record else None)
        self.clock, self._tidy_at = Clock(_NEVER, _NEVER, _NEVER, 0.0), (_NEVER, _NEVER)
        """Memory is next freed at the first of `_tidy_at` in event time, or at the second on the
        wall clock."""
        self._removals = RecentRemovals(record.removals if record else None)
        self.admission = Admission(self.graph, record.admission if record else None)
        if record:
            self.graph.restore(record.graph)
            self._set_clock(record.reached, record.complete, record.now)
            self._tidy_at = record.tidy_at
        derived = settings.graph.derived
        self.derived = Derived(self.graph, derived) if derived else None
        if self.derived and record and record.derived:
            self.derived.restore(record.derived)
        stored = record.detectors if record else None
        self.detectors = Detectors(self.graph, self.archive, settings, cluster, shown, stored)
        self.episodes = Episodes(record.episodes if record else None)
        self.busy: set[str] = set()
        """The detectors whose job has started and not finished."""

    @property
    def span(self) -> float:
        """The seconds for which event ids and counts are remembered: the `horizon` setting, plus
        the longest time that any detector may take to look at an event."""
        return self.settings.horizon + max(detector.delay for detector in self.detectors)

    @property
    def quiet_until(self) -> float:
        """The event time before which only a heartbeat or a late event can raise an alert."""
        return min(*self._dues(), *(detector.quiet_until for detector in self.detectors))

    @property
    def overfull(self) -> bool:
        """Whether the archive is past its size limit, which it can be while a detector has yet to
        read the oldest events."""
        return self.archive.size > self.settings.archive.max_size

    @property
    def waves(self) -> list[list[Detector[Any, Any]]]:
        """The detectors, in groups whose jobs are all to start before any is waited for. Alone, a
        process does best to run one job at a time; a cluster takes them all at once."""
        return [list(self.detectors)] if self.cluster else [[each] for each in self.detectors]

    def start_from(self, batches: Iterable[Batch], now: float = 0.0) -> None:
        """Load the starting graph."""
        for batch in batches:
            for detector in self.detectors:
                detector.refuse(batch)
            self._change_graph(self.graph.number(as_starting(batch)), math.inf)
            self.archive.add(batch, now)
            for detector in self.detectors:
                detector.preload(batch)
            self.archive.release(min(detector.position for detector in self.detectors))
        self.archive.starting = self.archive.end
        if self.derived and len(self.graph.edges):
            self.derived.refresh(_NEVER)
        for detector in self.detectors:
            detector.begin()

    def apply(
        self, batch: Batch, complete: float, until: float, now: float, work: Callable[[], bool]
    ) -> int | None:
        """Apply a batch of events to the graph and the detectors in stream order, and then advance
        event time to `until`.

        Rejected events are marked in the batch. Wherever a detector falls due, `work` is called to
        run jobs. If that returns False, stop and return how many events were applied. Return None
        if everything was done.
        """
        self._set_clock(_NEVER, _NEVER, now)
        admitted = self.admission.admit(batch, self.settings, self.detectors, self.clock)
        events, start, done = admitted.events, 0, False
        places = np.ascontiguousarray(events["place"])
        heartbeats = np.flatnonzero(events["op"] == HEARTBEAT).tolist()[::-1]
        seen = dict.fromkeys(self.detectors, 0)
        accepted, first = np.flatnonzero(events["op"] <= HEARTBEAT), self.archive.end
        self.archive.offer(events if len(accepted) == len(events) else events[accepted])

        def show(detector: Detector[Any, Any]) -> None:
            detector.observe(events[seen[detector] : start], self.clock)
            seen[detector] = start

        while not done:
            cut = max(start, int(places.searchsorted(max(min(self._dues()), _EARLIEST))))
            time = min(float(places[cut]), until) if cut < len(events) else until
            done = everyone = cut == len(events)
            if (
                heartbeats and heartbeats[-1] <= cut
            ):  # it must be seen before the time that it brings
                cut = heartbeats.pop() + 1
                time, done, everyone = min(float(places[cut - 1]), until), False, True
            if cut > start:
                piece = events[start:cut]
                for detector in self.detectors:
                    if detector.disturbed_by(piece):
                        show(detector)
                        detector.keep_past(piece, self.clock)
                self._change_graph(piece, now)
                self.archive.accept(first + int(accepted.searchsorted(cut)))
                start = cut
            if not self._pass(time, complete, everyone, show, work):
                done = False
                for detector in self.detectors:
                    show(detector)
                break
        self.admission.settle(admitted, start, now, self.span)
        self._removals.note(events[:start], now, self.settings.horizon)
        self._keep_archive(now)
        if self._tidy_at[0] <= self.clock.complete > _NEVER or self._tidy_at[1] <= now:
            self._tidy(now)
        return None if done else start

    def flush(self, now: float, *, idle: bool = False, ended: bool = False) -> None:
        """Have the detectors look at the events so far, without waiting until they fall due.

        If the input is `idle` for good, no grace is needed. If it has `ended`, periods close too.
        """
        self._set_clock(_NEVER, _NEVER, now)
        clock = self.clock._replace(watermark=self.clock.reached, idle=True) if idle else self.clock
        self.graph.expire(clock.watermark)
        if idle and self.derived and self.graph.deriving:
            self.derived.refresh(clock.watermark)
        for detector in self.detectors:
            detector.flush(clock, ended=ended)

    def start(self, detector: Detector[Any, Any]) -> Job | None:
        """Return a detector's next job and mark the detector busy, or return None if it is busy or
        has no job."""
        if detector.name in self.busy or not (job := detector.next_job()):
            return None
        self.busy.add(detector.name)
        return job

    def start_all(self, detectors: Iterable[Detector[Any, Any]]) -> dict[Detector[Any, Any], Job]:
        """Take the next job of each given detector that is free and has one, and mark those
        detectors busy. Return the jobs by detector."""
        return {detector: job for detector in detectors if (job := self.start(detector))}

    def finish(self, detector: Detector[Any, Any], finish: Finish) -> list[Alert]:
        """Publish the result of a detector's job, mark the detector free, and return the job's
        alerts. The caller must then pass them to `complete`."""
        alerts = finish()
        self.busy.remove(detector.name)
        for alert in alerts:
            alert.raised = alert.raised or self._raised(alert)
            alert.backfill = parse_time(alert.time) < self.clock.now - max(DAY, detector.delay)
            alert.picture = alert.picture() if alert.picture and self._shown else None
        return alerts

    def complete(self, alerts: list[Alert], former: Settings | None = None) -> list[Alert]:
        """Group new alerts into episodes of related incidents, and add the fields that their
        detectors' settings give them, using the `former` settings for a removed detector. Return
        the alerts sorted by detector, as they would come if jobs ran one at a time."""
        if alerts:
            places = {name: place for place, name in enumerate(self.detectors.names)}
            alerts = sorted(alerts, key=lambda alert: places.get(alert.detector, -1))
            entries = *(former.detectors if former else ()), *self.settings.detectors
            describe(alerts, {entry.name: entry for entry in entries})
            of_edges = {d.name for d in self.detectors if d.kind == "cluster" and not d.streams}
            stale = max(WEEK, *(_STALE_DELAYS * detector.delay for detector in self.detectors))
            self.episodes.join(alerts, Ties(self.graph, of_edges).of, stale)
        return alerts

    def configure(self, settings: Settings, cluster: Executor | None = None) -> list[Alert]:
        """Switch the running engine to new settings, and return the alerts that resolve the
        incidents of removed detectors. No detector whose settings change may be running a job.

        The graph stays, and each detector keeps the state that is still valid under its new
        settings.
        """
        graph, before, self.settings = self.graph, self.settings, settings
        self._set_clock(_NEVER, _NEVER, self.clock.now)
        graph.edges.ttl = settings.graph.edge_ttl or math.inf
        if (derived := settings.graph.derived) != (former := before.graph.derived):
            graph.drop(set(former.attributes if former else ()))
            self.derived, graph.deriving = Derived(graph, derived) if derived else None, False
            if self.derived:
                self.derived.refresh(self.clock.watermark)
        time = self.clock.reached if self.clock.reached > _NEVER else self.clock.now
        self.busy &= {detector.name for detector in settings.detectors}
        self.cluster = cluster
        alerts = self.detectors.configure(settings, cluster, time)
        for alert in alerts:
            alert.raised = alert.time
        return self.complete(alerts, before)

    def record(self) -> EngineRecord:
        """Return the engine's whole state as a record for a checkpoint. No detector may be running
        a job."""
        assert not self.busy
        return EngineRecord(
            self.settings.recorded(),
            self.clock.reached,
            self.clock.complete,
            self.clock.now,
            self._tidy_at,
            list(self._removals.eras),
            self.archive.record(),
            self.admission.record(),
            self.graph.record(),
            self.derived.record() if self.derived else None,
            self.detectors.record(),
            self.episodes.record(),
        )

    def _dues(self) -> list[float]:
        dues = [detector.due for detector in self.detectors]
        return [*dues, self.derived.due + self.settings.grace] if self.derived else dues

    def _pass(
        self,
        until: float,
        complete: float,
        everyone: bool,
        show: Callable[[Detector[Any, Any]], None],
        work: Callable[[], bool],
    ) -> bool:
        """Advance event time to `until`, and return False if `work` asks to stop. Time halts
        wherever a detector falls due, so that after a gap the detector sees its data before that
        expires."""
        reached, grace = self.clock.reached, self.settings.grace
        for time in (*sorted({due for due in self._dues() if reached < due < until}), until):
            clock = self._set_clock(time, min(max(time, reached), complete), self.clock.now, until)
            self.graph.expire(clock.watermark)
            if self.derived and self.derived.due + grace <= clock.reached > _NEVER:
                self.derived.advance(max(clock.watermark, self.derived.due), clock.reached)
            for detector in self.detectors:
                lags = detector.position < self.archive.end
                if lags or detector.due <= clock.reached or (everyone and time == until):
                    show(detector)
            if not work():
                return False
        return True

    def _set_clock(
        self, reached: float, complete: float, now: float, cause: float = _NEVER
    ) -> Clock:
        reached, complete = max(reached, self.clock.reached), max(complete, self.clock.complete)
        watermark = reached - self.settings.grace
        self.clock = Clock(reached, complete, watermark, now, cause=max(cause, reached))
        return self.clock

    def _change_graph(self, events: Batch, now: float) -> None:
        self.graph.apply(events, now)
        if self.derived:
            self.derived.note(events)

    def _raised(self, alert: Alert) -> str:
        """Return the timestamp at which an alert counts as raised: that of the input event that is
        moving the clock, or without one the alert's own."""
        return format_time(self.clock.cause) if self.clock.cause > _NEVER else alert.time

    def _keep_archive(self, now: float) -> None:
        unread = min(detector.position for detector in self.detectors)
        needed = self.clock.watermark - max(detector.reach for detector in self.detectors)
        limits = self.settings.horizon, needed, unread, self.settings.archive.max_size
        self.archive.settle(now)
        self.archive.prune(now, *limits)
        self.archive.release(unread)

    def _tidy(self, now: float) -> None:
        """Free memory: drop the event ids, counts and removals that are too old for any late event
        to need (see the `horizon` setting), and the edges that have expired."""
        watermark, lasting = self.clock.complete - self.settings.grace, self.graph.edges.ttl
        before, horizon = watermark - self.span, self.settings.horizon
        removed = min(before, self._removals.forgettable(now, horizon))
        pause = min(self.span, lasting) / _TIDIED
        self._tidy_at = self.clock.complete + pause, now + self.span / _TIDIED
        self.admission.forget(now - self.span)
        needed = [detector.forget(before) for detector in self.detectors]
        for detector in self.detectors:
            detector.forget_removals(removed)
        if self.derived:
            needed.append(self.derived.due - 2 * self.derived.settings.every)
        unnamed_since = min(max(before, watermark - lasting), *needed)
        self.graph.forget(before - (self.span - horizon), removed, unnamed_since)
