"""The constraints on a scan's sets, and the terms of its objective beside the score."""

from typing import NamedTuple, TypeAlias

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import tight
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.scores import Score, exact

OUTSIDE, FRONTIER, INSIDE, BANNED = range(4)
"""The states that a search marks each node with, in an array of one byte a node."""
SLACK = 1e-12
Marks: TypeAlias = Array
"""By node, `OUTSIDE`, `FRONTIER`, `INSIDE` or `BANNED`."""


class Space(NamedTuple):
    """The sets that a search may return: the graph, and limits on size, members, sums and reach."""

    starts: Array
    neighbours: Array
    connected: bool
    least: int
    most: int
    required: Array
    """By node, 1 if every allowed set must hold it, and otherwise 0."""
    needed: int
    """The number of required nodes."""
    uses: Array
    """By node and quota, what the node adds to that limited sum; never negative."""
    lows: Array
    highs: Array
    window_starts: Array
    windows: Array
    """With `window_starts`, the nodes in each node's window, or empty. A set lies in a member's
    window."""


class Terms(NamedTuple):
    """The terms λΦ(S) that a scan adds to the score of a set of nodes S: a prior for each node, and
    the weights of penalties for sets that are not compact."""

    prior: Array
    """What each node adds to the objective if it is in the set."""
    lasso: float
    laplacian: float
    steiner: float
    pairs: Array
    """By pair of nodes, the cost of having both in the set. Empty if there is none."""
    hops: Array
    """The hops between each pair of nodes, if the Steiner cost needs them. Otherwise empty."""


def open_space(graph: Map, most: int | None) -> Space:
    """Build the constraints for a scan that may choose any connected set of at most `most`
    nodes."""
    nodes = len(graph.starts) - 1
    quotas = np.empty((nodes, 0)), np.empty(0), np.empty(0)
    windows = np.empty(0, np.int64), np.empty(0, np.int32)
    limit = min(most or nodes, nodes)
    return Space(*graph, True, 1, limit, np.zeros(nodes, np.int8), 0, *quotas, *windows)


def no_terms(nodes: int) -> Terms:
    return Terms(np.zeros(nodes), 0.0, 0.0, 0.0, np.empty((0, 0)), np.empty((0, 0)))


@tight
def has_compactness(terms: Terms) -> bool:
    return terms.lasso > 0 or terms.laplacian > 0 or terms.steiner > 0 or len(terms.pairs) > 0


@tight
def joining(
    space: Space, terms: Terms, marks: Marks, nodes: NodeNumbers, size: int
) -> tuple[float, int]:
    """Return two effects of adding the node `nodes[size]` to the cluster `nodes[:size]`: the node's
    prior weight less its pairwise compactness costs with the members, and the change in the number
    of edges that leave the cluster."""
    node = nodes[size]
    gain, cut = terms.prior[node], 0
    for i in range(size if len(terms.pairs) else 0):
        gain -= terms.pairs[node, nodes[i]]
    if terms.lasso > 0 or terms.laplacian > 0:
        for at in range(space.starts[node], space.starts[node + 1]):
            cut += -1 if marks[space.neighbours[at]] == INSIDE else 1
    return gain, cut


@tight
def shape_cost(
    space: Space, terms: Terms, nodes: NodeNumbers, size: int, cut: int, spare: Array
) -> float:
    """Return the penalty on the set `nodes[:size]` for not being compact. It is a weighted sum of
    `cut`, the number of edges that leave the set (lasso), that number normalised by size
    (Laplacian), and the length of a tree that joins the set (Steiner). `spare` is scratch, a number
    a node."""
    cost, count = terms.lasso * cut, len(terms.prior)
    if terms.laplacian > 0 and size < count:
        cost += terms.laplacian * cut * count / (size * (count - size))
    if terms.steiner > 0 and space.connected:
        cost += terms.steiner * (size - 1)
    elif terms.steiner > 0:  # Prim's algorithm; -1 marks a member that is joined
        for i in range(size):
            spare[i] = count + 1
        last = 0
        for _ in range(size - 1):
            spare[last], nearest = -1, -1
            for i in range(size):
                if spare[i] >= 0:
                    spare[i] = min(spare[i], int(terms.hops[nodes[last], nodes[i]]))
                    nearest = i if nearest < 0 or spare[i] < spare[nearest] else nearest
            cost, last = cost + terms.steiner * spare[nearest], nearest
    return cost


@tight
def objective(
    score: Score,
    space: Space,
    terms: Terms,
    nodes: NodeNumbers,
    size: int,
    marks: Marks,
    spare: Array,
) -> float:
    """Compute a set's score plus its other terms, F(S) + λΦ(S). Its marks must be `OUTSIDE`."""
    value, cut = exact(score, nodes, size, spare, False), 0
    for i in range(size):
        gain, more = joining(space, terms, marks, nodes, i)
        value, cut, marks[nodes[i]] = value + gain, cut + more, INSIDE
    for i in range(size):
        marks[nodes[i]] = OUTSIDE
    return value - shape_cost(space, terms, nodes, size, cut, spare)


@tight
def fits(space: Space, used: Array, node: int) -> bool:
    """Whether a node can join a set without passing any upper limit on a sum over the set. `used`
    holds those sums so far."""
    room = True
    for j in range(len(used)):
        room &= used[j] + space.uses[node, j] <= space.highs[j]
    return room


@tight
def spend(space: Space, used: Array, node: int, sign: float) -> None:
    for j in range(len(used)):
        used[j] += sign * space.uses[node, j]


@tight
def falls_short(space: Space, used: Array, held: int) -> bool:
    """Whether a candidate cluster is not yet allowed: it lacks a required node, or a constrained
    total, such as its population, is below its minimum. `held` counts the required nodes in it, and
    `used` has its totals."""
    short = held < space.needed
    for j in range(len(used)):
        short |= used[j] < space.lows[j]
    return short
