"""The service's throughput, delay and memory."""

import gc
import json
import queue
import tempfile
import threading
import time
from contextlib import contextmanager
from unittest import mock

import numpy as np
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks.common import peak_megabytes, timed
from graphvigil import Monitor
from graphvigil.stream.config import Settings
from graphvigil.stream.events.schema import Count, Edge, encode
from graphvigil.stream.service.lifecycle import Service
from graphvigil.stream.service.warmup import warm_up
from graphvigil.stream.settings.connections import Broker as BrokerSettings
from graphvigil.stream.sources.publish import publish
from graphvigil.stream.state.commit import Committer
from tests.support.broker import Broker
from tests.support.engines import engine_of, placed
from tests.support.running import eventually

_EVENTS = 400_000


@contextmanager
def _broker():
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(folder).start()
        try:
            yield broker
        finally:
            broker.stop()


@contextmanager
def _service(broker, topic, detector, show=lambda alert: None):
    kafka = {"bootstrap_servers": broker.address, "topics": [topic]}
    settings = {
        "state": tempfile.mkdtemp(dir=broker.folder),
        "http": None,
        "sources": [{"kafka": kafka}],
    }
    service = Service(Settings(**settings, detectors=[{"name": "d", **detector}]), show)
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        eventually(lambda: service.ready)
        yield service
    finally:
        service.stop()
        thread.join()


def _bare_loop(broker, topic):
    with KafkaConsumer(
        bootstrap_servers=broker.address, auto_offset_reset="earliest", max_poll_records=5000
    ) as consumer:
        consumer.assign([TopicPartition(topic, number) for number in range(3)])
        count = 0
        while count < _EVENTS:
            for records in consumer.poll(1000).values():
                for record in records:
                    json.loads(record.value)
                count += len(records)


def ingest():
    """Counts for 1,000 nodes, each with its own time and id, over 3 partitions. Both loops are
    timed by the wall clock, to the last event."""
    warm_up(Settings(detectors=[{"name": "d", "scan": {"stream": "s"}}]))
    gc.freeze()  # as the service does, so that the bare loop has the same advantage
    gc.set_threshold(50_000)
    nodes = np.random.default_rng(0).integers(1000, size=_EVENTS).tolist()
    with _broker() as broker:
        plain, sent = broker.topic(3), broker.topic(3)
        events = [
            Count(f"host-{n}", "s", 1.0, time=1.6e9 + i / 2, event_id=f"e{i}")
            for i, n in enumerate(nodes)
        ]
        publish(BrokerSettings(bootstrap_servers=broker.address), sent, placed(events))
        with KafkaProducer(
            bootstrap_servers=broker.address, linger_ms=50, batch_size=1 << 18
        ) as producer:
            for event in events:
                producer.send(plain, encode(event), event.node.encode())
        del events
        for name, topic in (("a plain producer", plain), ("`send`", sent)):
            rates = []
            for _ in range(3):
                with timed() as spent:
                    _bare_loop(broker, topic)
                with mock.patch.object(Committer, "commit"):
                    fleeting = _rate(broker, topic)
                rates.append((_EVENTS / spent.wall, fleeting, _rate(broker, topic)))
            bare, fleeting, ours = np.median(rates, axis=0)
            print(
                f"From {name}: {ours:,.0f} events/s; bare loop {bare:,.0f}, "
                f"ratio {ours / bare:.2f}; "
                f"with no commits {fleeting:,.0f}, ratio {ours / fleeting:.2f}"
            )


def _rate(broker, topic):
    with _service(broker, topic, {"scan": {"stream": "s"}}) as service, timed() as spent:
        eventually(lambda: service.engine.admission.outcomes["count", "applied"] == _EVENTS)
    return _EVENTS / spent.wall


def latency():
    """From producing the edge that closes a triangle to its alert, with `every` at an hour."""
    alerts, delays, random = queue.Queue(), [], np.random.default_rng(0)
    detector = {"subgraph": {"template": "triangle", "alert": "any-match", "every": "1h"}}
    with _broker() as broker:
        topic = broker.topic(3)
        with (
            _service(broker, topic, detector, alerts.put),
            KafkaProducer(bootstrap_servers=broker.address) as producer,
        ):
            for number in range(41):
                time.sleep(random.uniform(0, 0.4))
                with timed() as spent:
                    for a, b in ("ab", "bc", "ca"):
                        producer.send(topic, encode(Edge(f"{a}{number}", f"{b}{number}")))
                    alerts.get(timeout=120)
                delays.append(spent.wall)
    print(f"Median {np.median(delays[1:]):.2f} s, longest of 40 {max(delays[1:]):.2f} s")


def memory():
    """A random graph, fed 50,000 events at a time, with a triangle query and an edge TTL."""
    nodes, edges, random = 1_000_000, 5_000_000, np.random.default_rng(0)
    config = {
        "graph": {"edge_ttl": "7d"},
        "detectors": [{"name": "d", "subgraph": {"template": "triangle"}}],
    }
    warm_up(Settings(**config))
    monitor = Monitor(config)
    print(f"Before the first event: {peak_megabytes():.0f} MB")
    with timed() as spent:
        monitor.feed(
            {
                "op": "node",
                "time": 0,
                "id": f"node-{node}",
                "attrs": dict(zip("abcd", random.random(4).tolist(), strict=True)),
            }
            for node in range(nodes)
        )
        for _ in range(edges // 50_000):
            pairs = random.integers(nodes, size=(50_000, 2)).tolist()
            monitor.feed(
                {"op": "edge", "time": 0, "source": f"node-{u}", "target": f"node-{v}"}
                for u, v in pairs
            )
        matches = monitor.scores(top=1)["match_count"]
    graph = engine_of(monitor).graph
    print(
        f"{graph.present().sum():,} nodes, {len(graph.edges):,} edges, 4 attributes, "
        f"{matches} triangles: {peak_megabytes():.0f} MB at the peak, {spent.wall:.0f} s"
    )
