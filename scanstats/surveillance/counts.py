"""Counts under the negative binomial law, given their means and their dispersion."""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.kernels import Array, kernel, tight


def sizes_of(means: Array, dispersion: Array) -> Array:
    """The negative binomial's r."""
    return np.asarray((means + 1e-12) / np.maximum(dispersion - 1, 1e-6))


def ceiling(means: Array, dispersion: Array, deviations: float) -> Array:
    """About the count that is as rare as a Normal value so many deviations up."""
    return np.asarray(means + deviations * (np.sqrt(dispersion * means) + dispersion / 2))


@tight
def _deviance(count: float, mean: float, size: float) -> float:
    own = count * math.log(count / (mean + 1e-300)) if count > 0 else 0.0
    return max(0.0, own - (size + count) * math.log1p((count - mean) / (size + mean) * (1 - 1e-15)))


@kernel
def deviance(counts: Array, means: Array, sizes: Array) -> Array:
    """The negative binomial's log-likelihood ratio of each count, at its own mean to that one."""
    result = np.empty(len(counts))
    for i in range(len(counts)):
        result[i] = _deviance(counts[i], means[i], sizes[i])
    return result


@tight
def _stirling(x: float) -> float:
    """What Stirling's formula lacks of log Γ(x)."""
    if x > 2:
        return 1 / (12 * x)
    return math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(2 * math.pi) / 2


@kernel
def as_poisson(counts: Array, means: Array, dispersion: Array) -> tuple[Array, Array]:
    """Counts and means that are as surprising under a Poisson law as these are under their own.

    Both are divided by the dispersion. A high count is then moved until its Poisson likelihood
    ratio is that of two negative binomials of this dispersion, one with the count as its mean. So
    a burst is discounted, as their tail is the longer, but a lone case at a quiet node is not.
    """
    scaled, levels = counts / dispersion, means / dispersion
    for i in range(len(counts)):
        count, mean, level = counts[i], means[i], levels[i]
        if count > mean * (1 + 1e-6) > 0 and dispersion[i] > 1 + 1e-6:
            size = mean / (dispersion[i] - 1)
            wanted = _deviance(count, mean, size) + _stirling(size + mean) - _stirling(size + count)
            wanted += math.log((size + count) / (size + mean)) / 2 / (1 + mean)
            guess = level + math.sqrt(2 * level * wanted) + wanted
            for _ in range(4):  # Newton's method
                guess = max(guess, level * (1 + 1e-7))
                guess = (guess - level + wanted) / math.log(guess / level)
            scaled[i] = max(guess, level)
    return scaled, levels


class Ratio(NamedTuple):
    """Counts over their means."""

    value: float
    variance: float
    """If the means are right."""
    nodes: float
    """How many nodes of equal weight it rests on."""


def common_ratio(counts: Array, means: Array, dispersion: Array) -> Ratio:
    """Counts over means, in a way that a few hot nodes hardly move. A mean of 0 has no say."""
    return Ratio(*_common_ratio(np.maximum(counts, 0.0), means, dispersion))


@kernel
def _common_ratio(counts: Array, means: Array, dispersion: Array) -> tuple[float, float, float]:
    """First without the far outliers, and then by Huber's (1964) estimator."""
    weights = means / dispersion
    information, ratio = weights.sum(), math.inf
    if information <= 0:
        return 1.0, math.inf, 1.0
    for step in range(8):
        seen, expected = 0.0, 0.0
        for i in range(len(counts)):
            if means[i] > 0:
                mean = ratio * means[i]
                deviation, count = math.sqrt(dispersion[i] * mean), counts[i]
                if step >= 5:
                    room = 1.3 * deviation + dispersion[i]
                    count = min(max(count, mean - room), mean + room)
                if count <= mean + 3 * deviation + 2 * dispersion[i]:
                    seen, expected = seen + count / dispersion[i], expected + weights[i]
        ratio = seen / expected
    return ratio, 1 / information, information**2 / (weights**2).sum()
