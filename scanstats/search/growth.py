"""Grows a set of nodes greedily, a step at a time, toward a higher score.

A step adds one node, or a node and one of its neighbours, whichever gains more per node, so growth
crosses a quiet node to reach a hot one. It also goes on through losses, and its best stage is kept.
A set that lacks required nodes, or falls short of a quota, first takes the cheapest paths to them.
"""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import tight
from graphvigil.scanstats.scores import MEAN, SUM, Curve, Guide, Score, exact, height
from graphvigil.scanstats.space import (
    FRONTIER,
    INSIDE,
    OUTSIDE,
    Marks,
    Space,
    Terms,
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


class Task(NamedTuple):
    """The problem given to a compiled search: the score to maximise, a quick stand-in for it, the
    allowed sets, and the objective's other terms."""

    score: Score
    guide: Guide
    space: Space
    terms: Terms


class Workspace(NamedTuple):
    """The scratch arrays of the search kernels. `used` goes by quota, and most others by node."""

    marks: Marks
    chosen: NodeNumbers
    frontier: NodeNumbers
    spare: Array
    used: Array
    costs: Array
    parents: Array
    steps: Array
    queue: Array
    trodden: Array
    """Hashes of the sets that seeds have grown through."""
    leaders: Array
    """For each size, the highest value that any set grown from a seed has had."""


def work_for(space: Space, marks: Marks) -> Workspace:
    chosen, frontier, spare, parents, steps, queue = np.empty((6, len(marks) + 2), np.int32)
    costs = np.full(len(marks), np.inf)
    used = np.zeros(len(space.lows))
    return Workspace(
        marks.copy(),
        chosen,
        frontier,
        spare,
        used,
        costs,
        parents,
        steps,
        queue,
        np.zeros(4096, np.int64),
        np.zeros(64),
    )


@tight
def better(value: float, size: int, best: float, best_size: int) -> bool:
    """Whether a set beats the best so far: by a higher value, or by an equal one with fewer
    nodes."""
    margin = 1e-11 * abs(value)
    return value - margin > best or (value + margin >= best > -math.inf and size < best_size)


@tight
def tangent(curve: Curve, a: float, b: float) -> tuple[float, float]:
    """Return the partial derivatives of a score with respect to the two sums that it depends on, at
    the point (a, b)."""
    if curve.kind == SUM:
        return 1.0, 0.0
    step, here = 1e-6 * (abs(a) + b) + 1e-30, height(curve, a, b)
    by_a, by_b = here - height(curve, a - step, b), height(curve, a, b + step) - here
    return by_a / step, by_b / step


@tight
def _true(task: Task, work: Workspace, size: int, guided: float, steer: bool) -> float:
    """Return the true score of the set `work.chosen[:size]`, whose quick estimate is `guided`. With
    `steer`, a score of 0 is replaced by a negative estimate, to lead the search back."""
    value = guided
    if not task.guide.exact:
        value = exact(task.score, work.chosen, size, work.spare, True)
    elif task.score.kind != SUM and task.score.kind != MEAN:
        value = max(0.0, value)
    return min(0.0, guided) if steer and value == 0 else value


@tight
def _tried(
    task: Task, work: Workspace, size: int, added: int, guided: float, cut: int, careful: bool
) -> float:
    """Compute the objective that a growing set of `size` nodes would have with the next `added`
    nodes of `work.chosen`, less the prior and pair costs of the first `size`. It is minus infinity
    if a limit on a sum would be passed."""
    space, terms, chosen = task.space, task.terms, work.chosen
    room, gained = True, 0.0
    for i in range(size, size + added):
        room &= fits(space, work.used, chosen[i])
        spend(space, work.used, chosen[i], 1.0)
        gain, more = joining(space, terms, work.marks, chosen, i)
        gained, cut, work.marks[chosen[i]] = gained + gain, cut + more, INSIDE
    for i in range(size, size + added):
        spend(space, work.used, chosen[i], -1.0)
        work.marks[chosen[i]] = FRONTIER if i == size or not space.connected else OUTSIDE
    if not room:
        return -math.inf
    value = _true(task, work, size + added, guided, True) if careful else guided
    return value + gained - shape_cost(space, terms, chosen, size + added, cut, work.spare)


@tight
def _step(
    task: Task, work: Workspace, size: int, edge: int, a: float, b: float, cut: int, careful: bool
) -> tuple[int, int]:
    """Choose the best one or two nodes to add, and write them after `chosen[:size]`. Returns how
    many they are, and the new length of the frontier."""
    curve, own_a, own_b, _ = task.guide
    space, prior, marks, chosen = task.space, task.terms.prior, work.marks, work.chosen
    starts, neighbours, frontier = space.starts, space.neighbours, work.frontier
    plain = not (careful or len(work.used) or has_compactness(task.terms))
    here = height(curve, a, b)
    here = here if plain else _tried(task, work, size, 0, here, cut, careful)
    by_a, by_b = tangent(curve, a, b)
    pairs = size + 2 <= space.most and (space.connected or has_compactness(task.terms))
    open_mark = OUTSIDE if space.connected else FRONTIER
    best, first, second, kept = -math.inf, -1, -1, 0
    for i in range(edge):
        node = frontier[i]
        if marks[node] != FRONTIER:
            continue
        frontier[kept], chosen[size] = node, node
        kept += 1
        partner, worth = -1, 0.0
        for at in range(starts[node], starts[node + 1] if pairs else 0):
            other = np.uint32(neighbours[at])  # unsigned, to spare the check for a negative index
            offer = by_a * own_a[other] + by_b * own_b[other] + prior[other]
            offer *= marks[other] == open_mark
            partner, worth = int(other) if offer > worth else partner, max(worth, offer)
        # Past the first few nodes, one that loses by the tangent cannot beat a step that gains.
        offer = by_a * own_a[node] + by_b * own_b[node] + prior[node]
        sums = a + own_a[node], b + own_b[node]
        if not (plain and best > 0 > offer and size > 2):
            value = height(curve, sums[0], sums[1])
            value = (
                value + prior[node] if plain else _tried(task, work, size, 1, value, cut, careful)
            )
            if value - here > best:
                best, first, second = value - here, node, -1
        if partner >= 0 and not (plain and best > 0 > offer + worth and size > 2):
            chosen[size + 1] = partner
            value = height(curve, sums[0] + own_a[partner], sums[1] + own_b[partner])
            if plain:
                value += prior[node] + prior[partner]
            else:
                value = _tried(task, work, size, 2, value, cut, careful)
            if (value - here) / 2 > best:
                best, first, second = (value - here) / 2, node, partner
    chosen[size], chosen[size + 1] = first, second
    return (first >= 0) + (second >= 0), kept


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
    """Write after `chosen[:size]` the cheapest path to a node that the constraints call for.

    Returns the path's length.

    A node costs what it loses, and `toll` times what a member is worth. Labels are corrected in
    a queue; `steps` holds a path's length, negated while its end is queued.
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


@tight
def grow(
    task: Task, work: Workspace, size: int, cap: int, toll: float, careful: bool, seeded: bool
) -> tuple[float, int]:
    """Grow the set `work.chosen[:size]` greedily up to about `cap` nodes. Returns the value and
    size of its best stage that meets the constraints.

    Each starting node must touch an earlier one. A `careful` step is chosen by the true score, and
    any other by its quick stand-in. A `seeded` set stops where it equals one grown before, as it
    would go on in the same way, or once it lags far behind the earlier sets. With no `toll`, a set
    tries to meet lower limits on sums by ordinary steps.
    """
    space, terms, guide = task.space, task.terms, task.guide
    marks, chosen, frontier, used = work.marks, work.chosen, work.frontier, work.used
    a, b, gained, cut, held, edge, taken = 0.0, 0.0, 0.0, 0, 0, 0, 0
    best, best_size, stalled, name = -math.inf, 0, 0, 0
    for j in range(len(used)):
        used[j] = 0.0
    for node in range(0 if space.connected else len(marks)):
        if marks[node] == OUTSIDE:
            marks[node], frontier[edge], edge = FRONTIER, node, edge + 1
    while True:
        before = taken
        while taken < min(size, space.most) and fits(space, used, chosen[taken]):
            node = chosen[taken]
            gain, more = joining(space, terms, marks, chosen, taken)
            a, b, gained, cut = a + guide.a[node], b + guide.b[node], gained + gain, cut + more
            held, marks[node], taken = held + space.required[node], INSIDE, taken + 1
            spend(space, used, node, 1.0)
            name += _scrambled(node)
            for at in range(space.starts[node], space.starts[node + 1]):
                other = space.neighbours[at]
                if marks[other] == OUTSIDE:
                    marks[other], frontier[edge], edge = FRONTIER, other, edge + 1
        size = taken
        if size == before:
            break
        short = falls_short(space, used, held)
        if short and (toll > 0 or held < space.needed or size + 2 >= min(cap, space.most)):
            size += _reach(task, work, size, held, a, b, toll or 1.0)
            continue
        if size >= space.least and not short:
            value = _true(task, work, size, height(guide.curve, a, b), False) + gained
            value -= shape_cost(space, terms, chosen, size, cut, work.spare)
            stalled += size - before
            if better(value, size, best, best_size):
                best, best_size, stalled = value, size, 0
            if size >= min(cap, space.most) or stalled > _PATIENCE + min(best_size, 400) // 4:
                break
            if seeded and _TRIAL <= size < len(work.leaders):
                work.leaders[size] = max(work.leaders[size], value)
                if best < _PACE * work.leaders[size] and space.least == 1 and not len(used):
                    break
        if seeded and not short:
            slot = (name >> 20) % len(work.trodden)
            if work.trodden[slot] == name:
                break
            work.trodden[slot] = name
        added, edge = _step(task, work, size, edge, a, b, cut, careful)
        size += added
    for i in range(edge):
        marks[frontier[i]] = OUTSIDE
    for i in range(size):
        marks[chosen[i]] = OUTSIDE
    return best, best_size
