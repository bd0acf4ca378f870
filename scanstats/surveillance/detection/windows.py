"""Searches for the best clusters in each time window that ends with the period being scanned."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers
from graphvigil.scanstats.apdl.algebra import Polynomial
from graphvigil.scanstats.apdl.fields import BASELINES
from graphvigil.scanstats.apdl.model import Model
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.clusters import Scan
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.scores import value_of
from graphvigil.scanstats.space import BANNED
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.likelihood import CountRatio, Test
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import FAST, SLOW, TINY
from graphvigil.scanstats.surveillance.counts import PoissonCells, Sums
from graphvigil.scanstats.surveillance.detection.candidates import best_sets, group_of
from graphvigil.scanstats.surveillance.detection.layout import Layout
from graphvigil.scanstats.surveillance.detection.sums import Pool, Series

History = tuple[Baseline, Sequence[Row]]
"""The baseline of a series of counts, and its periods up to the one that is scanned."""
_CARRIES = 1.0
"""The log-likelihood ratio with which a stream or stratum counts as carrying a cluster, if that is
also a tenth of the highest."""
_PRUNED = 100
"""The largest set that is pruned. Larger ones come from spanning trees, with no needless leaves."""
_NO_SCORES = np.empty(0)


@dataclass(frozen=True)
class Question:
    """The specification of a live scan's search for clusters: its statistical model, its limits on
    cluster size and radius, its time windows, and the nodes and graph to search."""

    model: Model
    limit: int | None
    radius: float | None
    lengths: list[int]
    """The lengths of the windows, in periods."""
    nodes: Nodes
    """The ids and attributes of the nodes."""
    layout: Callable[[int, int], Layout]
    """A function that gives a window's graph, from its last period and its length."""
    pooled: bool = False
    """Whether the parts are of different streams, whose total has no baseline worth testing."""


