"""Scans each period of one stream, or of the edge events, as it closes."""

import logging
import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.solving import Progress
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.base import Clock, Detector, Finish, Job, Measure, Setup
from graphvigil.stream.detectors.histogram import histogram
from graphvigil.stream.detectors.scan import tally
from graphvigil.stream.detectors.scan.analyst import QUIET_PERIODS, WARM_UP, Analyst
from graphvigil.stream.detectors.scan.cases import Cases, CasesRecord
from graphvigil.stream.detectors.scan.columns import ColumnHistory, Snapshot
from graphvigil.stream.detectors.scan.counting import counts_in, edges_in, field_of
from graphvigil.stream.detectors.scan.ledger import Amended, Closed, Ledger, LedgerRecord
from graphvigil.stream.detectors.scan.peers import Peers, PeersRecord
from graphvigil.stream.detectors.scan.reading import Amendment, Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.batch import EDGE, HEARTBEAT, Batch
from graphvigil.stream.events.checks import MAX_AMOUNT
from graphvigil.stream.events.times import format_duration, format_time
from graphvigil.stream.graph.history import EdgeHistory, HistoryRecord
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record

log = logging.getLogger(__name__)

REVISED = 64
"""A late total still replaces a count in so many closed periods."""
_FEW = 5
"""So few late counts in a period are no sign of trouble."""


