"""Factors for the time of day, the day of the week, and the season."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.surveillance.control import TINY, Control

_TURNS = 1.5
"""The memory of the level."""
_SAMPLE = 500
"""The series that show how strong a cycle is."""


class Rhythm(NamedTuple):
    """How a scan's periods fit into the calendar."""

    cycles: list[tuple[int, float]]
    """The slots and the periods of the day and of the week, if they are longer than a period."""
    year: float
    lags: list[int]
    """The periods back to the same time on the earlier days that a period may be like."""


class Calendar(NamedTuple):
    """Where a period lies in each cycle of its `Rhythm` and in the year, from 0 up to 1."""

    period: int
    phases: list[float]
    length: float = 1.0
    """As a share of the usual length, which differs when clocks change."""


@dataclass
class Cycle:
    """Seasonal indices: each slot's counts over a level that is too slow to follow the cycle.

    The ratios are shrunk toward 1 by empirical Bayes, so a series without the cycle is left alone.
    Arrays end in an axis by series.
    """

    periods: float
    phase: int
    """Which of a calendar's phases it follows."""
    sums: Array
    """Counts and expected counts, by slot."""
    level: Array
    """Counts and exposure."""
    spread: float = 0.0
    """The variance of the true factors."""
    first: int | None = None
    """The first period that it learnt. It has no say until it has turned once."""

    @classmethod
    def new(cls, slots: int, periods: float, phase: int, series: int = 0) -> Self:
        return cls(periods, phase, np.zeros((2, slots, series), np.float32), np.zeros((2, series)))

    def reindex(self, sources: Array) -> None:
        self.sums, self.level = taken(self.sums, sources), taken(self.level, sources)

    def has_turned(self, calendar: Calendar) -> bool:
        """Whether it had begun to learn by this time of the turn before."""
        return self.first is not None and calendar.period - self.first >= self.periods - 0.5

    def factors(self, calendar: Calendar, dispersion: Array) -> Array:
        """By series."""
        if not (self.spread and self.has_turned(calendar)):
            return np.ones(self.sums.shape[-1])
        sums, totals = self._smoothed(self.sums), self.sums.sum(axis=1)
        counts, expected = sums[:, self._slot(calendar)]
        credit = self._noise(dispersion) / self.spread
        return np.asarray(
            (counts + credit) / (expected * (totals[0] / (totals[1] + TINY)) + credit)
        )

    def learn(
        self, control: Control, calendar: Calendar, counts: Array, exposure: Array, noise: Array
    ) -> None:
        """`exposure` holds the other cycles' factors, and `noise` is the counts' dispersion."""
        self.first = calendar.period if self.first is None else self.first
        slots, slot = self.sums.shape[1], self._slot(calendar)
        before, turned = self._rates(), self.has_turned(calendar)
        self.level = (1 - turned / (1 + _TURNS * self.periods)) * self.level + [counts, exposure]
        if not turned:  # The slots of the first turn are all set against its final level.
            self.sums[1] *= (self._rates() / before).astype(np.float32)
        self.sums[:, slot] *= (1 - 1 / control.cycle_turns) ** min(1, slots / self.periods)
        self.sums[:, slot] += [counts, exposure * self._rates()]
        step = 1 + len(counts) // _SAMPLE
        seen, expected = self._smoothed(self.sums[..., ::step]).astype(float)
        expected *= seen.sum(axis=0) / (expected.sum(axis=0) + TINY)
        variance = self._noise(noise)[::step] * expected
        weight = (expected / (variance + expected**2 + TINY)) ** 2
        excess = (weight * ((seen - expected) ** 2 - variance)).sum()
        self.spread = max(0.0, float(excess / ((weight * expected**2).sum() + TINY)))

    def _rates(self) -> Array:
        return np.asarray((self.level[0] + 1e-3) / (self.level[1] + 1e-9))

    def _smoothed(self, sums: Array) -> Array:
        """A slot of the year borrows from those beside it."""
        if self.phase >= 0 or sums.shape[1] <= 12:
            return sums
        return np.asarray(sums + (np.roll(sums, 1, 1) + np.roll(sums, -1, 1)) / 2)

    def _slot(self, calendar: Calendar) -> int:
        return int(calendar.phases[self.phase] * self.sums.shape[1])

    def _noise(self, dispersion: Array) -> Array:
        """A cycle that is not yet learnt looks like a huge dispersion, which must not hide it."""
        return np.asarray(np.minimum(dispersion, 1 + self.level[0] / (1 + _TURNS * self.periods)))


def teach(
    cycles: list[Cycle],
    control: Control,
    calendar: Calendar,
    counts: Array,
    exposure: Array,
    noise: Array,
) -> None:
    """Each cycle learns what the others leave unexplained, once the shorter ones have turned."""
    factors = [cycle.factors(calendar, noise) for cycle in cycles]
    for i, cycle in enumerate(cycles):
        others = np.prod(factors[:i] + factors[i + 1 :], axis=0)
        cycle.learn(control, calendar, counts, exposure * others, noise)
        if not cycle.has_turned(calendar):
            break
