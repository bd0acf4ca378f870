"""Whether the right subgraphs are found, and the right nodes blamed."""

import csv
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.common import DATA, files_of, scored, scores_by_nodes
from benchmarks.graphs.generator import clean_graph, frames_for
from graphvigil.scoring.outliers.baselines import METHODS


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
                query = scored(*frames_for(graph, values), method=method)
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


def robustness():
    """How much of the top 2% of four_area's triangles a nuisance column leaves in place."""
    nodes, edges = files_of("four_area")
    nodes, random = pd.read_csv(nodes), np.random.default_rng(0)

    def top(nodes):
        scores = scores_by_nodes(scored(nodes, edges))
        return set(sorted(scores, key=lambda nodes: (-scores[nodes], nodes))[: len(scores) // 50])

    clean = top(nodes)
    for name, column in (
        ("a flag set on one node", 1.0 * (nodes.index == 0)),
        ("a random lognormal column", random.lognormal(size=len(nodes))),
    ):
        print(f"With {name}: {len(top(nodes.assign(extra=column)) & clean) / len(clean):.0%} stay")


def disney():
    """A node ranks by the mean score of the matches that hold it; ties share their mean rank."""
    with (DATA / "disney/anomalies.csv").open() as file:
        labelled = [row["id"] for row in csv.DictReader(file)]
    for template in ("triangle", "a-b"):
        by_node = defaultdict(list)
        for nodes, score in scores_by_nodes(scored(*files_of("disney"), template)).items():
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
