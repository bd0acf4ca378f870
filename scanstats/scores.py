"""Compiled scoring of a set of nodes: exactly, or by a quick stand-in that needs only two sums over
the set."""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import tight
from graphvigil.scanstats.laws import CURVED, NORMAL, best_ratio, fit, peak, ratio

SUM, MEAN, BERK_JONES, CRITICISM, TIPPETT, TRUNCATED = range(NORMAL + 1, NORMAL + 7)
"""The kinds of score other than the likelihood ratios, numbered after the three laws."""


class Curve(NamedTuple):
    """A formula that scores a node set from two sums over it, such as its observed and expected
    counts: a distribution's log-likelihood ratio, the first sum alone (`SUM`), or the first over
    the square root of the second (`MEAN`)."""

    kind: int
    sign: float = 1.0
    """1 if an excess is sought, and -1 if a deficit is."""
    bend: float = 0.0
    """The ratio r / m of the negative binomial or binomial law."""
    total: float = 0.0
    """The second sum over all nodes, where inside is set against outside. Otherwise 0."""


class Guide(NamedTuple):
    """A stand-in for a score that a search can update in constant time as a set grows. It is a
    `curve` of the sums of `a` and `b` over the set."""

    curve: Curve
    a: Array
    b: Array
    exact: bool
    """Whether the guide equals the true score wherever that is positive."""


class Score(NamedTuple):
    """The per-node arrays and the constants of a scan statistic, from which compiled code scores a
    set of nodes.

    A likelihood ratio has each node's observation y, mean m and size parameter r, and the allowed
    range of η, the log relative risk or Normal shift (see `laws`). Other statistics have values or
    p-values in y.
    """

    kind: int
    y: Array
    m: Array
    r: Array
    low: float = 0.0
    high: float = math.inf
    total: float = 0.0
    """The weight of all nodes, if a set is compared with the rest; the means are then fitted. Else
    0."""
    pooled: bool = True
    """Whether a set's nodes add up to one observation of the same law."""
    level: float = 0.0
    """The largest p-value that counts, or for `TRUNCATED` the number of p-values that count."""


@tight
def height(curve: Curve, a: float, b: float) -> float:
    """Compute a node set's score by the formula `curve` from two sums over the set, `a` and `b`,
    such as its observed and expected counts. The likelihood ratio of a deficit is negated when an
    excess is sought, and vice versa, to steer a search away from it."""
    kind, sign, bend, total = curve
    if kind == SUM:
        return a
    if kind == MEAN:
        return a / math.sqrt(b) if b > 0 else 0.0
    value = best_ratio(kind, a, b, bend * b)
    if total > 0:
        if b >= total * (1 - 1e-12):
            return 0.0
        rest = -a if kind == NORMAL else total - a
        value += best_ratio(kind, rest, total - b, bend * (total - b))
    return value if sign * (a if kind == NORMAL else a - b) > 1e-12 * b else -value


@tight
def exact(score: Score, nodes: NodeNumbers, size: int, spare: Array, rough: bool) -> float:
    """Compute the scan statistic `score` of the set `nodes[:size]`. `spare` is scratch space, a
    number a node.

    Some likelihood ratios refit the nodes outside the set, which takes a pass over all nodes. With
    `rough`, a quadratic approximation replaces that pass.
    """
    if score.kind <= NORMAL:
        return _likelihood(score, nodes, size, spare, rough)
    if score.kind > MEAN:
        return _ranks(score, nodes, size, spare)
    total = 0.0
    for i in range(size):
        total += score.y[nodes[i]]
    return total if score.kind == SUM else total / math.sqrt(size)


@tight
def _likelihood(score: Score, nodes: NodeNumbers, size: int, spare: Array, rough: bool) -> float:
    law, y, m, r, low, high, total, pooled, _ = score
    if pooled:
        a, b, c = 0.0, 0.0, 0.0
        for i in range(size):
            a, b, c = a + y[nodes[i]], b + m[nodes[i]], c + r[nodes[i]]
        eta = peak(law, a, b)
        if not low < eta < high or abs(eta) < 1e-12:
            return (
                max(0.0, ratio(law, a, b, c, min(max(eta, low), high))) if abs(eta) > 1e-12 else 0.0
            )
        return abs(height(Curve(law, 1.0, c / b, total), a, b))
    eta, value = fit(y, m, r, nodes, size, low, high)
    if total == 0 or value <= 0:
        return max(0.0, value)
    if rough:
        pull, left = 0.0, total
        for i in range(size):
            v = nodes[i]
            if m[v] > 0:
                pull, left = (
                    pull + (y[v] - m[v]) / (1 + m[v] / r[v]),
                    left - m[v] / (1 + m[v] / r[v]),
                )
        return value + pull * pull / (2 * left) if left > 1e-9 * total else 0.0
    for v in range(len(y)):
        spare[v] = v
    for i in range(size):
        spare[nodes[i]] = -1
    others = 0
    for v in range(len(y)):
        if spare[v] >= 0:
            spare[others] = v
            others += 1
    return value + fit(y, m, r, spare, others, -math.inf, math.inf)[1] if others else 0.0


@tight
def _ranks(score: Score, nodes: NodeNumbers, size: int, spare: Array) -> float:
    """Score the set `nodes[:size]` by a statistic of its p-values, such as Berk-Jones. `spare`
    receives the nodes whose p-values count, in rising order of p."""
    p, kind = score.y, score.kind
    most = 1 if kind == TIPPETT else int(score.level) if kind == TRUNCATED else size
    kept = 0
    for i in range(size):
        v = nodes[i]
        if (kind >= TIPPETT or p[v] <= score.level) and (kept < most or p[v] < p[spare[kept - 1]]):
            at = min(kept, most - 1)
            kept = at + 1
            while at and p[spare[at - 1]] > p[v]:
                spare[at] = spare[at - 1]
                at -= 1
            spare[at] = v
    value = 0.0
    for i in range(kept):
        level = p[spare[i]]
        if kind == TRUNCATED:
            value -= math.log(level)
        elif kind == TIPPETT:
            value = tippett(level, size)
        elif i + 1 > size * level and (i + 1 == kept or p[spare[i + 1]] > level):
            if kind == BERK_JONES:
                value = max(value, best_ratio(CURVED, i + 1.0, size * level, -1.0 * size))
            else:
                value = max(value, (i + 1 - size * level) / math.sqrt(size * level * (1 - level)))
    return value


@tight
def tippett(least: float, size: int) -> float:
    """Minus the log of the chance that the smallest of `size` p-values is this small."""
    return -math.log(-math.expm1(size * math.log1p(-least))) if least < 1 else 0.0


def value_of(score: Score, nodes: NodeNumbers) -> float:
    spare = np.empty(len(score.y), np.int32)
    return exact(score, np.ascontiguousarray(nodes, np.int32), len(nodes), spare, False)
