"""Scans each period of one stream, or of the edge events, as it closes."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphvigil.progress import Progress
from graphvigil.scanstats.surveillance.control import FAST
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.base import Clock, Detector, Finish, Job, Measure, Setup
from graphvigil.stream.detectors.histogram import histogram
from graphvigil.stream.detectors.scan.analyst import QUIET_PERIODS, WARM_UP, Analyst
from graphvigil.stream.detectors.scan.attendance import Attendance, AttendanceRecord
from graphvigil.stream.detectors.scan.cases import Cases, CasesRecord
from graphvigil.stream.detectors.scan.chronicle import Chronicle, ChronicleRecord
from graphvigil.stream.detectors.scan.columns import ColumnHistory, Snapshot
from graphvigil.stream.detectors.scan.counting import counts_in, edges_in, field_of
from graphvigil.stream.detectors.scan.ledger import Ledger, LedgerRecord
from graphvigil.stream.detectors.scan.peers import Peers, PeersRecord
from graphvigil.stream.detectors.scan.reader import Reader
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.record import AnalystRecord, analyst_of, record_of
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.detectors.scan.standard import Standard, StandardRecord
from graphvigil.stream.events.batch import EDGE, HEARTBEAT, Batch
from graphvigil.stream.events.checks import MAX_AMOUNT
from graphvigil.stream.events.times import DAY, format_duration, format_time
from graphvigil.stream.graph.history import EdgeHistory, HistoryRecord
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.pictures import facts_of
from graphvigil.stream.graph.reading import among_ignored
from graphvigil.stream.records import Record

log = logging.getLogger(__name__)

_FEW = 5
"""So few late counts in a period are no sign of trouble."""
_FLOOD = 0.1
"""A scan that is warming up starts again if late counts add this share to all that it has had.
Once it is ready they must double that, and once it has had an incident it never does."""
_SILENCE = 900.0
"""However short the periods, a feed may pause for so many seconds."""
_UNSCANNED = "%s: the counts of %d period(s), from %s on, are dated too far ahead to be scanned."
_BLANK = ChronicleRecord({}, [])


class ScanRecord(Record):
    """A scan: what it has counted, and what it has learnt."""

    analyst: AnalystRecord
    ledger: LedgerRecord
    cases: CasesRecord
    chronicle: ChronicleRecord
    standard: StandardRecord
    closable: float
    strata: list[str]
    peers: PeersRecord
    edges: HistoryRecord
    columns: list[Snapshot]
    attendance: AttendanceRecord | None = None


class ScanDetector(Detector[ScanSettings, ScanRecord]):
    """Gathers counts into periods, and has each one analysed as a job of its own."""

    kind, stored_as = "cluster", "scan"
    Options, Stored = ScanSettings, ScanRecord
    timer, unit = "scan", "replicates"
    patience = QUIET_PERIODS

    def __init__(self, setup: Setup[ScanSettings], graph: LiveGraph) -> None:
        super().__init__(setup, graph)
        settings, self.periods = self.settings, self.settings.periods
        grace = setup.grace if settings.grace is None else settings.grace
        self.due, self.delay = -math.inf, 2 * settings.period + grace
        self.streams = [settings.stream] if settings.stream else []
        self.analyst = Analyst.new(self.name, settings)
        self._chronicle = Chronicle(settings, self.analyst, _BLANK)
        self.ledger = Ledger(self.periods, grace, setup.horizon, reported=bool(settings.stream))
        self.divert: Callable[[Reading], None] | None = None
        """Takes each period in place of the analyst."""
        self._strata: dict[str, int] = {}
        self._cases = Cases(self.ledger, graph, setup.horizon)
        self._attendance = Attendance(settings.period)
        self._standard = Standard(settings, graph)
        self._peers = Peers(settings.count == "new-peers", setup.horizon / settings.period)
        self._edges = EdgeHistory(graph, self.periods)
        self._columns = ColumnHistory(graph, settings.columns)
        self._reader = Reader(
            settings, graph, self._edges, self._columns, self._peers, setup.ignore
        )
        self._closable = self._place = self._next_end = -math.inf
        self._asked: deque[tuple[float, float]] = deque()
        """The ends of the periods that may close, each with since when by the wall clock."""
        self._warming = False
        self._publish()

    @property
    def quiet_until(self) -> float:
        """The periods of a stream that runs late can close at any time."""
        return -math.inf if self.ledger.progress.lateness else self.due

    @property
    def last_event(self) -> float:
        """The latest time of a count of its stream, or else of a change to the graph."""
        return self.ledger.progress.front if self.settings.stream else super().last_event

    def silent_from(self, clock: Clock) -> float:
        """When a period is overdue. While other input closes them, `no_counts` judges the feed."""
        allowed = self.delay + self.settings.period + self.ledger.progress.lateness
        return max(self.last_event, clock.reached) + max(_SILENCE, allowed)

    def refuse(self, events: Batch) -> None:
        """An edge whose counted field is no number."""
        if (field := self.settings.field) and len(events.attrs):
            unfit = (np.abs(field_of(events, field)) > MAX_AMOUNT) & (events["op"] == EDGE)
            events.refuse(np.flatnonzero(unfit), f"`{field}` must be a number no larger than 1e12")

    def begin(self) -> None:
        """An edge of the starting graph is to no new peer."""
        if self.settings.count == "new-peers":
            self._peers.know(self.graph.ids, *self.graph.edges.adjacency.edges().T)

    def observe(self, events: Batch, clock: Clock) -> None:
        """Put the counts into their periods, and see which periods may close."""
        if len(events):
            self._count(events, clock)
        self._place = max(self._place, clock.complete)
        self._may_close(self.ledger.progress.closable(clock.complete), clock)
        if self.due <= clock.reached > -math.inf:
            self._schedule(clock.reached)

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """At the end of the input, every period with counts closes, unless it is far ahead."""
        if ended:
            timely = -math.inf if self.ledger.progress.lateness else clock.complete
            last, early = self.ledger.ending(clock.reached)
            self._may_close(max(timely, last), clock)
            if early:
                log.warning(_UNSCANNED, self.name, len(early), format_time(early[0]))

    def next_job(self) -> Job | None:
        """The scan of the next period that may close."""
        while self._asked and self._asked[0][0] < self.ledger.due:
            self._asked.popleft()
        self.waiting_since = self._asked[0][1] if self._asked else math.inf
        if self.ledger.due > self._closable:
            return None
        young = self.incidents.last_opened is None and not self.divert
        again = young and self.ledger.reopen(1.0 if self.ready else _FLOOD)
        closed = self.ledger.close(self._closable)
        if again or (young and closed.first):
            self._unlearn()
        closed = self._standard.weighed(closed, list(self._strata))
        self.analyst.incidents = self.incidents.copy()
        reading = self._reader.reading(
            closed, None if self.divert else self.analyst.roster.counting
        )
        if self.settings.stream:
            reading = self._attendance.checked(reading)
        return partial(self._analyse, self._standard.as_population(reading), closed.late)

    def forget(self, before: float) -> float:
        """It holds counts and edges by their nodes' numbers."""
        self._cases.forget(before, self.incidents, self.settings.window)
        first = before if self.ledger.open is None else self.ledger.due
        self._edges.forget(first - 2 * self.settings.period)
        self._columns.forget(first)
        self.graph.keep(self.ledger.nodes(peers=self._of_peers))
        return self._edges.start

    def close(self) -> None:
        """Stop listening to the graph."""
        self._edges.close()

    def record(self) -> ScanRecord:
        """Its periods, and what it has learnt."""
        return ScanRecord(
            record_of(self.analyst),
            self.ledger.record(),
            self._cases.record(),
            self._chronicle.record(),
            self._standard.record(),
            self._closable,
            list(self._strata),
            self._peers.record(),
            self._edges.record(),
            list(self._columns.snapshots),
            self._attendance.record(),
        )

    def restore(self, record: ScanRecord, former: Setup[ScanSettings]) -> bool:
        """Nothing is kept if it now counts other things, or in other periods."""
        same, unjudged = (
            partial(self.settings.agrees_with, former.options),
            self.analyst.calibration,
        )
        if not same("stream", "count", "field", "at", "period", "origin", "timezone"):
            return False
        self.analyst, self._closable = analyst_of(record.analyst), record.closable
        self._strata = {stratum: number for number, stratum in enumerate(record.strata, 1)}
        self.ledger.restore(record.ledger)
        self._cases.restore(record.cases)
        self._attendance = Attendance(self.settings.period, record.attendance)
        kept = record.chronicle if self.setup.shown else _BLANK
        self._chronicle = Chronicle(self.settings, self.analyst, kept)
        self._standard.restore(record.standard)
        self._peers.restore(record.peers)
        self._edges.restore(record.edges)
        self._columns.snapshots = record.columns
        searched = "statistic", "model", "max_size", "max_radius", "window", "hubs"
        if not same("baseline", "calibration", *searched):
            self.analyst.calibration, self.analyst.trace = unjudged, []
        self._publish()
        return True

    def status(self) -> dict[str, Any]:
        """What it scans, and how far it has warmed up."""
        settings = self.settings
        return {
            "state": "watching" if self.ready else "warming-up",
            "subject": settings.subject,
            "statistic": settings.compiled.statistic,
            "period": format_duration(settings.period),
            "recurrence": format_duration(round(settings.period / settings.alpha, 3)),
            "warm_up": {
                "done": WARM_UP if self.ready else min(self._learnt, WARM_UP),
                "of": WARM_UP,
            },
        }

    def details(self) -> dict[str, Any]:
        """For each window, the best score of each recent period and what would have alerted."""
        trace, windows = self.analyst.trace, []
        for length in self.settings.window_lengths:
            rows = [(period, *scores[length]) for period, scores in trace if length in scores]
            windows.append(
                {
                    "length": length,
                    "periods": [format_time(self.periods.start(row[0])) for row in rows],
                    "scores": [row[1] for row in rows],
                    "thresholds": [row[2] for row in rows],
                    "histogram": histogram(np.array([row[1] for row in rows])),
                }
            )
        return {"windows": windows}

    def about(self, node: str) -> dict[str, Any]:
        """Its observed and expected counts in the recent periods, and those of the open ones."""
        place, start = self._places.get(node), self.periods.start
        rows = [row for row in self._rows if place is not None and place < len(row.counts)]
        unclosed = {} if self._of_peers else self.ledger.unclosed(self.graph.numbers[node])
        return {
            "periods": [format_time(start(row.period)) for row in rows],
            "observed": [float(row.counts[place]) for row in rows],
            "expected": [round(float(row.means(FAST)[place]), 6) for row in rows],
            "unclosed": {format_time(start(period)): n for period, n in unclosed.items()},
        }

    def measures(self) -> Iterator[Measure]:
        """Whether it is warming up."""
        yield Measure("scan_warming_up", "1 while a scan cannot alert yet.", not self.ready)

    @property
    def _of_peers(self) -> bool:
        return self.settings.count in ("peers", "new-peers")

    def _unlearn(self) -> None:
        self.analyst = Analyst.new(self.name, self.settings)
        self._chronicle = Chronicle(self.settings, self.analyst, _BLANK)
        self._standard = Standard(self.settings, self.graph)
        self._attendance = Attendance(self.settings.period)

    def _publish(self) -> None:
        """Note what the API may show while the next job changes the analyst."""
        analyst = self.analyst
        self.ready, self._learnt = analyst.ready, analyst.baseline.periods
        self._places = analyst.roster.places
        control, known = self.settings.design.control, np.zeros(1, bool)
        rows = (row for row in analyst.baseline.rows if self.ready or row.is_scanned(control))
        self._rows = [replace(row, unknown=known) for row in rows]

    def _count(self, events: Batch, clock: Clock) -> None:
        """Take events of which only the last can be a heartbeat."""
        stream, heartbeat = self.settings.stream, events[-1:]
        if beats := events["op"][-1] == HEARTBEAT:
            events = events[:-1]
        places = events["place"].copy()
        entries, rows = (
            counts_in(events, stream, self._strata) if stream else edges_in(events, self.settings)
        )
        if ignore := self.setup.ignore:
            seen = ~among_ignored(ignore, self.graph, events["node_number"][rows])
            if not stream:
                seen &= ~among_ignored(ignore, self.graph, events["target_number"][rows])
            entries, rows = entries[seen], rows[seen]
        if stream:
            late, closable = self._cases.add(events, entries, rows, clock.complete)
            events["late"][late] = True
        else:
            closable = self.ledger.add(entries, rows, places, clock.complete).closable
        if beats:
            self._vouch(heartbeat, float(places.max(initial=self._place)))

    def _vouch(self, heartbeat: Batch, place_before: float) -> None:
        """A heartbeat that has moved time is believed. The wall clock may have stopped time a day
        or a period short of it, but no more."""
        time, place = float(heartbeat["time"][0]), float(heartbeat["place"][0])
        ahead = min(max(DAY, self.settings.period), self.setup.horizon)
        of, stream = heartbeat.spelt("stream")[0], self.settings.stream
        if of in (None, stream) and time <= place + ahead:
            self.ledger.vouch(time, place_before, own=of == stream)
            if of:
                self.ledger.begin(time)

    def _may_close(self, until: float, clock: Clock) -> None:
        self._closable = max(self._closable, until)
        if self.ledger.due <= self._closable:
            self.waiting_since = min(self.waiting_since, clock.now)
            end = self.periods.start(self.periods.holding(self._closable))
            if not self._asked or self._asked[-1][0] < end:
                self._asked.append((end, clock.now))

    def _schedule(self, reached: float) -> None:
        """It is due when a period can close, and if it reads attributes also when one ends."""
        periods, grace = self.periods, self.ledger.grace
        self.due = float(periods.start(periods.holding(reached - grace) + 1)) + grace
        if self.settings.columns:
            if reached >= self._next_end:
                self._columns.note(reached)
                self._next_end = float(periods.start(periods.holding(reached) + 1))
            self.due = min(self.due, self._next_end)
        self.due = max(self.due, math.nextafter(reached, math.inf))

    def _analyse(self, reading: Reading, late: int, progress: Progress) -> Finish:
        if self.divert:
            self.divert(reading)
            return list
        setup, facts = self.setup, self._facts if self.setup.shown else None
        before = list(self.analyst.incidents.open)
        alerts, problems = self.analyst.step(self.settings, reading, progress, setup.cluster, facts)
        courses = self._chronicle.step(reading.amendments, before, alerts) if setup.shown else {}
        if late > max(len(reading.counts), _FEW):
            problems["late_counts"] = (
                f"Many counts ({late}) came after their period had closed, so they are scanned a "
                "period late. Set `grace` to how late this stream runs."
            )
        if self.settings.field and reading.counts and not any(reading.counts.values()):
            problems["no_field"] = f"No edge event has a `{self.settings.field}` among its `attrs`."

        def finish() -> list[Alert]:
            self._cases.list_in(alerts, reading.period, self.incidents)
            self.incidents = self.analyst.incidents
            for name, points in courses.items():
                self.courses.setdefault(name, {}).update({point.start: point for point in points})
            self._publish()
            if self._warming == self.ready:
                self._warming, needs = not self.ready, f"warming up, which takes {WARM_UP} periods"
                log.info("%s is %s.", self.name, "ready" if self.ready else needs)
            return alerts + self.health.report(self.periods.start(reading.period + 1), **problems)

        return finish

    def _facts(self, node: str) -> dict[str, Any]:
        number = self.graph.numbers.get(node)
        return {} if number is None else facts_of(self.graph, number, ())
