"""The scan detector: as each period ends, it searches the counts of a stream, or of edge events,
for connected nodes with more than expected."""

import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scanstats.surveillance.control import FAST
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.base import Clock, Detector, Finish, Job, Measure, Setup
from graphvigil.stream.detectors.histogram import histogram
from graphvigil.stream.detectors.incidents import Point
from graphvigil.stream.detectors.resident import LocalFunction
from graphvigil.stream.detectors.scan.analysis.explaining import Review
from graphvigil.stream.detectors.scan.analysis.record import ScannerRecord, record_of, scanner_of
from graphvigil.stream.detectors.scan.analysis.scanner import QUIET_PERIODS, WARM_UP, Scanner
from graphvigil.stream.detectors.scan.counting.extraction import unfit
from graphvigil.stream.detectors.scan.counting.feed import Feed, FeedRecord
from graphvigil.stream.detectors.scan.counting.missing_reports import (
    MissingReports,
    MissingReportsRecord,
)
from graphvigil.stream.detectors.scan.counting.periods import Closed
from graphvigil.stream.detectors.scan.counting.reader import Reader
from graphvigil.stream.detectors.scan.counting.standardisation import (
    Standardisation,
    StandardisationRecord,
)
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.reporting.curves import Curves, CurvesRecord
from graphvigil.stream.detectors.scan.reporting.picture import Facts
from graphvigil.stream.detectors.scan.reporting.withheld import Withheld, WithheldRecord
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.times import format_duration, format_time
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.pictures import facts_of
from graphvigil.stream.records import Record

log = logging.getLogger(__name__)

_FEW = 5
"""Up to this many late counts in a period raise no `late_counts` problem."""
_SILENCE = 900.0
"""However short the periods, a feed may pause for so many seconds."""
_UNSCANNED = "%s: the counts of %d period(s), from %s on, are dated too far ahead to be scanned."
_BLANK = CurvesRecord({}, [])


class ScanRecord(Record):
    """The saved state of a scan detector: its counts by period, its learnt model, and any alerts
    that it is holding back."""

    feed: FeedRecord
    analyst: ScannerRecord
    chronicle: CurvesRecord
    standard: StandardisationRecord
    attendance: MissingReportsRecord
    withheld: WithheldRecord | None


