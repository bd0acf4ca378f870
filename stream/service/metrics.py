"""Prometheus metrics. Most are read from the last snapshot of the engine when they are scraped."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from graphvigil.stream.delivery.worker import Worker
from graphvigil.stream.detectors.base import Detector, Measure
from graphvigil.stream.engine.admission import OUTCOMES
from graphvigil.stream.events.batch import OPS
from graphvigil.stream.service.dask import DaskExecutor
from graphvigil.stream.snapshot import Snapshot
from graphvigil.stream.sources.base import Source

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)

Samples = Iterable[tuple[Sequence[str], float]]


class Metrics(Collector):
    """The metrics of one configuration, in their own `registry`."""

    def __init__(
        self,
        snapshot: Callable[[], Snapshot],
        sources: Sequence[Source],
        workers: Sequence[Worker],
        cluster: DaskExecutor | None = None,
    ) -> None:
        self._snapshot, self._sources, self._workers = snapshot, sources, workers
        self._cluster, self._timers = cluster, dict[str, Histogram]()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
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

    def expect(self, detectors: Iterable[Detector[Any, Any]]) -> None:
        """Create the metric series of these detectors, so that they exist before their first
        job."""
        for detector in detectors:
            if detector.timer not in self._timers:
                self._timers[detector.timer] = self._histogram(detector.timer, "Time of one job.")
            self.timer(detector)
            self.delay.labels(detector.name)
            for status in ("firing", "updated", "resolved"):
                self.alerts.labels(detector.name, status)

    def timer(self, detector: Detector[Any, Any]) -> Histogram:
        """The histogram of a detector's jobs."""
        return self._timers[detector.timer].labels(detector.name)

    def collect(self) -> Iterator[Metric]:
        """The metrics that are worked out at each scrape."""
        snapshot = self._snapshot()
        yield _leader(True)
        kinds = [(op, outcome) for op in OPS for outcome in OUTCOMES]
        kinds += [("unknown", "rejected"), ("unknown", "ignored")]
        events = [(kind, snapshot.outcomes.get(kind, 0)) for kind in kinds]
        yield _counter("events", "Events read.", events, "kind", "outcome")
        lags = [item for source in self._sources for item in source.lag().items()]
        yield _gauge(
            "consumer_lag_records",
            "Records of a partition not yet applied.",
            _summed(
                ((partition.name, str(partition.number)), lag + partition.unapplied)
                for partition, lag in lags
                if partition.number is not None
            ),
            "topic",
            "partition",
        )
        yield _gauge(
            "file_lag_bytes",
            "Bytes of a followed file not yet read.",
            (((partition.name,), lag) for partition, lag in lags if partition.number is None),
            "file",
        )
        watermark = snapshot.watermark if math.isfinite(snapshot.watermark) else 0
        yield _gauge("watermark_timestamp_seconds", "The watermark.", [((), watermark)])
        yield _gauge("graph_nodes", "Nodes in the live graph.", [((), snapshot.nodes)])
        yield _gauge("graph_edges", "Edges in the live graph.", [((), snapshot.edges)])
        text = "1 while a file or a topic has the problem."
        yield _gauge("source_problem", text, snapshot.sources.items(), "source", "problem")
        shares = [((each.what,), each.used / each.limit) for each in snapshot.limits]
        yield _gauge("limit_used_ratio", "The share of a limit that is used.", shares, "limit")
        yield from _of_detectors(snapshot)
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


class StandbyMetrics(Collector):
    """The few metrics of a standby. It has no others, so that sums over services stay right."""

    def __init__(self, lag: Callable[[], float], differs: Callable[[], bool]) -> None:
        self._lag, self._differs, self.registry = lag, differs, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        """Return the metrics as they are at a scrape."""
        yield _leader(False)
        text = "The time since a standby had taken all of the leader's commits."
        yield _gauge("standby_lag_seconds", text, [((), self._lag())])
        text = "1 while a standby's configuration differs from the leader's."
        yield _gauge("configuration_differs", text, [((), self._differs())])


def _leader(leading: bool) -> Metric:
    return _gauge("leader", "Whether this service leads: 1, or else 0.", [((), leading)])


def _of_detectors(snapshot: Snapshot) -> Iterator[Metric]:
    views, families = snapshot.detectors.items(), defaultdict[str, dict[str, Measure]](dict)
    lags = [((name,), lag) for name, lag in snapshot.lags(time.time()).items()]
    text = "The age of the oldest input that a detector has not dealt with."
    yield _gauge("detector_lag_seconds", text, lags, "detector")
    firing = [((name, kind), count) for name, view in views for kind, count in view.firing.items()]
    yield _gauge("incidents_firing", "Open incidents.", firing, "detector", "kind")
    for name, view in views:
        for measure in view.measures:
            families[measure.name][name] = measure
    for measures in families.values():
        highest = max(measures.values(), key=lambda measure: measure.value)
        make = _counter if highest.counter else _gauge
        if highest.labelled:
            samples = [((name,), measure.value) for name, measure in measures.items()]
            yield make(highest.name, highest.help, samples, "detector")
        else:
            yield make(highest.name, highest.help, [((), highest.value)])


def _summed(samples: Samples) -> Samples:
    """Add up the samples with equal labels, since two clusters can have topics of the same name."""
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
