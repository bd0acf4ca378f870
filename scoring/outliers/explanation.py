"""Explains a match's score: the pairs of nodes that make it, and the node most likely behind
them."""

from dataclasses import dataclass

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.adjacency import SIZE, START, ListPool, ListRows
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph, NodeScratch, gather, members
from graphvigil.scoring.outliers.scorer import Scored, Scorer

CLOSE = 1e-9


@dataclass(frozen=True)
class Explanation:
    """Why a match is an outlier: the linked pairs of nodes that are too unlike, the unlinked pairs
    that are too alike, and the node most likely to blame."""

    members: NodeNumbers
    unexpected: Array
    """The linked pairs that are too unlike: at least H apart, and further than L. Furthest
    first."""
    missing: Array
    """The unlinked pairs that are too alike: at most L apart, and closer than H. Closest first."""
    blamed: int | None
    """The end of an unexpected edge that differs most from its own neighbours."""


def neighbourhood(graph: Graph, scorer: Scorer, match: NodeNumbers) -> tuple[Array, Array]:
    """Return the nodes that a match is scored on, its own and their neighbours, in the order of
    their ids' hashes. Also returns the edges among them, as pairs of indices."""
    place, adjacency = scorer.solver.scratch(graph), graph.adjacency
    nodes, _ = members(gather(graph, np.array([match]), scorer.max_neighbourhood), 0, place)
    nodes = nodes[np.argsort(graph.ranks[nodes])]
    return nodes, _edges_among(adjacency.rows, adjacency.pool, nodes, place)


def differences(graph: Graph, first: Array | int, second: Array) -> Array:
    """Return how much some pairs of nodes differ in each attribute, from 0 to 1, a row a pair."""
    return np.asarray(np.minimum(np.abs(graph.values[first] - graph.values[second]), 1))


def strain(graph: Graph, node: int) -> float:
    """How much a node differs from its neighbours, on average over them and the attributes."""
    near = graph.adjacency.neighbours(node)
    near = near[graph.complete[near]]
    return round(float(differences(graph, node, near).mean()), 12) if len(near) else 0.0


def explain(graph: Graph, scorer: Scorer, match: Scored) -> Explanation:
    """Explain a match's outlier score: find the linked pairs of nodes in its neighbourhood that are
    too unlike, the unlinked pairs that are too alike, and the node most to blame. `graph` is the
    graph as the scorer sees it."""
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
def _edges_among(rows: ListRows, pool: ListPool, nodes: NodeNumbers, place: NodeScratch) -> Array:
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
