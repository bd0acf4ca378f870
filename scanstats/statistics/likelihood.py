"""Likelihood ratios: Poisson, negative binomial, binomial and Normal (Chen, 2015)."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.laws import CURVED, FAR, NORMAL, POISSON, fit, peak, ratio, slope
from graphvigil.scanstats.nodes import Redraw
from graphvigil.scanstats.scores import Curve, Guide, Score
from graphvigil.scanstats.statistics.base import Box, Flat, Plane, Statistic, Summing

Family = Literal["Poisson", "NegativeBinomial", "Binomial", "Normal"]
Range = tuple[float, float]
_NARROW = 1e-7


@dataclass(frozen=True)
class Test:
    """The hypotheses that a likelihood ratio compares. Inside the set, the mean is the null's times
    exp(η); for the Normal, it moves by η."""

    family: Family = "Poisson"
    against_outside: bool = False
    """Whether a set is compared with the other nodes, and not with a known baseline."""
    low: float = 0.0
    high: float = math.inf
    """The least and the most that the effect η may be."""
    unknown_spread: bool = False
    """Whether the Normal's deviations have a common factor, which is fitted."""

    @property
    def signs(self) -> list[float]:
        return [1.0] * (self.high > 0) + [-1.0] * (self.low < 0)

    @property
    def unbounded(self) -> bool:
        """Whether the alternative hypothesis lets the mean inside a cluster differ by any amount:
        the effect η may be limited in its sign, but not in its size."""
        return self.low in (0, -math.inf) and self.high in (0, math.inf)


def positive_means(counts: Counts, means: Means) -> Array:
    """Replace each zero mean that has a count, which would score infinitely. It takes the smallest
    positive mean of any node, but no more than 1."""
    if means.min(initial=1) > 0:
        return means
    return np.where((means <= 0) & (counts > 0), means[means > 0].min(initial=1.0), means)


class _Ratio(Statistic):
    """The base class of the scan statistics that are log-likelihood ratios. `test` states the null
    and alternative hypotheses."""

    test: Test

    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        return [Flat(Plane(np.zeros(len(self.score.y)))), *ratio_boxes(self.score)]

    def summable(self) -> list[Guide]:
        exact = self.score.pooled and self.test.unbounded
        return [Guide(curve, a, b, exact) for curve, a, b, _ in self.guides()]


