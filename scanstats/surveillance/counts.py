"""Counts under the negative binomial law, given their means and their dispersion."""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means
from graphvigil.runtime.kernels import inlined, kernel, tight

Sums = tuple[Array, Array]
"""Observed counts and expected counts, by node, or by period and node."""


@inlined
def size_of(mean: float, dispersion: float) -> float:
    """Return the negative binomial's size r for a mean and a variance-to-mean ratio."""
    return (mean + 1e-12) / max(dispersion - 1, 1e-6)


@inlined
def ceiling(mean: float, dispersion: float, deviations: float) -> float:
    """Estimate the count that is as rare as a Normal value so many standard deviations up."""
    return mean + deviations * (math.sqrt(dispersion * mean) + dispersion / 2)


@inlined
def has_fallen(count: float, mean: float, dispersion: float) -> bool:
    """Whether a count is over four standard deviations below its mean."""
    return math.sqrt(count) < math.sqrt(mean) - 2 * math.sqrt(dispersion)


@tight
def deviance(count: float, mean: float, size: float) -> float:
    """Return a count's negative binomial log-likelihood ratio: itself as mean, against `mean`."""
    own = count * math.log(count / (mean + 1e-300)) if count > 0 else 0.0
    return max(0.0, own - (size + count) * math.log1p((count - mean) / (size + mean) * (1 - 1e-15)))


@tight
def _stirling(x: float) -> float:
    """Return the error of Stirling's formula for log Γ(x)."""
    if x > 2:
        return 1 / (12 * x)
    return math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(2 * math.pi) / 2


@tight
def as_poisson(count: float, mean: float, dispersion: float, wild: float) -> tuple[float, float]:
    """Rescale an overdispersed count and its mean to Poisson ones that are just as surprising.

    Both are divided by the dispersion. A high count is then moved until its Poisson likelihood
    ratio is that of two negative binomials of this dispersion, one with the count as its mean. So a
    burst is discounted, as their tail is the longer, but a lone case at a quiet node is not.

    Real tails are longer still, and `wild` says how much. Past about 1 / `wild`, an overdispersed
    count's log-likelihood ratio is damped to grow only logarithmically, as in Student's law, so
    that several high counts outweigh one stray one.
    """
    level = mean / dispersion
    if not (count > mean * (1 + 1e-6) > 0 and dispersion > 1 + 1e-6):
        return count / dispersion, level
    size = mean / (dispersion - 1)
    wanted = deviance(count, mean, size) + _stirling(size + mean) - _stirling(size + count)
    wanted = max(0.0, wanted + math.log((size + count) / (size + mean)) / 2 / (1 + mean))
    power = wild * (1 - 1 / dispersion)
    wanted = math.log1p(power * wanted) / power if power else wanted
    guess = level + math.sqrt(2 * level * wanted) + wanted
    for _ in range(4):  # Newton's method
        guess = max(guess, level * (1 + 1e-7))
        guess = (guess - level + wanted) / math.log(guess / level)
    return max(guess, level), level


class Ratio(NamedTuple):
    """An estimate of the factor by which all nodes' counts exceed their means, and its
    precision."""

    value: float
    variance: float
    """The variance that the estimate would have if the means were right."""
    nodes: float
    """The effective number of nodes behind the estimate, were they of equal weight."""


def common_ratio(counts: Counts, means: Means, dispersion: Array) -> Ratio:
    """Estimate the ratio of counts to means that the nodes share, leaving out outlying nodes. A
    node with a mean of 0 has no say."""
    return Ratio(*_common_ratio(np.maximum(counts, 0.0), means, dispersion))


@kernel
def _common_ratio(counts: Counts, means: Means, dispersion: Array) -> tuple[float, float, float]:
    information, squares, ratio = 0.0, 0.0, math.inf
    low = np.empty(len(counts), np.bool_)
    for step in range(5):
        # Until the high ones are out, all the rest look low beside them.
        usual, fallen, counted = ratio if step > 2 else min(ratio, 1.0), 0, 0
        for i in range(len(counts)):
            low[i] = has_fallen(counts[i], means[i] * usual, dispersion[i])
            fallen, counted = fallen + low[i], counted + (means[i] != 0)
        seen, expected, few = 0.0, 0.0, 3 * fallen < 2 * counted
        for i in range(len(counts)):
            mean, noise, weight = ratio * means[i], dispersion[i], means[i] / dispersion[i]
            high = counts[i] > mean + 3 * math.sqrt(noise * mean) + 2 * noise
            if weight and not (high or (low[i] and few)):
                seen, expected = seen + counts[i] / noise, expected + weight
                squares += (step == 0) * weight**2
        information = information or expected
        ratio = seen / expected if expected else ratio
    return (ratio, 1 / information, information**2 / squares) if squares else (1.0, math.inf, 1.0)


class PoissonCells:
    """Draws independent Poisson counts with an array of means. Where most would be 0, it draws
    their total and shares that out, so that a draw costs by its cases and not by its cells."""

    def __init__(self, means: Means) -> None:
        self._shape, self._sparse = means.shape, 4 * means.sum() < means.size
        self._means = means.cumsum() if self._sparse else np.minimum(means, 1e18)

    def drawn(self, random: np.random.Generator) -> Counts:
        if not self._sparse:
            return random.poisson(self._means).astype(float)
        total, counts = self._means[-1], np.zeros(self._shape)
        cells = self._means.searchsorted(random.uniform(0, total, random.poisson(total)), "right")
        np.add.at(counts.ravel(), cells, 1.0)
        return counts
