"""Observed and expected counts over the windows that end with one period."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from graphvigil.runtime.kernels import Array
from graphvigil.scanstats.statistics.likelihood import positive_means
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import FAST, SLOW, TINY
from graphvigil.scanstats.surveillance.counts import as_poisson

Sums = tuple[Array, Array]
"""Observed counts and expected counts, by node, or by period and node."""


class Series:
    """The recent periods of one series of counts: a stream, a stratum, or the total of them.

    Over a window, a node is held to the level that it had when the window began, so a rise cannot
    hide by raising its own baseline. If a count has since been missing or claimed by an incident,
    or the node is newer than that, it is held to its first level afterwards.
    """

    def __init__(
        self, design: Design, baseline: Baseline, rows: Sequence[Row], periods: Sequence[int]
    ) -> None:
        """Arrays by period go by `periods`, of which `rows` may lack some."""
        self._design, self._baseline, self._now = design, baseline, baseline.now
        self._ages, self._nodes = periods[-1] - np.array(periods), len(baseline.ages)
        places = {period: place for place, period in enumerate(periods)}
        self._rows = {places[row.period]: row for row in rows if row.period in places}
        self._starts = np.zeros(self._nodes, int)
        for place, row in self._rows.items():
            unfit = row.reported | row.unknown | (row.levels[SLOW] <= 0) | (not design.scans(row))
            self._starts[unfit] = place + 1
        self._starts = np.maximum(self._starts, min(self._rows, default=0))
        self._adjusted: dict[tuple[int, int], Sums] = {}

    def cells(self, reference: int, length: int, shown: int = 0) -> Sums:
        """Return the counts by period and node in a window, and the counts that should have been
        reported by now. With `shown`, they reach that many periods back."""
        first, cells = self._first(max(length, shown)), self._cells
        levels = self._held(cells["levels"][reference], length, first)
        if self._design.holds_levels:
            # What all levels have gained alike is a matter of the common level.
            gains = np.log((cells["levels"][reference, first:] + TINY) / (levels + TINY))
            shared = np.clip(gains, -1, 1).sum(axis=1) / max(
                self._nodes, self._design.control.crowd
            )
            levels = levels * np.exp(np.maximum(shared, 0))[:, None]
        means = cells["unit"][reference, first:] * np.where(cells["stated"][first:], 1, levels)
        counts = cells["counts"][first:]
        return counts, positive_means(counts, means)

    def adjusted(self, reference: int, length: int) -> Sums:
        """Return a window's counts and expected counts by node, rescaled to vary as Poisson counts
        do. A count that an incident accounts for is taken to be just as expected.

        Each period is adjusted by itself, since one wild count is far more common than several
        high ones in a row. The sums are then adjusted for the errors that last: the whole error of
        the level, and a share of the other variance beyond Poisson's. Last, they are adjusted for
        the `drift` that the other nodes show in the same window.
        """
        if (key := (reference, first := self._first(length))) not in self._adjusted:
            (counts, means), cells = self.cells(reference, length), self._cells
            counts = np.where(cells["claimed"][first:], means, np.maximum(counts, 0))
            lasting, control, whole = 1.0, self._design.control, means.sum(axis=0)
            if self._design.adjusted:
                doubt, growth = self._held(cells["doubt"], length, first), cells["growth"][first:]
                noise = self._baseline.spreads[reference].of(control, means / growth) * growth
                noise += means * doubt
                scaled = as_poisson(counts.ravel(), means.ravel(), noise.ravel(), control.wild)
                counts, means = (part.reshape(noise.shape) for part in scaled)
                shared = control.persistence * (1 - means.sum(axis=0) / (whole + TINY))
                if reference == FAST and self._design.holds_levels:
                    # The level may rest on the counts of a few periods like the window's first.
                    known = 2 * control.memories[0] * means[: control.quiet].mean(axis=0)
                    shared = np.maximum(shared, means.mean(axis=0) / (known + 1))
                lasting = 1 + (len(means) - 1) * np.maximum(shared, (means * doubt).mean(axis=0))
            counts, means = counts.sum(axis=0) / lasting, means.sum(axis=0) / lasting
            if self._design.holds_levels and first < len(self._ages) - 1:
                stated, claimed = np.any([cells["stated"][first:], cells["claimed"][first:]], 1)
                if variance := drift(counts, means * ~stated, claimed, control.crowd):
                    noise = 1 + variance * means * ~stated
                    counts, means = as_poisson(counts, means, noise, control.wild)
            self._adjusted[key] = counts, means
        return self._adjusted[key]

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
        return int((self._ages >= length).sum())

    def _held(self, values: Array, length: int, first: int) -> Array:
        """Return values by period and node from the place `first` on, each held still from the
        start of a window."""
        if not self._design.holds_levels:
            return values[first:]
        starts = np.clip(self._starts, self._first(length), max(self._rows, default=0))
        places = np.arange(first, len(values))[:, None]
        return np.where(places > starts, values[starts, np.arange(self._nodes)], values[first:])

    @cached_property
    def _cells(self) -> dict[str, Array]:
        """The rows as arrays by period and node. `unit` is the expected count at a level of 1, or
        else the `stated` one. A denominator that has just had some `growth` makes a rate no more
        precise than it was, since nothing is known of those who are new."""
        design, shape = self._design, (len(self._ages), self._nodes)
        hourly = design.holds_levels and len(design.rhythm.cycles) > 1
        counts, unit, ones = np.zeros(shape), np.zeros((2, *shape)), np.ones(self._nodes)
        levels, doubt = np.zeros((2, *shape), np.float32), np.zeros(shape, np.float32)
        (claimed, stated), growth = np.zeros((2, *shape), bool), np.ones(shape, np.float32)
        for place, row in self._rows.items():
            counts[place], levels[:, place], doubt[place] = row.counts, row.levels, row.doubt
            claimed[place] = row.reported
            for reference in (FAST, SLOW):
                unit[reference, place] = row.means(reference, ones, design.control.night * hourly)
            unit[:, place] *= self._now.share(row)
            if not design.scans(row):
                stated[place], unit[:, place] = True, np.maximum(row.counts, 0)
            elif len(row.stated):
                stated[place] = ~np.isnan(row.stated)
            if len(row.denominators):
                growth[place] = np.fmax(1, row.denominators / self._baseline.volumes)
        arrays: dict[str, Array] = {
            "counts": counts,
            "unit": unit,
            "levels": levels,
            "doubt": doubt,
        }
        return arrays | {"claimed": claimed, "stated": stated, "growth": growth}


def drift(counts: Array, means: Array, claimed: Array, fewest: int) -> float:
    """Estimate the relative variance by which the nodes have drifted from their means in a window.

    This is genomic control (Devlin and Roeder, 1999) across the nodes, so it needs no history. The
    spread is that of the half of the nodes that lie closest together, so an outbreak in the others
    hardly moves it. `claimed` nodes count as far out. It is 0 unless the `fewest` nodes expect a
    few cases each.
    """
    telling = means >= 3
    if (nodes := int(telling.sum())) < fewest:
        return 0.0
    ratios = np.sort(np.sqrt(counts[telling & ~claimed] / means[telling & ~claimed]))
    if (half := min((nodes + 1) // 2, len(ratios))) < fewest / 2:
        return 0.0
    width = (ratios[half - 1 :] - ratios[: len(ratios) - half + 1]).min()
    deviation = 2 * width / (2 * ndtri((1 + half / (nodes + 1)) / 2))
    return max(0.0, float(deviation**2 / (1 + 2 * nodes**-0.5) - np.median(1 / means[telling])))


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