class Windows:
    """Sums a live scan's counts over each time window that ends with one period, and searches each
    window for the best clusters.

    Raises `ScanError` if the model does not fit the data.

    For the Poisson statistics, one best cluster is sought for each *shape* in `candidates`, such as
    discs or connected sets up to a given size. Any other model, and larger sets, count as one more
    shape, which the general search covers.

    Counts may have *parts*: streams, or strata. The last shape is then the set with the highest sum
    of log-likelihood ratios over the parts in which it is high (Kulldorff and others, 2007). It is
    chosen among the best sets of each part and of the whole.
    """

    def __init__(
        self, design: Design, question: Question, whole: History, parts: Mapping[str, History]
    ) -> None:
        self._design, self._question = design, question
        control, model, limit = design.control, question.model, question.limit
        self.of_rates, rows = model.of_rates, whole[1]
        self.lengths, self.period = question.lengths, rows[-1].period
        earlier = (row for row in rows[:-1] if self.period - row.period < self.lengths[-1])
        self.rows = [*filter(design.scans, earlier), rows[-1]]
        periods = [row.period for row in self.rows]
        self._total = Series(design, *whole, periods)
        self.parts = {name: Series(design, *part, periods) for name, part in parts.items()}
        self.series = Pool(self.parts.values()) if question.pooled and parts else self._total
        self.references = 1 + design.learns_levels
        plain = design.adjusted and not (model.source or question.radius)
        self._plain = plain and model.name in ("poisson", "kulldorff")
        self._sizes = np.array(sorted({min(size, limit or size) for size in control.sizes}))
        self._seeds = max(control.seeds, len(rows[-1].counts) // control.seeds)
        self._general = not self._plain or not limit or limit > control.sizes[-1]
        self.hub_shape = len(self._sizes) + 1 if self._plain else -1
        self.shapes = self.hub_shape + 1 + self._general + (len(parts) > 1)
        self._scans: dict[int, Scan] = {}
        self._layouts: dict[int, Layout] = {}
        if self._general:
            self._scan(1)

    def only(self, parts: Collection[str]) -> Self:
        """Return a view of these time windows that counts only the named streams or strata, or all
        of them if none is named."""
        view, chosen = copy.copy(self), [self.parts[name] for name in parts if name in self.parts]
        view.series = Pool(chosen) if chosen else self.series
        return view

    def layout(self, length: int) -> Layout:
        """Return the graph of the last `length` periods, prepared for the search."""
        if length not in self._layouts:
            self._layouts[length] = self._question.layout(self.period, length)
        return self._layouts[length]

    def within(self, length: int) -> list[Row]:
        return [row for row in self.rows if self.period - row.period < length]

    def sums(self, reference: int, length: int) -> Sums:
        """Return each node's observed and expected counts over the last `length` periods, not
        adjusted for overdispersion. `reference` chooses the fast or the slow baseline."""
        counts, means = self.series.cells(reference, length)
        return (np.maximum(counts, 0) if self.of_rates else counts).sum(axis=0), means.sum(axis=0)

    def adjusted(self, reference: int, length: int) -> Sums:
        """Return each node's observed and expected counts over the last `length` periods, as the
        significance test sees them: rescaled to vary as Poisson counts do, and without the excess
        that incidents already cover. `reference` picks the fast or the slow baseline."""
        return (self.series.adjusted if self.of_rates else self.sums)(reference, length)

    def claim(self, nodes: NodeNumbers, length: int) -> None:
        """Mark some nodes' counts in the last `length` periods as belonging to an incident, so that
        they raise no further alert. This covers the total and every stream or stratum."""
        for series in (self._total, *self.parts.values()):
            series.claim(nodes, length)

    def forget(self) -> None:
        """Drop the cached sums of counts over time windows, after counts have changed or have been
        assigned to an incident."""
        for series in (self._total, *self.parts.values()):
            series.forget()

    def search(self, reference: int, length: int, banned: Array) -> tuple[Array, list[Array]]:
        """Search the last `length` periods for clusters outside the `banned` nodes, against the
        fast or the slow baseline (`reference`). Returns the score and the nodes of the best cluster
        of each shape, such as a disc or a connected set up to some size."""
        if reference == SLOW and length > self._design.control.guard:  # It has the same levels.
            return np.zeros(self.shapes), []
        parts = [part.adjusted(reference, length) for part in self.parts.values()]
        return self._search(length, self.adjusted(reference, length), parts, banned)

    def carriers(self, reference: int, length: int, shape: int, found: Array) -> tuple[str, ...]:
        """Return the names of the streams or strata in which the cluster `found` has clearly high
        counts over the last `length` periods, against the baseline numbered `reference`. Return
        none if its `shape` says that it was found in their total."""
        if len(self.parts) < 2 or shape != self.shapes - 1:
            return ()
        nodes = found[found >= 0]
        ratios = {name: self.only([name]).strength(reference, length, nodes) for name in self.parts}
        least = min(highest := max(ratios.values()), max(_CARRIES, highest / 10))
        return tuple(name for name, ratio in ratios.items() if ratio >= least)

    def _search(
        self, length: int, whole: Sums, parts: list[Sums], banned: Array
    ) -> tuple[Array, list[Array]]:
        values, sets = self._best(length, whole, banned)
        if len(parts) < 2:
            return values, sets
        each = [sets, *(self._best(length, part, banned)[1] for part in parts)]
        found = (s[s >= 0] for own in each for i, s in enumerate(own) if i != self.hub_shape)
        if not (candidates := [nodes for nodes in found if len(nodes)]):
            return np.append(values, 0.0), [*sets, sets[0]]
        nodes, starts = np.concatenate(candidates), np.cumsum([0, *map(len, candidates[:-1])])
        cells = np.array([(counts[nodes], means[nodes]) for counts, means in parts])
        totals = np.add.reduceat(cells, starts, axis=-1)
        scores = self.ratios(totals[:, 0], totals[:, 1]).sum(axis=0)
        return np.append(values, scores.max()), [*sets, candidates[int(scores.argmax())]]

    def _best(self, length: int, sums: Sums, banned: Array) -> tuple[Array, list[Array]]:
        values, sets, (counts, means) = _NO_SCORES, [], sums
        if self._plain:
            total = float(counts.sum()) if self._design.relative else 0.0
            means = means * (total / (means.sum() + TINY)) if total else means
            layout = self.layout(length)
            values, rows = best_sets(layout, counts, means, total, banned, self._sizes, self._seeds)
            sets = list(rows)
        if self._general:
            scan, statistic = self._scan(length), self._statistic(length, sums)
            marks = np.where(banned, BANNED, scan.marks).astype(np.int8)
            value, nodes = scan.search.best(statistic, marks)
            values, sets = np.append(values, value if value > 1e-12 else 0.0), [*sets, nodes]
        return self.on_gumbel_scale(values), sets

    def members(
        self, reference: int, length: int, shape: int, found: Array, banned: Array
    ) -> Array:
        """Return the nodes to report for a cluster that `search` has `found`, leaving out any that
        have no more counts than expected and are not needed to keep it connected."""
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
        """Run one Monte Carlo replicate: simulate counts under the null hypothesis, and return the
        best cluster score for each window length and each family of cluster shapes."""
        model, nobody = self._question.model, np.zeros(len(self.rows[-1].counts), bool)
        if not model.of_rates:
            scan = self._scan(1)
            drawn = self._statistic(1, self.adjusted(FAST, 1)).drawn(random)
            best = max(0.0, scan.search.best(drawn, scan.marks)[0])
            return self.on_gumbel_scale(np.array([[best]]))
        steps, means = self._null_means
        counts = steps.drawn(random)
        for shorter, longer in pairwise(counts):
            longer += shorter
        if model.relative or self._design.source != "learnt":
            means = means * (counts.sum(axis=2) / (means.sum(axis=2) + TINY))[..., None]
        values = np.empty((len(self.lengths), self.shapes))
        for at, length in enumerate(self.lengths):
            whole, *parts = ((counts[at, i], means[at, i]) for i in range(1 + len(self.parts)))
            values[at] = self._search(length, whole, parts, nobody)[0]
        return values

    @cached_property
    def _null_means(self) -> tuple[PoissonCells, Array]:
        """The means for simulating counts with no cluster, by window, series and
        node: each window's increase over the next shorter one, and its whole means."""
        series: list[Series | Pool] = [self.series, *self.parts.values()]
        whole = np.array([[one.adjusted(FAST, n)[1] for one in series] for n in self.lengths])
        for shorter, longer in pairwise(whole):
            np.maximum(shorter, longer, out=longer)
        steps = whole.copy()
        steps[1:] -= whole[:-1]
        return PoissonCells(steps), whole

    def on_gumbel_scale(self, values: Array) -> Array:
        return self._scan(1).statistic.on_gumbel_scale(values) if self._general else values

    @property
    def tail_scale(self) -> float:
        return self._scan(1).statistic.tail_scale if self._general else 1.0

    @property
    def leeway(self) -> float:
        """The lowest share of its simulated threshold to which calm real periods can bring a test.
        That takes back some of the allowance for dispersion, and no more than was made."""
        plain = self.series.cells(FAST, 1)[1].sum()
        left = float(self.adjusted(FAST, 1)[1].sum() / plain) if plain else 1.0
        return max(left, 1 - self._design.control.persistence)

    @property
    def extent(self) -> list[float]:
        """The size of the search, on which the best score under the null chiefly depends: the
        number of edges, the expected number of nodes with a count above 0, and a 1 for each stream
        or stratum."""
        active = -np.expm1(-self.adjusted(FAST, self.lengths[-1])[1])
        edges = len(self.layout(self.lengths[-1]).links.neighbours)
        return [edges, float(active.sum()), *[1.0] * len(self.parts)]

    def strength(self, reference: int, length: int, nodes: NodeNumbers) -> float:
        """Return the scan score of the given `nodes` over the last `length` periods, against the
        fast or the slow baseline (`reference`). For any model that only compares counts with
        expected counts, this is the Poisson log-likelihood ratio."""
        counts, means = sums = self.adjusted(reference, length)
        if not self.of_rates:
            return value_of(self._statistic(1, sums).score, nodes)
        return float(
            self.ratios(counts[nodes].sum(keepdims=True), means[nodes].sum(keepdims=True))[0]
        )

    def lone_chance(self, reference: int, length: int, nodes: NodeNumbers) -> float:
        """Return a floor for the p-value of a cluster with just one case, and 0 for any other
        cluster.

        It is the chance of a case in one period at some node that is about as quiet. No smooth tail
        fits so coarse a score.
        """
        counts, means = self.sums(reference, length)[0], self.sums(reference, 1)[1]
        if not self.of_rates or counts[nodes].sum() != 1:
            return 0.0
        alike = means <= self._design.control.surge * means[nodes].sum()
        return float(-np.expm1(-means[alike].sum()))

    def ratios(self, counts: Counts, means: Means) -> Array:
        """Return each count's Poisson log-likelihood ratio, or 0 if it lies on a side that is not
        sought."""
        sought = np.where(counts > means, self._test.high > 0, self._test.low < 0)
        return np.asarray(
            sought * (counts * np.log((counts + TINY) / (means + TINY)) + means - counts)
        )

    def score(self, reference: int, length: int, nodes: NodeNumbers) -> float:
        """Compute the score that an alert shows for a set: the model's own statistic in the
        window."""
        ranked = self._question.model.reads == "p"
        sums = self.adjusted(reference, length) if ranked else self.sums(reference, length)
        if not self._general:
            return value_of(CountRatio(self._test, *sums).score, nodes)
        scan, statistic = self._scan(length), self._statistic(length, sums)
        return scan.reported(statistic, scan.search.value(statistic, nodes))

    def cells(self, reference: int, length: int, shown: int = 0) -> Sums:
        """Return the counts of the last `length` periods by period and node, and their means under
        the model's null hypothesis, which may differ from the baseline. A larger `shown` reaches
        that many periods back."""
        counts, means = self.series.cells(reference, length, shown)
        model = self._question.model
        if not model.of_rates:
            return counts, self._statistic(1, self.sums(FAST, 1)).expected[None]
        factor = 1.0
        if model.likelihood:
            factor = model.likelihood.mean.multiple_of(Polynomial.of(BASELINES)) or 1.0
        if model.relative:
            observed, expected = self.sums(reference, length)
            factor = observed.sum() / (expected.sum() + TINY)
        return counts, means * factor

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
        """Return a cached `Scan`, the search that serves any statistic, set up with the graph of
        the last `length` periods and the latest period's expected counts."""
        if (key := id(self.layout(length))) not in self._scans:
            nodes = self._nodes(length, self.sums(FAST, 1))
            self._scans[key] = self._question.model.scan(
                nodes, self._question.limit, self._question.radius
            )
        return self._scans[key]


def _pruned(graph: Map, nodes: NodeNumbers, excess: Array) -> Array:
    """Return a cluster's `nodes` without those whose `excess` of observed over expected counts is
    not positive. They are dropped lowest first, for as long as the rest stay connected."""
    while True:
        low = nodes[excess[nodes] <= 0]
        rests = (nodes[nodes != node] for node in low[np.argsort(excess[low], kind="stable")])
        if (rest := next((rest for rest in rests if _connected(graph, rest)), None)) is None:
            return nodes
        nodes = rest


def _connected(graph: Map, nodes: NodeNumbers) -> bool:
    return len(nodes) > 0 and len(graph.walk(nodes[0], nodes)) == len(nodes)
