"""Forecasts many series of counts one period ahead.

Each has several simple forecasts: a level at several speeds, a trend, with and without the season,
and each in proportion to one of the caller's `drivers`. They are mixed by how well each has done
of late, for this series and for all. Every level is shrunk toward that of all series together.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.history.cycles import Cycle
from graphvigil.scanstats.history.dispersion import deviance

_LOSS_DECAY = 0.98
_OWN, _COMMON = 0.5, 3.0
"""How much a series' own record counts in its mix, and how much the average record."""


@dataclass
class Forecast:
    """Call `expect`, and then `learn` unless the period is to be passed over."""

    rates: Array
    """The share of each level that a period renews, fastest first."""
    cycles: list[Cycle]
    """The season is the last."""
    counts: Array
    """Decayed sums, by rate and series."""
    exposures: Array
    """The same of what the counts are in proportion to, for each driver with and without season."""
    losses: Array
    factors: Array = field(default_factory=lambda: np.empty(0))
    guesses: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def new(cls, memories: list[float], drivers: int, cycles: list[Cycle]) -> Self:
        rates, count = 1 / np.array(memories), len(memories)
        exposures, losses = np.zeros((2 * drivers, count, 0)), np.zeros((2 * drivers, count + 1, 0))
        return cls(rates, cycles, np.zeros((count, 0)), exposures, losses)

    def reindex(self, sources: Array) -> None:
        self.counts, self.exposures = taken(self.counts, sources), taken(self.exposures, sources)
        self.losses = taken(self.losses, sources)
        for cycle in self.cycles:
            cycle.reindex(sources)

    def expect(
        self, slots: list[int], drivers: Array, dispersion: Array, batch: float
    ) -> tuple[Array, Array]:
        """The means, and the number of batches of cases that each rests on."""
        pairs = zip(self.cycles, slots, strict=True)
        self.factors = np.array([cycle.enter(slot, dispersion, batch) for cycle, slot in pairs])
        counts, exposures = np.maximum(self.counts, 0), self.exposures
        common = (counts.sum(axis=-1) + 0.5)[:, None] / (exposures.sum(axis=-1)[..., None] + 1e-9)
        credit = self._credit(counts[-1], exposures[0, -1] * common[0, -1], dispersion) * batch
        levels = (counts + credit) / (exposures + credit / common)
        trend = levels[:, :1] * np.sqrt(np.clip(levels[:, :1] / levels[:, 1:2], 0.25, 1.3))
        self.guesses = np.concatenate([levels, trend], axis=1) * self._exposure(drivers)[:, None]
        losses = _OWN * self.losses + _COMMON * self.losses.mean(axis=-1, keepdims=True)
        weights = np.exp(losses.min(axis=(0, 1)) - losses)
        means = (weights * self.guesses).sum(axis=(0, 1)) / weights.sum(axis=(0, 1))
        return means, (counts[-1] + credit) / batch

    def learn(self, counts: Array, drivers: Array, sizes: Array | None, pace: float) -> None:
        """`drivers` are as they turned out. With `sizes`, the negative binomial's, the forecasts
        are judged. A quiet hour says little of the level, so it renews it at a lower `pace`."""
        if sizes is not None:
            losses = np.minimum(deviance(counts, self.guesses, sizes), 20)
            self.losses = _LOSS_DECAY * self.losses + losses
        kept = 1 - pace * self.rates[:, None]
        self.counts = kept * self.counts + counts
        self.exposures = kept * self.exposures + self._exposure(drivers)[:, None]
        for i, cycle in enumerate(self.cycles):
            others = (
                np.delete(self.factors[:-1], i, axis=0)
                if i + 1 < len(self.cycles)
                else self.factors[:-1]
            )
            cycle.learn(counts, drivers[0] * others.prod(axis=0))

    def revise(self, series: Array, changes: Array, age: int) -> None:
        """Correct the counts that were learnt `age` periods before the last."""
        self.counts[:, series] += changes * (1 - self.rates[:, None]) ** age

    @property
    def seasonal(self) -> Array:
        """What the cycles make of the period that was last expected."""
        return np.asarray(self.factors.prod(axis=0))

    def _exposure(self, drivers: Array) -> Array:
        plain = drivers[:, None] * self.factors[:-1].prod(axis=0)
        return np.concatenate([plain, plain * self.factors[-1]])

    @staticmethod
    def _credit(counts: Array, alike: Array, dispersion: Array) -> float:
        """The batches that the common level is worth: the more alike the series are, the more."""
        spread = ((counts - alike) ** 2 - dispersion * counts).sum() / ((alike**2).sum() + 1e-300)
        return float(1 / np.clip(spread, 0.25, 30))
