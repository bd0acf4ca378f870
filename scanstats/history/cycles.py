"""Factors for the time of day, the day of the week, and the season."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken

_DECAY = 0.93
"""What a slot's sums keep from one turn of the cycle to the next."""


@dataclass
class Cycle:
    """Sets each slot's counts against a level that is too slow to follow the cycle.

    The ratio is shrunk toward 1 by how much of the slots' differences is more than noise, so a
    series without the cycle is left alone. Arrays end in an axis by series.
    """

    rate: float
    """The share of the level that a period renews."""
    phase: int
    """Which of a calendar's phases it follows."""
    smooth: bool
    """Whether a slot borrows from those beside it."""
    sums: Array
    """Counts and expected counts, by slot."""
    level: Array
    """Counts and exposure."""
    pending: Array
    """The sums of the slot that is under way, which must not predict itself."""
    factors: Array
    slot: int = -1

    @classmethod
    def new(cls, slots: int, periods: float, phase: int, smooth: bool = False) -> Self:
        sums, level, pending = np.zeros((2, slots, 0)), np.zeros((2, 0)), np.zeros((2, 0))
        return cls(
            1 / (1 + 1.5 * periods), phase, smooth, sums, level, pending, np.ones((slots, 0))
        )

    def reindex(self, sources: Array) -> None:
        self.sums, self.level = taken(self.sums, sources), taken(self.level, sources)
        self.pending, self.factors = taken(self.pending, sources), taken(self.factors, sources, 1)

    def enter(self, slot: int, dispersion: Array, batch: float) -> Array:
        """Move on to a slot, and return its factors.

        A cycle that is not yet learnt looks like a huge dispersion, which must not hide it.
        """
        if slot != self.slot:
            self.sums[:, self.slot] = _DECAY * self.sums[:, self.slot] + self.pending
            self.slot, self.pending = slot, np.zeros_like(self.pending)
            self._refit(np.minimum(dispersion, batch + self.level[0] * self.rate / 4))
        return np.asarray(self.factors[slot])

    def learn(self, counts: Array, exposure: Array) -> None:
        self.level = (1 - self.rate) * self.level + np.array([counts, exposure])
        self.pending += np.array([counts, exposure * self.level[0] / (self.level[1] + 1e-300)])

    def _refit(self, dispersion: Array) -> None:
        sums = self.sums
        if self.smooth:
            sums = sums + (np.roll(sums, 1, axis=1) + np.roll(sums, -1, axis=1)) / 3
        counts, expected = sums
        expected = expected * counts.sum(axis=0) / (expected.sum(axis=0) + 1e-300)
        noise = dispersion * expected
        weight = 1 / (noise + expected**2 + 1e-150) ** 2 * expected**2
        spread = (weight * ((counts - expected) ** 2 - noise)).sum()
        spread = max(0.0, spread / ((weight * expected**2).sum() + 1e-300))
        self.factors = (spread * counts + dispersion) / (spread * expected + dispersion)