class CountRatio(_Ratio):
    """The log-likelihood ratio of Poisson, negative binomial or binomial counts. `sizes` are the
    negative binomial's r, or the binomial's trials. Negative counts are taken as 0."""

    rates = True

    def __init__(
        self,
        test: Test,
        counts: Counts,
        means: Means,
        sizes: Array | None = None,
        redraw: Redraw | None = None,
    ) -> None:
        self._redraw, self.null = redraw, redraw.description if redraw else self.null
        self.test, self._sizes, self.observed = test, sizes, np.maximum(counts, 0.0)
        y, m = self.observed, positive_means(self.observed, means)
        r = np.zeros(len(y)) if sizes is None else -sizes if test.family == "Binomial" else sizes
        law, total = POISSON if sizes is None else CURVED, 0.0
        bends = r[m > 0] / m[m > 0] if law == CURVED else r[:0]
        pooled = not len(bends) or bool(np.ptp(bends) <= 1e-12 * abs(bends).max())
        if test.against_outside and pooled and m.any():
            m = m * (y.sum() / m.sum())
        elif test.against_outside and m.any():
            everyone = np.arange(len(y), dtype=np.int32)
            m = m * math.exp(fit(y, m, r, everyone, len(y), -math.inf, math.inf)[0])
        self.expected = np.minimum(m, -r) if test.family == "Binomial" else m
        if test.family == "Binomial":  # where the fit makes every trial succeed, nothing can differ
            m = np.where(m < -r * (1 - 1e-12), m, 0.0)
            y = np.where(m > 0, y, 0.0)
        if law == CURVED:
            r = np.where(m > 0, r, 0.0)
        if test.against_outside:
            total = float(m.sum() if pooled else (m[m > 0] / (1 + m[m > 0] / r[m > 0])).sum())
        self.score = Score(law, y, m, r, test.low, test.high, total, pooled)

    def guides(self) -> list[Guide]:
        law, y, m, r, low, high, total, pooled, _ = self.score
        bend = float(r.sum() / m.sum()) if law == CURVED and m.any() else 0.0
        if not pooled and self.test.family == "NegativeBinomial":
            # A count is worth as much as a Poisson count that is as precise.
            worth = np.divide(r, r + m, out=np.zeros(len(m)), where=m > 0)
            y, m = y * worth, m * worth
            bend = float(r.sum() / m.sum())
        elif not pooled:
            law, total = POISSON, float(total and m.sum())
        exact = pooled and (low, high) in ((0, math.inf), (-math.inf, 0))
        return [Guide(Curve(law, sign, bend, total), y, m, exact) for sign in self.test.signs]

    def drawn(self, random: np.random.Generator) -> Self:
        test, means, sizes = self.test, self.expected, self._sizes
        total = self._total
        if self._redraw:
            counts = self._redraw.draw(random).ravel()
        elif sizes is None and test.against_outside and means.any():
            counts = random.multinomial(max(1, total), means / means.sum())
        elif sizes is None:
            counts = random.poisson(means)
        elif test.family == "NegativeBinomial":
            counts = random.poisson(random.gamma(sizes, means / sizes))
        elif test.against_outside and self.score.pooled and sizes.sum() < 1e9:
            counts = random.multivariate_hypergeometric(
                np.where(means > 0, sizes, 0).astype(int), total
            )
        else:
            counts = random.binomial(sizes.astype(int), means / np.maximum(sizes, 1))
        counts = np.asarray(counts, np.float64)
        if not self._keeps_means or (test.against_outside and counts.sum() != total):
            return type(self)(test, counts, means, sizes)
        twin = object.__new__(type(self))  # far quicker than a new fit, or than `copy`
        vars(twin).update(vars(self), observed=counts)
        twin.score = Score(POISSON, counts, *self.score[2:])
        return twin

    @cached_property
    def _total(self) -> int:
        return round(float(self.observed.sum()))

    @cached_property
    def _keeps_means(self) -> bool:
        """Whether simulated counts with the same total would be fitted the very same means."""
        whole = not self.test.against_outside or self._total == self.observed.sum()
        return bool(self._sizes is None and whole and self.expected.min(initial=1) > 0)

    def merged(self, summed: Summing) -> Statistic:
        sizes = None if self._sizes is None else summed(abs(self.score.r))
        return CountRatio(self.test, summed(self.score.y), summed(self.score.m), sizes)


class NormalRatio(_Ratio):
    """The log-likelihood ratio of Normal values, whose means move by η times `steps` inside a
    set."""

    def __init__(
        self, test: Test, values: Array, means: Means, deviations: Array, steps: Array
    ) -> None:
        self.test, self._deviations, self._steps = test, deviations, steps
        information = (steps / deviations) ** 2
        total = float(information.sum()) * test.against_outside
        if total:
            means = means + steps * ((values - means) * steps / deviations**2).sum() / total
        self.observed, self.expected = values, means
        residuals = (values - means) / deviations
        self._squares = float(residuals @ residuals)
        y = residuals * steps / deviations
        self.score = Score(NORMAL, y, information, np.zeros(len(y)), test.low, test.high, total)

    def guides(self) -> list[Guide]:
        _, y, m, _, low, high, total, _, _ = self.score
        exact = (low, high) in ((0, math.inf), (-math.inf, 0))
        return [Guide(Curve(NORMAL, sign, 0.0, total), y, m, exact) for sign in self.test.signs]

    def drawn(self, random: np.random.Generator) -> Self:
        spread = math.sqrt(self._squares / len(self.observed)) if self.test.unknown_spread else 1
        values = random.normal(self.expected, spread * self._deviations)
        return type(self)(self.test, values, self.expected, self._deviations, self._steps)

    def merged(self, summed: Summing) -> Statistic:
        merged, y, m = copy.copy(self), summed(self.score.y), summed(self.score.m)
        merged.score = self.score._replace(y=y, m=m, r=np.zeros(len(y)))
        return merged

    def reported(self, value: float) -> float:
        """Convert a cluster's Normal log-likelihood ratio, computed as if the standard deviations
        were known, to the ratio with their common scale estimated from the data. If the scale is
        known, return it unchanged.

        A cluster reduces the sum of squares by twice `value`. A perfect fit stays finite.
        """
        if not (self.test.unknown_spread and self._squares):
            return value
        return -len(self.observed) / 2 * math.log(max(1e-12, 1 - 2 * value / self._squares))


