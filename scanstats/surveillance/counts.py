"""Counts under the negative binomial law, given their means and their dispersion."""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Mask, Means
from graphvigil.runtime.kernels import kernel, tight


def sizes_of(means: Means, dispersion: Array) -> Array:
    """Return the negative binomial's size r for these means and variance-to-mean ratios."""
    return np.asarray((means + 1e-12) / np.maximum(dispersion - 1, 1e-6))


def ceiling(means: Means, dispersion: Array, deviations: float) -> Array:
    """Estimate the count that is as rare as a Normal value so many standard deviations up."""
    return np.asarray(means + deviations * (np.sqrt(dispersion * means) + dispersion / 2))


@tight
def _deviance(count: float, mean: float, size: float) -> float:
    own = count * math.log(count / (mean + 1e-300)) if count > 0 else 0.0
    return max(0.0, own - (size + count) * math.log1p((count - mean) / (size + mean) * (1 - 1e-15)))


@kernel
def deviance(counts: Counts, means: Means, sizes: Array) -> Array:
    """Return each count's negative binomial log-likelihood ratio: itself as mean, against
    `means`."""
    result = np.empty(len(counts))
    for i in range(len(counts)):
        result[i] = _deviance(counts[i], means[i], sizes[i])
    return result


@tight
def _stirling(x: float) -> float:
    """Return the error of Stirling's formula for log Γ(x)."""
    if x > 2:
        return 1 / (12 * x)
    return math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(2 * math.pi) / 2


@kernel
def as_poisson(counts: Counts, means: Means, dispersion: Array, wild: float) -> tuple[Array, Array]:
    """Rescale overdispersed counts and means to Poisson ones that are just as surprising.

    Both are divided by the dispersion. A high count is then moved until its Poisson likelihood
    ratio is that of two negative binomials of this dispersion, one with the count as its mean. So a
    burst is discounted, as their tail is the longer, but a lone case at a quiet node is not.

    Real tails are longer still, and `wild` says how much. Past about 1 / `wild`, an overdispersed
    count's log-likelihood ratio is damped to grow only logarithmically, as in Student's law, so
    that several high counts outweigh one stray one.
    """
    scaled, levels = counts / dispersion, means / dispersion
    for i in range(len(counts)):
        count, mean, level = counts[i], means[i], levels[i]
        if count > mean * (1 + 1e-6) > 0 and dispersion[i] > 1 + 1e-6:
            size = mean / (dispersion[i] - 1)
            wanted = _deviance(count, mean, size) + _stirling(size + mean) - _stirling(size + count)
            wanted += math.log((size + count) / (size + mean)) / 2 / (1 + mean)
            power = wild * (1 - 1 / dispersion[i])
            wanted = math.log1p(power * wanted) / power if power else wanted
            guess = level + math.sqrt(2 * level * wanted) + wanted
            for _ in range(4):  # Newton's method
                guess = max(guess, level * (1 + 1e-7))
                guess = (guess - level + wanted) / math.log(guess / level)
            scaled[i] = max(guess, level)
    return scaled, levels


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
def has_fallen(counts: Counts, means: Means, dispersion: Array) -> Mask:
    """Return whether each count is over four standard deviations below its mean."""
    fallen = np.empty(len(counts), np.bool_)
    for i in range(len(counts)):
        fallen[i] = math.sqrt(counts[i]) < math.sqrt(means[i]) - 2 * math.sqrt(dispersion[i])
    return fallen


@kernel
def _common_ratio(counts: Counts, means: Means, dispersion: Array) -> tuple[float, float, float]:
    information, squares, ratio = 0.0, 0.0, math.inf
    for step in range(5):
        # Until the high ones are out, all the rest look low beside them.
        low = has_fallen(counts, means * (ratio if step > 2 else min(ratio, 1.0)), dispersion)
        seen, expected, few = 0.0, 0.0, 3 * low.sum() < 2 * np.count_nonzero(means)
        for i in range(len(counts)):
            mean, noise, weight = ratio * means[i], dispersion[i], means[i] / dispersion[i]
            high = counts[i] > mean + 3 * math.sqrt(noise * mean) + 2 * noise
            if weight and not (high or (low[i] and few)):
                seen, expected = seen + counts[i] / noise, expected + weight
                squares += (step == 0) * weight**2
        information = information or expected
        ratio = seen / expected if expected else ratio
    return (ratio, 1 / information, information**2 / squares) if squares else (1.0, math.inf, 1.0)
