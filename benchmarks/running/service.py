"""The service's delay and memory."""

import queue
import tempfile
import threading
import time
from contextlib import contextmanager

import numpy as np
from kafka import KafkaProducer

from benchmarks.common import peak_megabytes, timed
from graphvigil import Monitor
from graphvigil.stream.config import Settings
from graphvigil.stream.events.schema import Edge, encode
from graphvigil.stream.service.lifecycle import Service
from graphvigil.stream.service.warmup import warm_up
from tests.support.engines import engine_of
from tests.support.programs.broker import Broker
from tests.support.running import eventually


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
