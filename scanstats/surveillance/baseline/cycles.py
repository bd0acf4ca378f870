"""Factors for the time of day, the day of the week, and the season."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.reordering import taken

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
        credits = self._noise(dispersion) / self.spread
        return _factors(self.sums, self._slot(calendar), self._blend, credits)

    def learn(
        self, control: Control, calendar: Calendar, counts: Counts, exposure: Array, noise: Array
    ) -> None:
        """Update the seasonal factors with a period's counts. `exposure` holds the other cycles'
        factors, and `noise` is the counts' dispersion."""
        self.first = calendar.period if self.first is None else self.first
        turned = self.has_turned(calendar)
        kept = (1 - 1 / control.cycle_turns) ** min(1, self.sums.shape[1] / self.periods)
        lasts = 1 - turned / (1 + _TURNS * self.periods)
        _add(self.level, lasts, self.sums, kept, self._slot(calendar), counts, exposure)
        self.spread = _spread(self.sums, self._blend, self._noise(noise))

    @property
    def _blend(self) -> float:
        """The weight with which a slot is blended with the two beside it. Only the weeks of a year
        are, since each comes so seldom."""
        return 0.5 if self.phase < 0 and self.sums.shape[1] > 12 else 0.0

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
    factors = [cycle.factors(calendar, noise) for cycle in cycles] if len(cycles) > 1 else []
    for i, cycle in enumerate(cycles):
        others = math.prod(factors[:i] + factors[i + 1 :])
        more, longer = claimed if cycle.phase < 0 else (0.0, 0.0)
        cycle.learn(control, calendar, counts + more, (exposure + longer) * others, noise)
        if not cycle.has_turned(calendar):
            break


@kernel
def _add(
    level: Array, lasts: float, sums: Array, kept: float, slot: int, counts: Counts, exposure: Array
) -> None:
    """Add a period to each series' level and to one slot, which keep the shares `lasts` and `kept`
    of their past. In the first turn all of the level lasts, and the slots are set against its
    final value."""
    for i in range(len(counts)):
        before = (level[0, i] + 1e-3) / (level[1, i] + 1e-9)
        level[0, i] = lasts * level[0, i] + counts[i]
        level[1, i] = lasts * level[1, i] + exposure[i]
        rate = (level[0, i] + 1e-3) / (level[1, i] + 1e-9)
        for other in range(sums.shape[1] if lasts == 1 else 0):
            sums[1, other, i] *= rate / before
        sums[0, slot, i] = kept * sums[0, slot, i] + counts[i]
        sums[1, slot, i] = kept * sums[1, slot, i] + exposure[i] * rate


@inlined
def _blended(sums: Array, kind: int, slot: int, series: int, blend: float) -> float:
    if not blend:
        return float(sums[kind, slot, series])
    after = sums[kind, slot + 1 if slot + 1 < sums.shape[1] else 0, series]
    return float(sums[kind, slot, series] + blend * (sums[kind, slot - 1, series] + after))


@kernel
def _overall(sums: Array) -> Array:
    """Return each series' ratio of counts to expected counts, over all slots."""
    counts, expected = np.zeros(sums.shape[2]), np.zeros(sums.shape[2])
    for slot in range(sums.shape[1]):
        for i in range(len(counts)):
            counts[i] += sums[0, slot, i]
            expected[i] += sums[1, slot, i]
    for i in range(len(counts)):
        counts[i] /= expected[i] + TINY
    return counts


@kernel
def _factors(sums: Array, slot: int, blend: float, credits: Array) -> Array:
    factors = _overall(sums)
    for i in range(len(factors)):
        expected = _blended(sums, 1, slot, i, blend) * factors[i]
        factors[i] = (_blended(sums, 0, slot, i, blend) + credits[i]) / (expected + credits[i])
    return factors


@kernel
def _spread(sums: Array, blend: float, noise: Array) -> float:
    """Estimate the variance of the true factors, from how far the slots differ beyond `noise`."""
    overall, excess, squares = _overall(sums), 0.0, 0.0
    for slot in range(sums.shape[1]):
        for i in range(0, len(noise), 1 + len(noise) // _SAMPLE):
            expected = _blended(sums, 1, slot, i, blend) * overall[i]
            variance = noise[i] * expected
            weight = (expected / (variance + expected**2 + TINY)) ** 2
            excess += weight * ((_blended(sums, 0, slot, i, blend) - expected) ** 2 - variance)
            squares += weight * expected**2
    return max(0.0, excess / (squares + TINY))
