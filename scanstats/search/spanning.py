"""Finds a connected set of any size with a high total weight, where weights have both signs.

A round joins the positive nodes by cheapest paths (Takahashi and Matsuyama, 1980), and takes the
heaviest subtree of the result, which dynamic programming finds exactly. Later rounds join most of
the last set's positive nodes first, at slightly changed costs, and thin out the union of the old
and new sets. Every other one keeps to the nodes that dual ascent favours.
A round takes O(edges × log nodes).
"""

import heapq
import math

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.search.ascent import ascend

_PATIENCE = 30
_TURNS = 4
_ASCENT = 100
"""The passes over a small map's edges that dual ascent may take."""
_THINNING = 200_000
"""The most visits to nodes in thinning one set."""


@kernel
def _span(graph: Map, costs: Array, wanted: Array, roots: Array) -> tuple[Array, Array]:
    """Join the wanted nodes by cheap paths. Returns the forest's nodes, parents first, and parents.

    It joins the nodes for which `wanted` is 2, and then those with 1. Each tree starts at the first
    of `roots` that the others missed.
    """
    starts, neighbours = graph
    distances, parents = np.full(len(costs), math.inf), np.full(len(costs), -1, np.int32)
    joined, order, size = np.zeros(len(costs), np.bool_), np.empty(len(costs), np.int32), 0
    left = np.zeros(3, np.int64)
    for level in wanted:
        left[level] += 1
    for root in roots:
        if joined[root]:
            continue
        first = size
        distances[root], joined[root], order[size], size = 0.0, True, root, size + 1
        left[wanted[root]] -= 1
        for level in range(2 if left[2] else 1, 0, -1):
            heap = [(0.0, order[i]) for i in range(first, size)]
            heapq.heapify(heap)
            while len(heap) and left[level]:
                distance, node = heapq.heappop(heap)
                if distance > distances[node]:
                    continue
                if wanted[node] >= level and not joined[node]:
                    last = size
                    while not joined[node]:
                        distances[node], joined[node], order[size], size = 0.0, True, node, size + 1
                        left[wanted[node]] -= 1
                        heapq.heappush(heap, (0.0, node))
                        node = parents[node]
                    for i in range((size - last) // 2):
                        order[last + i], order[size - 1 - i] = order[size - 1 - i], order[last + i]
                    continue
                for at in range(starts[node], starts[node + 1]):
                    other = neighbours[at]
                    if distance + costs[other] < distances[other]:
                        distances[other], parents[other] = distance + costs[other], node
                        heapq.heappush(heap, (distances[other], other))
            for node in range(len(costs) if level == 2 else 0):
                distances[node] = 0.0 if joined[node] else math.inf
        left[2] = 0
    return order[:size], parents


@kernel
def _prune(weights: Array, order: Array, parents: Array) -> tuple[float, Array]:
    """Return the weight and nodes of the heaviest subtree of a forest. `order` has parents
    first."""
    below, top = weights.copy(), order[0]
    for i in range(len(order) - 1, -1, -1):
        node = order[i]
        top = node if below[node] > below[top] else top
        if parents[node] >= 0 and below[node] > 0:
            below[parents[node]] += below[node]
    kept, size = np.zeros(len(weights), np.bool_), 0
    for node in order:
        if node == top or (parents[node] >= 0 and kept[parents[node]] and below[node] > 0):
            kept[node], order[size], size = True, node, size + 1
    return below[top], order[:size].copy()


@kernel
def _round(
    graph: Map, weights: Array, prices: Array, best: Array, noise: Array, shift: int
) -> tuple[float, Array]:
    """Make one randomised attempt at the heaviest connected set: join the nodes of positive weight
    by cheapest paths, and return the weight and nodes of the heaviest subtree.

    Path costs are the nodes' `prices`, perturbed by `noise` from index `shift` on. Most positive
    nodes of the earlier set `best` are joined first.
    """
    costs, wanted = np.empty(len(weights)), np.zeros(len(weights), np.int8)
    roots, count = np.empty(len(weights), np.int32), 0
    for node in range(len(weights)):
        luck = noise[(node + shift) % len(noise)] if len(best) else 0.0
        costs[node] = prices[node] * (1 + luck / 2) + 1e-12
        if weights[node] > 0:
            wanted[node], roots[count], count = 1, node, count + 1
    for i in range(len(best)):
        node = best[(i + shift) % len(best)]
        luck = noise[(node + 2 * shift + 1) % len(noise)]
        if weights[node] > 0 and luck > 0.1:
            wanted[node], roots[0], count = 2, node, 1
        elif luck < noise[shift - 1]:
            costs[node] *= 0.01
    order, parents = _span(graph, costs, wanted, roots[:count])
    return _prune(weights, order, parents)


@kernel
def _thinned(graph: Map, weights: Array, nodes: NodeNumbers, luck: Array) -> Array:
    """Raise a connected set's total weight by removing nodes, each together with all that only it
    connects to `nodes[0]`, for as long as that gains. Returns the nodes that are left.

    A depth-first search finds what each removal would cut off (Hopcroft and Tarjan, 1973).
    """
    starts, neighbours = graph
    places = np.full(len(weights), -2, np.int32)  # -1 for a member that is yet to be visited
    order, size = nodes.copy(), len(nodes)
    parents, lows, cursors = nodes.copy(), nodes.copy(), np.empty(size, np.int64)
    below, stakes = np.empty(size), np.empty(size)
    for _ in range(1 + _THINNING // len(nodes)):
        for i in range(size):
            places[order[i]] = -1
        node, at, size = order[0], -1, 0
        while at >= 0 or not size:
            if places[node] == -1:
                places[node], order[size], parents[size], lows[size] = size, node, at, size
                cursors[size], below[size], stakes[size] = (
                    starts[node],
                    weights[node],
                    weights[node],
                )
                at, size = size, size + 1
            elif places[node] >= 0:
                lows[at] = min(lows[at], places[node])
            while at >= 0 and cursors[at] == starts[order[at] + 1]:
                child, at = at, parents[at]
                if at >= 0:
                    below[at], lows[at] = below[at] + below[child], min(lows[at], lows[child])
                    stakes[at] += below[child] if lows[child] >= at else 0.0
            if at >= 0:
                node = neighbours[cursors[at]]
                cursors[at] += 1
        worst, saving = 0, 0.0
        for i in range(1, size):
            if -stakes[i] * (1 + luck[order[i] % len(luck)]) > saving:
                worst, saving = i, -stakes[i] * (1 + luck[order[i] % len(luck)])
        if not worst:
            break
        places[order[worst]], order[worst] = -2, order[0]
    else:
        return nodes[:0].copy()
    return order[:size].copy()


def heaviest(graph: Map, weights: Array, rounds: int, best: Array | None = None) -> Array:
    """Find a connected set of high weight, each node after a neighbour. Empty if none is positive.

    A banned node weighs minus infinity. `best` is a set to improve on.
    """
    nothing = np.empty(0, np.int32)
    if not (weights > 0).any():
        return nothing
    random = np.random.default_rng(0)
    noise = random.random(min(len(weights), 100_000) + 100)
    costs = np.maximum(-weights, 0.0)
    budget = min(_ASCENT * len(graph.neighbours), 5_000_000 + 5 * len(graph.neighbours))
    if best is None or not (weights[best] > 0).any():
        best, rounds = _round(graph, weights, costs, nothing, noise, 0)[1], rounds - 1
    current, stalled = best, 0
    for turn, shift in enumerate(random.integers(len(noise) - 50, size=rounds).tolist()):
        if turn % _TURNS == 0:
            positive = best[weights[best] > 0]
            root = positive[shift % len(positive)] if turn else best[weights[best].argmax()]
            unpaid = ascend(graph, weights, int(root), budget)[1]
        prices = costs if turn % 2 else 0.01 * costs + 100 * unpaid
        found = _round(graph, weights, prices, current, noise, shift)[1]
        both = np.append(current, found[~np.isin(found, current, kind="table")])
        both = both[np.roll(np.arange(len(both)), -int(weights[both].argmax()))]
        rivals = found, _thinned(graph, weights, both, noise[shift:])
        current, stalled = max(rivals, key=lambda nodes: weights[nodes].sum()), stalled + 1
        gain = weights[current].sum() - weights[best].sum()
        if gain > 1e-9:
            best, stalled = current, 0
        if stalled > min(_PATIENCE, 3 + len(weights) // 50):
            break
    return best
