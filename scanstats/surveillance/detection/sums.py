"""Observed and expected counts over the windows that end with one period."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.statistics.likelihood import positive_means
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import SLOW, TINY
from graphvigil.scanstats.surveillance.counts import as_poisson

Sums = tuple[Array, Array]
"""Observed counts and expected counts, by node, or by period and node."""


class Cells(NamedTuple):
    """The observed and expected counts of one series in its recent periods, as arrays by period and
    node. `means`, `levels` and `units` have an extra first axis, for the fast and the slow
    baseline."""

    counts: Counts
    claimed: Array
    """Marks the counts that an incident accounts for."""
    means: Means
    """The counts that should have been reported by now."""
    levels: Array
    units: Array
    """The part of `means` that each unit of a level brings: 0 where a mean is stated."""


class Series:
    """Sums the observed and expected counts of one stream, one stratum or their total over time
    windows of recent periods.

    A *long* window reaches back past the latest periods that the slow baseline leaves out, so a
    gradual rise would have raised its own baseline. There each node is held to the level that it
    had when the window began. That is the higher of its fast and slow levels, since the return from
    a dip is no outbreak.
    """

    def __init__(
        self, design: Design, baseline: Baseline, rows: Sequence[Row], periods: Sequence[int]
    ) -> None:
        """Line up a baseline's period records, `rows`, with `periods`. A period that has no record
        is treated as missing data."""
        self._design, self._baseline, self._now = design, baseline, baseline.now
        self._periods, self._nodes = periods, len(baseline.ages)
        kept = {row.period: row for row in rows}
        self._rows = [kept.get(period) or baseline.rows[-1].blank(period) for period in periods]
        self._short = design.control.guard if design.learns_levels else design.window
        self._by_length: dict[int, Sums] = {}
        self._long: dict[tuple[int, int], Sums] = {}

    def cells(self, reference: int, length: int, shown: int = 0) -> Sums:
        """Return the observed and the expected counts of the last `length` periods, by period and
        node. Only what should have been reported by now is expected. A larger `shown` reaches that
        many periods back."""
        first, cells = self._first(max(length, shown)), self._cells
        counts, means = cells.counts[first:], cells.means[reference, first:]
        if length > self._short:
            means = positive_means(counts, self._held(reference, first)[0])
        return counts, means

    def adjusted(self, reference: int, length: int) -> Sums:
        """Return each node's observed and expected counts over the last `length` periods, rescaled
        to remove overdispersion. `reference` picks the fast or the slow baseline. A count already
        attributed to an incident is replaced by its expected value."""
        first = self._first(length)
        if first < self._first(self._short):
            if (reference, first) not in self._long:
                self._long[reference, first] = self._adjusted_long(reference, first)
            return self._long[reference, first]
        if reference not in self._by_length:
            self._by_length[reference] = self._adjusted_short(reference)
        counts, means = self._by_length[reference]
        return counts[len(self._rows) - first - 1], means[len(self._rows) - first - 1]

    def forecast(self, reference: int, length: int) -> Sums:
        """Return each node's observed and expected counts, summed over the last `length` periods,
        by the fast or the slow baseline (`reference`). The expected counts are as forecast for each
        period, without the floor that significance tests put under quiet night hours."""
        sums = np.zeros((2, self._nodes))
        for row in self._rows[self._first(length) :]:
            sums += row.counts, row.means(reference) * self._now.share(row)
        return sums[0], sums[1]

    def claim(self, nodes: NodeNumbers, length: int) -> None:
        """Mark the counts of `nodes` in the last `length` periods as covered by an incident, so
        that they raise no further alert and are not learnt as normal."""
        for row in self._rows[self._first(length) :]:
            row.reported[nodes] = True

    def forget(self) -> None:
        """Drop the cached sums over time windows. Call this after counts have changed, or have been
        attributed to an incident."""
        self._by_length, self._long = {}, {}
        for name in ("_cells", "_since", "_lessons"):
            vars(self).pop(name, None)

    def _first(self, length: int) -> int:
        """Return the index of the first period in the window of the last `length` periods."""
        return bisect_right(self._periods, self._periods[-1] - length)

    def _adjusted_short(self, reference: int) -> Sums:
        """Return the observed and expected counts by node, rescaled to vary as Poisson counts do,
        summed over the last period, the last two, and so on.

        Each period is adjusted by itself, since one wild count is far more common than several high
        ones in a row. The sums are then adjusted for the errors that last, such as the level's.
        """
        control, cells, first = self._design.control, self._cells, self._first(self._short)
        means = plain = cells.means[reference, first:]
        counts = np.where(cells.claimed[first:], means, np.maximum(cells.counts[first:], 0))
        if self._design.adjusted:
            noise = self._noise(reference, first, means)
            scaled = as_poisson(counts.ravel(), means.ravel(), noise.ravel(), control.wild)
            counts, means = (part.reshape(noise.shape) for part in scaled)
        counts, means = _summed(counts, means, plain, control.persistence)
        error = 1 + means * self._now.doubt * self._design.adjusted
        scaled = as_poisson(counts.ravel(), means.ravel(), error.ravel(), 0.0)
        return scaled[0].reshape(error.shape), scaled[1].reshape(error.shape)

    def _adjusted_long(self, reference: int, first: int) -> Sums:
        """Return each node's observed and expected counts over a long window, from index `first`
        on, rescaled to vary as Poisson counts do. Outliers are capped, as they are for learning.

        A sum varies with the noise of its periods, the error of the level that the node had when
        the window began, and the drift of the true level since then. The drift is a share of all
        nodes' noise beyond Poisson's, or else what they show in the same window, whichever is more.
        A node's own noise has no say in that, since a slow rise passes for noise.
        """
        control = self._design.control
        means, inside = self._held(reference, first)
        means, periods = means * inside, inside.sum(axis=0)
        counts, whole = (self._lessons[first:] * inside).sum(axis=0), means.sum(axis=0)
        noise = (self._noise(reference, first, means) * means).sum(axis=0) / (whole + TINY)
        own = np.maximum(noise, 1) + whole * self._now.doubt
        shared = self._baseline.spreads[reference].shared(whole / np.maximum(periods, 1))
        lasting = np.maximum(periods - 1, 0) * control.persistence * (shared - 1)
        shown = whole * drift(counts, whole, own, control.crowd)
        return as_poisson(counts, whole, own + np.maximum(lasting, shown), 0.0)

    def _held(self, reference: int, first: int) -> tuple[Array, Array]:
        """Return the expected counts by period and node from the period at index `first` on, and a
        mask of the counts to test. Each node's level is frozen where its time window begins, so
        that a slow rise cannot raise its own baseline. That is at its first known count after the
        last that an incident accounted for."""
        cells = self._cells
        means, units = cells.means[reference, first:], cells.units[reference, first:]
        inside = (np.arange(first, len(self._rows))[:, None] >= self._since) & (means > 0)
        held = cells.levels[:, first + inside.argmax(axis=0), np.arange(self._nodes)].max(axis=0)
        return np.where(inside & (units > 0), units * held, means), inside

    def _noise(self, reference: int, first: int, means: Means) -> Array:
        """Return the variance-to-mean ratio of each count, by period and node, from the period at
        index `first` on.

        Where a denominator has just grown, a rate is taken to be no more precise than it was, since
        nothing is known of the people who are new.
        """
        spread, control = self._baseline.spreads[reference], self._design.control
        if not len(self._rows[-1].denominators):
            return spread.of(control, means)
        growth = np.fmax(1, self._denominators[first:] / self._baseline.volumes)
        return np.asarray(spread.of(control, means / growth) * growth)

    @cached_property
    def _denominators(self) -> Array:
        ones = np.ones(self._nodes, np.float32)
        return np.array([r.denominators if len(r.denominators) else ones for r in self._rows])

    @cached_property
    def _since(self) -> Array:
        """By node, the index of the first recent period that a scan's longer time windows may test:
        just after the last one in which the node was in an incident, or had no sound expected
        count."""
        unfit = self._cells.claimed | (self._cells.levels[SLOW] <= 0)
        unfit[[not self._design.scans(row) for row in self._rows]] = True
        return np.asarray((unfit * np.arange(1, len(unfit) + 1)[:, None]).max(axis=0))

    @cached_property
    def _lessons(self) -> Array:
        """The recent counts by period and node as the baseline learns them, with extreme ones
        capped."""
        counts = np.maximum(self._cells.counts, 0)
        return np.asarray(np.fmin(counts, np.array([row.lesson for row in self._rows])))

    @cached_property
    def _cells(self) -> Cells:
        design, rows = self._design, self._rows
        counts, levels = np.array([r.counts for r in rows]), np.array([r.levels for r in rows])
        common, base = np.array([r.common for r in rows]).T, np.array([r.base for r in rows])
        units, levels = common[..., None] * base, levels.swapaxes(0, 1)
        if design.learns_levels and len(design.rhythm.cycles) > 1:  # Some nodes never sleep.
            least = [design.control.night * r.outlook.usual / r.outlook.seasonal for r in rows]
            units = np.maximum(units, np.array(least)[:, None] * self._denominators)
        due = ~np.array([r.unknown for r in rows]) * np.array([[r.factor] for r in rows])
        for place in range(self._first(len(self._now.arrived)), len(rows)):
            due[place] *= self._now.share(rows[place])
        units *= due
        means = units * levels
        for place, row in enumerate(rows):
            if not design.scans(row):  # A stratum that is too new has its counts for its means.
                means[:, place], units[:, place] = np.maximum(row.counts, 0), 0
            elif len(row.stated):
                stated = ~np.isnan(row.stated)
                means[:, place, stated] = (row.stated * due[place])[stated]
                units[:, place, stated] = 0
        claimed = np.array([row.reported for row in rows])
        return Cells(counts, claimed, positive_means(counts, means), levels, units)


@kernel
def _summed(counts: Counts, means: Means, plain: Means, persistence: float) -> Sums:
    """Sum rescaled counts and means over the last period, the last two, and so on. Each further
    period divides the sums by `persistence` times the share that rescaling took off `plain`."""
    periods, nodes = counts.shape
    observed, expected, sums = np.empty_like(counts), np.empty_like(means), np.zeros((3, nodes))
    for age in range(periods):
        row = periods - 1 - age
        for node in range(nodes):
            count = sums[0, node] = sums[0, node] + counts[row, node]
            mean = sums[1, node] = sums[1, node] + means[row, node]
            whole = sums[2, node] = sums[2, node] + plain[row, node]
            lasting = 1 + age * persistence * (1 - mean / (whole + TINY))
            observed[age, node], expected[age, node] = count / lasting, mean / lasting
    return observed, expected


def drift(counts: Counts, means: Means, noise: Array, fewest: int) -> float:
    """Estimate how far the nodes' true means have drifted from the expected `means` in a time
    window. The result is the relative variance that, added to the variance-to-mean ratios `noise`,
    leaves two thirds of the `counts` within one standard deviation.

    This is genomic control (Devlin and Roeder, 1999) across the nodes, so it needs no history. It
    is 0 unless at least `fewest` nodes have a mean over three times their `noise`.
    """
    telling = np.flatnonzero(means > 3 * noise)
    if len(telling) < fewest:
        return 0.0
    squares = 4 * (np.sqrt(counts[telling]) - np.sqrt(means[telling])) ** 2
    each, rank = (squares - noise[telling]) / means[telling], 2 * len(telling) // 3
    return max(0.0, float(np.partition(each, rank)[rank]))


class Pool:
    """The sum of several series of counts, such as streams or strata. Each is adjusted for its own
    dispersion first."""

    def __init__(self, series: Collection[Series]) -> None:
        self._series = series

    def cells(self, reference: int, length: int, shown: int = 0) -> Sums:
        """Return the observed and expected counts of the last `length` periods by period and node,
        summed over several streams or strata. `reference` picks the fast or the slow baseline."""
        return _added([series.cells(reference, length, shown) for series in self._series])

    def adjusted(self, reference: int, length: int) -> Sums:
        """Return a window's observed and expected counts by node, summed over the pooled series
        after each is rescaled to vary as Poisson counts do."""
        return _added([series.adjusted(reference, length) for series in self._series])

    def forecast(self, reference: int, length: int) -> Sums:
        """Return a window's observed and forecast counts by node, not adjusted, summed over the
        pooled series."""
        return _added([series.forecast(reference, length) for series in self._series])


def _added(sums: list[Sums]) -> Sums:
    counts, means = np.sum(sums, axis=0)
    return counts, means
