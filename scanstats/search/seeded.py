"""Heuristic search for a high-scoring cluster: grows node sets greedily from many seed nodes, then
regrows the best few without each of their nodes in turn."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import inlined, kernel, tight
from graphvigil.scanstats.scores import height
from graphvigil.scanstats.search.growth import grow
from graphvigil.scanstats.search.task import Task, Workspace, better
from graphvigil.scanstats.space import BANNED, INSIDE, OUTSIDE, Marks, Space

SMALL = 40
"""The largest set that is polished by regrowing it without each of its nodes."""
TOLLS = 5.0, 0.05, 0.0
"""Costs per node of a path that a constraint calls for: to get it short, cheap, or put off."""
_POLISHED = 3
_VISITS = 400_000
"""A large set may grow by this many nodes over its size, as each step reads its whole frontier."""


@inlined
def _alone(task: Task, node: int, known: Array) -> float:
    if math.isnan(known[node]):
        curve, own_a, own_b, _ = task.guide
        known[node] = height(curve, own_a[node], own_b[node]) + task.terms.prior[node]
    return float(known[node])


@inlined
def promise(task: Task, marks: Marks, node: int, known: Array) -> float:
    """Rate a node as a starting point for growing a cluster: its own score, plus up to as much
    again for its score together with its high neighbours.

    Where a set must lie within a radius of one node, that node is rated with all the nodes in
    reach. A banned node gets minus infinity. `known` remembers the nodes' own scores, or has NaN.
    """
    curve, own_a, own_b, _ = task.guide
    space, prior, windowed = task.space, task.terms.prior, len(task.space.windows) > 0
    starts, near = space.starts, space.neighbours
    if windowed:
        starts, near = space.window_starts, space.windows
    if marks[node] != OUTSIDE:
        return -math.inf
    alone = _alone(task, node, known)
    if alone <= 0 and not windowed:
        return alone
    a, b, gained = own_a[node], own_b[node], prior[node]
    for at in range(starts[node], starts[node + 1]):
        other = near[at]
        high = (_alone(task, other, known) > 0) & (marks[other] == OUTSIDE) & (other != node)
        a, b = a + high * own_a[other], b + high * own_b[other]
        gained += high * prior[other]
    around = height(curve, a, b) + gained
    return float(around if windowed else alone + min(alone, around / 2))


@kernel
def promises(task: Task, marks: Marks) -> Array:
    """Return every node's `promise` as a starting point for growing a cluster."""
    known, worth = np.full(len(marks), np.nan), np.empty(len(marks))
    for node in range(len(marks)):
        worth[node] = promise(task, marks, node, known)
    return worth


@tight
def set_window(space: Space, marks: Marks, given: Array, centre: int, opened: bool) -> None:
    """Allow or ban, in the search's per-node flags `marks`, the nodes that a cluster centred on
    `centre` may hold. If `opened` their flags are copied from `given`, and otherwise they are
    banned."""
    if len(space.windows):
        for at in range(space.window_starts[centre], space.window_starts[centre + 1]):
            marks[space.windows[at]] = given[space.windows[at]] if opened else BANNED


@tight
def _take_part(space: Space, marks: Marks, left: Array, chosen: NodeNumbers) -> int:
    """Move one connected component of the nodes in `left` into `chosen`, and return its size. Nodes
    that have been moved become -1 in `left`."""
    size = 0
    for i in range(len(left)):
        if left[i] >= 0 and size and space.connected:
            marks[left[i]] = INSIDE
        elif left[i] >= 0:
            chosen[size], size = left[i], size + 1
    done = 0
    while done < size:
        for at in range(space.starts[chosen[done]], space.starts[chosen[done] + 1]):
            if marks[space.neighbours[at]] == INSIDE:
                marks[space.neighbours[at]], chosen[size] = OUTSIDE, space.neighbours[at]
                size += 1
        done += 1
    for i in range(len(left)):
        if left[i] >= 0 and marks[left[i]] == INSIDE:
            marks[left[i]] = OUTSIDE
        else:
            left[i] = -1
    return size


