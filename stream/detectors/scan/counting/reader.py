"""Builds a scan's input for a period that has closed: its counts and edges by node id, in a
`Reading` that shares no memory with the live graph."""

import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers, NodePairs
from graphvigil.scanstats.surveillance.detection.layout import edge_keys
from graphvigil.scoring.arrays import distinct
from graphvigil.stream.detectors.scan.counting.entries import (
    BASELINE,
    COUNT,
    DENOMINATOR,
    compacted,
    sums,
    taken,
)
from graphvigil.stream.detectors.scan.counting.intake import Intake
from graphvigil.stream.detectors.scan.counting.periods import Amended, Closed
from graphvigil.stream.detectors.scan.nodes import ScannedNodes, is_large, needed
from graphvigil.stream.detectors.scan.reading import (
    Amendment,
    Reading,
    part_name,
    stratum_and_stream,
)
from graphvigil.stream.detectors.scan.settings import MAX_PARTS, ScanSettings
from graphvigil.stream.graph.reading import among_ignored
from graphvigil.stream.records import frozen
from graphvigil.stream.settings.ignoring import Ignored


class Surroundings(NamedTuple):
    """A copy of what a closed period needs of the graph, by node number."""

    edges: NodePairs
    columns: dict[str, tuple[NodeNumbers, Array]]
    """For each attribute that the scan reads, the nodes that have it and their values."""
    ignored: NodeNumbers
    nodes: list[NodeNumbers]
    """The nodes of the counts and the attributes."""


class _Linked(NamedTuple):
    """A graph by node id."""

    ids: list[str]
    edges: NodePairs
    """Rows of two places in `ids`."""


_wholes: dict[int, _Linked] = {}
"""By the identity of a living array of edges, their graph, which all scans and periods share."""
_NOTHING = Surroundings(np.empty((0, 2), int), {}, np.empty(0, int), [])


