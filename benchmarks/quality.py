"""Whether the right subgraphs are found, and the right nodes blamed."""

import copy
import csv
from collections import defaultdict
from itertools import product

import numpy as np

from benchmarks.common import DATA, events_of, scored, scores_by_nodes
from benchmarks.generator import clean_graph, events_for, node_event
from graphvigil.scoring.baselines import METHODS
from graphvigil.stream.config import Settings
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.schema import Node


def synthetic():
    """Precision is over as many top triangles as there are true outliers."""
    results = defaultdict(list)
    print("    N   D  Ψ  base rate", *(f"{name:>9}" for name in (*METHODS, "blame")))
    for size, attributes, share in product((1000, 2000, 5000), (4, 6, 10), (1, 2, 5)):
        for seed in range(3):
            random = np.random.default_rng([size, attributes, share, seed])
            graph, values, triangles = clean_graph(size, attributes, random)
            count = max(1, round(len(triangles) * share / 100))
            tampered = np.unique(triangles[:count])
            values[tampered] = random.random((len(tampered), attributes))
            near = {str(other) for node in tampered for other in graph[node]}
            for method in METHODS:
                query = scored(events_for(graph, values), method=method)
                slots = query.ranked(query.scorer.matches.slots)
                true = [not near.isdisjoint(query.describe(slot)["nodes"]) for slot in slots]
                results[method].append(np.mean(true[: sum(true)]))
                if method == "local":
                    blamed = [query.explain(slot)["blamed"] for slot in np.array(slots)[true]]
                    results["blame"].append(np.mean([int(b or -1) in tampered for b in blamed]))
            results["base rate"].append(np.mean(true))
        columns = (
            f"{np.mean(results[name][-3:]):9.1%}" for name in ("base rate", *METHODS, "blame")
        )
        print(f"{size:5} {attributes:3} {share:2} ", *columns, flush=True)
    print(
        "        mean ", *(f"{np.mean(results[n]):9.1%}" for n in ("base rate", *METHODS, "blame"))
    )


def tampering():
    """Triangles get fresh attributes one after another, a tick each, until 5% have."""
    caught = []
    for seed, attributes in product(range(3), (4, 6, 10)):
        random = np.random.default_rng([seed, attributes])
        graph, values, triangles = clean_graph(2000, attributes, random)
        core = Engine(Settings(detectors=[{"name": "d", "subgraph": {"template": "triangle"}}]))
        core.start_from(events_for(graph, values))
        chosen, firing = triangles[: round(0.05 * len(triangles))], {}
        alerts = core.tick()
        calm = len(alerts)
        for time, triangle in enumerate(chosen, 1):
            values[triangle] = random.random((3, attributes))
            for node in triangle:
                core.apply(node_event(node, values, float(time)))
            alerts += core.tick()
        for alert in alerts:
            firing[alert.incident] = set(alert.nodes) if alert.status != "resolved" else set()
        found = [any(set(map(str, t)) <= nodes for nodes in firing.values()) for t in chosen]
        caught.append([np.mean(found), *map(np.mean, np.array_split(found, 4)), calm])
    overall, first, _, _, last, calm = np.mean(caught, axis=0)
    print(f"In a firing incident: {overall:.1%}; first quarter {first:.1%}, last {last:.1%}")
    print(f"Incidents on the clean graph: {calm:.1f} on average")


def robustness():
    """How much of the top 2% of four_area's triangles a nuisance column leaves in place."""
    events, random = events_of("four_area"), np.random.default_rng(0)

    def top(events):
        scores = scores_by_nodes(scored(events))
        return set(sorted(scores, key=lambda nodes: (-scores[nodes], nodes))[: len(scores) // 50])

    def with_column(value):
        for event in map(copy.copy, events):
            if isinstance(event, Node):
                event.attrs = event.attrs | {"extra": value(event)}
            yield event

    clean = top(events)
    for name, value in (
        ("a flag set on one node", lambda event: float(event.id == events[0].id)),
        ("a random lognormal column", lambda _: random.lognormal()),
    ):
        print(f"With {name}: {len(top(with_column(value)) & clean) / len(clean):.0%} stay")


def disney():
    """A node ranks by the mean score of the matches that hold it; ties share their mean rank."""
    with (DATA / "disney/anomalies.csv").open() as file:
        labelled = [row["id"] for row in csv.DictReader(file)]
    for template in ("triangle", "a-b"):
        by_node = defaultdict(list)
        for nodes, score in scores_by_nodes(scored(events_of("disney"), template)).items():
            for node in nodes:
                by_node[node].append(score)
        means = {node: np.mean(scores) for node, scores in by_node.items()}
        everyone = np.array(list(means.values()))
        ranks = [
            f"{(everyone > means[n]).sum() + ((everyone == means[n]).sum() + 1) / 2:.0f}"
            if n in means
            else "unmatched"
            for n in labelled
        ]
        print(f"{template}: the labelled nodes rank {', '.join(ranks)} of {len(means)}")