@tight
def _same_nodes(one: NodeNumbers, other: NodeNumbers) -> bool:
    shared = 0
    for node in one:
        for rival in other[: SMALL + 1]:
            shared += node == rival
    return shared == len(one) == len(other)


@kernel
def _polish(
    task: Task, work: Workspace, nodes: NodeNumbers, best: float, tolls: Array, leader: NodeNumbers
) -> tuple[float, Array]:
    """Improve a set by leaving out each node in turn, and regrowing the parts that remain. A
    window's centre stays first. It stops at the set `leader`, which has been polished before."""
    space, marks, chosen = task.space, work.marks, work.chosen
    careful, windowed = not task.guide.exact, len(space.windows) > 0
    i, unhelpful = 0, 0
    while unhelpful < len(nodes) <= SMALL:
        if not (unhelpful or windowed) and _same_nodes(nodes, leader):
            break
        i, unhelpful = (i + 1) % len(nodes), unhelpful + 1
        if windowed and i == 0:
            continue
        whole, banned = nodes, nodes[i]
        marks[banned] = OUTSIDE if space.required[banned] else BANNED
        for toll in tolls:
            left = whole.copy()
            left[i] = -1
            size = _take_part(space, marks, left, chosen)
            while size:
                found, size = grow(task, work, size, 2 * SMALL, toll, careful, False)
                if better(found, size, best, len(nodes)):
                    best, nodes, unhelpful = found, chosen[:size].copy(), 0
                size = 0 if windowed else _take_part(space, marks, left, chosen)
        marks[banned] = OUTSIDE
    return best, nodes


@kernel
def search(
    task: Task, work: Workspace, starts: Array, ends: Array, cap: int, tolls: Array
) -> tuple[float, Array]:
    """Grow many starting sets up to `cap` nodes, polish the best few, and return the best of all.
    Starting set i is `starts[ends[i - 1] : ends[i]]`."""
    space, marks, chosen = task.space, work.marks, work.chosen
    given = marks.copy()
    for node in range(len(marks) if len(space.windows) else 0):
        marks[node] = BANNED
    kept = _POLISHED * len(tolls)
    values, sets = np.full(kept, -math.inf), [starts[:0].copy() for _ in range(kept)]
    for i in range(len(ends)):
        first = ends[i - 1] if i else 0
        set_window(space, marks, given, starts[first], True)
        for toll in tolls:
            for at in range(first, ends[i]):
                chosen[at - first] = starts[at]
            found, size = grow(
                task, work, ends[i] - first, cap, toll, False, not len(space.windows)
            )
            worst, repeated = 0, False
            for j in range(kept):
                worst = j if values[j] < values[worst] else worst
                repeated |= abs(values[j] - found) <= 1e-9 * abs(found) and len(sets[j]) <= size
            if found > values[worst] and not repeated:
                values[worst], sets[worst] = found, chosen[:size].copy()
        set_window(space, marks, given, starts[first], False)
    best, best_nodes = -math.inf, starts[:0].copy()
    for j in range(kept):
        value, nodes = values[j], sets[j]
        if not len(nodes):
            continue
        set_window(space, marks, given, nodes[0], True)
        if cap < space.most or not task.guide.exact:
            for at in range(len(nodes)):
                chosen[at] = nodes[at]
            careful = not task.guide.exact and len(nodes) <= SMALL
            more = 2 * SMALL if careful else len(nodes) + min(10 * SMALL, _VISITS // len(nodes))
            value, size = grow(task, work, len(nodes), more, tolls[0], careful, False)
            nodes = chosen[:size].copy()
        value, nodes = _polish(task, work, nodes, value, tolls, best_nodes)
        set_window(space, marks, given, nodes[0], False)
        if better(value, len(nodes), best, len(best_nodes)):
            best, best_nodes = value, nodes
    for node in range(len(marks)):
        marks[node] = given[node]
    return best, best_nodes
