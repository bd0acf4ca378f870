"""Observed and expected counts over the windows that end with one period."""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers
from graphvigil.scanstats.statistics.likelihood import positive_means
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import SLOW
from graphvigil.scanstats.surveillance.counts import Sums
from graphvigil.scanstats.surveillance.detection.rescaling import (
    drift,
    held_means,
    long_sums,
    rescaled,
    short_sums,
)


class Cells(NamedTuple):
    """The observed and expected counts of one series in its recent periods, as arrays by period and
    node. `means` and `units` have an extra first axis, for the fast and the slow baseline."""

    counts: Counts
    claimed: Array
    """Marks the counts that an incident accounts for."""
    means: Means
    """The counts that should have been reported by now."""
    levels: Array
    """By period, baseline and node. They are 0 where the scan was too young to scan."""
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
        self._sums: dict[tuple[int, int], Sums] = {}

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
        if (key := (reference, first := self._first(length))) not in self._sums:
            long = first < self._first(self._short)
            adjust = self._adjusted_long if long else self._adjusted_short
            self._sums[key] = adjust(reference, first)
        return self._sums[key]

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
        self._by_length, self._sums = {}, {}
        for name in ("_cells", "_lessons"):
            vars(self).pop(name, None)

    def _first(self, length: int) -> int:
        """Return the index of the first period in the window of the last `length` periods."""
        return bisect_right(self._periods, self._periods[-1] - length)

    def _adjusted_short(self, reference: int, first: int) -> Sums:
        """Return the rescaled sums by node over a short window, from index `first` on.

        Slow levels grow stale, at times far more than at others. So against them an excess counts
        only beyond the drift that nodes outside incidents commonly show in the same window, and
        always beyond `control.raised` times.
        """
        if reference not in self._by_length:
            self._by_length[reference] = self._by_age(reference)
        control, age = self._design.control, len(self._rows) - first - 1
        counts, means = self._by_length[reference][0][age], self._by_length[reference][1][age]
        if reference == SLOW and self._nodes >= control.crowd:
            calm = ~self._cells.claimed[max(0, first - 1) :].any(axis=0)
            stale = math.sqrt(drift(counts, means * calm, 1.0, control.crowd))
            allowed = min(stale, control.raised - 1) * means
            counts = np.minimum(counts, np.maximum(counts - allowed, means))
        return counts, means

    def _by_age(self, reference: int) -> Sums:
        """Return the rescaled sums by node over the last period, the last two, and so on."""
        control, cells, first = self._design.control, self._cells, self._first(self._short)
        means, doubt = cells.means[reference, first:], self._now.doubt * self._design.adjusted
        adjusted = self._design.adjusted
        noise = self._noise(reference, first, means) if adjusted else np.ones_like(means)
        counts, claimed = cells.counts[first:], cells.claimed[first:]
        return short_sums(counts, claimed, means, noise, doubt, control.wild, control.persistence)

    def _adjusted_long(self, reference: int, first: int) -> Sums:
        """Return the rescaled sums by node over a long window, from index `first` on. Outliers are
        capped, as they are for learning.

        A sum varies with the noise of its periods, the error of the level that the node had when
        the window began, and the drift of the true level since then. The drift is a share of all
        nodes' noise beyond Poisson's, or else what they show in the same window, whichever is more.
        A node's own noise has no say in that, since a slow rise passes for noise.
        """
        control, (means, inside) = self._design.control, self._held(reference, first)
        noise, terms = self._noise(reference, first, means), self._baseline.spreads[reference].terms
        errors = self._now.doubt, self._rows[-1].number + 1
        counts, whole, own, lasting = long_sums(
            self._lessons[first:], means, inside, noise, *errors, terms, control.persistence
        )
        shown = whole * drift(counts, whole, own, control.crowd)
        return rescaled(counts, whole, own + np.maximum(lasting, shown))

    def _held(self, reference: int, first: int) -> tuple[Array, Array]:
        """Return the expected counts of a long window from index `first` on, by period and node,
        and a mask of the counts to test."""
        cells = self._cells
        means, units = cells.means[reference, first:], cells.units[reference, first:]
        return held_means(means, units, cells.levels[first:], cells.claimed[first:])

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
        units = np.multiply(common[..., None], base, order="C")
        if design.learns_levels and len(design.rhythm.cycles) > 1:  # Some nodes never sleep.
            least = [r.outlook.usual / r.outlook.seasonal / design.control.surge for r in rows]
            units = np.maximum(units, np.array(least)[:, None] * self._denominators)
        due = ~np.array([r.unknown for r in rows]) * np.array([[r.factor] for r in rows])
        for place in range(self._first(len(self._now.arrived)), len(rows)):
            due[place] *= self._now.share(rows[place])
        units *= due
        means = np.multiply(units, levels.swapaxes(0, 1), order="C")
        for place, row in enumerate(rows):
            if not design.scans(row):  # A stratum that is too new has its counts for its means.
                means[:, place], units[:, place], levels[place] = np.maximum(row.counts, 0), 0, 0
            elif len(row.stated):
                stated = ~np.isnan(row.stated)
                means[:, place, stated] = (row.stated * due[place])[stated]
                units[:, place, stated] = 0
        claimed = np.array([row.reported for row in rows])
        return Cells(counts, claimed, positive_means(counts, means), levels, units)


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
