"""Whether a stream's incidents are one for a cause, and name the right culprit."""

from itertools import product

import msgspec
import numpy as np

from benchmarks.graphs.generator import clean_graph
from benchmarks.graphs.ticks import edge, triangles
from graphvigil import simulation


def node(number, values, time=0):
    attrs = {f"a{i}": value for i, value in enumerate(values[number].tolist())}
    return {"op": "node", "time": time, "id": str(number), "attrs": attrs}


def opened(alerts):
    return [a for a in alerts if a["status"] == "firing" and a["kind"] == "subgraph"]


def plantings(seed, cycles):
    """For each of the demo's intruders, whether it opens one incident, which blames it."""
    world = simulation.Simulation(seed, 0.0)
    monitor = triangles(simulation.SETTINGS["graph"], every=simulation.PERIOD)
    for number in range(simulation.CALM + cycles * simulation.CYCLE):
        events, news = world.period(number)
        events = [e for e in msgspec.to_builtins(events) if e["op"] not in ("count", "heartbeat")]
        alerts = opened(monitor.feed(events) + monitor.tick())
        if news and "starts talking" in news:
            yield [alert["evidence"]["blamed"] for alert in alerts] == news.split()[:1]


def demo():
    right = [outcome for seed in range(20) for outcome in plantings(seed, 12)]
    print(f"One incident, with the right culprit, for {sum(right)} of {len(right)} plantings")


def tampered(seed, attributes, size=2000, server=None):
    """Triangles get fresh attributes one after another, a tick each, until 5% have. A `server`
    that is linked to all nodes is there from the `start`, or comes `later`, or `slowly`.

    Returns whether each triangle ends in a firing incident, whether each incident that opened
    blames a tampered node, and how many opened before the tampering.
    """
    random = np.random.default_rng([seed, attributes])
    graph, values, chosen = clean_graph(size, attributes, random)
    values, chosen = np.vstack([values, random.random(attributes)]), chosen[: len(chosen) // 20]
    monitor, links = triangles(), [edge(size, other) for other in random.permutation(size)]
    batches = [[node(n, values) for n in range(size + 1)] + [edge(*pair) for pair in graph.edges]]
    if server == "start":
        batches[0] += links
    elif server:
        step = size if server == "later" else 20
        batches += [links[at : at + step] for at in range(0, size, step)]
    alerts = [alert for batch in batches for alert in monitor.feed(batch) + monitor.tick()]
    calm = len(opened(alerts))
    for time, triangle in enumerate(chosen, 1):
        values[triangle] = random.random((3, attributes))
        alerts += monitor.feed([node(n, values, time) for n in triangle]) + monitor.tick()
    firing = {a["incident"]: set(a["nodes"] if a["status"] != "resolved" else ()) for a in alerts}
    found = [any(set(map(str, t)) <= nodes for nodes in firing.values()) for t in chosen]
    right = [int(alert["evidence"]["blamed"] or -1) in chosen for alert in opened(alerts)[calm:]]
    return found, right, calm


def tampering(servers=(None, "start", "slowly")):
    for server in servers:
        runs = [tampered(*run, server=server) for run in product(range(3), (4, 6, 10))]
        found, right, calm = zip(*runs, strict=True)
        print(
            f"Server {server or 'absent'}: {np.concatenate(found).mean():.1%} found, with "
            f"{sum(map(len, right)) / sum(map(len, found)):.2f} incidents each, of which "
            f"{np.concatenate(right).mean():.1%} blame a tampered node; "
            f"before that {min(calm)} to {max(calm)} incidents",
            flush=True,
        )
