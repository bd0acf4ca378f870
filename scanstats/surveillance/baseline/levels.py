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
    """One period's counts and exposures by series, in the form that moving averages learn them."""

    counts: Counts
    exposures: Array
    """What each count is in proportion to; 0 where nothing is to be learnt."""
    pace: float
    """The share of a whole period that this one is worth. A quiet hour says little, so gets under
    1."""


@dataclass
class Levels:
    """Moving averages of counts over exposures at several speeds, up to the guard band.

    The slowest is the slow reference (Noufaily and others, 2013). For the fast forecast, the
    periods of the guard band are added afresh each time, so that a late count or an incident
    changes what they teach. The speeds and a trend are then mixed by exponential weights on their
    past losses (Vovk, 1990).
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
        """Return each series' slow level: the gamma-Poisson estimate, with a prior worth `credit`
        counts."""
        counts, exposures = self.sums[:, -1]
        return np.asarray((counts + credit) / (exposures + credit / prior))

    def restart(self, control: Control, dispersion: Array) -> None:
        """Forget the past of a series that has surely fallen far below its slow level. An outbreak
        that was learnt, in the warm-up or as a new level, would hide the next that grows."""
        counts, exposures = self.sums
        most = control.surge * ceiling(counts[0], dispersion, control.ordinary)
        fallen = counts[-1] * exposures[0] > most * exposures[-1]
        self.sums[..., fallen] = self.sums[:, :1, fallen]

    def guesses(self, guarded: Iterable[Lesson], prior: Array | float, credit: float) -> Array:
        """Return several forecasts of each series, a row each: one for each moving average, and
        last a damped trend. They include the `guarded` periods, which are too recent to have been
        learnt for good.

        Each average is shrunk toward the next slower. A fall is not continued below the newest
        count, as it may have been a step.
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
        """Return the fast forecast: the mean of the `guesses`, weighted by how well each has
        done."""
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
        """Return the overall level that each node is shrunk toward, and the counts that it is
        worth.

        It is worth more, the more alike the series are. This is Marshall's (1991) global estimator.

        The series that are `rates` and those that are plain counts say nothing of each other.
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
