"""The sums over the windows that end with one period, and the search of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.scanstats.apdl.algebra import Polynomial
from graphvigil.scanstats.apdl.fields import BASELINES
from graphvigil.scanstats.apdl.model import Model
from graphvigil.scanstats.arrays import Map, map_from
from graphvigil.scanstats.clusters import Scan
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.scores import value_of
from graphvigil.scanstats.space import BANNED
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.likelihood import CountRatio, Test, positive_means
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import FAST, TINY, Control
from graphvigil.scanstats.surveillance.counts import as_poisson
from graphvigil.scanstats.surveillance.detection.candidates import (
    Layout,
    best_sets,
    discs_of,
    group_of,
)

Sums = tuple[Array, Array]
"""A window's observed counts and expected counts, each by node."""
_PRUNED = 100
"""The largest set that is pruned. Larger ones come from spanning trees, with no needless leaves."""


def layout_of(
    control: Control, edges: Array, nodes: int, hubs: int | str | None, limit: int | None
) -> Layout:
    """Prepare the graph of some edges for the search. A node with more neighbours than `hubs` is a
    hub, where any text stands for the usual number."""
    links = whole = map_from(edges, nodes)
    degrees, is_hub = np.diff(whole.starts), np.zeros(nodes, bool)
    if hubs is not None and degrees.any():
        least, times = control.hub_degree
        usual = max(least, times * np.median(degrees[degrees > 0]))
        is_hub = degrees > (usual if isinstance(hubs, str) else hubs)
    if is_hub.any():
        links = map_from(edges[~is_hub[edges].any(axis=1)], nodes)
    size = min(limit or control.sizes[-1], control.sizes[-1]) if control.discs else 1
    return Layout(links, whole, np.flatnonzero(is_hub).astype(np.int32), discs_of(links, size))


@dataclass(frozen=True)
class Question:
    """What a live scan searches for, and in which nodes, windows and graph."""

    model: Model
    limit: int | None
    radius: float | None
    lengths: list[int]
    """The lengths of the windows, in periods."""
    nodes: Nodes
    """The ids and attributes of the nodes."""
    layout: Callable[[int, int], Layout]
    """A function that gives a window's graph, from its last period and its length."""


