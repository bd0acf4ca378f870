"""Factors for the time of day, the day of the week, and the season."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.counts import Sums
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
    totals: Array
    """Decayed sums of counts and of expected counts over all slots, by series. Like `level`, they
    leave out what incidents account for, so that an outbreak makes no other time look quiet."""
    spread: float = 0.0
    """The estimated variance of the true seasonal factors, which is 0 if there is no cycle."""
    first: int | None = None
    """The first period that the cycle learnt. Its factors are all 1 for a whole turn after that."""

    @classmethod
    def new(cls, slots: int, periods: float, phase: int, series: int = 0) -> Self:
        sums = np.zeros((2, slots, series), np.float32)
        return cls(periods, phase, sums, np.zeros((2, series)), np.zeros((2, series)))

    def reindex(self, sources: Array) -> None:
        self.sums, self.level = taken(self.sums, sources), taken(self.level, sources)
        self.totals = taken(self.totals, sources)

    def forget(self, series: Array, calendar: Calendar, dispersion: Array) -> Array:
        """Forget the cycle of some series, and return the factors that they had in a period."""
        factors = self.factors(calendar, dispersion)[series]
        self.sums[..., series] = self.level[:, series] = self.totals[:, series] = 0
        return np.asarray(factors)

    def has_turned(self, calendar: Calendar) -> bool:
        """Whether the cycle has been learning for a whole turn, such as a full week, by this
        period."""
        return self.first is not None and calendar.period - self.first >= self.periods - 0.5

    def factors(self, calendar: Calendar, dispersion: Array) -> Array:
        """Return each series' seasonal factor for a period."""
        if not (self.spread and self.has_turned(calendar)):
            return np.ones(self.sums.shape[-1])
        credits = self._noise(dispersion) / self.spread
        return _factors(self.sums, self.totals, self._slot(calendar), self._blend, credits)

    def learn(
        self, control: Control, calendar: Calendar, usual: Sums, claimed: Sums, noise: Array
    ) -> None:
        """Update the factors with a period's counts and exposures, which hold the other cycles'
        factors. Those that incidents have `claimed` teach only their own slot. `noise` is the
        counts' dispersion."""
        self.first = calendar.period if self.first is None else self.first
        slot, kept = self._slot(calendar), 1 - 1 / control.cycle_turns
        lasts = 1 - self.has_turned(calendar) / (1 + _TURNS * self.periods)
        self.sums[:, slot] *= kept ** min(1, self.sums.shape[1] / self.periods)
        self.totals *= kept ** (1 / self.periods)
        _add(self.level, lasts, self.sums, self.totals, slot, usual, claimed)
        self.spread = _spread(self.sums, self.totals, self._blend, self._noise(noise))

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
    usual: Sums,
    claimed: Sums,
    noise: Array,
) -> None:
    """Update the daily, weekly and yearly factors with one period's counts and exposures. Each
    cycle learns what the others leave unexplained, and starts only once each shorter one has seen a
    whole day or week.

    The yearly cycle also learns what incidents have `claimed`. Otherwise a season that had once
    raised an alert would do so every year.
    """
    factors = [cycle.factors(calendar, noise) for cycle in cycles] if len(cycles) > 1 else []
    for i, cycle in enumerate(cycles):
        others, yearly = math.prod(factors[:i] + factors[i + 1 :]), cycle.phase < 0
        more = claimed[0] * yearly, claimed[1] * (others * yearly)
        cycle.learn(control, calendar, (usual[0], usual[1] * others), more, noise)
        if not cycle.has_turned(calendar):
            break


@kernel
def _add(
    level: Array, lasts: float, sums: Array, totals: Array, slot: int, usual: Sums, claimed: Sums
) -> None:
    """Add a period to one slot, and to each series' level, of whose past the share `lasts` is kept.
    In the first turn all of it is, and the slots are set against its final value."""
    (counts, exposure), (more, longer) = usual, claimed
    for i in range(len(counts)):
        before = (level[0, i] + 1e-3) / (level[1, i] + 1e-9)
        level[0, i] = lasts * level[0, i] + counts[i]
        level[1, i] = lasts * level[1, i] + exposure[i]
        rate = (level[0, i] + 1e-3) / (level[1, i] + 1e-9)
        if lasts == 1:
            totals[1, i] *= rate / before
            for other in range(sums.shape[1]):
                sums[1, other, i] *= rate / before
        totals[0, i], totals[1, i] = totals[0, i] + counts[i], totals[1, i] + exposure[i] * rate
        if level[1, i] > 0:
            sums[0, slot, i] += counts[i] + more[i]
            sums[1, slot, i] += (exposure[i] + longer[i]) * rate


@inlined
def _blended(sums: Array, kind: int, slot: int, series: int, blend: float) -> float:
    if not blend:
        return float(sums[kind, slot, series])
    after = sums[kind, slot + 1 if slot + 1 < sums.shape[1] else 0, series]
    return float(sums[kind, slot, series] + blend * (sums[kind, slot - 1, series] + after))


@inlined
def _expected(sums: Array, totals: Array, slot: int, series: int, blend: float) -> float:
    """Return what a slot would have counted at the series' overall rate."""
    overall = totals[0, series] / (totals[1, series] + TINY)
    return float(_blended(sums, 1, slot, series, blend) * overall)


@kernel
def _factors(sums: Array, totals: Array, slot: int, blend: float, credits: Array) -> Array:
    factors = np.empty(len(credits))
    for i, credit in enumerate(credits):
        counts = _blended(sums, 0, slot, i, blend)
        factors[i] = (counts + credit) / (_expected(sums, totals, slot, i, blend) + credit)
    return factors


@kernel
def _spread(sums: Array, totals: Array, blend: float, noise: Array) -> float:
    """Estimate the variance of the true factors, from how far the slots differ beyond `noise`."""
    excess, squares = 0.0, 0.0
    for slot in range(sums.shape[1]):
        for i in range(0, len(noise), 1 + len(noise) // _SAMPLE):
            expected = _expected(sums, totals, slot, i, blend)
            variance = noise[i] * expected
            weight = (expected / (variance + expected**2 + TINY)) ** 2
            excess += weight * ((_blended(sums, 0, slot, i, blend) - expected) ** 2 - variance)
            squares += weight * expected**2
    return max(0.0, excess / (squares + TINY))
