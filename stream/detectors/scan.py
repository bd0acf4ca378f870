"""Scans each period of one stream as it closes."""

from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from scanstats.arrays import Map, map_from
from scanstats.baselines import Baselines
from scanstats.clusters import Cluster, Scan
from scanstats.nodes import Nodes
from scanstats.significance import ScoreHistory, p_value
from scoring.arrays import distinct
from scoring.solving import Progress
from stream.alerts import MAX_NODES, Alert
from stream.detectors.ledger import Ledger, Tally
from stream.incidents import Finding, Health, Incidents
from stream.live.graph import LiveGraph
from stream.live.windows import EdgeHistory
from stream.settings.scans import ScanSettings
from stream.times import format_time

QUIET_PERIODS = 2
"""An incident resolves after this many periods without a cluster."""
_GOING_ON = 0.05
"""The p-value that keeps an open incident going."""
_MAX_CLUSTERS = 10
_REPLICATES = 199
_IMPLAUSIBLE = 15.0
"""An empty period is missing data where this many cases are usual: by chance, 3 in 10 million."""


class ScanDetector:
    def __init__(self, name: str, settings: ScanSettings, graph: LiveGraph, grace: float) -> None:
        self.name, self.settings, self.periods = name, settings, settings.periods
        self.incidents, self.health = Incidents(name, "cluster", QUIET_PERIODS), Health(name)
        self.ready = False
        """Whether the last period could have raised an alert."""
        self._graph, self._edges = graph, EdgeHistory(graph, self.periods)
        self._baselines, self._history = Baselines(), ScoreHistory()
        grace = grace if settings.grace is None else settings.grace
        self.ledger = Ledger(self.periods, grace, self._baselines.revise)

    def forget(self, before: float) -> None:
        """No count older than `before` will be taken, even if none has come yet."""
        self._edges.forget(min(before, self.ledger.due) - self.settings.period)

    def close(self, until: float, progress: Progress) -> list[Alert]:
        """Close the next period, which must end by `until`."""
        period, tally, late = self.ledger.close(until)
        start, end = self.periods.start(period), self.periods.start(period + 1)
        self._edges.forget(start)
        alerts, problems = [], {}
        if late > len(tally.counts) / 10:
            problems["late_counts"] = (
                f"{late} counts came after their period had closed, so they were not scanned. "
                "Set `grace` to how late this stream runs."
            )
        vouched = tally.counts or self.ledger.heartbeat >= end
        if not vouched and (usual := self._baselines.usual_total) >= _IMPLAUSIBLE:
            # Missing data teaches nothing, and does not say that an outbreak is over.
            problems["no_counts"] = (
                f"The stream {self.settings.stream} had no counts in the period from "
                f"{format_time(start)}, where about {usual:.0f} are usual. Is its feed running?"
            )
        else:
            alerts = self.incidents.step(self._scan(tally, period, progress), end)
        return alerts + self.health.report(end, **problems)

    def _scan(self, tally: Tally, period: int, progress: Progress) -> list[Finding]:
        baselines, history = self._baselines, self._history
        given = bool(tally.baselines)
        self.ready = given or (baselines.warm and len(history) >= history.NEEDED)
        findings, best = [], 0.0
        if (given or baselines.warm) and max(tally.counts.values(), default=0) > 0:
            ids, scan = self._problem(tally, period)
            null = None
            for cluster in islice(scan.clusters(), _MAX_CLUSTERS):
                best, p = max(best, cluster.score), history.p_value(cluster.score)
                nodes = frozenset(ids[node] for node in cluster.nodes)
                alpha = max(self.settings.alpha, _GOING_ON * self.incidents.touches(nodes))
                if not self.ready or p > alpha:
                    break
                if null is None:
                    null = scan.null_scores(cluster.score, _REPLICATES, period % 2**32, progress)
                if (p := max(p, p_value(cluster.score, null))) > alpha:
                    break
                describe = partial(self._describe, ids, scan, cluster, p, period)
                findings.append(Finding(nodes, round(cluster.score, 9), describe))
        if given or baselines.warm:
            history.learn(best)
        baselines.learn(
            period, tally.counts, [node for finding in findings for node in finding.nodes]
        )
        return findings

    def _problem(self, tally: Tally, period: int) -> tuple[list[str], Scan]:
        ids, graph = self._map(period, {*tally.counts, *self._baselines.sums})
        counts = np.array([tally.counts.get(node, 0.0) for node in ids])
        expected = np.array([tally.baselines.get(node, np.nan) for node in ids])
        unknown = np.isnan(expected)
        if self._baselines.warm:
            expected[unknown] = self._baselines.expected(ids)[unknown]
        else:  # Nothing is known of such a node, so it counts neither for nor against a cluster.
            expected[unknown] = counts[unknown] = 0
        return ids, self.settings.compiled.scan(
            Nodes(ids, graph, counts, expected), self.settings.limit
        )

    def _map(self, period: int, counted: set[str]) -> tuple[list[str], Map]:
        """Nodes go in the order of their ids, so that the order of events does not show."""
        edges = self._edges.alive(self.periods.start(period), self.periods.start(period + 1))
        numbers = distinct(edges)
        linked = [self._graph.ids[number] for number in numbers.tolist()]
        ids = sorted(counted.union(linked))
        place = {node: i for i, node in enumerate(ids)}
        renumbered = np.empty(self._graph.capacity, np.int64)
        renumbered[numbers] = [place[node] for node in linked]
        return ids, map_from(renumbered[edges], len(ids))

    def _describe(
        self, ids: list[str], scan: Scan, cluster: Cluster, p: float, period: int
    ) -> tuple[str, dict[str, Any]]:
        nodes = sorted(
            cluster.nodes,
            key=lambda node: scan.statistic.expected[node] - scan.statistic.observed[node],
        )
        named = ", ".join(ids[node] for node in nodes[:3])
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        summary = (
            f"{self.settings.stream}: {cluster.observed:.10g} counted at {named}{more}, "
            f"where {cluster.expected:.1f} were expected."
        )
        return summary, {
            "period_start": format_time(self.periods.start(period)),
            "statistic": self.settings.compiled.statistic,
            "observed": cluster.observed,
            "expected": round(cluster.expected, 9),
            "p_value": float(f"{p:.6g}"),
            "at_size_limit": len(nodes) == self.settings.max_size,
            "by_node": {
                ids[node]: {
                    "observed": float(scan.statistic.observed[node]),
                    "expected": round(float(scan.statistic.expected[node]), 6),
                }
                for node in nodes[:MAX_NODES]
            },
        }
