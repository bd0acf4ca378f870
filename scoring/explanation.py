"""Which pairs make a match's score, and which node is behind them if nothing is known to have
changed."""

from dataclasses import dataclass

import numpy as np

from graphvigil.kernels import Array, kernel
from graphvigil.scoring.adjacency import SIZE, START
from graphvigil.scoring.neighbourhoods import Graph, gather, members
from graphvigil.scoring.scorer import Scored, Scorer

CLOSE = 1e-9


@dataclass(frozen=True)
class Explanation:
    """The pairs on the wrong side of a match's margin."""

    members: Array
    unexpected: Array
    """Linked pairs at least H apart, and further than L; the furthest first."""
    missing: Array
    """Unlinked pairs at most L apart, and closer than H; the closest first."""
    blamed: int | None
    """Of the ends of the unexpected edges, the one with the greatest `strain`."""


def neighbourhood(graph: Graph, scorer: Scorer, match: Array) -> tuple[Array, Array]:
    """The nodes of a match's LP, in order of rank, and the edges among them as rows of places."""
    place, adjacency = scorer.solver.scratch(graph), graph.adjacency
    nodes, _ = members(gather(graph, np.array([match]), scorer.max_neighbourhood), 0, place)
    nodes = nodes[np.argsort(graph.ranks[nodes])]
    return nodes, _edges_among(adjacency.rows, adjacency.pool, nodes, place)


def differences(graph: Graph, first: Array | int, second: Array) -> Array:
    """The x of some pairs of nodes, a row each."""
    return np.asarray(np.minimum(np.abs(graph.values[first] - graph.values[second]), 1))


def strain(graph: Graph, node: int) -> float:
    """How much a node differs from its neighbours, on average over them and the attributes."""
    near = graph.adjacency.neighbours(node)
    near = near[graph.complete[near]]
    return round(float(differences(graph, node, near).mean()), 12) if len(near) else 0.0


def explain(graph: Graph, scorer: Scorer, match: Scored) -> Explanation:
    """Why a match scores as it does in `graph`, which is the scorer's view."""
    (nodes, edges), none = neighbourhood(graph, scorer, match.nodes), np.empty((0, 2), np.int32)
    if not match.score > 0:
        return Explanation(nodes, none, none, None)

    distance, linked = np.zeros((len(nodes), len(nodes))), np.zeros((len(nodes),) * 2, bool)
    for attribute in np.flatnonzero(match.weights):
        values = graph.values[nodes, attribute]
        distance += match.weights[attribute] * np.minimum(np.abs(values[:, None] - values), 1)
    linked[*edges.T] = True

    def pairs(chosen: Array, badness: Array) -> Array:
        found = np.argwhere(np.triu(chosen, 1))
        return np.asarray(nodes[found[np.argsort(-badness[*found.T].round(9), kind="stable")]])

    unexpected = pairs(linked & (distance >= match.high - CLOSE), distance)
    missing = pairs(~linked & (distance <= match.low + CLOSE), -distance)
    suspects = nodes[np.isin(nodes, unexpected)].tolist()
    blamed = max(suspects, key=lambda node: strain(graph, node))
    return Explanation(nodes, unexpected, missing, blamed)


@kernel
def _edges_among(rows: Array, pool: Array, nodes: Array, place: Array) -> Array:
    most, count = 1, 0
    for i, node in enumerate(nodes):
        place[node], most = i, most + min(rows[node, SIZE], len(nodes))
    edges = np.empty((most, 2), np.int64)
    for i, node in enumerate(nodes):
        for at in range(rows[node, START], rows[node, START] + rows[node, SIZE]):
            edges[count, 0], edges[count, 1] = i, place[pool[at]]
            count += place[pool[at]] > i
    for node in nodes:
        place[node] = -1
    return edges[:count]
