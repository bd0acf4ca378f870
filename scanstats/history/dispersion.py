"""How much more than Poisson counts the real ones vary, and counts with that taken out."""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, special

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken

_MEMORY = 100
_CREDIT = 15.0
"""Periods that the common dispersion is worth to one node."""
_RIDGE = 8.0
_JOLT = 10.0
"""One period tells a node's factor no more than that it is this many times higher."""


@dataclass
class Dispersion:
    """Variance over mean. All nodes share 1 + a + b √mean + c × mean, and each has a factor on it.

    Both are fitted to ((count - mean)² - count) / mean, which is 0 on average for Poisson counts,
    and which a lone case at a quiet node does not move.
    """

    moments: Array = field(default_factory=lambda: np.zeros((4, 4)))
    terms: Array = field(default_factory=lambda: np.zeros(3))
    own: Array = field(default_factory=lambda: np.zeros((2, 0)))
    periods: int = 0

    def reindex(self, sources: Array) -> None:
        self.own = taken(self.own, sources)

    @property
    def batch(self) -> float:
        """What is left of it at a mean of 0: how many are counted at a time."""
        return float(1 + self.terms[0])

    def of(self, means: Array) -> Array:
        factor = (self.own[0] + _CREDIT) / (self.own[1] + _CREDIT)
        return np.asarray(np.maximum(1.0, self._common(means) * factor))

    def learn(self, counts: Array, means: Array, usable: Array) -> None:
        """The first periods, whose means were poor, fade faster."""
        usable = usable & (means > 0)
        if not usable.any():
            return
        self.periods += 1
        kept = 1 - max(1 / _MEMORY, 3 / (self.periods + 4))
        excess = np.where(usable, ((counts - means) ** 2 - counts) / (means + 1e-300), 0)
        excess = np.minimum(excess, _JOLT * (counts + means) / np.clip(means, 1e-100, 1))
        information = usable * means / (1 + means)
        # No one node may tell all the others that they vary far more than most of them do.
        unit = self.of(means) / (information + 1e-100)
        most = _JOLT * max(
            4.0, float(np.sort((excess / unit)[usable])[int(0.75 * (usable.sum() - 1))])
        )
        rows = np.array(
            [np.ones(len(means)), np.sqrt(means), means, np.minimum(excess, most * unit)]
        )
        for _ in range(3 if self.periods < 4 else 1):
            weighted = rows * information / self.of(means) ** 2
            moments = kept * self.moments + weighted @ rows.T
            self.terms = _fitted(moments)
        self.moments = moments
        factors = np.minimum(1 + excess, _JOLT * self.of(means)) / self._common(means)
        own = np.array([information * np.minimum(factors, _JOLT**2), information])
        self.own = kept * self.own + own

    def _common(self, means: Array) -> Array:
        return np.asarray(
            1 + self.terms[0] + self.terms[1] * np.sqrt(means) + self.terms[2] * means
        )


def _fitted(moments: Array) -> Array:
    """Least squares with no negative term, from the normal equations.

    Where all means are tiny, a ridge leaves the excess to the constant,
    or the other terms would grow huge and hide any node whose mean rises.
    """
    moments = moments + np.diag([0, _RIDGE, _RIDGE, 0])
    scale = np.sqrt(np.diag(moments)[:3]) + 1e-150
    root = np.linalg.cholesky(moments[:3, :3] / np.outer(scale, scale) + 1e-2 * np.eye(3))
    return np.asarray(
        optimize.nnls(root.T, np.linalg.solve(root, moments[:3, 3] / scale))[0] / scale
    )


def sizes_of(means: Array, dispersion: Array) -> Array:
    """The negative binomial's r."""
    return np.asarray((means + 1e-12) / np.maximum(dispersion - 1, 1e-6))


def deviance(counts: Array, means: Array, sizes: Array) -> Array:
    """The negative binomial's log-likelihood ratio of each count, at its own mean to that one."""
    own = special.xlogy(counts, counts / (means + 1e-300))
    return np.asarray(
        np.maximum(
            0, own - (sizes + counts) * np.log1p((counts - means) / (sizes + means) * (1 - 1e-15))
        )
    )


def as_poisson(counts: Array, means: Array, dispersion: Array) -> tuple[Array, Array]:
    """Counts and means that are as surprising under a Poisson law as these are under their own.

    Both are divided by the dispersion. A high count is then lowered until its two likelihood ratios
    agree, since the negative binomial's tail is the longer.
    """
    scaled, level = counts / dispersion, means / dispersion
    high = (counts > means * (1 + 1e-6)) & (dispersion > 1 + 1e-6) & (means > 0)
    wanted = deviance(counts[high], means[high], sizes_of(means[high], dispersion[high]))
    guess, mean = scaled[high], level[high]
    for _ in range(5):  # Newton's method
        slope = np.log(guess / mean)
        guess = np.maximum(
            guess - (guess * slope + mean - guess - wanted) / slope, mean * (1 + 1e-7)
        )
    scaled[high] = guess
    return scaled, level
