"""Branch and bound: visits every small set whose linear bound could beat the best score.

A set is reached once, from its heaviest node, by adding its neighbours in a fixed order and leaving
out those that were passed over. What m more nodes can add is bounded by layers of distance: to use
layer d, a set takes at least one node of each layer up to d.
"""

import math

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel, tight
from graphvigil.scanstats.search.task import Task, Workspace
from graphvigil.scanstats.space import (
    FRONTIER,
    INSIDE,
    OUTSIDE,
    Space,
    falls_short,
    fits,
    joining,
    objective,
    spend,
)


@tight
def _rank(top: Array, count: int, most: int, weight: float) -> int:
    """Insert a weight in `top`, the `most` highest so far in falling order. Returns its new
    count."""
    if count == most and (not most or weight <= top[count - 1]):
        return count
    at = min(count, most - 1)
    while at and top[at - 1] < weight:
        top[at], at = top[at - 1], at - 1
    top[at] = weight
    return min(count + 1, most)


@tight
def _headroom(
    space: Space,
    work: Workspace,
    weights: Array,
    waiting: Array,
    top: Array,
    lacking: Array,
    fewest: int,
    most: int,
    held: int,
    meter: Array,
) -> float:
    """Return an upper bound on the weight that a connected set can gain from `fewest` to `most`
    more nodes, reached outward from the candidates in `waiting`.

    It is minus infinity if the nodes in reach cannot meet the set's remaining constraints.
    """
    marks, queue = work.marks, work.queue
    for j in range(len(lacking)):
        lacking[j] = space.lows[j] - work.used[j]
    for i in range(len(waiting)):
        queue[i] = waiting[i]
    bound, forced, ranked, done, found = -math.inf, 0.0, 0, 0, len(waiting)
    for depth in range(1, most + 1):
        if done == found:
            break
        best, layer, done = -math.inf, done, found
        for i in range(layer, done):
            node = queue[i]
            held += space.required[node]
            spend(space, lacking, node, -1.0)
            meter[0] -= 2 + (space.starts[node + 1] - space.starts[node]) * (depth < most)
            if best > -math.inf:
                ranked = _rank(top, ranked, most - 1, min(best, weights[node]))
            best = max(best, weights[node])
            for at in range(space.starts[node], space.starts[node + 1] if depth < most else 0):
                if marks[space.neighbours[at]] == OUTSIDE:
                    marks[space.neighbours[at]], queue[found] = FRONTIER, space.neighbours[at]
                    found += 1
        forced += best
        enough, total = held == space.needed and depth + ranked >= fewest, forced
        for j in range(len(lacking)):
            enough &= lacking[j] <= 0
        for i in range(min(ranked, most - depth)):
            total += top[i] if top[i] > 0 or depth + i < fewest else 0.0
        bound = max(bound, total) if enough else bound
    for i in range(len(waiting), found):
        marks[queue[i]] = OUTSIDE
    return bound


@kernel
def explore(
    task: Task,
    work: Workspace,
    weights: Array,
    constant: float,
    sizes: tuple[int, int],
    root: int,
    floor: float,
    meter: Array,
) -> tuple[float, Array]:
    """Find the best-scoring node set that holds `root`, by branch and bound. Returns its score and
    nodes, or `floor` and no nodes if no set beats `floor`.

    A set's score is at most `constant` plus its nodes' `weights`, which include the prior. The
    candidates to extend a set of size d wait in `pool[firsts[d]:lasts[d]]`. The search is abandoned
    once `meter` shows that its budget of work is spent or cancelled.
    """
    score, _, space, terms = task
    marks, chosen, pool, used = work.marks, work.chosen, work.frontier, work.used
    least, most = sizes
    firsts, lasts = np.zeros(most + 1, np.int64), np.zeros(most + 1, np.int64)
    sums, helds = np.full(most + 1, constant), np.zeros(most + 1, np.int64)
    top, lacking, clear = np.empty(most + 1), used.copy(), np.zeros(len(marks), np.int8)
    best, size = chosen[:0].copy(), 0
    pool[0], lasts[0], marks[root] = root, 1, FRONTIER
    while size or firsts[0] < 1:
        spent = firsts[size] == lasts[size] or size == most or meter[0] <= 0 or meter[1] > 0
        meter[0] -= 10
        if size and not spent:
            waiting, room = pool[firsts[size] : lasts[size]], most - size
            fewest = max(least - size, space.needed - helds[size])
            held = helds[size]
            more = _headroom(space, work, weights, waiting, top, lacking, fewest, room, held, meter)
            spent = fewest > room or sums[size] + more <= floor
        if spent and not size:
            break
        if spent:
            for i in range(lasts[size - 1], lasts[size]):
                marks[pool[i]] = OUTSIDE
            size -= 1
            marks[chosen[size]] = FRONTIER
            spend(space, used, chosen[size], -1.0)
            continue
        node = pool[firsts[size]]
        firsts[size] += 1
        if not fits(space, used, node):
            continue
        chosen[size] = node
        paid = joining(space, terms, marks, chosen, size)[0] - terms.prior[node]
        sums[size + 1], helds[size + 1] = (
            sums[size] + weights[node] + paid,
            helds[size] + space.required[node],
        )
        firsts[size + 1], last, marks[node] = firsts[size], lasts[size], INSIDE
        spend(space, used, node, 1.0)
        size += 1
        begin, end = space.starts[node], space.starts[node + 1]
        if not space.connected:
            begin, end = 0, len(marks) * (size == 1)
        for at in range(begin, end if size < most else 0):
            other = space.neighbours[at] if space.connected else at
            if marks[other] == OUTSIDE:
                marks[other], place, last = FRONTIER, last, last + 1
                while place > lasts[size - 1] and weights[pool[place - 1]] < weights[other]:
                    pool[place], place = pool[place - 1], place - 1
                pool[place] = other
        lasts[size] = last
        if size >= least and sums[size] > floor and not falls_short(space, used, helds[size]):
            value = objective(score, space, terms, chosen, size, clear, work.spare)
            if value > floor:
                floor, best = value + 1e-9 * (1 + abs(value)), chosen[:size].copy()
    return floor, best
