"""The scans of one period: one for each window that ends with it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.clusters import Scan
from graphvigil.scanstats.history.dispersion import as_poisson
from graphvigil.scanstats.history.ranking import combined, poisson_tail
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.scores import value_of
from graphvigil.scanstats.space import BANNED
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.likelihood import CountRatio, Test
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.recent import Recent
from graphvigil.stream.detectors.scan.settings import ScanSettings


class Windows:
    """Raises `ScanError` if the model does not fit the data. Windows go by length, in periods."""

    def __init__(self, settings: ScanSettings, recent: Recent, reading: Reading) -> None:
        self._settings, self._recent, self._model = settings, recent, settings.compiled
        self.lengths = settings.window_lengths
        self.rows = rows = recent.within(self.lengths[-1])
        self.ages = np.array([reading.period - row.period for row in rows])
        self.counts = np.array([row.counts * (not row.missing) for row in rows])
        self._reported = np.array([row.reported for row in rows])
        self._dispersion = np.array([row.dispersion for row in rows])
        self._levels = self.means(1) / self._dispersion
        columns = {name: recent.by_node(values, np.nan) for name, values in reading.columns.items()}
        nothing = Map(np.zeros(1, np.int64), np.empty(0, np.int32))
        self._nodes = Nodes(
            recent.ids, nothing, rows[-1].counts, rows[-1].means, None, None, columns, raw_value
        )
        self._scans: dict[frozenset[int], Scan] = {}
        self._statistics: dict[int, Statistic] = {}
        self._ratios: dict[int, Statistic] = {}
        self.scan(1)

    def means(self, length: int) -> Array:
        """By period and node. Within the window, levels stay as they were before it began, or a
        slow rise would be expected as it came. Only an ordinary common change is followed."""
        means = np.array([row.means * (not row.missing) for row in self.rows])
        inside = [i for i, row in enumerate(self.rows) if self.ages[i] < length and not row.missing]
        for i in inside[1:]:
            row = self.rows[i]
            before = self.rows[inside[0]].levels * row.cycles
            learnt = ~np.isnan(before + row.levels)
            if usual := before[learnt].sum():
                means[i, learnt] = before[learnt] * min(row.reach, row.means[learnt].sum() / usual)
        return np.asarray(means * [row.arrived for row in self.rows])

    def scan(self, length: int) -> Scan:
        """Constraints are bound to the last period's baselines, and to the window's edges."""
        rows = self._recent.within(length)
        key = frozenset(id(row.edges) for row in rows)
        if key not in self._scans:
            nodes = replace(self._nodes, graph=self._recent.map_of(rows, self._settings.hubs))
            self._scans[key] = self._model.scan(
                nodes, self._settings.limit, self._settings.max_radius
            )
        return self._scans[key]

    def graph(self, length: int) -> Map:
        return Map(*self.scan(length).search.space[:2])

    def statistic(self, length: int) -> Statistic:
        if length not in self._statistics:
            ranks = None
            if self._model.reads == "p":
                cells = np.array(
                    [np.ones(len(r.counts)) if r.missing else r.ranks for r in self.rows]
                )
                ranks = np.where(self._reported, 0.5, cells)
            self._statistics[length] = self._of(length, *self._adjusted(length), ranks)
        return self._statistics[length]

    def best(self, length: int, banned: Array) -> tuple[float, Array]:
        """The best set outside `banned`; empty, and of value 0, if none scores more."""
        scan = self.scan(length)
        marks = np.where(banned, BANNED, scan.marks).astype(np.int8)
        value, nodes = scan.search.best(self.statistic(length), marks)
        return (value, np.sort(nodes)) if value > 1e-12 else (0.0, nodes[:0])

    def replicate(self, random: np.random.Generator) -> list[float]:
        """The best value in each window, of data with no cluster."""
        if not self._model.of_rates:
            statistics = [self.statistic(1).drawn(random)]
        else:
            counts, means = random.poisson(self._levels).astype(np.float64), self._levels
            if self._model.relative or self._settings.baseline != "learnt":
                means = means * (counts.sum(axis=1) / (means.sum(axis=1) + 1e-300))[:, None]
            ranks = poisson_tail(counts, means) if self._model.reads == "p" else None
            statistics = [
                self._of(length, *self._summed(length, counts, means), ranks)
                for length in self.lengths
            ]
        scans = zip(map(self.scan, self.lengths), statistics, strict=True)
        return [max(0.0, scan.search.best(statistic, scan.marks)[0]) for scan, statistic in scans]

    def strength(self, nodes: Array, length: int) -> float:
        """A likelihood ratio for these very nodes, whatever the statistic that found them."""
        if not self._model.of_rates:
            return value_of(self.statistic(1).score, nodes)
        if length not in self._ratios:
            self._ratios[length] = CountRatio(self._test, *self._adjusted(length))
        return value_of(self._ratios[length].score, nodes)

    def onset(self, nodes: Array) -> int:
        """The length of the window in which these nodes stand out most."""
        return max(
            (int(age) + 1 for age in self.ages[::-1]),
            key=lambda n: round(self.strength(nodes, n), 9),
        )

    def score(self, nodes: Array, length: int) -> float:
        """The model's own score, of the counts as they are."""
        scan, ranked = self.scan(length), self._model.reads == "p"
        statistic = (
            self.statistic(length)
            if ranked
            else self._of(length, *self._summed(length, self.counts, self.means(length)), None)
        )
        return scan.reported(statistic, scan.search.value(statistic, nodes))

    @cached_property
    def extent(self) -> list[float]:
        """What the best score under the null chiefly depends on."""
        active = -np.expm1(-self._levels.mean(axis=0) * self.lengths[-1])
        return [len(self.graph(self.lengths[-1]).neighbours), float(active.sum())]

    @property
    def _test(self) -> Test:
        return (
            self._model.likelihood.test
            if self._model.likelihood
            else Test(against_outside=self._model.relative)
        )

    def _summed(self, length: int, first: Array, second: Array) -> tuple[Array, Array]:
        return first[self.ages < length].sum(axis=0), second[self.ages < length].sum(axis=0)

    def _adjusted(self, length: int) -> tuple[Array, Array]:
        """The counts that no incident accounts for, and their means, as if they were Poisson."""
        cells = self.means(length)
        news = np.where(self._reported & self._model.of_rates, cells, self.counts)
        counts, means = self._summed(length, news, cells)
        variances = (cells * self._dispersion)[self.ages < length].sum(axis=0)
        return as_poisson(counts, means, np.maximum(1, variances / (means + 1e-300)))

    def _of(self, length: int, counts: Array, means: Array, ranks: Array | None) -> Statistic:
        p = None if ranks is None else combined(ranks[self.ages < length])
        nodes = replace(self._nodes, graph=self.graph(length), counts=counts, baselines=means, p=p)
        return self._model.statistic_on(nodes)
