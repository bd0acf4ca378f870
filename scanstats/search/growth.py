"""Grows a set of nodes greedily toward a higher score, for one-off and live scans alike.

Growth takes the steps that `steps` chooses. It also goes on through losses, and its best stage is
kept. A set that lacks required nodes, or falls short of a quota, first takes the cheapest paths to
them.
"""

import math

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.laws import NORMAL
from graphvigil.scanstats.scores import height
from graphvigil.scanstats.search.steps import choose_step, tangent, true_score
from graphvigil.scanstats.search.task import PlainTask, Task, Workspace, better
from graphvigil.scanstats.space import (
    FRONTIER,
    INSIDE,
    OUTSIDE,
    Space,
    falls_short,
    fits,
    has_compactness,
    joining,
    shape_cost,
    spend,
)

_PATIENCE = 12
"""The steps without a new best, beyond a quarter of the set's size, after which growth stops."""
_TRIAL, _PACE = 5, 0.5
"""From this size on, a growing set is dropped below this share of the best value of its size."""


@tight
def _helps(space: Space, used: Array, node: int, held: int) -> bool:
    helps = space.required[node] > 0
    for j in range(len(used) if held == space.needed else 0):
        helps |= used[j] < space.lows[j] and space.uses[node, j] > 0
    return bool(helps)


@tight
def _reach(
    task: Task, work: Workspace, size: int, held: int, a: float, b: float, toll: float
) -> int:
    """Find the cheapest path from the growing cluster `work.chosen[:size]` to a node that helps it
    meet a constraint, such as a required node, and write the path after the cluster.

    Returns the path's length.

    A node costs the score that it loses, plus `toll` times the cluster's score per member. The
    search is label-correcting, with a queue; `steps` holds a path's length, negated while its end
    is queued.
    """
    space, (curve, own_a, own_b, _) = task.space, task.guide
    marks, chosen, _, seen, used, costs, parents, steps, queue, _, _ = work
    by_a, by_b = tangent(curve, a, b)
    toll *= abs(height(curve, a, b)) / size + 1e-3
    best, end, head, tail, count = math.inf, -1, 0, 0, 0
    for i in range(size if space.connected else 1):
        costs[chosen[i]], steps[chosen[i]], queue[tail], seen[count] = 0.0, 0, chosen[i], chosen[i]
        tail, count = tail + 1, count + 1
    while head != tail:
        node, head = queue[head], (head + 1) % len(queue)
        steps[node] = abs(steps[node])
        if size + steps[node] >= space.most:
            continue
        first, last = space.starts[node], space.starts[node + 1]
        for at in range(first if space.connected else 0, last if space.connected else len(marks)):
            other = space.neighbours[at] if space.connected else at
            if marks[other] > FRONTIER or not fits(space, used, other):
                continue
            worth = by_a * own_a[other] + by_b * own_b[other] + task.terms.prior[other]
            cost = costs[node] + toll + max(-worth, -0.9 * toll)
            if cost >= costs[other]:
                continue
            waiting = costs[other] < math.inf and steps[other] < 0
            if costs[other] == math.inf:
                seen[count], count = other, count + 1
            costs[other], parents[other], steps[other] = cost, node, steps[node] + 1
            if _helps(space, used, other, held):
                cost = costs[node] + toll - worth
                best, end = (cost, other) if cost < best else (best, end)
            elif waiting or (space.connected and costs[other] < best):
                steps[other] = -steps[other]
                if not waiting:
                    queue[tail], tail = other, (tail + 1) % len(queue)
    for i in range(count):
        costs[seen[i]] = math.inf
    length = 0
    while end >= 0 and marks[end] != INSIDE:
        queue[length], end, length = end, parents[end], length + 1
    for i in range(length):
        chosen[size + i] = queue[length - 1 - i]
    return length