def ratio_boxes(score: Score) -> list["RatioBox"]:
    """Return the ranges of the effect size η (for counts, the log relative risk) that the exact
    search must cover: one for an excess and one for a deficit, where each is sought. A set's best η
    lies between those of single nodes, and the η of the nodes outside it has the opposite sign."""
    peaks = _peaks(score)
    least, most = min(peaks.min(initial=0), 0), max(peaks.max(initial=0), 0)
    boxes = []
    if score.high > 0:
        inside = max(0.0, score.low), max(0.0, score.low, min(score.high, most))
        boxes.append(RatioBox(score, inside, (least, 0.0) if score.total else None))
    if score.low < 0:
        high = max(-FAR, score.high) if score.kind != NORMAL else score.high
        inside = min(0.0, high, max(score.low, least)), min(0.0, high)
        boxes.append(RatioBox(score, inside, (0.0, most) if score.total else None))
    return boxes


@dataclass(frozen=True)
class RatioBox(Box):
    """A range of the effect size η (for counts, the log relative risk) inside a cluster, and
    perhaps another outside it, within which the exact search bounds a log-likelihood ratio by
    linear functions.

    At a fixed η the ratio is a sum over nodes. Each term is concave in η, so it lies below its
    tangent at the range's middle, and a sum of tangents is highest at the ends of the ranges.
    """

    score: Score
    inside: Range
    outside: Range | None

    def planes(self) -> Iterable[Plane]:
        inside = _tangents(self.score, *map(float, self.inside))
        if self.outside is None:
            return [Plane(weights) for weights in inside]
        outside = _tangents(self.score, *map(float, self.outside))
        return [Plane(own - other, float(other.sum())) for own, other in product(inside, outside)]

    def split(self, nodes: NodeNumbers) -> list[Box]:
        within = float(self.score.m[nodes].sum())
        sides = [(self._error(self.inside, within), "inside", self.inside)]
        if self.outside:
            rest = float(self.score.m.sum()) - within
            sides.append((self._error(self.outside, rest), "outside", self.outside))
        error, side, (low, high) = max(sides)
        halves = [(low, (low + high) / 2), ((low + high) / 2, high)] * int(error > 0)
        if side == "inside":
            return [replace(self, inside=half) for half in halves]
        return [replace(self, outside=half) for half in halves]

    def _error(self, span: Range, mass: float) -> float:
        """Estimate how far the tangent-line upper bound exceeds the likelihood ratio over a `span`
        of η, the log relative risk or Normal shift, for nodes whose means sum to `mass`."""
        low, high = span
        if high - low <= _NARROW * max(abs(low), abs(high), 1e-3):
            return 0.0
        mass = max(mass, 1e-3 * float(self.score.m.mean()))
        return (high - low) ** 2 * mass * (1 if self.score.kind == NORMAL else math.exp(high))


@kernel
def _peaks(score: Score) -> Array:
    peaks = np.empty(len(score.y))
    for v in range(len(peaks)):
        peaks[v] = peak(score.kind, score.y[v], score.m[v])
    return peaks


@kernel
def _tangents(score: Score, low: float, high: float) -> Array:
    """Bound each node's log-likelihood ratio from above, for effect sizes η from `low` to `high`,
    by its tangent at their midpoint. Return the tangent's values at the two ends, as two rows.
    Where a binomial's probability would pass 1 in between, the node's highest ratio serves for
    both."""
    law, middle = score.kind, (low + high) / 2
    ends = np.empty((2, len(score.y)))
    for v in range(len(score.y)):
        y, m, r = score.y[v], score.m[v], score.r[v]
        value, rise = ratio(law, y, m, r, middle), slope(law, y, m, r, middle) * (high - low) / 2
        if law == CURVED and -r > y and m * math.exp(high) >= -r:
            value, rise = max(-1e6, ratio(law, y, m, r, min(max(peak(law, y, m), low), high))), 0.0
        ends[0, v], ends[1, v] = value - rise, value + rise
    return ends