class Windows:
    """The windows of recent periods that end with one period: their sums, and the search of each.

    Raises `ScanError` if the model does not fit the data.

    The Poisson statistics are sought in every shape of `candidates`. Any other model, and sets
    beyond those sizes, have one more shape, which the general search covers.
    """

    def __init__(
        self, design: Design, question: Question, baseline: Baseline, rows: Sequence[Row]
    ) -> None:
        self._design, self._question, self._baseline = design, question, baseline
        control, model, limit = design.control, question.model, question.limit
        self.of_rates, self._now = model.of_rates, baseline.now
        self.lengths, self.period = question.lengths, rows[-1].period
        earlier = (row for row in rows[:-1] if self.period - row.period < self.lengths[-1])
        usable = (r for r in earlier if r.is_scanned(control) or design.source == "population")
        self.rows = [*usable, rows[-1]]
        learnt = design.adjusted and design.source == "learnt"
        self._floor = control.night * (learnt and len(design.rhythm.cycles) > 1)
        self.references = 1 + (learnt and control.slow_reference)
        plain = design.adjusted and not (model.source or question.radius)
        plain = plain and model.name in ("poisson", "kulldorff")
        sizes = sorted({min(size, limit or size) for size in control.sizes})
        self._sizes = np.array(sizes if plain else [], np.int64)
        self._general = not plain or not limit or limit > sizes[-1]
        self.hub_shape = len(sizes) + 1 if plain else -1
        large = [*(self._sizes > control.small), False, True, *[True] * self._general]
        self.large = np.array(large if plain else [False])
        """By shape, whether it is handicapped: the larger sizes, the hub's group and the general
        search, unless that is the only one."""
        self._scans: dict[int, Scan] = {}
        self._adjusted: dict[tuple[int, int], Sums] = {}
        if self._general:
            self._scan(1)

    def layout(self, length: int) -> Layout:
        return self._question.layout(self.period, length)

    def within(self, length: int) -> list[Row]:
        return [row for row in self.rows if self.period - row.period < length]

    def means(self, reference: int, row: Row) -> Array:
        """Return each node's expected count in a period, less what is not yet due to be
        reported."""
        means = row.means(reference, floor=self._floor)
        return np.asarray(means * self._now.share(row))

    def sums(self, reference: int, length: int) -> Sums:
        """Return a window's counts and expected counts by node, not adjusted for dispersion."""
        counts, means = np.zeros((2, len(self.rows[-1].counts)))
        for row in self.within(length):
            counts += np.maximum(row.counts, 0) if self.of_rates else row.counts
            means += self.means(reference, row)
        return counts, positive_means(counts, means)

    def lately(self) -> Sums:
        """Return the counts and slow expected counts of the last periods, which could end an
        incident. The night's floor is left out, or every night would end it."""
        rows, reference = self.within(self._design.control.quiet), self.references - 1
        means = np.sum([self._baseline.due(reference, row) for row in rows], axis=0)
        return self.sums(reference, self._design.control.quiet)[0], means

    def adjusted(self, reference: int, length: int) -> Sums:
        """Return a window's counts and expected counts by node, rescaled to vary as Poisson counts
        do.

        A count that an incident accounts for is taken to be just as expected.

        Each period is adjusted by itself, since one wild count is far more common than several
        high ones in a row. The sums are then adjusted for the errors that last.
        """
        if not self.of_rates:
            return self.sums(reference, length)
        if (reference, length) not in self._adjusted:
            control, adjusted = self._design.control, self._design.adjusted
            lengths = [length] if (reference, 1) in self._adjusted else [*self.lengths, length]
            wanted = {n: len(self.within(n)) for n in lengths}
            counts, means, whole = np.zeros((3, len(self.rows[-1].counts)))
            for periods, row in enumerate(self.rows[::-1][: max(wanted.values())], 1):
                cells = positive_means(row.counts, self.means(reference, row))
                own = np.where(row.reported, cells, np.maximum(row.counts, 0))
                whole += cells
                if adjusted:
                    noise = self._baseline.noise(control, reference, row, cells)
                    own, cells = as_poisson(own, cells, noise, control.wild)
                counts, means = counts + own, means + cells
                for n in (n for n in wanted if wanted[n] == periods):
                    lasting = 1 + (periods - 1) * control.persistence * (1 - means / (whole + TINY))
                    self._adjusted[reference, n] = counts / lasting, means / lasting
        return self._adjusted[reference, length]

    def forget(self) -> None:
        """Drop the cached adjusted sums. Call this after an incident has claimed more counts."""
        self._adjusted.clear()

    def best(self, length: int, sums: Sums, banned: Array) -> tuple[Array, list[Array]]:
        """Search a window. Returns the score and the nodes of each shape's best set outside
        `banned`."""
        values, sets, (counts, means) = np.empty(0), [], sums
        if len(self._sizes):
            total = float(counts.sum()) * self._design.relative
            means = means * (total / (means.sum() + TINY)) if total else means
            seeds = max(self._design.control.seeds, len(counts) // self._design.control.seeds)
            found = best_sets(self.layout(length), counts, means, total, banned, self._sizes, seeds)
            values, sets = found.values, list(found.sets)
        if self._general:
            scan, statistic = self._scan(length), self._statistic(length, sums)
            marks = np.where(banned, BANNED, scan.marks).astype(np.int8)
            value, nodes = scan.search.best(statistic, marks)
            values, sets = np.append(values, value if value > 1e-12 else 0.0), [*sets, nodes]
        return values, sets

    def members(
        self, reference: int, length: int, shape: int, found: Array, banned: Array
    ) -> Array:
        """Return the nodes to report for a set from `best`, without those neither high nor a
        bridge."""
        nodes, (counts, means) = found[found >= 0], self.adjusted(reference, length)
        if shape == self.hub_shape:
            group = group_of(self.layout(length).whole, nodes[0], counts, means, banned)[1]
            whole = np.append(group, nodes[~banned[nodes]])
            # A hub far below its own level would hide the excess in the alert's sums.
            with_hub, without = (self.strength(reference, length, own) for own in (whole, group))
            return np.sort(whole if 2 * with_hub > without else group)
        if not self._question.model.source and len(nodes) <= _PRUNED:
            nodes = _pruned(self.layout(length).links, nodes, counts - means)
        return np.sort(nodes)

    def replicate(self, random: np.random.Generator) -> Array:
        """Simulate counts with no cluster, and return their best scores by window and shape."""
        model, nobody = self._question.model, np.zeros(len(self.rows[-1].counts), bool)
        if not model.of_rates:
            scan = self._scan(1)
            drawn = self._statistic(1, self.adjusted(FAST, 1)).drawn(random)
            return np.array([[max(0.0, scan.search.best(drawn, scan.marks)[0])]])
        counts, means, values = np.zeros(len(nobody)), np.zeros(len(nobody)), []
        for length in self.lengths:
            more = np.maximum(self.adjusted(FAST, length)[1] - means, 0)
            counts, means = counts + random.poisson(np.minimum(more, 1e18)), means + more
            conditional = model.relative or self._design.source != "learnt"
            factor = counts.sum() / (means.sum() + TINY) if conditional else 1.0
            values.append(self.best(length, (counts, means * factor), nobody)[0])
        return np.array(values)

    def on_gumbel_scale(self, values: Array) -> Array:
        return self._scan(1).statistic.on_gumbel_scale(values) if self._general else values

    @property
    def tail_scale(self) -> float:
        return self._scan(1).statistic.tail_scale

    @property
    def extent(self) -> list[float]:
        """The numbers of edges and of active nodes, on which a best score under the null chiefly
        depends."""
        active = -np.expm1(-self.adjusted(FAST, self.lengths[-1])[1])
        return [len(self.layout(self.lengths[-1]).links.neighbours), float(active.sum())]

    def strength(self, reference: int, length: int, nodes: Array) -> float:
        """Score one given set in a window: by the Poisson likelihood ratio, for any model of
        rates."""
        counts, means = sums = self.adjusted(reference, length)
        if not self.of_rates:
            return value_of(self._statistic(1, sums).score, nodes)
        return float(
            self.ratios(counts[nodes].sum(keepdims=True), means[nodes].sum(keepdims=True))[0]
        )

    def lone_chance(self, reference: int, length: int, nodes: Array) -> float:
        """Return a floor for the p-value of a cluster with just one case, and 0 for any other
        cluster.

        It is the chance of a case in one period at some node that is about as quiet. No smooth tail
        fits so coarse a score.
        """
        counts, means = self.sums(reference, length)[0], self.means(reference, self.rows[-1])
        if not self.of_rates or counts[nodes].sum() != 1:
            return 0.0
        alike = means <= self._design.control.surge * means[nodes].sum()
        return float(-np.expm1(-means[alike].sum()))

    def ratios(self, counts: Array, means: Array) -> Array:
        """Return each count's Poisson log-likelihood ratio, or 0 if it lies on a side that is not
        sought."""
        sought = np.where(counts > means, self._test.high > 0, self._test.low < 0)
        return np.asarray(
            sought * (counts * np.log((counts + TINY) / (means + TINY)) + means - counts)
        )

    def score(self, reference: int, length: int, nodes: Array) -> float:
        """Compute the score that an alert shows for a set: the model's own statistic in the
        window."""
        ranked = self._question.model.reads == "p"
        sums = self.adjusted(reference, length) if ranked else self.sums(reference, length)
        if not self._general:
            return value_of(CountRatio(self._test, *sums).score, nodes)
        scan, statistic = self._scan(length), self._statistic(length, sums)
        return scan.reported(statistic, scan.search.value(statistic, nodes))

    def expected(self, reference: int, length: int, row: Row) -> Array:
        """Return a period's expected counts under the model's null, which may differ from the
        baseline."""
        model = self._question.model
        if not model.of_rates:
            return self._statistic(1, self.sums(FAST, 1)).expected
        factor = 1.0
        if model.likelihood:
            factor = model.likelihood.mean.multiple_of(Polynomial.of(BASELINES)) or 1.0
        if model.relative:
            counts, means = self.sums(reference, length)
            factor = counts.sum() / (means.sum() + TINY)
        return np.asarray(positive_means(row.counts, self.means(reference, row)) * factor)

    @cached_property
    def _test(self) -> Test:
        model = self._question.model
        return model.likelihood.test if model.likelihood else Test(against_outside=model.relative)

    def _nodes(self, length: int, sums: Sums) -> Nodes:
        graph = self.layout(length).links
        return replace(self._question.nodes, graph=graph, counts=sums[0], baselines=sums[1])

    def _statistic(self, length: int, sums: Sums) -> Statistic:
        return self._question.model.statistic_on(self._nodes(length, sums))

    def _scan(self, length: int) -> Scan:
        """Bind the model to a window's edges and to the last period's baselines, for the general
        search."""
        if (key := id(self.layout(length))) not in self._scans:
            nodes = self._nodes(length, self.sums(FAST, 1))
            self._scans[key] = self._question.model.scan(
                nodes, self._question.limit, self._question.radius
            )
        return self._scans[key]


def _pruned(graph: Map, nodes: Array, excess: Array) -> Array:
    """Drop nodes without an excess, lowest first, for as long as the rest stay connected."""
    while True:
        low = nodes[excess[nodes] <= 0]
        rests = (nodes[nodes != node] for node in low[np.argsort(excess[low], kind="stable")])
        if (rest := next((rest for rest in rests if _connected(graph, rest)), None)) is None:
            return nodes
        nodes = rest


def _connected(graph: Map, nodes: Array) -> bool:
    return len(nodes) > 0 and len(graph.walk(nodes[0], nodes)) == len(nodes)
