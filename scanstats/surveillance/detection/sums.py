"""Observed and expected counts over the windows that end with one period."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.scanstats.statistics.likelihood import positive_means
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import FAST, SLOW, TINY
from graphvigil.scanstats.surveillance.counts import as_poisson

Sums = tuple[Array, Array]
"""Observed counts and expected counts, by node, or by period and node."""


class Cells(NamedTuple):
    """A series' recent periods, as arrays by period and node."""

    counts: Array
    means: Array
    """By reference first, the counts that should have been reported by now."""
    claimed: Array
    """Marks the counts that an incident accounts for."""


class Series:
    """The recent periods of one series of counts: a stream, a stratum, or the total of them."""

    def __init__(
        self, design: Design, baseline: Baseline, rows: Sequence[Row], periods: Sequence[int]
    ) -> None:
        """Arrays by period go by `periods`, of which `rows` may lack some."""
        self._design, self._baseline, self._now = design, baseline, baseline.now
        self._ages, self._nodes = [periods[-1] - period for period in periods], len(baseline.ages)
        places = {period: place for place, period in enumerate(periods)}
        self._rows = {places[row.period]: row for row in rows if row.period in places}
        self._adjusted: dict[int, Sums] = {}

    def cells(self, reference: int, length: int, shown: int = 0) -> Sums:
        """Return the counts by period and node in a window, and the counts that should have been
        reported by now. With `shown`, they reach that many periods back."""
        first = self._first(max(length, shown))
        return self._cells.counts[first:], self._cells.means[reference, first:]

    def adjusted(self, reference: int, length: int) -> Sums:
        """Return a window's counts and expected counts by node, rescaled to vary as Poisson counts
        do. A count that an incident accounts for is taken to be just as expected."""
        if reference not in self._adjusted:
            self._adjusted[reference] = self._by_length(reference)
        counts, means = self._adjusted[reference]
        periods = len(self._ages) - self._first(length)
        return counts[periods - 1], means[periods - 1]

    def forecast(self, reference: int, length: int) -> Sums:
        """Return a window's counts by node, and the sums of each period's own expected counts.
        These have no floor for the night."""
        rows = [row for place, row in self._rows.items() if self._ages[place] < length]
        sums = np.zeros((2, self._nodes))
        for row in rows:
            sums += row.counts, row.means(reference) * self._now.share(row)
        return sums[0], sums[1]

    def claim(self, nodes: Array, length: int) -> None:
        """Mark some nodes' counts in a window as accounted for by an incident."""
        for place, row in self._rows.items():
            row.reported[nodes] |= self._ages[place] < length

    def forget(self) -> None:
        """Drop the cached sums, after counts have changed or have been claimed."""
        self._adjusted.clear()
        vars(self).pop("_cells", None)

    def _first(self, length: int) -> int:
        """Return the place of a window's first period."""
        return sum(age >= length for age in self._ages)

    def _by_length(self, reference: int) -> Sums:
        """Return the adjusted sums of the last period, of the last two, and so on.

        Each period is adjusted by itself, since one wild count is far more common than several
        high ones in a row. The sums are then adjusted for the errors that last.
        """
        control, cells = self._design.control, self._cells
        means = plain = cells.means[reference]
        counts = np.where(cells.claimed, means, np.maximum(cells.counts, 0))
        if self._design.adjusted:
            growth = self._growth()
            noise = self._baseline.spreads[reference].of(control, means / growth) * growth
            noise += means * self._now.doubt
            scaled = as_poisson(counts.ravel(), means.ravel(), noise.ravel(), control.wild)
            counts, means = (part.reshape(noise.shape) for part in scaled)
        counts, means, plain = (part[::-1].cumsum(axis=0) for part in (counts, means, plain))
        earlier = np.arange(len(counts))[:, None]
        lasting = 1 + earlier * control.persistence * (1 - means / (plain + TINY))
        return counts / lasting, means / lasting

    def _growth(self) -> Array | float:
        """Return by how many times each denominator exceeds its node's usual one. A rate is then no
        more precise than it was, since nothing is known of the people who are new."""
        rows = {place: row for place, row in self._rows.items() if len(row.denominators)}
        if not rows:
            return 1.0
        growth = np.ones((len(self._ages), self._nodes))
        given = np.array([row.denominators for row in rows.values()])
        growth[list(rows)] = np.fmax(1, given / self._baseline.volumes)
        return growth

    @cached_property
    def _cells(self) -> Cells:
        design, shape = self._design, (len(self._ages), self._nodes)
        floor = design.control.night * (design.learns_levels and len(design.rhythm.cycles) > 1)
        cells = Cells(np.zeros(shape), np.zeros((2, *shape)), np.zeros(shape, bool))
        for place, row in self._rows.items():
            cells.counts[place], cells.claimed[place] = row.counts, row.reported
            if not design.scans(row):  # A stratum that is too new has its counts for its means.
                cells.means[:, place] = np.maximum(row.counts, 0)
                continue
            for reference in (FAST, SLOW):
                means = row.means(reference, floor=floor) * self._now.share(row)
                cells.means[reference, place] = positive_means(row.counts, means)
        return cells


class Pool:
    """Several series taken together. Each is adjusted for its own dispersion first."""

    def __init__(self, series: Collection[Series]) -> None:
        self._series = series

    def cells(self, reference: int, length: int, shown: int = 0) -> Sums:
        """Return the sum of the series' `cells`."""
        return _added([series.cells(reference, length, shown) for series in self._series])

    def adjusted(self, reference: int, length: int) -> Sums:
        """Return the sum of the series' `adjusted` counts."""
        return _added([series.adjusted(reference, length) for series in self._series])

    def forecast(self, reference: int, length: int) -> Sums:
        """Return the sum of the series' `forecast`."""
        return _added([series.forecast(reference, length) for series in self._series])


def _added(sums: list[Sums]) -> Sums:
    counts, means = np.sum(sums, axis=0)
    return counts, means
