"""Finds the shared nodes: those that are linked to so much of the graph, as a common server is,
that their edges say nothing of likeness.

Such a node lies in most neighbourhoods, where its edges are as odd as any tampering. It would
lift most scores and the threshold with them, and so hide everything else.
"""

import numpy as np

from graphvigil.runtime.arrays import Array, Mask
from graphvigil.runtime.kernels import tight
from graphvigil.scoring.adjacency import SIZE, Adjacency, ListRows

FEWEST = 50
"""The fewest neighbours that a shared node has."""
SHARE = 0.05
"""The least share of all nodes with an edge that a shared node is linked to."""
TIMES = 20
"""The least degree of a shared node, as a multiple of the mean degree of the nodes with an edge."""
_STAYS = 0.75
"""A node stays shared until its degree falls below this share of what it takes to become so."""


def turning(adjacency: Adjacency, shared: Mask) -> Array:
    """Return the nodes whose flag in the mask `shared` must flip, given their present degrees. That
    mask marks the hubs with so many edges that outlier scoring ignores them."""
    linked, ends, most = _count(adjacency.rows)
    bar, degrees = max(FEWEST, SHARE * linked, TIMES * ends / max(linked, 1)), adjacency.degrees
    if most < bar:
        now = np.flatnonzero(shared)
        return now[degrees[now] < _STAYS * bar]
    shared = shared[: len(degrees)]
    return np.flatnonzero(shared != (degrees >= np.where(shared, _STAYS * bar, bar)))


@tight
def _count(rows: ListRows) -> tuple[int, int, int]:
    """Return the number of nodes that have an edge, the sum of their degrees, and the highest."""
    linked = ends = most = 0
    for node in range(len(rows)):
        degree = rows[node, SIZE]
        linked, ends, most = linked + (degree > 0), ends + degree, max(most, degree)
    return linked, ends, most
