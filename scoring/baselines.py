"""The three methods that Gupta et al. (2014) compare with. None learns weights for each match.

Given weights, H is the largest distance of a linked pair and L the smallest of an unlinked one.
"""

import numpy as np

from graphvigil.kernels import Array, kernel
from graphvigil.scoring.margin import Glop
from graphvigil.scoring.neighbourhoods import Graph, Lists, gather, members
from graphvigil.scoring.pairs import budget, excesses, merged_pairs
from graphvigil.scoring.scorer import Scorer

METHODS = ("local", "uniform", "global", "partition")
_SAMPLED_NODES = 200
_PARTS = 10
_TRIES = 20


def score_with(method: str, graph: Graph, scorer: Scorer) -> None:
    """Takes the place of `scorer.score`, for all matches. Its random choices go by node ranks."""
    slots = scorer.matches.slots
    if not len(slots) or not graph.values.shape[1]:
        scorer.score(graph)
        return
    slots = slots[np.argsort(graph.ranks[scorer.matches.nodes[slots]].sum(axis=1))]
    matches = scorer.matches.nodes[slots]
    weights = np.full((len(slots), graph.values.shape[1]), 1 / graph.values.shape[1])
    if method == "global":
        weights[:] = _global_weights(graph, scorer, matches, weights[0].copy())
    elif method == "partition":
        _set_partition_weights(graph, scorer, matches, weights)
    lists = gather(graph, matches, scorer.max_neighbourhood)
    arrays = graph.adjacency.rows, graph.adjacency.pool, graph.values, scorer.solver.scratch(graph)
    scorer.record(slots, (weights, *_extremes(*arrays, lists, weights)))
    scorer.identify(graph, slots, lists)


def _global_weights(graph: Graph, scorer: Scorer, matches: Array, weights: Array) -> Array:
    """One LP over the nodes of some random matches."""
    nodes = np.array(list(dict.fromkeys(matches[graph.complete[matches]].tolist())), np.int32)
    arrays = graph.adjacency.rows, graph.adjacency.pool, graph.values
    pairs, split, linked, unlinked = merged_pairs(
        *arrays, nodes[:_SAMPLED_NODES], scorer.solver.scratch(graph)
    )
    if k := budget(linked, unlinked, scorer.c):
        Glop().solve(graph.values, pairs, split, k, weights, np.zeros(2))
    return weights


def _set_partition_weights(graph: Graph, scorer: Scorer, matches: Array, weights: Array) -> None:
    """Each part takes the weights of its first random match with a positive margin, or else of
    the best one tried. A match that spans parts goes with its lowest-ranked node."""
    parts = _parts(graph)[matches]
    home = parts[np.arange(len(parts)), graph.ranks[matches].argmin(axis=1)]
    for part in np.unique(home):
        inside = matches[(parts == part).all(axis=1)][:_TRIES]
        lists = gather(graph, inside, scorer.max_neighbourhood)
        (learnt, levels, sizes), _ = scorer.solver.solve(
            graph, lists, weights[: len(inside)] * 0, scorer.c
        )
        if (posed := sizes.all(axis=1)).any():
            margins = -levels[posed].sum(axis=1)
            choice = np.argmax(margins > 0) if margins.max() > 0 else np.argmax(margins)
            weights[home == part] = learnt[posed][choice]


def _parts(graph: Graph) -> Array:
    import pymetis

    nodes = np.flatnonzero(graph.adjacency.degrees)
    nodes = nodes[np.argsort(graph.ranks[nodes])]
    place = np.zeros(len(graph.ranks), np.int64)
    place[nodes] = np.arange(len(nodes))
    lists = [np.sort(place[graph.adjacency.neighbours(n)]).tolist() for n in nodes.tolist()]
    _, membership = pymetis.part_graph(min(_PARTS, max(1, len(nodes) // 20)), lists)
    return np.asarray(np.array(membership)[place])


@kernel
def _extremes(
    rows: Array, pool: Array, values: Array, place: Array, lists: Lists, weights: Array
) -> tuple[Array, Array]:
    levels, sizes = np.zeros((len(weights), 2)), np.zeros((len(weights), 2), np.int64)
    for row in range(len(weights)):
        found, _ = members(lists, row, place)
        pairs, split, sizes[row, 0], sizes[row, 1] = merged_pairs(rows, pool, values, found, place)
        if sizes[row, 0] and sizes[row, 1]:
            excess = excesses(values, pairs, split, weights[row])
            levels[row, 0], levels[row, 1] = excess[:split].max(), excess[split:].max()
    return levels, sizes
