"""Turns a closed period into a `Reading`, which has node ids and shares nothing with the graph."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scoring.arrays import distinct
from graphvigil.stream.detectors.scan.counting.entries import BASELINE, COUNT, DENOMINATOR, sums
from graphvigil.stream.detectors.scan.counting.intake import Intake
from graphvigil.stream.detectors.scan.counting.periods import Amended, Closed
from graphvigil.stream.detectors.scan.nodes import needed
from graphvigil.stream.detectors.scan.reading import (
    Amendment,
    Reading,
    part_name,
    stratum_and_stream,
)
from graphvigil.stream.detectors.scan.settings import MAX_PARTS, ScanSettings
from graphvigil.stream.graph.reading import among_ignored
from graphvigil.stream.settings.ignoring import Ignored


class Reader:
    """Builds the input of a scan's analysis from each closed period: counts by node id, and the
    period's graph. It reads the live graph, so it runs on the graph's thread."""

    def __init__(self, settings: ScanSettings, intake: Intake, ignore: Ignored) -> None:
        self._settings, self._ignore = settings, ignore
        self._edges, self._columns, self._peers = intake.edges, intake.columns, intake.peers
        self._last: tuple[object, list[str], Array] | None = None
        """A cache: what the last period's graph depended on, and its nodes and edges."""

    def reading(self, closed: Closed, counting: list[str] | None) -> Reading:
        """Build the analysis's input for a closed period: counts, attributes and late corrections
        by node id, and the period's edges. Given the ids of the nodes that have ever had counts
        (`counting`), it omits the parts of a large graph that are far from them."""
        period, periods = closed.period, self._settings.periods
        start, end = periods.start(period), periods.start(period + 1)
        amendments = [each for amended in closed.amended for each in self._amendments(amended)]
        counts = self._counts(period, closed.entries)
        named = None
        if counting is not None and not self._settings.needs_whole_graph:
            named = {*counting, *counts, *(amendment.node for amendment in amendments)}
        columns = {
            name: self._by_id(known := np.flatnonzero(column == column), column[known])
            for name, column in self._columns.at(self._edges.graph, end).items()
        }
        return Reading(
            period,
            counts,
            self._by_id(*sums(closed.entries, BASELINE)),
            *self._linked(start, end, named),
            closed.vouched,
            amendments,
            columns,
            self._by_id(*sums(closed.entries, DENOMINATOR)),
        )

    def parts(self, closed: Closed, names: list[str]) -> dict[str, Reading]:
        """Split a closed period's counts by stream or stratum, and return each share by name, or
        nothing if the scan does not split them. `names` has the names for the numbers from 1 on. A
        stream's strata past the first `MAX_PARTS` are taken together."""
        settings, numbers, strata = self._settings, defaultdict(list), Counter[str]()
        for number, name in enumerate(["", *names]):
            stratum, stream = stratum_and_stream(name)
            strata[stream] += bool(stratum)
            if stratum and strata[stream] > MAX_PARTS:
                name = part_name("", stream or None)
            numbers[name].append(number)
        if len(numbers) < 2 or not settings.compiled.of_rates:
            return {}
        return {name: self._part(closed, numbers[name]) for name in sorted(numbers)}

    def _part(self, closed: Closed, numbers: list[int]) -> Reading:
        def own(entries: Array) -> Array:
            return np.asarray(entries[np.isin(entries["part"], numbers)])

        amendments, entries = list[Amendment](), own(closed.entries)
        for late in closed.amended:
            before = None if late.before is None else own(late.before)
            amendments += self._amendments(Amended(late.period, before, own(late.after)))
        counts, baselines, people = (
            self._by_id(*sums(entries, field)) for field in (COUNT, BASELINE, DENOMINATOR)
        )
        no_edges = np.empty((0, 2), int)
        return Reading(
            closed.period, counts, baselines, [], no_edges, closed.vouched, amendments, {}, people
        )

    def _linked(self, start: float, end: float, named: set[str] | None) -> tuple[list[str], Array]:
        """Return a period's linked nodes and edges. A large graph that is unchanged is cached."""
        if self._last and self._last[0] == (self._edges.edition, named):
            self._edges.forget(start)
            return self._last[1:]
        graph, edges = self._edges.graph, self._edges.alive(start, end)
        if self._ignore:
            edges = edges[~among_ignored(self._ignore, graph, edges).any(axis=1)]
        whole = len(edges)
        if named is not None and 4 * len(named) < graph.capacity:
            counting = np.zeros(graph.capacity, bool)
            counting[[graph.numbers[node] for node in named if node in graph.numbers]] = True
            edges = edges[needed(counting, edges)[edges].all(axis=1)]
        numbers = distinct(edges)
        linked = [graph.ids[number] for number in numbers.tolist()], np.searchsorted(numbers, edges)
        steady = self._edges.edition is not None and 2 * len(edges) < whole
        steady = steady and not self._ignore.reads_labels
        self._last = ((self._edges.edition, named), *linked) if steady else None
        return linked

    def _amendments(self, amended: Amended) -> Iterator[Amendment]:
        period, after = amended.period, self._counts(amended.period, amended.after)
        if amended.before is None:
            if self._settings.count or not amended.after["replaces"].any():
                yield from (Amendment(period, n, math.nan, added) for n, added in after.items())
            return
        before = self._counts(period, amended.before)
        baseline, denominator = (
            self._changed(amended.before, amended.after, field) for field in (BASELINE, DENOMINATOR)
        )
        for node, count in after.items():
            more = baseline(node), denominator(node)
            if count == count and (count != before.get(node) or not all(map(math.isnan, more))):
                was = before.get(node, 0.0)
                yield Amendment(period, node, 0.0 if math.isnan(was) else was, count, *more)

    def _changed(self, before: Array, after: Array, field: int) -> Callable[[str], float]:
        """Return a function from a node's id to its new sum of a field after late counts, which is
        NaN if the sum is as it was."""
        old, new = (self._by_id(*sums(entries, field)) for entries in (before, after))
        return lambda node: math.nan if new.get(node) == old.get(node) else new.get(node, math.nan)

    def _counts(self, period: int, entries: Array) -> dict[str, float]:
        if self._settings.of_peers:
            ids = self._edges.graph.ids
            return self._by_id(*self._peers.count(ids, entries["node"], entries["part"], period))
        return self._by_id(*sums(entries, COUNT))

    def _by_id(self, nodes: NodeNumbers, values: Array) -> dict[str, float]:
        if self._ignore:
            seen = ~among_ignored(self._ignore, self._edges.graph, nodes)
            nodes, values = nodes[seen], values[seen]
        ids = map(self._edges.graph.ids.__getitem__, nodes.tolist())
        return dict(zip(ids, values.tolist(), strict=True))
