"""Cuts a few matches' neighbourhoods out of the graph, to solve their LPs elsewhere."""

import numpy as np

from graphvigil.runtime.arrays import NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.adjacency import SIZE, START, Adjacency, ListPool, ListRows
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph, Lists, NodeScratch


def cut_out(
    graph: Graph, lists: Lists, start: int, stop: int, place: NodeScratch
) -> tuple[Graph, Lists]:
    """Copy out the subgraph around a run of matches, `start` to `stop` in `lists`, so that their
    outlier LPs can be solved elsewhere. Return it with those matches, renumbered. Nodes keep their
    order, so the scores are the very same."""
    positions, nodes, spans, near, _, _, limit = lists
    used = distinct(positions[start:stop])
    lengths = spans[used + 1] - spans[used]
    own_spans = np.append(0, lengths.cumsum())
    beside = near[np.arange(own_spans[-1]) + (spans[used] - own_spans[:-1]).repeat(lengths)]
    kept, adjacency = distinct(nodes[used], beside), Adjacency()
    place[kept] = np.arange(len(kept))
    try:
        own = used.searchsorted(positions[start:stop]), place[nodes[used]], own_spans, place[beside]
        whole = graph.adjacency.rows, graph.adjacency.pool
        adjacency.rows, adjacency.pool = _induced(*whole, kept, place)
    finally:
        place[kept] = -1
    small = Graph(adjacency, graph.values[kept], graph.complete[kept], graph.ranks[kept])
    return small, (*own, small.complete, small.ranks, limit)


@kernel
def _induced(
    rows: ListRows, pool: ListPool, kept: NodeNumbers, place: NodeScratch
) -> tuple[ListRows, ListPool]:
    """Return the neighbour lists of the subgraph of the `kept` nodes. `place` has each one's new
    number, and -1 for the others."""
    total = 2
    for node in kept:
        total += min(rows[node, SIZE], len(kept))
    new_rows, new_pool, used = np.zeros((len(kept), 3), np.int32), np.empty(total, np.int32), 1
    for i, node in enumerate(kept):
        new_rows[i, START] = used
        for other in pool[rows[node, START] : rows[node, START] + rows[node, SIZE]]:
            new_pool[used] = place[other]
            used += place[other] >= 0
        new_rows[i, SIZE] = used - new_rows[i, START]
    new_pool[0] = used
    return new_rows, new_pool[:used].copy()
