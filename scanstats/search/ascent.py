"""An upper bound on the weight of any connected node set that holds a root, by dual ascent (Wong,
1984).

To include a node of positive weight, a set must cross each ring of negative nodes that parts it
from the root. So each positive node spends its weight on cancelling the negative weights of all
nodes of the nearest such ring at once, until it reaches the root or has nothing left. The weight
that the positive nodes keep is the bound. A set falls short of the bound by at least its nodes'
uncancelled weights, so good sets lie among the fully cancelled nodes.
"""

import heapq
import math

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.arrays import Map


@kernel
def ascend(graph: Map, weights: Array, root: int, budget: int) -> tuple[float, Array]:
    """Return an upper bound on the total weight of any connected set of nodes that holds `root`,
    and a penalty for each node: such a set weighs at most the bound less its nodes' penalties.

    A penalty is the part of a node's negative weight that the bound has not yet subtracted. Both
    results hold even if the work stops early, after about `budget` edge visits.
    """
    starts, neighbours = graph
    unpaid, left = np.maximum(-weights, 0.0), np.maximum(weights, 0.0)
    unpaid[root] = left[root] = 0.0
    heap = [(0, node) for node in range(len(weights)) if left[node] > 0]
    seen, visit = np.zeros(len(weights), np.int64), 0
    inner, ring = np.empty(len(weights), np.int32), np.empty(len(weights), np.int32)
    while len(heap) and budget > 0:
        payer, visit = heapq.heappop(heap)[1], visit + 1
        inner[0], seen[payer], done, size, width = payer, visit, 0, 1, 0
        while left[payer] > 0:
            while done < size and seen[root] != visit:
                budget -= starts[inner[done] + 1] - starts[inner[done]]
                for at in range(starts[inner[done]], starts[inner[done] + 1]):
                    other = neighbours[at]
                    if seen[other] != visit and unpaid[other] == 0:
                        inner[size], size = other, size + 1
                    elif seen[other] != visit and unpaid[other] < math.inf:
                        ring[width], width = other, width + 1
                    seen[other] = visit
                done += 1
            if seen[root] == visit:
                break
            if len(heap) and width > 1.25 * heap[0][0] + 1:  # narrow rings go first
                heapq.heappush(heap, (width, payer))
                break
            payment, kept = left[payer], 0
            for i in range(width):
                payment = min(payment, unpaid[ring[i]])
            for i in range(width):
                unpaid[ring[i]] -= payment
                if unpaid[ring[i]] == 0:
                    inner[size], size = ring[i], size + 1
                else:
                    ring[kept], kept = ring[i], kept + 1
            left[payer], width, budget = left[payer] - payment, kept, budget - width
    return weights[root] + left.sum(), unpaid


@kernel
def within(graph: Map, costs: Array, root: int, allowance: float) -> Array:
    """Return, for each node, whether a path to it from `root` costs less than `allowance`."""
    starts, neighbours = graph
    reached, heap = np.zeros(len(costs), np.bool_), [(0.0, root)]
    reached[root] = True
    while len(heap):
        distance, node = heapq.heappop(heap)
        for at in range(starts[node], starts[node + 1]):
            other = neighbours[at]
            if not reached[other] and distance + costs[other] < allowance:
                reached[other] = True
                heapq.heappush(heap, (distance + costs[other], np.int64(other)))  # type: ignore[misc]
    return reached
