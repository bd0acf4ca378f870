"""The nodes that a scan holds, and the edges among them in its last periods."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress, count, repeat

import numpy as np

from graphvigil.runtime.arrays import Array, Mask
from graphvigil.scanstats.surveillance.detection.layout import edge_keys
from graphvigil.scoring.arrays import distinct
from graphvigil.stream.detectors.scan.reading import Reading

_FEW = 1000
"""A scan holds every node of a graph that has no more than this many."""
_SPARE = 1.75
"""Nodes that seem gone are kept until the scan holds this many times those that are present."""


def is_large(linked: int, counting: int) -> bool:
    """Whether a graph with so many linked nodes is too large to hold for so few that count."""
    return linked > max(_FEW, 4 * counting)


def needed(counting: Mask, edges: Array) -> Mask:
    """Return a mask of the nodes with `edges` that a scan must keep. That is all of them, unless
    the graph is large and few have reported counts (the mask `counting`); then it is those few, and
    the nodes adjacent to two or more of them."""
    linked = np.bincount(edges.ravel(), minlength=len(counting)) > 0
    if not is_large(int(linked.sum()), int(counting.sum())):
        return np.asarray(linked)
    near = edges[counting[edges].any(axis=1)]
    ends = near[counting[near][:, ::-1]], near[:, ::-1][counting[near][:, ::-1]]
    bridged = np.bincount(distinct(ends[0] << 32 | ends[1]) >> 32, minlength=len(counting))
    return np.asarray(linked & (counting | (bridged > 1)))


@dataclass
class Span:
    """The edges of a scan's graph during the consecutive periods `first` to `last`, in which they
    did not change. Each edge (u, v) is packed as u << 32 | v."""

    first: int
    last: int
    edges: Array


@dataclass
class ScannedNodes:
    """The nodes that a scan keeps arrays for, and the edges among them in recent periods. It holds
    the present nodes, and a bounded number of departed ones that may come back.

    Each period's new nodes are added in the order of their ids, so results do not depend on the
    order of events.
    """

    ids: list[str] = field(default_factory=list)
    counted: Array = field(default_factory=lambda: np.empty((2, 0)))
    """By node, the first and the last period in which it reported, or NaN."""
    present: float = 0.0
    """The most nodes that a recent period has named."""
    spans: list[Span] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.places = dict(zip(self.ids, range(len(self.ids)), strict=True))

    @property
    def counting(self) -> list[str]:
        """The ids of the scan's nodes that have ever reported a count."""
        return list(compress(self.ids, (~np.isnan(self.counted[0])).tolist()))

    def admit(
        self, reading: Reading, pinned: Collection[str], window: int, memory: float, whole: bool
    ) -> tuple[Array, Array] | None:
        """Add the nodes and edges of one period's input, `reading`, to the scan's graph, and drop
        nodes that are long gone. With `whole`, every node that has an edge is added, even far from
        any counts. The `pinned` nodes always stay.

        A node that has left the graph stays for `window` periods, or for half as long as it had
        reported counts, up to `memory` periods. Return None if the nodes are unchanged, and
        otherwise each node's former index and each former node's new index, with -1 for none.
        """
        before, period = len(self.ids), reading.period
        heard = self._enrolled([*reading.counts, *(late.node for late in reading.amendments)])
        self.counted[0, heard] = np.fmin(self.counted[0, heard], period)
        self.counted[1, heard] = period
        linked, edges = self._linked(reading, whole)
        present = np.concatenate([heard, linked, self._enrolled(list(pinned))])
        self._link(period, edges, window)
        kept = self._kept(present, period, window, memory)
        if len(kept) == len(self.ids) == before:
            return None
        targets = np.full(len(self.ids), -1)
        targets[kept] = np.arange(len(kept))
        if len(kept) < len(self.ids):
            self._drop(kept, targets)
        return np.where(kept < before, kept, -1), targets[:before]

    def places_of(self, nodes: Iterable[str]) -> Array:
        """Return each node id's index in the scan's arrays, or -1 if the scan does not hold that
        node."""
        return np.fromiter(map(self.places.get, nodes, repeat(-1)), np.int64)

    def by_node(self, values: Mapping[str, float], absent: float) -> Array:
        """Turn values by node id into an array in the order of the scan's nodes, with `absent` for
        the nodes that have no value."""
        column = np.full(len(self.ids) + 1, absent)
        if values:
            column[self.places_of(values)] = np.fromiter(values.values(), float)
        return column[:-1]

    def within(self, last: int, length: int) -> list[Span]:
        """Return the stored versions of the scan's graph that applied during the `length` periods
        ending with period `last`. Each is a set of edges with its first and last period. If those
        periods are too old, return the oldest version that is kept."""
        met = [span for span in self.spans if span.first <= last and span.last > last - length]
        return met or self.spans[:1]

    def _enrolled(self, nodes: list[str]) -> Array:
        """Return the places of some nodes, after adding those that had none."""
        places = self.places_of(nodes)
        if len(lacking := np.flatnonzero(places < 0)):
            named = list(map(nodes.__getitem__, lacking.tolist()))
            fresh = sorted(set(named))
            self.places.update(zip(fresh, count(len(self.ids))))
            self.ids += fresh
            self.counted = np.hstack([self.counted, np.full((2, len(fresh)), np.nan)])
            places[lacking] = self.places_of(named)
        return places

    def _linked(self, reading: Reading, whole: bool) -> tuple[Array, Array]:
        """Add the linked nodes that the scan needs. Return their places, and their edges' keys."""
        if not reading.linked:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        linked = self.places_of(reading.linked)
        counting = np.append(~np.isnan(self.counted[0]), False)[linked]
        wanted = np.ones(len(linked), bool) if whole else needed(counting, reading.edges)
        if len(fresh := np.flatnonzero(wanted & (linked < 0))):
            linked[fresh] = self._enrolled([reading.linked[i] for i in fresh.tolist()])
        return linked[wanted], edge_keys(np.where(wanted, linked, -1)[reading.edges])

    def _link(self, period: int, edges: Array, window: int) -> None:
        if self.spans and np.array_equal(edges, self.spans[-1].edges):
            self.spans[-1].last = period
        else:
            self.spans.append(Span(period, period, edges))
        self.spans = [span for span in self.spans if span.last > period - window]

    def _kept(self, present: Array, period: int, window: int, memory: float) -> Array:
        (first, last), kept = self.counted, np.zeros(len(self.ids), bool)
        kept[present] = True
        self.present = max(self.present * (1 - 1 / memory), float(kept.sum()))
        if kept.all():
            return np.arange(len(kept))
        kept |= period - last < np.clip((last - first) / 2, window, max(window, memory))
        gone = np.flatnonzero(~kept)
        # Without a graph, nothing tells a node that has gone from one that rarely counts.
        least = 0 if len(self.spans[-1].edges) else _FEW
        room = max(0, int(max(least, _SPARE * self.present)) - int(kept.sum()))
        if len(gone) > room:  # Those with the longest record are the likeliest to come back.
            worth = np.fmax(2 * last[gone] - first[gone], -np.inf)
            gone = gone[np.argsort(-worth, kind="stable")[:room]]
        kept[gone] = True
        return np.flatnonzero(kept)

    def _drop(self, kept: Array, targets: Array) -> None:
        self.ids, self.counted = (
            list(map(self.ids.__getitem__, kept.tolist())),
            self.counted.take(kept, 1),
        )
        self.__post_init__()
        for span in self.spans:
            keys = targets[span.edges >> 32] << 32 | targets[span.edges & 0xFFFFFFFF]
            span.edges = keys[keys >= 0]
