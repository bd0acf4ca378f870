"""Factors for the time of day, the day of the week, and the season."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.surveillance.control import TINY, Control

_TURNS = 1.5
"""The memory of the level that a cycle is measured against, in turns of the cycle."""
_SAMPLE = 500
"""About how many series are sampled to estimate the strength of a cycle."""


class Rhythm(NamedTuple):
    """How a scan's periods fit into the calendar."""

    cycles: list[tuple[int, float]]
    """For the day and the week, if longer than a period: its number of slots, and of periods."""
    year: float
    lags: list[int]
    """How many periods back the same time lies on each earlier day that a period may resemble."""


class Calendar(NamedTuple):
    """A period's number, and how far through the day, week and year it lies, each from 0 up to
    1."""

    period: int
    phases: list[float]
    length: float = 1.0
    """The period's length as a share of the usual one, which differs when clocks change."""


@dataclass
class Cycle:
    """Learns seasonal factors for one cycle: a day, a week or a year. The cycle is cut into time
    slots, such as hours, and each slot's factor is the ratio of its counts to the long-run average.

    The ratios are shrunk toward 1 by empirical Bayes, so a series of counts without the cycle is
    left alone. The last axis of each array is the series.
    """

    periods: float
    phase: int
    """The index of the cycle's own phase in `Calendar.phases`."""
    sums: Array
    """Decayed sums of counts and of expected counts, by slot and series."""
    level: Array
    """Decayed sums of counts and of exposure by series, whose ratio is its level without the
    cycle."""
    spread: float = 0.0
    """The estimated variance of the true seasonal factors, which is 0 if there is no cycle."""
    first: int | None = None
    """The first period that the cycle learnt. Its factors are all 1 for a whole turn after that."""

    @classmethod
    def new(cls, slots: int, periods: float, phase: int, series: int = 0) -> Self:
        return cls(periods, phase, np.zeros((2, slots, series), np.float32), np.zeros((2, series)))

    def reindex(self, sources: Array) -> None:
        self.sums, self.level = taken(self.sums, sources), taken(self.level, sources)

    def has_turned(self, calendar: Calendar) -> bool:
        """Whether the cycle has been learning for a whole turn, such as a full week, by this
        period."""
        return self.first is not None and calendar.period - self.first >= self.periods - 0.5

    def factors(self, calendar: Calendar, dispersion: Array) -> Array:
        """Return each series' seasonal factor for a period."""
        if not (self.spread and self.has_turned(calendar)):
            return np.ones(self.sums.shape[-1])
        sums, totals = self._smoothed(self.sums), self.sums.sum(axis=1)
        counts, expected = sums[:, self._slot(calendar)]
        credit = self._noise(dispersion) / self.spread
        return np.asarray(
            (counts + credit) / (expected * (totals[0] / (totals[1] + TINY)) + credit)
        )

    def learn(
        self, control: Control, calendar: Calendar, counts: Counts, exposure: Array, noise: Array
    ) -> None:
        """Update the seasonal factors with a period's counts. `exposure` holds the other cycles'
        factors, and `noise` is the counts' dispersion."""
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
        """Smooth the sums behind a yearly cycle's seasonal factors, by blending each time bin, such
        as a week, with the two beside it. Other cycles are left as they are."""
        if self.phase >= 0 or sums.shape[1] <= 12:
            return sums
        ring = np.concatenate([sums[:, -1:], sums, sums[:, :1]], axis=1)
        return np.asarray(sums + (ring[:, :-2] + ring[:, 2:]) / 2)

    def _slot(self, calendar: Calendar) -> int:
        return int(calendar.phases[self.phase] * self.sums.shape[1])

    def _noise(self, dispersion: Array) -> Array:
        """Return the counts' dispersion, capped for use in shrinking seasonal factors. A cycle not
        yet learnt inflates the dispersion, and would otherwise be shrunk away."""
        return np.asarray(np.minimum(dispersion, 1 + self.level[0] / (1 + _TURNS * self.periods)))


def teach(
    cycles: list[Cycle],
    control: Control,
    calendar: Calendar,
    counts: Counts,
    exposure: Array,
    noise: Array,
    claimed: tuple[Array | float, Array | float] = (0.0, 0.0),
) -> None:
    """Update the daily, weekly and yearly seasonal factors with one period's counts. Each cycle
    learns what the others leave unexplained, and starts only once each shorter one has seen a whole
    day or week.

    The yearly cycle also learns the counts and exposures that were attributed to incidents,
    `claimed`. Otherwise a season that had once raised an alert would do so every year.
    """
    factors = [cycle.factors(calendar, noise) for cycle in cycles]
    for i, cycle in enumerate(cycles):
        others = math.prod(factors[:i] + factors[i + 1 :])
        more, longer = claimed if cycle.phase < 0 else (0.0, 0.0)
        cycle.learn(control, calendar, counts + more, (exposure + longer) * others, noise)
        if not cycle.has_turned(calendar):
            break
