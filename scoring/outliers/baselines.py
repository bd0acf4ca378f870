"""The three simpler ways to score matches that Gupta et al. (2014) compare with. None learns
attribute weights for each match.

Given weights, a match's score is H - L: the largest distance of a linked pair, less the smallest of
an unlinked one.
"""

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.adjacency import ListPool, ListRows
from graphvigil.scoring.outliers.lp.levels import Weights, budget, excesses
from graphvigil.scoring.outliers.lp.margin import Glop, solving
from graphvigil.scoring.outliers.lp.neighbourhoods import (
    Graph,
    Lists,
    NodeScratch,
    ScaledValues,
    gather,
    identify,
    members,
)
from graphvigil.scoring.outliers.lp.pairs import classes_of, completed, linked_pairs, shortlist
from graphvigil.scoring.outliers.lp.solving import EXACTLY, Solutions, unsolved
from graphvigil.scoring.outliers.matches import MatchNodes
from graphvigil.scoring.outliers.scorer import Scorer

METHODS = ("local", "uniform", "global", "partition")
_SAMPLED_NODES = 200
_PARTS = 10
_TRIES = 20


def score_with(method: str, graph: Graph, scorer: Scorer) -> None:
    """Score all matches by the comparison method `uniform`, `global` or `partition`, in place of
    `scorer.score`. Its random choices go by hashes of the node ids, and so are repeatable."""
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
    _set_extremes(*arrays, lists, found := unsolved(weights))
    scorer.record(slots, found)
    scorer.known.cutoffs[slots] = identify(lists, arrays[-1])[2]


def _global_weights(graph: Graph, scorer: Scorer, matches: MatchNodes, weights: Weights) -> Array:
    """Learn one set of attribute weights for all matches, by an LP over some random matches'
    nodes."""
    nodes = np.array(list(dict.fromkeys(matches[graph.complete[matches]].tolist())), np.int32)
    arrays = graph.adjacency.rows, graph.adjacency.pool, graph.values
    classes = classes_of(*arrays, nodes[:_SAMPLED_NODES], scorer.solver.scratch(graph))
    if k := budget(classes.linked, classes.unlinked, scorer.c):
        short = shortlist(classes, linked_pairs(classes), weights, k)
        Glop().serve([solving(classes, short, k, weights, np.zeros(2))])
    return weights


def _set_partition_weights(
    graph: Graph, scorer: Scorer, matches: MatchNodes, weights: Weights
) -> None:
    """Partition the graph, and give each match the attribute weights that are learnt for its part.

    Each part takes the weights of its first random match with a positive margin, or else of the
    best one tried. A match that spans parts goes with its lowest-ranked node.
    """
    parts = _parts(graph)[matches]
    home = parts[np.arange(len(parts)), graph.ranks[matches].argmin(axis=1)]
    for part in np.unique(home):
        inside = matches[(parts == part).all(axis=1)][:_TRIES]
        lists = gather(graph, inside, scorer.max_neighbourhood)
        (learnt, levels, sizes, *_), _ = scorer.solver.solve(
            graph, lists, weights[: len(inside)] * 0, np.full(len(inside), EXACTLY), scorer.c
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
def _set_extremes(
    rows: ListRows,
    pool: ListPool,
    values: ScaledValues,
    place: NodeScratch,
    lists: Lists,
    found: Solutions,
) -> None:
    for row, weights in enumerate(found.weights):
        classes = classes_of(rows, pool, values, members(lists, row, place)[0], place)
        found.sizes[row, 0], found.sizes[row, 1] = classes.linked, classes.unlinked
        if classes.linked and classes.unlinked:
            short = shortlist(classes, linked_pairs(classes), weights, 1.0)
            pairs = completed(classes, short, weights, 1.0).pairs
            excess = excesses(pairs.x, weights)
            found.levels[row, 0] = excess[: pairs.split].max()
            found.levels[row, 1] = excess[pairs.split :].max()
