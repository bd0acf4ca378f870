"""Moving averages with short and long memories, which estimate the levels of many series of
counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.counts import ceiling, deviance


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
        self._add(self.sums, lesson)

    def revise(self, counts: Counts, exposures: Array, age: int) -> None:
        """Correct the moving averages for late data, by adding `counts` and `exposures` to the
        period that was learnt `age` periods before the last."""
        self.sums += np.array([counts, exposures])[:, None] * (1 - self.rates[:, None]) ** age
        np.maximum(self.sums, 0, out=self.sums)

    def slow(self, prior: Array | float, credit: float) -> Array:
        """Return the long-run rate of each series of counts, from its slowest moving average. It is
        the gamma-Poisson estimate, shrunk toward the rate `prior`, which is worth `credit`
        counts."""
        counts, exposures = self.sums[:, -1]
        return np.asarray((counts + credit) / (exposures + credit / prior))

    def restart(self, control: Control, dispersion: Array) -> None:
        """Reset all of a series' moving averages to the fastest one, if its counts have surely
        fallen far below the slowest. Otherwise a past outbreak that was learnt as normal, in the
        warm-up or as a new level, would hide the next that grows."""
        counts, exposures = self.sums
        most = control.surge * ceiling(counts[0], dispersion, control.ordinary)
        fallen = counts[-1] * exposures[0] > most * exposures[-1]
        self.sums[..., fallen] = self.sums[:, :1, fallen]

    def guesses(self, guarded: Iterable[Lesson], prior: Array | float, credit: float) -> Array:
        """Return candidate forecasts of each series of counts, a row each: one from each moving
        average, and last a damped trend. They take in `guarded`, the latest periods, which the
        stored averages do not yet include.

        Each average is shrunk toward the next slower, and the slowest toward `prior`, with the
        weight of `credit` counts. A falling trend stops at the newest count, as the fall may have
        been a one-off shift.
        """
        sums, newest = self.sums.copy(), Lesson(np.zeros(1), np.zeros(1), 0)
        for newest in guarded:
            self._add(sums, newest)
        guesses = np.empty(self.losses.shape)
        for k in reversed(range(len(self.rates))):
            prior = guesses[k] = (sums[0, k] + credit) / (sums[1, k] + credit / prior)
        least = np.minimum((newest.counts + credit) / (newest.exposures * guesses[0] + credit), 1)
        trend = np.sqrt(np.clip(guesses[0] / guesses[1], 0.25, 1.3))
        guesses[-1] = guesses[0] * np.maximum(trend, least)
        return guesses

    def mixed(self, control: Control, guesses: Array) -> Array:
        """Return the short-term forecast of each series of counts: the mean of the `guesses`, which
        come from moving averages of several speeds and a trend, weighted by how well each has
        forecast so far."""
        own, common = control.loss_weights
        losses = own * self.losses + common * self.losses.mean(axis=-1, keepdims=True)
        weights = np.exp(losses.min(axis=0) - losses)
        return np.asarray((weights * guesses).sum(axis=0) / weights.sum(axis=0))

    def judge(self, control: Control, guesses: Array, lesson: Lesson, sizes: Array) -> None:
        """Record how badly each forecast in `guesses` predicted a period's counts, as its deviance
        under negative binomials of `sizes`. These losses weight later forecasts."""
        self.losses *= 1 - 2 / control.spread_memory
        for losses, guess in zip(self.losses, guesses, strict=True):
            loss = deviance(lesson.counts, guess * lesson.exposures, sizes)
            losses += np.minimum(loss, 2 * control.ordinary**2)

    def prior(self, control: Control, batch: float, rates: Array) -> tuple[Array, float]:
        """Return the empirical Bayes prior for the nodes' mean counts: the overall mean that each
        is shrunk toward, and the prior's weight, in counts.

        The weight is higher, the more alike the nodes are. This is Marshall's (1991) global
        estimator.

        The series that the mask `rates` marks as having denominators are pooled apart from plain
        counts.
        """
        (counts, exposures), (least, most) = self.sums[:, -1], control.prior_batches
        prior = np.empty(len(counts))
        for like in (like for like in (rates, ~rates) if like.any()):
            prior[like] = (counts[like].sum() + batch / 2) / (exposures[like].sum() or 1.0)
        alike = prior * exposures
        weight = 1 / (alike + batch) ** 2
        spread = weight @ ((counts - alike) ** 2 - batch * counts) / (weight @ alike**2 + TINY)
        return prior, batch / float(np.clip(spread, 1 / most, 1 / least))

    def _add(self, sums: Array, lesson: Lesson) -> None:
        sums *= 1 - lesson.pace * self.rates[:, None]
        sums[0] += lesson.counts
        sums[1] += lesson.exposures