@tight
def _scrambled(node: int) -> int:
    mixed = (node + 1) * 0x5851F42D4C957F2D
    return (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D


@inlined
def grow(
    task: Task, work: Workspace, size: int, cap: int, toll: float, careful: bool, seeded: bool
) -> tuple[float, int]:
    """Grow a set of nodes by `grow_from`, through its plain version if the task allows that."""
    score, guide, space, terms = task
    plain = PlainTask(Map(space.starts, space.neighbours), guide, terms.prior, space.most)
    demands = space.needed > 0 or space.least > 1 or len(work.used) > 0 or has_compactness(terms)
    if demands or not (space.connected and guide.exact and score.kind == guide.curve.kind):
        return grow_from(plain, work, size, cap, seeded, task, toll, careful)
    return grow_from(plain, work, size, cap, seeded, None, 0.0, False)


@tight
def grow_from(
    plain: PlainTask,
    work: Workspace,
    size: int,
    cap: int,
    seeded: bool,
    task: Task | None,
    toll: float,
    careful: bool,
) -> tuple[float, int]:
    """Grow the set `work.chosen[:size]` greedily up to about `cap` nodes. Returns the value and
    size of its best stage that meets the constraints.

    Each starting node must touch an earlier one. A `seeded` set stops where it equals one grown
    before, as it would go on in the same way, or once it lags far behind the earlier sets.

    `task` adds the true score, constraints and compactness. Without it, Numba compiles a lean
    version that has none of their code. A `careful` step is chosen by the true score, and any other
    by its quick stand-in. With no `toll`, a set tries to meet lower limits on sums by ordinary
    steps.
    """
    (starts, neighbours), (curve, own_a, own_b, _), prior, most = plain
    marks, chosen, frontier, used = work.marks, work.chosen, work.frontier, work.used
    a, b, gained, cut, held, edge, taken, least = 0.0, 0.0, 0.0, 0, 0, 0, 0, 1
    best, best_size, stalled, name, cap = -math.inf, 0, 0, 0, min(cap, most)
    if task is not None:
        used[:], least = 0.0, task.space.least
        for node in range(0 if task.space.connected else len(marks)):
            if marks[node] == OUTSIDE:
                marks[node], frontier[edge], edge = FRONTIER, node, edge + 1
    while True:
        before, short = taken, False
        while taken < min(size, most):
            node = chosen[taken]
            gain = prior[node]
            if task is not None:
                if not fits(task.space, used, node):
                    break
                gain, more = joining(task.space, task.terms, marks, chosen, taken)
                cut, held = cut + more, held + task.space.required[node]
                spend(task.space, used, node, 1.0)
            a, b, gained = a + own_a[node], b + own_b[node], gained + gain
            marks[node], taken, name = INSIDE, taken + 1, name + _scrambled(node)
            for at in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                frontier[np.uint64(edge)] = other = np.uint32(neighbours[at])
                edge, marks[other] = edge + (marks[other] == OUTSIDE), max(marks[other], FRONTIER)
        size = taken
        if size == before:
            break
        here = height(curve, a, b)
        value = max(0.0, here) if curve.kind <= NORMAL else here
        if task is not None:
            short = falls_short(task.space, used, held)
            if short and (toll > 0 or held < task.space.needed or size + 2 >= cap):
                size += _reach(task, work, size, held, a, b, toll or 1.0)
                continue
            if size >= least and not short:
                value = true_score(task, work, size, here, False)
                value -= shape_cost(task.space, task.terms, chosen, size, cut, work.spare)
        if size >= least and not short:
            value, stalled = value + gained, stalled + size - before
            if better(value, size, best, best_size):
                best, best_size, stalled = value, size, 0
            if size >= cap or stalled > _PATIENCE + min(best_size, 400) // 4:
                break
            if seeded and _TRIAL <= size < len(work.leaders):
                work.leaders[size] = max(work.leaders[size], value)
                if best < _PACE * work.leaders[size] and least == 1 and not len(used):
                    break
        if seeded and not short:
            slot = (name >> 20) & (len(work.trodden) - 1)
            if work.trodden[slot] == name:
                break
            work.trodden[slot] = name
        added, edge = choose_step(plain, work, size, edge, (a, b, here), task, cut, careful)
        size += added
    for i in range(edge):
        marks[frontier[i]] = OUTSIDE
    for i in range(size):
        marks[chosen[i]] = OUTSIDE
    return best, best_size