class Reader:
    """Builds the input of a scan's analysis from each closed period: counts by node id, and the
    period's graph.

    `take` runs on the graph's thread, and only copies arrays. The rest runs in the scan's job, and
    reads nothing of the graph but its list of ids. So until `release`, the graph must not give the
    numbers in `held` to other nodes.
    """

    def __init__(self, settings: ScanSettings, intake: Intake, ignore: Ignored) -> None:
        self._settings, self._ignore = settings, ignore
        self._edges, self._columns, self._peers = intake.edges, intake.columns, intake.peers
        self._ids, self._around = intake.edges.graph.ids, _NOTHING
        self._unignored = _NOTHING.edges, _NOTHING.edges
        """The last edges, and those of them that have no ignored end."""
        self._cut: tuple[_Linked, set[str], _Linked] | None = None
        """The graph that was last cut down, the nodes that it was cut down to, and the result."""

    @property
    def held(self) -> list[NodeNumbers]:
        """The numbers of the nodes whose ids the job may still look up."""
        return [self._around.edges, *self._around.nodes]

    def take(self, closed: Closed, weighed: Closed) -> None:
        """Copy what the graph has of a period that has just closed. `weighed` is the same period
        with standardised denominators, which may be of further nodes."""
        graph, start = self._edges.graph, self._settings.periods.start
        columns = {
            name: (known := np.flatnonzero(column == column), column[known])
            for name, column in self._columns.at(graph, start(closed.period + 1)).items()
        }
        logs = [log for late in closed.amended for log in (late.before, late.after)]
        logs += closed.entries, None if weighed is closed else weighed.entries
        ends = ("node", "part")[: 1 + self._settings.of_peers]
        nodes = [log[end] for log in logs if log is not None for end in ends]
        nodes += (known for known, _ in columns.values())
        edges = self._edges.alive(start(closed.period), start(closed.period + 1))
        ignored = _NOTHING.ignored
        if self._ignore:
            ignored = (some := distinct(*nodes))[among_ignored(self._ignore, graph, some)]
            edges = self._without_ignored(edges)
        self._ids, self._around = graph.ids, Surroundings(edges, columns, ignored, nodes)

    def release(self) -> None:
        """Drop the copies of `take`, once the job has ended."""
        self._around = _NOTHING

    def reading(self, closed: Closed, scanned: ScannedNodes | None) -> Reading:
        """Build the analysis's input for the period that was taken: counts, attributes and late
        corrections by node id, and the period's edges. Given the nodes that are `scanned`, it omits
        the parts of a large graph that are far from those that have ever had counts."""
        amendments = [each for amended in closed.amended for each in self._amendments(amended)]
        counts = self._counts(closed.period, closed.entries)
        heard = {*counts, *(late.node for late in amendments)} if amendments else counts
        return Reading(
            closed.period,
            counts,
            self._by_id(*sums(closed.entries, BASELINE)),
            *self._graph_for(scanned, heard),
            closed.vouched,
            amendments,
            {name: self._by_id(*column) for name, column in self._around.columns.items()},
            self._by_id(*sums(closed.entries, DENOMINATOR)),
        )

    def parts(self, closed: Closed, names: list[str]) -> dict[str, Reading]:
        """Split a closed period's counts by stream or stratum, and return a scan input for each by
        name, or nothing if the scan does not split them. The counts are tagged with numbers, and
        `names[i - 1]` names tag i. A stream's strata past the first `MAX_PARTS` are merged."""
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
            return taken(entries, np.flatnonzero(np.isin(entries["part"], numbers)))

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

    def _without_ignored(self, edges: NodePairs) -> NodePairs:
        if edges is self._unignored[0]:
            return self._unignored[1]
        gone = among_ignored(self._ignore, self._edges.graph, edges).any(axis=1)
        kept = edges[~gone] if gone.any() else edges
        if not self._ignore.reads_labels:
            self._unignored = edges, kept
        return kept

    def _graph_for(self, scanned: ScannedNodes | None, heard: Collection[str]) -> _Linked:
        """Return the period's graph. If it is large, that is only what the `scanned` nodes that
        have had counts, and those `heard` now, need of it."""
        whole = _whole(self._ids, self._around.edges)
        if not scanned or self._settings.needs_whole_graph:
            return whole
        if not is_large(len(whole.ids), max(len(heard), int(scanned.has_counted.sum()))):
            return whole
        if not is_large(len(whole.ids), len(named := {*scanned.counting, *heard})):
            return whole
        if not (self._cut and self._cut[0] is whole and self._cut[1] == named):
            ids, edges = whole
            wanted = needed(np.fromiter(map(named.__contains__, ids), bool, len(ids)), edges)
            kept = edges.compress(wanted[edges[:, 0]] & wanted[edges[:, 1]], axis=0)
            self._cut = whole, named, _linked(ids, kept)
        return self._cut[2]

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
            was = before.get(node, 0.0)
            if math.isnan(count) and math.isnan(was):
                continue
            if count != before.get(node) or not all(map(math.isnan, more)):
                yield Amendment(period, node, 0.0 if math.isnan(was) else was, count, *more)

    def _changed(self, before: Array, after: Array, field: int) -> Callable[[str], float]:
        """Compare a period's count records `before` and `after` late events. Return a function from
        a node's id to its new total of `field`, the baseline or the denominator, or to NaN if that
        is unchanged."""
        old, new = (self._by_id(*sums(entries, field)) for entries in (before, after))
        return lambda node: math.nan if new.get(node) == old.get(node) else new.get(node, math.nan)

    def _counts(self, period: int, entries: Array) -> dict[str, float]:
        if self._settings.of_peers:
            pairs = entries["node"], entries["part"]
            return self._by_id(*self._peers.count(self._ids, *pairs, period))
        return self._by_id(*sums(entries, COUNT))

    def _by_id(self, nodes: NodeNumbers, values: Array) -> dict[str, float]:
        if not len(nodes):
            return {}
        if len(self._around.ignored):
            seen = ~np.isin(nodes, self._around.ignored)
            nodes, values = nodes[seen], values[seen]
        ids = map(self._ids.__getitem__, nodes.tolist())
        return dict(zip(ids, values.tolist(), strict=True))


def _whole(ids: list[str], edges: NodePairs) -> _Linked:
    """Return the graph of some read-only edges between node numbers, with each edge once."""
    if id(edges) not in _wholes:
        keys = edge_keys(edges)
        _wholes[id(edges)] = _linked(ids, np.column_stack([keys >> 32, keys & 0xFFFFFFFF]))
        weakref.finalize(edges, _wholes.pop, id(edges), None)
    return _wholes[id(edges)]


def _linked(ids: list[str], edges: NodePairs) -> _Linked:
    """Return the graph of some edges, whose ends are places in `ids`, without the other nodes."""
    ends, edges = compacted(edges)
    return _Linked(list(map(ids.__getitem__, ends.tolist())), frozen(edges))
