"""Prometheus metrics. Most are read from the service's own counters when they are scraped."""

import math
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from graphvigil.stream.delivery.worker import Worker
from graphvigil.stream.engine.engine import OUTCOMES, Engine
from graphvigil.stream.events.schema import OPS
from graphvigil.stream.service.dask import Cluster
from graphvigil.stream.sources.base import Source

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)

Samples = Iterable[tuple[Sequence[str], float]]


class Metrics(Collector):
    def __init__(
        self,
        core: Engine,
        sources: list[Source],
        workers: list[Worker],
        cluster: Cluster | None = None,
    ) -> None:
        self._cluster = cluster
        self._core, self._sources, self._workers = core, sources, workers
        self.unmapped = self.undecodable = self._nodes = self._edges = 0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.scoring = self._histogram("scoring", "Time to match and score one tick.")
        self.scanning = self._histogram("scan", "Time to scan one period.")
        self.delay = self._histogram("alert_delay", "From reading an event to raising its alert.")
        self.commits = Histogram(
            "graphvigil_commit_seconds",
            "Time to commit the state.",
            registry=self.registry,
            buckets=_SECONDS,
        )
        self.reloads = Counter(
            "graphvigil_reloads_failed", "Configurations that were refused.", registry=self.registry
        )
        self.alerts = Counter(
            "graphvigil_alerts", "Alerts raised.", ["detector", "status"], registry=self.registry
        )
        for detector in core.detectors:
            (self.scanning if detector in core.scans else self.scoring).labels(detector.name)
            self.delay.labels(detector.name)
            for status in ("firing", "updated", "resolved"):
                self.alerts.labels(detector.name, status)

    def measure_graph(self) -> None:
        """Called by the thread that changes the graph."""
        graph = self._core.graph
        self._nodes = int(graph.present().sum())
        self._edges = int(graph.edges.adjacency.degrees.sum()) // 2

    def collect(self) -> Iterator[Metric]:
        core, subgraphs = self._core, self._core.subgraphs
        events = [((op, outcome), core.outcomes[op, outcome]) for op in OPS for outcome in OUTCOMES]
        events += [
            (("unknown", "rejected"), self.undecodable),
            (("unknown", "ignored"), self.unmapped),
        ]
        yield _counter("events", "Events read.", events, "kind", "outcome")
        lags = [item for source in list(self._sources) for item in source.lag().items()]
        yield _gauge(
            "consumer_lag_records",
            "Records of a partition not yet applied.",
            _summed(
                ((lane.source, str(lane.partition)), lag + len(lane.waiting))
                for lane, lag in lags
                if lane.partition is not None
            ),
            "topic",
            "partition",
        )
        yield _gauge(
            "file_lag_bytes",
            "Bytes of a followed file not yet read.",
            (((lane.source,), lag) for lane, lag in lags if lane.partition is None),
            "file",
        )
        watermark = core.watermark if math.isfinite(core.watermark) else 0
        yield _gauge("watermark_timestamp_seconds", "The watermark.", [((), watermark)])
        yield _gauge("graph_nodes", "Nodes in the live graph.", [((), self._nodes)])
        yield _gauge("graph_edges", "Edges in the live graph.", [((), self._edges)])
        clipped = core.values.clipped if core.values else 0
        yield _counter("clipped_values", "Attribute values past their range.", [((), clipped)])
        for make, name, text, read in (
            (_gauge, "matches", "Current matches.", lambda d: d.matches),
            (_gauge, "outlier_threshold", "The score to exceed.", lambda d: d.rule.threshold),
            (_counter, "lps_dirtied", "LPs whose neighbourhood changed.", lambda d: d.dirtied),
            (_counter, "lps_skipped", "Dirtied, but not solved.", lambda d: d.dirtied - d.solved),
            (_counter, "lps_solved", "Dirtied LPs that GLOP solved.", lambda d: d.solved),
        ):
            yield make(name, text, [((d.name,), read(d)) for d in subgraphs], "detector")  # type: ignore[no-untyped-call]
        warming = [((scan.name,), not scan.ready) for scan in core.scans]
        yield _gauge("scan_warming_up", "1 while a scan cannot alert yet.", warming, "detector")
        firing = [
            ((d.name, i.kind), len(i)) for d in core.detectors for i in (d.incidents, d.health)
        ]
        yield _gauge("incidents_firing", "Open incidents.", firing, "detector", "kind")
        tries = [((c.name, outcome), n) for c in self._workers for outcome, n in c.outcomes.items()]
        yield _counter("deliveries", "Tries to deliver an alert.", tries, "subscription", "outcome")
        for name, text, state in (
            ("alerts_waiting", "Alerts not yet delivered or passed over.", "waiting"),
            ("alerts_parked", "Alerts that the receiver refused for good.", "parked"),
            ("subscription_failing", "1 while its receiver does not take alerts.", "failing"),
        ):
            yield _gauge(
                name, text, [((c.name,), getattr(c, state)) for c in self._workers], "subscription"
            )
        tasks = self._cluster.tasks if self._cluster else {}
        yield _counter(
            "dask_tasks", "Tasks meant for Dask.", [((k,), n) for k, n in tasks.items()], "ran_on"
        )

    def _histogram(self, name: str, text: str) -> Histogram:
        return Histogram(
            f"graphvigil_{name}_seconds",
            text,
            ["detector"],
            registry=self.registry,
            buckets=_SECONDS,
        )


def _summed(samples: Samples) -> Samples:
    """Two clusters can have topics of the same name."""
    sums: dict[Sequence[str], float] = {}
    for labels, value in samples:
        sums[labels] = sums.get(labels, 0) + value
    return sums.items()


def _counter(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"graphvigil_{name}", text, labels=labels), samples)


def _gauge(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"graphvigil_{name}", text, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples:
        family.add_metric(labels, value)
    return family
