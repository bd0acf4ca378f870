"""Cuts a few matches' neighbourhoods out of the graph, to solve their LPs elsewhere."""

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.adjacency import SIZE, START, Adjacency, ListPool, ListRows
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph, Lists


def cut_out(graph: Graph, lists: Lists, start: int, stop: int) -> tuple[Graph, Lists]:
    """Copy out the part of the graph that the matches in rows `start` to `stop` of `lists` need.
    Nodes keep their order, so the results are the very same."""
    positions, nodes, spans, near, _, _, limit = lists
    used, renumbered = np.unique(positions[start:stop], return_inverse=True)
    parts = [near[spans[i] : spans[i + 1]] for i in used.tolist()]
    kept = np.unique(np.concatenate([nodes[used], *parts]))
    adjacency = Adjacency()
    adjacency.rows, adjacency.pool = _induced(graph.adjacency.rows, graph.adjacency.pool, kept)
    own, beside = (
        np.searchsorted(kept, a).astype(np.int32) for a in (nodes[used], np.concatenate(parts))
    )
    small = Graph(adjacency, graph.values[kept], graph.complete[kept], graph.ranks[kept])
    own_spans = np.cumsum([0, *map(len, parts)])
    return small, (
        renumbered.reshape(stop - start, -1),
        own,
        own_spans,
        beside,
        small.complete,
        small.ranks,
        limit,
    )


@kernel
def _induced(rows: ListRows, pool: ListPool, kept: Array) -> tuple[Array, Array]:
    total = 1
    for node in kept:
        total += min(rows[node, SIZE], len(kept))
    new_rows, new_pool, used = np.zeros((len(kept), 3), np.int32), np.empty(total, np.int32), 1
    for i, node in enumerate(kept):
        new_rows[i, START] = used
        for other in pool[rows[node, START] : rows[node, START] + rows[node, SIZE]]:
            at = np.searchsorted(kept, other)
            if at < len(kept) and kept[at] == other:
                new_pool[used], used = at, used + 1
        new_rows[i, SIZE] = used - new_rows[i, START]
    new_pool[0] = used
    return new_rows, new_pool[:used].copy()
