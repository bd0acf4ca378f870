"""The nodes whose pairs make up a match's LP.

They are the match and its neighbours, as far as they have every attribute. Past a size limit,
the neighbours with the lowest ranks are kept. A rank is a hash of the node's id, so the sample
depends on the graph alone.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.adjacency import SIZE, START, Adjacency, ListPool, ListRows
from graphvigil.scoring.arrays import distinct, mix
from graphvigil.scoring.outliers.matches import MatchNodes

MAX_NEIGHBOURHOOD = 500
ScaledValues: TypeAlias = Array
"""The nodes' scaled attributes, a row for each node."""
Ranks: TypeAlias = Array
"""By node, a hash of its id, which decides whether a sampled neighbourhood keeps it."""
NodeScratch: TypeAlias = Array
"""Working space by node, which is all -1 before and after each use."""
UNSAMPLED = np.iinfo(np.int64).max
"""The cutoff of a neighbourhood kept whole. A sample's is the rank of the first node left out."""


@dataclass
class Graph:
    """The graph as scoring reads it: its edges, and arrays by node."""

    adjacency: Adjacency
    values: ScaledValues
    """The nodes' scaled attributes, a row for each node."""
    complete: Mask
    """Whether each node has every attribute, without which it takes no part in an LP."""
    ranks: Ranks


Lists = tuple[Array, Array, Array, Array, Array, Array, int]
"""The neighbour lists of some matches: each match's positions in `nodes`; `nodes`; each node's span
in the list of eligible neighbours; that list; `complete`; `ranks`; the size limit."""


def gather(graph: Graph, matches: MatchNodes, limit: int) -> Lists:
    """Collect the neighbours of each distinct node in `matches`, so that the function `members` can
    build each match's neighbourhood, of at most `limit` nodes, for scoring."""
    nodes, adjacency = distinct(matches), graph.adjacency
    spans, near = _eligible(
        adjacency.rows, adjacency.pool, graph.complete, graph.ranks, nodes, limit
    )
    return np.searchsorted(nodes, matches), nodes, spans, near, graph.complete, graph.ranks, limit


@kernel
def _keep_lowest(nodes: NodeNumbers, ranks: Ranks, count: int) -> None:
    """Move the `count` lowest-ranked of `nodes` to its front, by quickselect."""
    low, high = 0, len(nodes) - 1
    while low < high:
        pivot, i, j = ranks[nodes[(low + high) // 2]], low, high
        while i <= j:
            while ranks[nodes[i]] < pivot:
                i += 1
            while ranks[nodes[j]] > pivot:
                j -= 1
            if i <= j:
                nodes[i], nodes[j] = nodes[j], nodes[i]
                i, j = i + 1, j - 1
        low, high = (i if j < count else low), (j if count < i else high)


@kernel
def _eligible(
    rows: ListRows, pool: ListPool, complete: Mask, ranks: Ranks, nodes: NodeNumbers, limit: int
) -> tuple[Array, Array]:
    spans, total = np.zeros(len(nodes) + 1, np.int64), 0
    for node in nodes:
        total += rows[node, SIZE]
    near = np.empty(total, np.int32)
    for i in range(len(nodes)):
        end = spans[i]
        for at in range(rows[nodes[i], START], rows[nodes[i], START] + rows[nodes[i], SIZE]):
            near[end] = pool[at]
            end += complete[pool[at]]
        if end - spans[i] > limit + 1:
            _keep_lowest(near[spans[i] : end], ranks, limit + 1)
            end = spans[i] + limit + 1
        spans[i + 1] = end
    return spans, near


@kernel
def members(lists: Lists, row: int, place: NodeScratch) -> tuple[Array, int]:
    """Return the nodes that one match is scored on: its own and their neighbours. Past the size
    limit the neighbours are sampled by rank, a hash of the id, and the second result is the first
    rank left out. `place` is scratch space, all -1, by node."""
    positions, nodes, spans, near, complete, ranks, limit = lists
    most = 1
    for i in positions[row]:
        most += spans[i + 1] - spans[i] + 1
    found, own = np.empty(most, np.int32), 0
    for i in positions[row]:
        if complete[nodes[i]]:
            found[own], place[nodes[i]] = nodes[i], 0
            own += 1
    count = own
    for i in positions[row]:
        for at in range(np.uint64(spans[i]), np.uint64(spans[i + 1])):
            found[np.uint64(count)] = node = np.uint32(near[at])
            count, place[node] = count + (place[node] < 0), 0
    for i in range(count):
        place[np.uint32(found[i])] = -1
    if count <= limit:
        return found[:count], UNSAMPLED
    _keep_lowest(found[own:count], ranks, limit - own)
    return found[:limit], ranks[found[limit]]


@kernel
def identify(lists: Lists, place: NodeScratch) -> tuple[Array, Array, Array]:
    """Find the matches that have the same neighbourhood, and so can share an LP. Returns three
    arrays by match: the first match with that neighbourhood, its number of nodes, and the hash rank
    at which it was cut down if too large."""
    total, mask = len(lists[0]), 15
    while mask < 2 * total:
        mask = 2 * mask + 1
    keys, table = np.zeros(total, np.uint64), np.full(mask + 1, -1)
    leaders, counts, cutoffs = np.empty(total, np.intp), np.empty(total, np.intp), np.full(total, 0)
    for row in range(total):
        found, cutoffs[row] = members(lists, row + 0, place)
        key = np.uint64(0)
        for node in found:
            key += mix(node)
        keys[row] = key
        at = np.int64(keys[row] >> np.uint64(1)) & mask
        while table[at] >= 0 and keys[table[at]] != keys[row]:
            at = (at + 1) & mask
        table[at] = row if table[at] < 0 else table[at]
        leaders[row], counts[row] = table[at], len(found)
    return leaders, counts, cutoffs
