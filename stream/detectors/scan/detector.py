"""Scans each period of one stream, or of the edge events, as it closes."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.attributes import LABEL
from graphvigil.scoring.solving import Progress
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.scan.analyst import WARM_UP, Analyst
from graphvigil.stream.detectors.scan.ledger import Amount, Book, Closed, Ledger
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.detectors.scan.traffic import Peers, counts_of
from graphvigil.stream.events.schema import Edge
from graphvigil.stream.graph.history import EdgeHistory
from graphvigil.stream.graph.live import LiveGraph

log = logging.getLogger(__name__)

_FEW = 5
"""So few late counts in a period are no sign of trouble."""


@dataclass
class SavedScan:
    analyst: Analyst
    health: Incidents
    book: Book
    peers: Peers
    edges: tuple[Array, float]

    @property
    def incidents(self) -> Incidents:
        return self.analyst.incidents


class ScanDetector:
    """If it is `shown` in a console, its alerts have pictures."""

    def __init__(
        self,
        name: str,
        settings: ScanSettings,
        graph: LiveGraph,
        grace: float,
        horizon: float,
        *,
        shown: bool = False,
    ) -> None:
        self.name, self.settings, self.periods = name, settings, settings.periods
        self.analyst, self.health = Analyst.new(name, settings), Incidents(name, "health")
        self.ledger = Ledger(self.periods, grace if settings.grace is None else settings.grace)
        self.peers = Peers()
        self.divert: Callable[[Reading], None] | None = None
        """Takes each period in place of the analyst."""
        self._graph, self._edges, self._horizon = graph, EdgeHistory(graph, self.periods), horizon
        self._warming, self._shown = False, graph if shown else None

    @property
    def incidents(self) -> Incidents:
        return self.analyst.incidents

    @property
    def ready(self) -> bool:
        return self.analyst.ready

    def save(self) -> SavedScan:
        return SavedScan(
            self.analyst, self.health, self.ledger.book, self.peers, self._edges.save()
        )

    def restore(self, saved: SavedScan, before: ScanSettings) -> bool:
        """Nothing is kept, and this is False, if it now counts other things or other periods."""
        same, unjudged = partial(self.settings.agrees_with, before), self.analyst.calibration
        if not same("stream", "count", "field", "at", "period", "origin", "timezone"):
            return False
        self.analyst, self.health = saved.analyst, saved.health
        self.ledger.book, self.peers = saved.book, saved.peers
        self._edges.restore(saved.edges)
        if not same("statistic", "model", "baseline", "calibration"):
            self.analyst.recent.rows.clear()
        if not same("statistic", "model", "baseline", "calibration", "max_size", "window", "hubs"):
            self.analyst.calibration, self.analyst.trace = unjudged, []
        return True

    def counts_of(self, edge: Edge) -> list[Amount]:
        return counts_of(edge, self.settings) if edge.source != edge.target else []

    def forget(self, before: float) -> None:
        """No count older than `before` will be taken, even if none has come yet."""
        self._edges.forget(min(before, self.ledger.book.due) - self.settings.period)

    def close(
        self, until: float, progress: Progress, cluster: Executor | None = None
    ) -> list[Alert]:
        """Close the next period, which must end by `until`."""
        closed = self.ledger.close(until)
        reading = self._reading(closed)
        if self.divert:
            self.divert(reading)
            return []
        alerts, problems = self.analyst.step(self.settings, reading, progress, cluster, self._shown)
        if closed.late > max(len(closed.tally.counts), _FEW):
            problems["late_counts"] = (
                f"Many counts ({closed.late}) came after their period had closed, so only longer "
                "windows see them. Set `grace` to how late this stream runs."
            )
        if self.settings.field and reading.counts and not any(reading.counts.values()):
            problems["no_field"] = f"No edge event has a `{self.settings.field}` among its `attrs`."
        if self._warming == self.ready:
            self._warming, needs = not self.ready, f"warming up, which takes {WARM_UP} periods"
            log.info("%s is %s.", self.name, "ready" if self.ready else needs)
        return alerts + self.health.report(self.periods.start(closed.period + 1), **problems)

    def _reading(self, closed: Closed) -> Reading:
        period, graph = closed.period, self._graph
        start, end = self.periods.start(period), self.periods.start(period + 1)
        edges = self._edges.alive(start, end)
        numbers = distinct(edges)
        linked = [graph.ids[number] for number in numbers.tolist()]
        counts, amendments = dict(closed.tally.counts), closed.amendments
        if self.settings.count in ("peers", "new-peers"):
            late = sorted((when, pair) for when, pair, before, _ in amendments if not before)
            amendments = [
                (when, node, math.nan, added)
                for when, pair in late
                for node, added in self.peers.count(
                    [pair], when, self.settings, self._horizon
                ).items()
            ]
            counts = self.peers.count(list(counts), period, self.settings, self._horizon)
        columns = {
            name: {
                graph.ids[n]: float(column[n]) for n in np.flatnonzero(column == column).tolist()
            }
            for name in self.settings.columns
            if (column := graph.columns.get(LABEL if name == "label" else name)) is not None
        }
        vouched, pairs = self.ledger.book.heartbeat >= end, np.searchsorted(numbers, edges)
        return Reading(
            period,
            counts,
            dict(closed.tally.baselines),
            linked,
            pairs,
            vouched,
            amendments,
            columns,
        )
