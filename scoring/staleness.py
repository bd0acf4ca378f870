"""Finds the matches whose LP a batch of changes touches, on the graph before the batch.

A match goes `DIRTY` unless its last optimum provably stands. That is so when an edge between
two of its neighbours moves a pair that had no share in the dual solution to a side where it
needs none, and k stays the same.
"""

import numpy as np

from graphvigil.kernels import Array, inlined, kernel
from graphvigil.scoring.adjacency import SIZE, START, has_edge
from graphvigil.scoring.matches import DIRTY, SCORED, following, holds
from graphvigil.scoring.pairs import TOLERANCE, budget, difference

Nodes = tuple[Array, Array, Array]
"""`values`, `complete` and `ranks`, after the batch."""
Optima = tuple[Array, Array, Array, Array]
"""By slot: weights, H and -L, |S_L| and |S_NL|, and the sample's cutoff."""


@inlined
def _matters(table: Array, cutoffs: Array, ranks: Array, slot: int, node: int) -> bool:
    return bool(ranks[node] <= cutoffs[slot] or holds(table, slot, node))


@kernel
def mark_revalued(
    rows: Array, pool: Array, index: tuple[Array, ...], cutoffs: Array, ranks: Array, nodes: Array
) -> None:
    """Mark the matches that have one of `nodes` in their neighbourhood."""
    table, status, heads = index
    for node in nodes:
        # A match's own nodes are neighbours of each other, so this reaches those matches too.
        for at in range(rows[node, START], rows[node, START] + rows[node, SIZE]):
            entry = heads[pool[at]] + 0
            while entry >= 0:
                slot, entry = entry >> 3, following(table, entry)
                if status[slot] == SCORED and _matters(table, cutoffs, ranks, slot, node):
                    status[slot] = DIRTY


@kernel
def _survives(
    values: Array, optima: Optima, c: float, slot: int, u: int, v: int, step: int
) -> bool:
    """Move the pair into S_L (step 1) or out of it (-1), and test the last optimum."""
    weights, levels, sizes, _ = optima
    k = budget(sizes[slot, 0], sizes[slot, 1], c)
    sizes[slot, 0] += step
    sizes[slot, 1] -= step
    if k == 0 or k != budget(sizes[slot, 0], sizes[slot, 1], c):
        return False
    distance = 0.0
    for d in range(values.shape[1]):
        distance += weights[slot, d] * difference(values, u, v, d)
    below_h, above_l = levels[slot, 0] - distance, levels[slot, 1] + distance
    leaving, joining = (above_l, below_h) if step > 0 else (below_h, above_l)
    return bool(leaving > 10 * TOLERANCE and joining >= 0)


@kernel
def mark_relinked(
    rows: Array,
    pool: Array,
    index: tuple[Array, ...],
    nodes: Nodes,
    optima: Optima,
    c: float,
    changes: Array,
    seen: Array,
) -> Array:
    """Mark the matches that `changes` may rescore, and return those that provably stand.

    `seen` is scratch space, all -1, by slot.
    """
    table, status, heads = index
    values, complete, ranks = nodes
    cutoffs, size = optima[3], table.shape[1] // 3
    standing, count = np.empty(len(status) + 1, np.int64), 0
    for i in range(len(changes)):
        u, v = changes[i, 0] + 0, changes[i, 1] + 0
        if rows[u, SIZE] > rows[v, SIZE]:
            u, v = v, u
        for inside, other in ((u, v), (v, u)):
            entry = heads[inside] + 0 if complete[other] else -1
            while entry >= 0:
                slot, entry = entry >> 3, following(table, entry)
                if status[slot] == SCORED and _matters(table, cutoffs, ranks, slot, other):
                    status[slot] = DIRTY
        if not (complete[u] and complete[v]):
            continue
        for at in range(rows[u, START], rows[u, START] + rows[u, SIZE]):
            entry = heads[pool[at]] + 0 if pool[at] != v else -1
            while entry >= 0:
                slot, entry = entry >> 3, following(table, entry)
                fresh = status[slot] == SCORED and seen[slot] != i
                if fresh and max(ranks[u], ranks[v]) < cutoffs[slot]:
                    column = 0
                    while column < size and not has_edge(rows, pool, v, table[slot, column]):
                        column += 1
                    if column < size:
                        standing[count] = slot
                        count += seen[slot] < 0
                        seen[slot] = i
                        if not _survives(values, optima, c, slot, u, v, 2 * changes[i, 2] - 1):
                            status[slot] = DIRTY
    for i in range(count):
        seen[standing[i]] = -1
    return standing[:count].copy()
