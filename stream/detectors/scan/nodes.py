"""The nodes that a scan holds, and the edges among them in its last periods."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress, count, repeat

import numpy as np

from graphvigil.runtime.arrays import Array, Indices, Mask
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.surveillance.detection.layout import edge_keys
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
    linked, bridges = _linked_and_bridges(counting, edges)
    large = is_large(int(np.count_nonzero(linked)), int(np.count_nonzero(counting)))
    return np.asarray(linked & (counting | bridges)) if large else linked


@kernel
def _linked_and_bridges(counting: Mask, edges: Array) -> tuple[Mask, Mask]:
    """Mark the nodes that have an edge, and those with two or more `counting` neighbours."""
    linked, bridges = np.zeros(len(counting), np.bool_), np.zeros(len(counting), np.bool_)
    met = np.full(len(counting), -1)
    for row in range(len(edges)):
        for end in range(2):
            node, other = edges[row, end], edges[row, 1 - end]
            linked[node] = True
            if counting[other]:
                bridges[node] |= met[node] >= 0 and met[node] != other
                met[node] = other
    return linked, bridges


@kernel
def _renumbered(keys: Array, targets: Indices) -> Array:
    """Return the keys of edges with each end moved to its target, without those that lose one."""
    results, size = np.empty(len(keys), np.int64), 0
    for key in keys:
        results[size] = targets[key >> 32] << 32 | targets[key & 0xFFFFFFFF]
        size += results[size] >= 0
    return results[:size]


class Places(Mapping[str, int]):
    """The place of each node in a scan's arrays, by its id. An id leads to a serial number, and
    that to the place, so that no id is hashed again when other nodes are dropped."""

    def __init__(self, serials: dict[str, int], places: Indices) -> None:
        """`places` goes by serial number, has -1 for a dropped node, and ends with a spare -1."""
        self._serials, self._places = serials, places

    @classmethod
    def of(cls, ids: list[str]) -> "Places":
        """Return the places of the ids in a list."""
        return cls(dict(zip(ids, count())), np.append(np.arange(len(ids)), -1))

    def __getitem__(self, node: str) -> int:
        if (place := int(self._places[min(self._serials[node], len(self._places) - 1)])) < 0:
            raise KeyError(node)
        return place

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._serials)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._places >= 0))

    def find(self, nodes: Iterable[str]) -> Indices:
        """Return the place of each of some nodes, or -1."""
        return self._places[np.fromiter(map(self._serials.get, nodes, repeat(-1)), np.int64)]

    def plus(self, fresh: list[str], first: int) -> "Places":
        """Return the places with further nodes, from the place `first` on."""
        self._serials.update(zip(fresh, count(len(self._places) - 1)))
        more = np.arange(first, first + len(fresh))
        return Places(self._serials, np.concatenate([self._places[:-1], more, self._places[-1:]]))

    def moved(self, targets: Indices, ids: list[str]) -> "Places":
        """Return the places of the `ids` that are left once each node moves to its target or -1."""
        if len(self._places) > 2 * len(ids):
            return Places.of(ids)
        return Places(self._serials, np.append(targets, -1)[self._places])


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
        self.places = Places.of(self.ids)

    @property
    def has_counted(self) -> Mask:
        """A mask of the scan's nodes that have ever reported a count."""
        return np.asarray(~np.isnan(self.counted[0]))

    @property
    def counting(self) -> list[str]:
        """The ids of the scan's nodes that have ever reported a count."""
        return list(compress(self.ids, self.has_counted.tolist()))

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
        first, last = self.counted
        first[heard], last[heard] = np.fmin(first[heard], period), period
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
        return self.places.find(nodes)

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
        if len(lacking := (places < 0).nonzero()[0]):
            named = list(map(nodes.__getitem__, lacking.tolist()))
            fresh = sorted(set(named))
            self.places = self.places.plus(fresh, len(self.ids))
            self.ids += fresh
            self.counted = np.hstack([self.counted, np.full((2, len(fresh)), np.nan)])
            places[lacking] = self.places_of(named)
        return places

    def _linked(self, reading: Reading, whole: bool) -> tuple[Array, Array]:
        """Add the linked nodes that the scan needs. Return their places, and their edges' keys."""
        if not reading.linked:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        linked = self.places_of(reading.linked)
        counting = np.append(self.has_counted, False)[linked]
        wanted = np.ones(len(linked), bool) if whole else needed(counting, reading.edges)
        if len(fresh := np.flatnonzero(wanted & (linked < 0))):
            linked[fresh] = self._enrolled([reading.linked[i] for i in fresh.tolist()])
        return linked[wanted], edge_keys(np.where(wanted, linked, -1).take(reading.edges))

    def _link(self, period: int, edges: Array, window: int) -> None:
        if self.spans and np.array_equal(edges, self.spans[-1].edges):
            self.spans[-1].last = period
        else:
            self.spans.append(Span(period, period, edges))
        self.spans = [span for span in self.spans if span.last > period - window]

    def _kept(self, present: Array, period: int, window: int, memory: float) -> Array:
        (first, last), kept = self.counted, np.zeros(len(self.ids), bool)
        kept[present] = True
        named = np.count_nonzero(kept)
        self.present = max(self.present * (1 - 1 / memory), float(named))
        if named == len(kept):
            return np.arange(len(kept))
        kept |= period - last < np.maximum(np.minimum((last - first) / 2, memory), window)
        gone = np.flatnonzero(~kept)
        # Without a graph, nothing tells a node that has gone from one that rarely counts.
        least = 0 if len(self.spans[-1].edges) else _FEW
        room = max(0, int(max(least, _SPARE * self.present)) - (len(kept) - len(gone)))
        if len(gone) > room:  # Those with the longest record are the likeliest to come back.
            worth = np.fmax(2 * last[gone] - first[gone], -np.inf)
            gone = gone[np.argsort(-worth, kind="stable")[:room]]
        kept[gone] = True
        return np.flatnonzero(kept)

    def _drop(self, kept: Array, targets: Array) -> None:
        self.ids = list(compress(self.ids, (targets >= 0).tobytes()))
        self.counted, self.places = self.counted.take(kept, 1), self.places.moved(targets, self.ids)
        for span in self.spans:
            span.edges = _renumbered(span.edges, targets)