class ScanDetector(Detector[ScanSettings, ScanRecord]):
    """Gathers counts into periods, and has each one analysed as a job of its own."""

    kind, stored_as = "cluster", "scan"
    Options, Stored = ScanSettings, ScanRecord
    timer, unit = "scan", "replicates"
    patience = QUIET_PERIODS

    def __init__(self, setup: Setup[ScanSettings], graph: LiveGraph) -> None:
        super().__init__(setup, graph)
        settings, self.periods = self.settings, self.settings.periods
        self._feed = Feed(setup, graph)
        self._intake, self.counts = self._feed.intake, self._feed.intake.counts
        self.due, self.delay = -math.inf, 2 * settings.period + self.counts.grace
        self.streams = settings.counted_streams
        self.divert: Callable[[Reading], None] | None = None
        """Takes each period in place of the scanner."""
        self._reader = Reader(settings, self._intake, setup.ignore)
        self._withheld: Withheld | None = None
        self._warming = False
        self.scanner = Scanner.new(self.name, settings)
        self._curves = Curves(settings, self.scanner.nodes, self.scanner.baseline, _BLANK)
        self._standard, self._missing = (
            Standardisation(settings, graph),
            MissingReports(settings.period),
        )
        self._publish()

    @property
    def position(self) -> int:
        """The position in the archive of the first event that the scan has yet to count."""
        return self._feed.position

    @property
    def reach(self) -> float:
        """The seconds of archive that a new scan needs to warm up and fill its longest window."""
        return (WARM_UP + self.settings.window_lengths[-1]) * self.settings.period + self.delay

    @property
    def quiet_until(self) -> float:
        """The event time before which no period of counts can close and raise an alert. It is -inf
        for a stream that runs late, whose periods can close at any time."""
        return -math.inf if self.counts.progress.lateness else super().quiet_until

    @property
    def last_event(self) -> float:
        """The event time of the latest count in the scanned streams, or for a scan of edges, the
        time of the graph's latest change."""
        return self.counts.progress.front if self.streams else super().last_event

    def silent_from(self, clock: Clock) -> float:
        """Return the wall-clock time from which the scan's input counts as having stopped. While
        other input keeps time moving, a silent stream is reported by the `no_counts` health problem
        instead."""
        allowed = self.delay + self.settings.period + self.counts.progress.lateness
        return max(self.last_event, clock.reached) + max(_SILENCE, allowed)

    def refuse(self, events: Batch) -> None:
        """Refuse the edge events whose counted `field` is no number."""
        if (field := self.settings.field) and len(events.attrs):
            reason = f"`{field}` must be a number no larger than 1e12"
            events.refuse(np.flatnonzero(unfit(events, field)), reason)

    def preload(self, events: Batch) -> None:
        """Note the edges in a batch of the starting graph, so that their ends never count as new
        peers of each other."""
        self._intake.preload(events)

    def observe(self, events: Batch, clock: Clock) -> None:
        """Add the counts in new events to their time periods. A scan that is behind reads them
        later from the archive instead."""
        if not self._feed.started:
            self._withhold(self.setup.archive.end)
        self._feed.observe(events, clock)
        self.due, self.waiting_since = self._feed.due, min(self.waiting_since, self._feed.since)

    def disturbed_by(self, events: Batch) -> bool:
        """Whether some late events would change the graph of a period that waits to be scanned."""
        return self._feed.disturbed_by(events)

    def keep_past(self, events: Batch, clock: Clock) -> None:
        """Preserve the graph as it is now for the ended periods that have yet to be scanned, before
        these events change it."""
        self._feed.keep_past(events, clock)
        self.due = self._feed.due

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """If the input has `ended`, let every period with counts close and be scanned, apart from
        any dated too far ahead. Otherwise do nothing."""
        if ended:
            if early := self._intake.end(clock):
                log.warning(_UNSCANNED, self.name, len(early), format_time(early[0]))
            self.waiting_since = min(self.waiting_since, self._feed.since)

    def next_job(self) -> Job | None:
        """Return the job that scans the next period to close. It may first read the archive."""
        intake, self.waiting_since = self._intake, self._feed.since
        behind = self._feed.read(self._withheld.until if self._withheld else None)
        self.due = self._feed.due
        if not intake.waiting:
            return (lambda _: partial(self._tell, [])) if behind else None
        incidents = (self._withheld or self).incidents
        inherited = self.incidents.last_opened if self._withheld else None  # from a namesake
        young = incidents.last_opened == inherited and not self.divert
        again = young and self.counts.reopen()  # An older scan would repeat its incidents.
        closed = self.counts.close(intake.closable)
        cause = intake.closing(self.counts.periods.start(closed.period + 1)).cause
        if again or (young and closed.first):
            self._unlearn()
        self._standard.forget_departed()
        weighed = self._standard.weighed(closed, strata := list(intake.strata))
        self._reader.take(closed, weighed)
        self.scanner.incidents = incidents.copy()

        def job(progress: Progress) -> Finish:
            reading = self._reading(closed, weighed, strata)
            return partial(self._end, self._analyse(reading, closed.late, cause, progress))

        return job

    def forget(self, before: float) -> float:
        """Drop the scan's counts and edges dated `before` a time, and have the graph keep the nodes
        that the rest refer to. Return the time from which the graph must not reuse the integer ids
        of removed nodes."""
        self.graph.keep(self._reader.held)
        return self._feed.forget(before, (self._withheld or self).incidents)

    def forget_removals(self, before: float) -> None:
        """Drop the records of node and edge removals up to `before`, which are kept to cancel late
        events, from the copy of the graph that a scan uses while it catches up on past events."""
        self._feed.forget_removals(before)

    def close(self) -> None:
        """Stop listening to the graph."""
        self._intake.edges.close()

    def record(self) -> ScanRecord:
        """Return the scan's periods, and all that it has learnt, in their stored form."""
        return ScanRecord(
            self._feed.record(),
            record_of(self.scanner),
            self._curves.record(),
            self._standard.record(),
            self._missing.record(),
            self._withheld.record() if self._withheld else None,
        )

    def restore(self, record: ScanRecord, former: Setup[ScanSettings]) -> bool:
        """Load a scan's saved counts and learnt model. Return False, and load nothing, if the
        `former` setup counted something else or had other periods."""
        same, unjudged = (
            partial(self.settings.agrees_with, former.options),
            self.scanner.calibration,
        )
        if not same("stream", "streams", "count", "field", "at", "period", "origin", "timezone"):
            return False
        self._feed.restore(record.feed)
        self.scanner = scanner_of(record.analyst)
        if record.withheld:
            self._withhold(record.withheld.until).restore(record.withheld)
        self._missing = MissingReports(self.settings.period, record.attendance)
        kept = record.chronicle if self.setup.shown else _BLANK
        self._curves = Curves(self.settings, self.scanner.nodes, self.scanner.baseline, kept)
        self._standard.restore(record.standard)
        searched = "statistic", "model", "max_size", "max_radius", "window", "hubs"
        if not same("baseline", "calibration", *searched):
            self.scanner.calibration, self.scanner.trace = unjudged, []
        self._publish()
        return True

    def status(self) -> dict[str, Any]:
        """Return what the scan counts, and how far it has warmed up."""
        settings = self.settings
        return {
            "state": "watching" if self._watching else "warming-up",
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
        """Return the data for the console's charts: for each window length, the best cluster score
        of each recent period, the threshold for an alert, and a histogram of the scores."""
        trace, windows = self.scanner.trace, []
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
        """Return a node's observed and expected counts in recent periods, and in open ones."""
        place, start = self._places.get(node), self.periods.start
        rows = [row for row in self._rows if place is not None and place < len(row.counts)]
        unclosed = {} if self.settings.of_peers else self.counts.unclosed(self.graph.numbers[node])
        return {
            "periods": [format_time(start(row.period)) for row in rows],
            "observed": [float(row.counts[place]) for row in rows],
            "expected": [round(float(row.means(FAST)[place]), 6) for row in rows],
            "unclosed": {format_time(start(period)): n for period, n in unclosed.items()},
        }

    def explain(self, node: str, time: float | None) -> dict[str, Any]:
        """A node's counts in one period, against what was expected and what would have alerted."""
        return Review(self.scanner, self.settings, time).why(node)

    def watchlist(self) -> list[dict[str, Any]]:
        """The unusual clusters of the last period that raised no alert."""
        return Review(self.scanner, self.settings, None).watchlist()

    def measures(self) -> Iterator[Measure]:
        """Yield the metric of whether the scan is warming up."""
        yield Measure("scan_warming_up", "1 while a scan is warming up.", not self._watching)

    @property
    def _watching(self) -> bool:
        return self.ready and not self._withheld

    def _unlearn(self) -> None:
        self.scanner = Scanner.new(self.name, self.settings)
        self._curves = Curves(self.settings, self.scanner.nodes, self.scanner.baseline, _BLANK)
        self._standard = Standardisation(self.settings, self.graph)
        self._missing = MissingReports(self.settings.period)

    def _publish(self) -> None:
        """Take a snapshot of the scan's readiness, nodes and recent counts, for the HTTP API to
        read while the next background job changes the originals."""
        scanner = self.scanner
        self.ready, self._learnt = scanner.ready, scanner.baseline.periods
        self._places = scanner.nodes.places
        design, known = self.settings.design, np.zeros(len(scanner.nodes.ids), bool)
        rows = (row for row in scanner.baseline.rows if self.ready or design.scans(row))
        self._rows = [replace(row, unknown=known) for row in rows]

    def _reading(self, closed: Closed, weighed: Closed, strata: list[str]) -> Reading:
        """Return a closed period by node id. `weighed` is that period with its strata weighed."""
        reading = self._reader.reading(weighed, None if self.divert else self.scanner.nodes)
        if self.streams:
            parts = self._standard.with_people(self._reader.parts(closed, strata))
            reading = self._missing.checked(replace(reading, parts=parts))
        return self._standard.as_population(reading)

    def _analyse(self, reading: Reading, late: int, cause: float, progress: Progress) -> Finish:
        if self.divert:
            self.divert(reading)
            return list
        cluster = self.setup.cluster
        facts = LocalFunction(self._facts) if self.setup.shown else None
        step = partial(_step, self.scanner, self._curves, self.settings, reading, facts)
        if cluster and self.settings.calibration != "monte-carlo":
            stepped = cluster.submit(step, quietly, None).result()
        else:  # the many replicates of a Monte Carlo test are worth spreading over all workers
            stepped = step(progress, cluster)
        self.scanner, self._curves, alerts, problems, courses = stepped
        if late > max(len(reading.counts), _FEW):
            problems["late_counts"] = (
                f"Many counts ({late}) came after their period had closed, so they are scanned a "
                f"period late, or not at all if they were over {self.counts.reach} periods late. "
                "Set `grace` to how late this stream runs."
            )
        if self.settings.field and reading.counts and not any(reading.counts.values()):
            problems["no_field"] = f"No edge event has a `{self.settings.field}` among its `attrs`."

        def finish() -> list[Alert]:
            own = self._withheld or self
            self._intake.cases.list_in(alerts, reading.period, own.incidents)
            own.incidents = self.scanner.incidents
            for name, points in courses.items():
                own.courses.setdefault(name, {}).update({point.start: point for point in points})
            self._publish()
            if self._warming == self.ready:
                self._warming, needs = not self.ready, f"warming up, which takes {WARM_UP} periods"
                log.info("%s is %s.", self.name, "ready" if self.ready else needs)
            alerts.extend(own.health.report(self.periods.start(reading.period + 1), **problems))
            for alert in alerts if cause > -math.inf else ():
                alert.raised = format_time(cause)
            return self._tell(alerts)

        return finish

    def _end(self, finish: Finish) -> list[Alert]:
        self._reader.release()
        return finish()

    def _tell(self, alerts: list[Alert]) -> list[Alert]:
        """Return the alerts to send now. A newly added scan holds all back while it works through
        the archive's past, and then releases those of the incidents that are still open."""
        if not (withheld := self._withheld):
            return alerts
        withheld.hold(alerts)
        if self.position < withheld.until or self._intake.waiting:
            return []
        self.incidents, self.health = withheld.incidents, withheld.health
        self._withheld, self.courses = None, withheld.courses
        return withheld.release()

    def _withhold(self, until: int) -> Withheld:
        self._withheld = Withheld(until, self.incidents.copy(), self.health.copy())
        return self._withheld

    def _facts(self, node: str) -> dict[str, Any]:
        number = self.graph.numbers.get(node)
        return {} if number is None else facts_of(self.graph, number, ())


def _step(
    scanner: Scanner,
    curves: Curves,
    settings: ScanSettings,
    reading: Reading,
    facts: Facts | None,
    progress: Progress,
    pool: Executor | None,
) -> tuple[Scanner, Curves, list[Alert], dict[str, str], dict[str, list[Point]]]:
    """Scan one period's counts. Return the scanner and its chart history, since a remote worker
    changes copies of them, and then the alerts, the health problems, and each incident's counts by
    period."""
    before = list(scanner.incidents.open)
    alerts, problems = scanner.step(settings, reading, progress, pool, facts)
    after = scanner.incidents.open
    courses = curves.step(reading.amendments, before, after, alerts) if facts else {}
    return scanner, curves, alerts, problems, courses
