"""Upper bounds on a match's outlier score, which show that it is no outlier without solving its LP.
The LP seeks attribute weights w under which linked pairs of nodes lie within a distance H, and
unlinked pairs beyond L, but for k of each kind. A pair's distance is w·x, where x holds its
attribute differences.

Let f(k) be the least, over w, of the sum of the k largest linked distances less the k smallest
unlinked ones. It is concave, and the score is its slope at k. So for any depth j < k,

    score ≤ (f(k) - f(j)) / (k - j).

Any w, H and L bound f(k) from above, by k(H - L) plus the sum of all violations. Any j pairs of
each side bound f(j) from below, by the smallest component of their summed x. Together,

    score ≤ H - L + slack / (k - j),    slack = Σ violations - that component + j(H - L).

With j = 0 this is the objective of w. With L = 0 as well, it reads only the linked pairs. The
slack is a sum over pairs, so `account` can follow a change of a few without a pass over the rest.
"""

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scoring.outliers.lp.levels import (
    TOLERANCE,
    MarginLevels,
    Pairs,
    Weights,
    excesses,
    worst_sum,
)

SLACK, DEPTH, DEEP = 0, 1, 2
"""The columns of a bound's `terms`: its slack, its depth j, and two levels of the j worst pairs."""
TERMS = 4
_DEPTHS = (0.5, 0.75, 0.9)
"""The depths j, as shares of the LP's k, at which a bound is tried."""
_ROUNDING = 1e-9


@inlined
def ceiling(levels: MarginLevels, terms: Array, k: float) -> float:
    """Return an upper bound on a match's outlier score without solving its LP: H - L + slack / (k -
    depth).

    `levels` has H, the attribute distance that linked pairs of nodes should lie within, and minus
    L, which unlinked pairs should exceed. `k` pairs of each kind may violate those. `terms` has the
    bound's stored slack, and its depth, the number of worst pairs that it rests on.
    """
    if k <= terms[DEPTH]:
        return np.inf
    return float(levels[0] + levels[1] + terms[SLACK] / (k - terms[DEPTH]) + _ROUNDING)


@inlined
def account(levels: MarginLevels, terms: Array, distance: float, linked: bool, step: int) -> None:
    """Update in place the `terms` of the upper bound on a match's outlier score, as a pair of nodes
    at this attribute `distance` joins its linear program (`step` 1) or leaves it (-1).

    The bound rests on some number of the farthest linked pairs, and as many of the closest unlinked
    ones. If a leaving pair may be among them, each kind gives up one, which lowers no component of
    their summed attribute differences by more than 1.
    """
    side, excess = (0, distance) if linked else (1, -distance)
    terms[SLACK] += step * max(0.0, excess - levels[side])
    if step < 0 and terms[DEPTH] > 0 and excess >= terms[DEEP + side] - TOLERANCE:
        lost = min(1.0, terms[DEPTH])
        terms[SLACK] += lost * (1 - levels[0] - levels[1])
        terms[DEPTH] -= lost


@inlined
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@kernel
def bound(
    pairs: Pairs, k: float, weights: Weights, bar: float, levels: MarginLevels, terms: Array
) -> float:
    """Return an upper bound on a match's outlier score from some attribute `weights`, without
    solving its LP. The margin's two limits go in `levels`, and the bound's other numbers in
    `terms`.

    It stops tightening the bound once that is well under the threshold `bar`. `pairs` must include
    the k farthest linked node pairs, and either the k closest unlinked pairs or none.
    """
    excess = excesses(pairs.x, weights)
    total = _dot(weights, worst_sum(pairs, excess, k, levels))
    margin, deep = levels[0] + levels[1], np.empty(2)
    terms[SLACK], terms[DEPTH] = total - k * margin, 0.0
    for share in _DEPTHS:
        best = ceiling(levels, terms, k)
        if margin >= bar or best < (margin + 3 * bar) / 4 or pairs.split == len(excess) or k < 2:
            break
        depth = np.floor(share * k)
        slack = total - worst_sum(pairs, excess, depth, deep).min() - (k - depth) * margin
        if margin + slack / (k - depth) < best:
            terms[SLACK], terms[DEPTH], terms[DEEP], terms[DEEP + 1] = (
                slack,
                depth,
                deep[0],
                deep[1],
            )
    return ceiling(levels, terms, k)


@kernel
def project(point: Array) -> None:
    """Move `point` to the nearest weights that are not negative and sum to 1 (Michelot, 1986)."""
    shift, count = -np.inf, len(point) + 1
    while True:
        total, above = 0.0, 0
        for value in point:
            if value > shift:
                total, above = total + value, above + 1
        if above >= count:
            break
        shift, count = (total - 1) / above, above
    for d in range(len(point)):
        point[d] = max(0.0, point[d] - shift)


@kernel
def descend(pairs: Pairs, k: float, weights: Weights, steps: int, goal: float) -> float:
    """Improve a match's attribute `weights` in place by projected subgradient descent, and return
    the objective of its LP there: the mean distance of the k farthest linked pairs, less that of
    the k closest unlinked.

    It stops early when the steps have become too short to reorder many pairs. Given a `goal` above
    -inf, it stops when the objective reaches that or is shown not to be able to.
    """
    size, levels, trial = len(weights), np.empty(2), np.empty(len(weights))
    slope = worst_sum(pairs, excesses(pairs.x, weights), k, levels)
    value, floor, rate, failures = _dot(weights, slope), slope.min(), 0.0, 0
    for _ in range(steps):
        if value <= k * goal or floor > k * goal > -np.inf or value - floor < k * _ROUNDING:
            break
        rate = rate or (0.1 if goal == -np.inf else 0.5) / (slope.max() - slope.min())
        for d in range(size):
            trial[d] = weights[d] - rate * slope[d]
        project(trial)
        new = worst_sum(pairs, excesses(pairs.x, trial), k, levels)
        length, curvature, floor = 0.0, 1e-300, max(floor, new.min())
        for d in range(size):
            length += (trial[d] - weights[d]) ** 2
            curvature += (trial[d] - weights[d]) * (new[d] - slope[d])
        secant = length / curvature if curvature > 0 else np.inf
        if _dot(trial, new) < value:
            value, slope, rate, failures = _dot(trial, new), new, min(secant, 4 * rate), 0
            for d in range(size):
                weights[d] = trial[d]
        else:
            rate, failures = min(secant, rate / 2), failures + 1
            for d in range(size if failures > 1 else 0):  # at a kink: go along it
                slope[d] = (slope[d] + new[d]) / 2
        if length * (k + 30) ** 2 < 0.25:
            break
    return float(value / k)
