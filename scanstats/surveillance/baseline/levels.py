"""Moving averages with short and long memories, which estimate the levels of many series of
counts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Mask, Means
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.counts import ceiling, deviance, size_of
from graphvigil.scanstats.surveillance.reordering import taken


class Lesson(NamedTuple):
    """One period's input to the moving averages that estimate baselines: for each series, such as a
    node, its count and the exposure to which that count is proportional."""

    counts: Counts
    exposures: Array
    """What each count is in proportion to; 0 where nothing is to be learnt."""
    pace: float
    """The share of a whole period that this one is worth. A quiet hour says little, so gets under
    1."""


@dataclass
class Levels:
    """Estimates the rates of many series of counts, by moving averages of several speeds. The
    stored averages leave out the newest few periods, the guard band.

    The slowest gives the long-run baseline (Noufaily and others, 2013). For the short-term
    forecast, the guard band's periods are added afresh each time, so that a late count or an
    incident can still change their effect. The averages and a trend are then mixed by exponential
    weights on their past losses (Vovk, 1990).
    """

    rates: Array
    """The share of each level that a period renews, fastest first."""
    sums: Array
    """Decayed sums of counts and of exposures, by speed and series."""
    losses: Array

    @classmethod
    def new(cls, memories: tuple[float, ...], series: int = 0) -> Self:
        count = len(memories)
        losses = np.zeros((count + 1, series), np.float32)
        return cls(1 / np.array(memories, float), np.zeros((2, count, series)), losses)

    def reindex(self, sources: Array) -> None:
        self.sums, self.losses = taken(self.sums, sources), taken(self.losses, sources)

    def learn(self, lesson: Lesson) -> None:
        _add(self.sums, self.rates, *lesson)

    def revise(self, counts: Counts, exposures: Array, age: int) -> None:
        """Correct the moving averages for late data, by adding `counts` and `exposures` to the
        period that was learnt `age` periods before the last."""
        self.sums += np.array([counts, exposures])[:, None] * (1 - self.rates[:, None]) ** age
        np.maximum(self.sums, 0, out=self.sums)

    def slow(self, prior: Array, credit: float) -> Array:
        """Return the long-run rate of each series of counts, from its slowest moving average. It is
        the gamma-Poisson estimate, shrunk toward the rate `prior`, which is worth `credit`
        counts."""
        counts, exposures = self.sums[:, -1]
        return np.asarray((counts + credit) / (exposures + credit / prior))

    def restart(self, control: Control, dispersion: Array) -> None:
        """Reset all of a series' moving averages to the fastest one, if its counts have surely
        fallen far below the slowest. Otherwise a past outbreak that was learnt as normal, in the
        warm-up or as a new level, would hide the next that grows."""
        _restart(self.sums, dispersion, control.ordinary, control.surge)

    def guesses(self, guarded: Iterable[Lesson], prior: Array, credit: float) -> Array:
        """Return candidate forecasts of each series of counts, a row each: one from each moving
        average, and last a damped trend. They take in `guarded`, the latest periods, which the
        stored averages do not yet include.

        Each average is shrunk toward the next slower, and the slowest toward `prior`, with the
        weight of `credit` counts. A falling trend stops at the newest count, as the fall may have
        been a one-off shift.
        """
        nothing = np.zeros(len(prior))
        sums, newest = self.sums.copy(), Lesson(nothing, nothing, 0.0)
        for newest in guarded:
            _add(sums, self.rates, *newest)
        return _guesses(sums, prior, credit, newest.counts, newest.exposures)

    def mixed(self, control: Control, guesses: Array) -> Array:
        """Return the short-term forecast of each series of counts: the mean of the `guesses`, which
        come from moving averages of several speeds and a trend, weighted by how well each has
        forecast so far."""
        return _mixed(guesses, self.losses, *control.loss_weights)

    def judge(
        self, control: Control, guesses: Array, lesson: Lesson, means: Means, dispersion: Array
    ) -> None:
        """Record how badly each forecast in `guesses` predicted a period's counts, as its deviance
        under negative binomials of these `means` and `dispersion`. These losses weight later
        forecasts."""
        self.losses *= 1 - 2 / control.spread_memory
        most = 2 * control.ordinary**2
        _judge(self.losses, guesses, lesson.counts, lesson.exposures, means, dispersion, most)

    def prior(self, control: Control, batch: float, rates: Mask) -> tuple[Array, float]:
        """Return the empirical Bayes prior for the nodes' mean counts: the overall mean that each
        is shrunk toward, and the prior's weight, in counts.

        The weight is higher, the more alike the nodes are. This is Marshall's (1991) global
        estimator.

        The series that the mask `rates` marks as having denominators are pooled apart from plain
        counts.
        """
        prior, spread = _prior(self.sums[0, -1], self.sums[1, -1], batch, rates)
        return prior, batch / min(max(spread, 1 / control.telling), control.credit)


@kernel
def _add(sums: Array, rates: Array, counts: Counts, exposures: Array, pace: float) -> None:
    for speed in range(len(rates)):
        kept = 1 - pace * rates[speed]
        for i in range(len(counts)):
            sums[0, speed, i] = kept * sums[0, speed, i] + counts[i]
            sums[1, speed, i] = kept * sums[1, speed, i] + exposures[i]


@kernel
def _restart(sums: Array, dispersion: Array, deviations: float, fall: float) -> None:
    for i in range(len(dispersion)):
        count, exposure = sums[0, 0, i], sums[1, 0, i]
        most = fall * ceiling(count, dispersion[i], deviations)
        if sums[0, -1, i] * exposure > most * sums[1, -1, i]:
            for speed in range(sums.shape[1]):
                sums[0, speed, i], sums[1, speed, i] = count, exposure


@kernel
def _guesses(sums: Array, prior: Array, credit: float, counts: Counts, exposures: Array) -> Array:
    speeds = sums.shape[1]
    guesses = np.empty((speeds + 1, len(prior)))
    for i in range(len(prior)):
        level = prior[i]
        for speed in range(speeds - 1, -1, -1):
            level = (sums[0, speed, i] + credit) / (sums[1, speed, i] + credit / level)
            guesses[speed, i] = level
        least = min((counts[i] + credit) / (exposures[i] * level + credit), 1.0)
        trend = math.sqrt(min(max(level / guesses[1, i], 0.25), 1.3))
        guesses[speeds, i] = level * max(trend, least)
    return guesses


@kernel
def _mixed(guesses: Array, losses: Array, own: float, common: float) -> Array:
    kinds, series = guesses.shape
    shared, mixed = np.zeros(kinds), np.empty(series)
    for kind in range(kinds):
        for i in range(series):
            shared[kind] += losses[kind, i] * common / series
    for i in range(series):
        least, total, weights = math.inf, 0.0, 0.0
        for kind in range(kinds):
            least = min(least, own * losses[kind, i] + shared[kind])
        for kind in range(kinds):
            weight = math.exp(least - (own * losses[kind, i] + shared[kind]))
            total, weights = total + weight * guesses[kind, i], weights + weight
        mixed[i] = total / weights
    return mixed


@kernel
def _judge(
    losses: Array,
    guesses: Array,
    counts: Counts,
    exposures: Array,
    means: Means,
    dispersion: Array,
    most: float,
) -> None:
    for i in range(len(counts)):
        size = size_of(means[i], dispersion[i])
        for kind in range(len(guesses)):
            losses[kind, i] += min(deviance(counts[i], guesses[kind, i] * exposures[i], size), most)


@kernel
def _prior(counts: Counts, exposures: Array, batch: float, rates: Mask) -> tuple[Array, float]:
    """Return each series' pooled level, and the relative variance of the true levels around it."""
    pools, prior = np.zeros((2, 2)), np.empty(len(counts))
    for i in range(len(counts)):
        pools[int(rates[i]), 0] += counts[i]
        pools[int(rates[i]), 1] += exposures[i]
    excess, squares = 0.0, 0.0
    for i in range(len(counts)):
        prior[i] = (pools[int(rates[i]), 0] + batch / 2) / (pools[int(rates[i]), 1] or 1.0)
        alike = prior[i] * exposures[i]
        weight = 1 / (alike + batch) ** 2
        excess += weight * ((counts[i] - alike) ** 2 - batch * counts[i])
        squares += weight * alike**2
    return prior, excess / (squares + TINY)
