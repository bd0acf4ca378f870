"""Which pairs make a match's score, and which node is behind them."""

from dataclasses import dataclass

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.neighbourhoods import Graph, gather, members
from graphvigil.scoring.scorer import Scorer

_CLOSE = 1e-9


@dataclass(frozen=True)
class Explanation:
    members: Array
    unexpected: Array
    """Linked pairs at least H apart, and further than L; the furthest first."""
    missing: Array
    """Unlinked pairs at most L apart, and closer than H; the closest first."""
    blamed: int | None


def explain(graph: Graph, scorer: Scorer, slot: int) -> Explanation:
    lists = gather(graph, scorer.matches.nodes[[slot]], scorer.max_neighbourhood)
    nodes, _ = members(lists, 0, scorer.solver.scratch(graph))
    nodes = nodes[np.argsort(graph.ranks[nodes])]
    none = np.empty((0, 2), np.int32)
    if not scorer.scores[slot] > 0:
        return Explanation(nodes, none, none, None)

    weights, (high, low) = scorer.weights[slot], scorer.levels[slot] * (1, -1)
    distance = np.zeros((len(nodes), len(nodes)))
    for attribute in np.flatnonzero(weights):
        values = graph.values[nodes, attribute]
        distance += weights[attribute] * np.minimum(np.abs(values[:, None] - values), 1)
    linked = np.array([np.isin(nodes, graph.adjacency.neighbours(node)) for node in nodes])

    def pairs(chosen: Array, badness: Array) -> Array:
        found = np.argwhere(np.triu(chosen, 1))
        return np.asarray(nodes[found[np.argsort(-badness[*found.T].round(9), kind="stable")]])

    unexpected = pairs(linked & (distance >= high - _CLOSE), distance)
    missing = pairs(~linked & (distance <= low + _CLOSE), -distance)
    suspects = np.unique(unexpected)
    suspects = suspects[np.argsort(graph.ranks[suspects])]
    strain = [_strain(graph, node) for node in suspects]
    return Explanation(nodes, unexpected, missing, int(suspects[np.argmax(strain)]))


def _strain(graph: Graph, node: int) -> float:
    near = graph.adjacency.neighbours(node)
    near = near[graph.complete[near]]
    return float(np.minimum(np.abs(graph.values[near] - graph.values[node]), 1).mean())