class ScanRecord(Record):
    """A scan: what it has counted, and what it has learnt."""

    analyst: Analyst
    ledger: LedgerRecord
    cases: CasesRecord
    closable: float
    strata: list[str]
    peers: PeersRecord
    edges: HistoryRecord
    columns: list[Snapshot]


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
        self.ledger = Ledger(self.periods, grace, REVISED if settings.stream else 0)
        self.divert: Callable[[Reading], None] | None = None
        """Takes each period in place of the analyst."""
        self._strata: dict[str, int] = {}
        self._cases = Cases(self.ledger, graph, setup.horizon + self.delay)
        self._peers = Peers(settings.count == "new-peers", setup.horizon / settings.period)
        self._edges = EdgeHistory(graph, self.periods)
        self._columns = ColumnHistory(graph, settings.columns)
        self._closable = self._place = self._next_end = -math.inf
        self._warming = False
        self._publish()

    @property
    def quiet_until(self) -> float:
        """The periods of a stream that runs late can close at any time."""
        return -math.inf if self.ledger.progress.lateness else self.due

    def refuse(self, events: Batch) -> None:
        """An edge whose counted field is no number."""
        if self.settings.stream:
            self._cases.pass_over_repeats(events, self.settings.stream, self._strata)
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
            self._count(events)
        self._place = max(self._place, clock.complete)
        self._may_close(self.ledger.progress.closable(clock.complete), clock)
        if self.due <= clock.reached > -math.inf:
            self._schedule(clock.reached)

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """At the end of the input, every period with counts closes."""
        if ended:
            timely = -math.inf if self.ledger.progress.lateness else clock.complete
            self._may_close(max(timely, self.ledger.last_counted), clock)

    def next_job(self) -> Job | None:
        """The scan of the next period that may close."""
        if self.ledger.due > self._closable:
            self.waiting_since = math.inf
            return None
        closed = self.ledger.close(self._closable)
        self.analyst.incidents = self.incidents.copy()
        return partial(self._analyse, self._reading(closed), closed.late)

    def forget(self, before: float) -> float:
        """It holds counts and edges by their nodes' numbers."""
        self._cases.forget(before, self.incidents, self.settings.window)
        self.ledger.forget(before)
        first = before if self.ledger.open is None else self.ledger.due
        self._edges.forget(first - 2 * self.settings.period)
        self._columns.forget(first)
        return min(self._edges.start, self.ledger.oldest - self.settings.period)

    def close(self) -> None:
        """Stop listening to the graph."""
        self._edges.close()

    def record(self) -> ScanRecord:
        """Its periods, and what it has learnt."""
        return ScanRecord(
            deepcopy(self.analyst),
            self.ledger.record(),
            self._cases.record(),
            self._closable,
            list(self._strata),
            self._peers.record(),
            self._edges.record(),
            list(self._columns.snapshots),
        )

    def restore(self, record: ScanRecord, former: Setup[ScanSettings]) -> bool:
        """Nothing is kept if it now counts other things, or in other periods."""
        same, unjudged = (
            partial(self.settings.agrees_with, former.options),
            self.analyst.calibration,
        )
        if not same("stream", "count", "field", "at", "period", "origin", "timezone"):
            return False
        self.analyst, self._closable = record.analyst, record.closable
        self._strata = {stratum: number for number, stratum in enumerate(record.strata, 1)}
        self.ledger.restore(record.ledger)
        self._cases.restore(record.cases)
        self._peers.restore(record.peers)
        self._edges.restore(record.edges)
        self._columns.snapshots = record.columns
        if not same("statistic", "model", "baseline", "calibration"):
            self.analyst.recent.rows.clear()
        if not same("statistic", "model", "baseline", "calibration", "max_size", "window", "hubs"):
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
        rows = [] if place is None else self._rows
        unclosed = {} if self._of_peers else self.ledger.unclosed(self.graph.numbers[node])
        return {
            "periods": [format_time(start(period)) for period, _, _ in rows],
            "observed": [float(counts[place]) for _, counts, _ in rows],
            "expected": [round(float(means[place]), 6) for _, _, means in rows],
            "unclosed": {format_time(start(period)): n for period, n in unclosed.items()},
        }

    def measures(self) -> Iterator[Measure]:
        """Whether it is warming up."""
        yield Measure("scan_warming_up", "1 while a scan cannot alert yet.", not self.ready)

    @property
    def _of_peers(self) -> bool:
        return self.settings.count in ("peers", "new-peers")

    def _publish(self) -> None:
        """Note what the API may show while the next job changes the analyst."""
        analyst = self.analyst
        self.ready, self._learnt = analyst.ready, analyst.expectation.baselines.periods
        self._places = analyst.recent.places
        self._rows = [(row.period, row.counts, row.means) for row in analyst.recent.rows]

    def _count(self, events: Batch) -> None:
        stream, places = self.settings.stream, events["place"]
        entries, rows = (
            counts_in(events, stream, self._strata) if stream else edges_in(events, self.settings)
        )
        if stream:
            events["late"][self._cases.add(events, entries, rows)] = True
        elif len(rows):
            self.ledger.add(entries, places[rows])
        if events["op"][-1] == HEARTBEAT and events[-1:].spelt("stream")[0] in (None, stream):
            before = max(self._place, places[-2]) if len(events) > 1 else self._place
            self.ledger.vouch(float(events["time"][-1]), float(before))

    def _may_close(self, until: float, clock: Clock) -> None:
        self._closable = max(self._closable, until)
        if self.ledger.due <= self._closable:
            self.waiting_since = min(self.waiting_since, clock.now)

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
        setup, shown = self.setup, self.graph if self.setup.shown else None
        alerts, problems = self.analyst.step(self.settings, reading, progress, setup.cluster, shown)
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
            self._publish()
            if self._warming == self.ready:
                self._warming, needs = not self.ready, f"warming up, which takes {WARM_UP} periods"
                log.info("%s is %s.", self.name, "ready" if self.ready else needs)
            return alerts + self.health.report(self.periods.start(reading.period + 1), **problems)

        return finish

    def _reading(self, closed: Closed) -> Reading:
        period, ids = closed.period, self.graph.ids
        start, end = self.periods.start(period), self.periods.start(period + 1)
        edges = self._edges.alive(start, end)
        numbers = distinct(edges)
        amendments = [each for amended in closed.amended for each in self._amendments(amended)]
        columns = {
            name: self._by_id(known := np.flatnonzero(column == column), column[known])
            for name, column in self._columns.at(end).items()
        }
        return Reading(
            period,
            self._by_id(*self._counts(period, closed.entries)),
            self._by_id(*tally.sums(closed.entries, tally.BASELINE)),
            [ids[number] for number in numbers.tolist()],
            np.searchsorted(numbers, edges),
            closed.vouched,
            amendments,
            columns,
        )

    def _amendments(self, amended: Amended) -> list[Amendment]:
        period, after = amended.period, self._by_id(*self._counts(amended.period, amended.after))
        if amended.before is None:
            known = not self.settings.stream or not amended.after["replaces"].any()
            return [(period, node, math.nan, added) for node, added in after.items() if known]
        before = self._by_id(*self._counts(period, amended.before))
        changed = (node for node, count in after.items() if count == count != before.get(node))
        return [(period, n, float(np.nan_to_num(before.get(n, 0.0))), after[n]) for n in changed]

    def _counts(self, period: int, entries: Array) -> tuple[Array, Array]:
        if self._of_peers:
            return self._peers.count(self.graph.ids, entries["node"], entries["part"], period)
        return tally.sums(entries, tally.COUNT)

    def _by_id(self, nodes: Array, values: Array) -> dict[str, float]:
        ids = map(self.graph.ids.__getitem__, nodes.tolist())
        return dict(zip(ids, values.tolist(), strict=True))
