"""Chooses the next step of a growing set of nodes.

A step adds one node, or a node and one of its neighbours, its partner, whichever gains more per
node. So growth crosses a quiet node to reach a hot one.
"""

import math

import numpy as np

from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scanstats.laws import POISSON
from graphvigil.scanstats.scores import MEAN, SUM, Curve, exact, height
from graphvigil.scanstats.search.task import PlainTask, Task, Workspace
from graphvigil.scanstats.space import (
    FRONTIER,
    INSIDE,
    OUTSIDE,
    Marks,
    fits,
    has_compactness,
    joining,
    shape_cost,
    spend,
)

Slopes = tuple[float, float, float, float]
"""A score's partial derivatives by its two sums. For a Poisson ratio the relative risks inside and
outside the set follow, and otherwise two zeros."""


@tight
def tangent(curve: Curve, a: float, b: float) -> tuple[float, float]:
    """Return the partial derivatives of a score with respect to the two sums that it depends on, at
    the point (a, b)."""
    if curve.kind == SUM:
        return 1.0, 0.0
    step, here = 1e-6 * (abs(a) + b) + 1e-30, height(curve, a, b)
    by_a, by_b = here - height(curve, a - step, b), height(curve, a, b + step) - here
    return by_a / step, by_b / step


@inlined
def slopes_at(curve: Curve, a: float, b: float) -> Slopes:
    """Return the slopes of the score of a set of nodes whose two sums are `a` and `b`."""
    kind, sign, _, total = curve
    if kind == POISSON and sign * (a - b) > 0 < min(a, b) and (total == 0 or max(a, b) < total):
        inside, outside = a / b, (total - a) / (total - b) if total else 1.0
        return math.log(inside / outside), outside - inside, inside, outside
    by_a, by_b = tangent(curve, a, b)
    return by_a, by_b, 0.0, 0.0


@inlined
def most_gain(slopes: Slopes, total: float, a: float, x: float, y: float) -> float:
    """Bound, without a logarithm, how far a set's Poisson ratio rises as nodes with the count `x`
    and the mean `y` join it. The set has the count `a`, of a `total` as in `Curve`.

    Above its tangent, the ratio rises by the divergence of the new count s from the mean m that
    the set's relative risk predicts. That is at most (s - m)² / 2 min(s, m). The same goes for the
    nodes outside.
    """
    by_a, by_b, inside, outside = slopes
    gain = by_a * x + by_b * y + (x - inside * y) ** 2 / max(2 * (a + min(x, inside * y)), 1e-300)
    if total > 0:
        gain += (x - outside * y) ** 2 / max(2 * (total - a - max(x, outside * y)), 1e-300)
    return gain


@tight
def true_score(task: Task, work: Workspace, size: int, guided: float, steer: bool) -> float:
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
    value = true_score(task, work, size + added, guided, True) if careful else guided
    return value + gained - shape_cost(space, terms, chosen, size + added, cut, work.spare)


@inlined
def _partner(plain: PlainTask, marks: Marks, slopes: Slopes, node: int, free: int) -> int:
    """Return the neighbour of `node` that is marked `free` and adds most to a score with these
    `slopes`, or -1 if none adds anything."""
    (starts, neighbours), (_, own_a, own_b, _), prior, _ = plain
    partner, worth = -1, 0.0
    for at in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
        other = np.uint32(neighbours[at])  # unsigned, to spare the check for a negative index
        offer = slopes[0] * own_a[other] + slopes[1] * own_b[other] + prior[other]
        offer -= 1e300 * (marks[other] ^ free)  # a branch here would often be mispredicted
        partner, worth = int(other) if offer > worth else partner, max(worth, offer)
    return partner


@inlined
def _gain(
    plain: PlainTask,
    slopes: Slopes,
    sums: tuple[float, float, float],
    size: int,
    added: tuple[float, float, float],
    needed: float,
) -> float:
    """Return how much the objective of a set of `size` nodes rises as nodes join it, or minus
    infinity where a cheap test shows that it is no more than `needed`. `sums` has the set's two
    sums and its score, and `added` the nodes' two sums and their prior."""
    curve, (a, b, here), (x, y, prior) = plain.guide.curve, sums, added
    if slopes[2] > 0:
        if most_gain(slopes, curve.total, a, x, y) + prior <= needed:
            return -math.inf
    elif needed > 0 > slopes[0] * x + slopes[1] * y + prior and size > 2:
        return -math.inf  # past the first few nodes, a score keeps close to its tangent
    return height(curve, a + x, b + y) + prior - here


@tight
def choose_step(
    plain: PlainTask,
    work: Workspace,
    size: int,
    edge: int,
    sums: tuple[float, float, float],
    task: Task | None,
    cut: int,
    careful: bool,
) -> tuple[int, int]:
    """Choose the best one or two nodes to add to the set `work.chosen[:size]`, and write them after
    it. Returns how many they are, and the new length of the frontier.

    `edge` is the present length. `sums` has the set's two sums and its guide's score. The rest is
    as in `growth.grow_from`.
    """
    (curve, own_a, own_b, _), prior = plain.guide, plain.prior
    marks, chosen, frontier, (a, b, here) = work.marks, work.chosen, work.frontier, sums
    slopes, pairs, free, simple = slopes_at(curve, a, b), size + 2 <= plain.most, OUTSIDE, True
    if task is not None:
        connected, compact = task.space.connected, has_compactness(task.terms)
        pairs, free = pairs and (connected or compact), OUTSIDE if connected else FRONTIER
        simple = not (careful or len(work.used) or compact)
        here = here if simple else _tried(task, work, size, 0, here, cut, careful)
    best, first, second, kept = -math.inf, -1, -1, 0
    for i in range(edge):
        node = np.uint32(frontier[i])
        if marks[node] != FRONTIER:
            continue
        frontier[np.uint64(kept)], kept = node, kept + 1
        partner = _partner(plain, marks, slopes, int(node), free) if pairs else -1
        x, y, extra = own_a[node], own_b[node], prior[node]
        for count in range(1, 2 + (partner >= 0)):
            if count == 2:
                other = np.uint32(partner)
                x, y, extra = x + own_a[other], y + own_b[other], extra + prior[other]
            if task is not None and not simple:
                chosen[size], chosen[size + 1] = node, partner
                gain = _tried(task, work, size, count, height(curve, a + x, b + y), cut, careful)
                gain -= here
            else:
                gain = _gain(plain, slopes, sums, size, (x, y, extra), count * best)
            if gain > count * best:
                best, first, second = gain / count, int(node), partner if count == 2 else -1
    chosen[size], chosen[size + 1] = first, second
    return (first >= 0) + (second >= 0), kept
