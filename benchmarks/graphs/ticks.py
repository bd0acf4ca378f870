"""What a standing triangle detector costs: its first pass, and each tick after it."""

import csv
import gzip
import random

import networkx as nx
import numpy as np

from benchmarks.common import DATA, timed
from graphvigil import Monitor


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return list(csv.DictReader(file))


def node_events(name, time=0):
    return [
        {"op": "node", "time": time, "id": row.pop("id"), "attrs": _numbers(row)}
        for row in rows_of(DATA / name / "nodes.csv")
    ]


def _numbers(row):
    return {name: float(value) for name, value in row.items() if name != "name"}


def edge(u, v, op="edge", time=0):
    return {"op": op, "time": time, "source": str(u), "target": str(v)}


def messages():
    rows = rows_of(DATA / "uci_messages/edges.csv.gz")
    return [edge(row["source"], row["target"], time=float(row["time"])) for row in rows]


def triangles(graph=None, **subgraph):
    detector = {"name": "d", "subgraph": {"template": "triangle", **subgraph}}
    return Monitor({"graph": graph or {}, "detectors": [detector]})


def first_pass(events):
    """A monitor that has taken `events` in one tick, and the CPU time of that."""
    monitor = triangles(every="1000d")
    with timed() as spent:
        monitor.feed(events)
        monitor.tick()
    return monitor, spent.cpu


def ticks(monitor, batches):
    """The CPU time of each batch of events, with its tick."""
    times = []
    for batch in batches:
        with timed() as spent:
            monitor.feed(batch)
            monitor.tick()
        times.append(spent.cpu)
    return np.array(times)


def warm():
    graph, draw = nx.barabasi_albert_graph(300, 4, seed=0), random.Random(0).random
    nodes = [{"op": "node", "id": str(n), "attrs": {"x": draw(), "y": draw()}} for n in graph]
    monitor, _ = first_pass(
        [node | {"time": 0} for node in nodes] + [edge(*e) for e in graph.edges]
    )
    ticks(monitor, [[edge(0, 299)], [edge(0, 299, "remove_edge")]])


def updates(count=500):
    """Random edges of four_area are each deleted and put back, with a tick after each change."""
    warm()
    pairs = [(row["source"], row["target"]) for row in rows_of(DATA / "four_area/edges.csv")]
    monitor, full = first_pass(node_events("four_area") + [edge(*pair) for pair in pairs])
    chosen = random.Random(0).sample(pairs, count)
    times = ticks(monitor, ([edge(*pair, op)] for pair in chosen for op in ("remove_edge", "edge")))
    median, high = np.percentile(times, [50, 99]) * 1000
    print(
        f"First pass {full:.2f} s of CPU; an update {times.mean() * 1000:.2f} ms "
        f"(1/{full / times.mean():.0f}), median {median:.2f} ms, 99th percentile {high:.1f} ms"
    )


def hub(count=20):
    """The best-connected user of uci_messages gains random new neighbours, a tick each."""
    warm()
    graph = nx.Graph((event["source"], event["target"]) for event in messages())
    monitor, full = first_pass(node_events("uci_messages") + [edge(*e) for e in graph.edges])
    largest = max(graph, key=graph.degree)
    strangers = random.Random(0).sample(sorted(nx.non_neighbors(graph, largest)), count)
    times = ticks(monitor, ([edge(largest, other)] for other in strangers))
    print(
        f"First pass {full:.2f} s of CPU; a new edge at degree {graph.degree[largest]} "
        f"{times.mean() * 1000:.0f} ms (1/{full / times.mean():.0f}), "
        f"median {np.median(times) * 1000:.0f} ms, at most {times.max() * 1000:.0f} ms"
    )


def daily():
    """uci_messages is replayed with a tick a day."""
    warm()
    events = messages()
    nodes, monitor = node_events("uci_messages", events[0]["time"]), triangles(every="1d")
    with timed() as spent:
        alerts = monitor.feed(nodes + events) + monitor.finish()
    opened = sum(alert["status"] == "firing" for alert in alerts)
    print(
        f"{len(events):,} messages in {spent.cpu:.1f} s of CPU, {len(events) / spent.cpu:,.0f} a "
        f"second; {opened} incidents, the largest of "
        f"{max(alert['evidence']['node_count'] for alert in alerts)} nodes"
    )


def growth(count=30):
    """A Barabási-Albert graph, in which 50 random edges go and 50 come back at each tick."""
    warm()
    graph, draw = nx.barabasi_albert_graph(100_000, 5, seed=0), random.Random(0)
    nodes = [
        {"op": "node", "time": 0, "id": str(n), "attrs": {a: draw.random() for a in "abcd"}}
        for n in graph
    ]
    pairs = draw.sample(list(graph.edges), graph.number_of_edges())
    monitor, full = first_pass(nodes + [edge(*pair) for pair in pairs[50:]])
    batches = (
        [edge(*pair) for pair in pairs[at : at + 50]]
        + [edge(*pair, "remove_edge") for pair in pairs[at + 50 : at + 100]]
        for at in range(0, 50 * count, 50)
    )
    rate = 100 / ticks(monitor, batches).mean()
    print(f"First pass {full:.1f} s of CPU; then {rate:,.0f} edge updates a second of CPU")
