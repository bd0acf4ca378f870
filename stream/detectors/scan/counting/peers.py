"""Counts each node's distinct peers in a period, or those that are new to it."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.stream.detectors.scan.counting.entries import compacted
from graphvigil.stream.events.digests import digests
from graphvigil.stream.records import Record

_KNOWN_FOR = 30
"""Periods for which a peer stays known, if the horizon is shorter."""
_REVISED = 8
"""For so many periods, a late edge to a peer that was counted adds nothing."""
_ODD = np.int64(0x1E3779B97F4A7C15)


class PeersRecord(Record):
    """The saved memory of a scan that counts distinct neighbours: sorted hashes of the node pairs
    that have had an edge, with the last period of each; and by recent period, the hashes of the
    pairs counted in it."""

    pairs: Array
    last_met: Array
    counted: dict[int, Array]


class Peers:
    """Counts each node's distinct peers (the nodes that it has edges with) in a period, or only its
    new ones. An edge back to a known peer is not new.

    Pairs are kept as hashes of their ids, so a node that is gone need not keep its number.
    """

    def __init__(self, only_new: bool, horizon: float) -> None:
        """Count each node's distinct peers, or only its new ones. A peer is new again after
        `horizon` periods without an edge."""
        self._only_new, self._memory = only_new, max(_KNOWN_FOR, horizon)
        self._held = PeersRecord(np.empty(0, np.int64), np.empty(0), {})

    def know(self, ids: list[str], nodes: Array, peers: Array) -> None:
        """Note the edges of the starting graph, which are never new."""
        self._meet(undirected(*_ends(ids, nodes, peers)), math.inf, -math.inf)

    def count(self, ids: list[str], nodes: Array, peers: Array, period: int) -> tuple[Array, Array]:
        """Count the distinct neighbours that nodes gain in a period, from the distinct edges
        between `nodes` and `peers`. Returns each node once, and how many of its neighbours were not
        yet counted in the period or, in a scan of `new-peers`, are new to it."""
        held, ends = self._held, _ends(ids, nodes, peers)
        met, new = directed(*ends), np.ones(len(nodes), bool)
        if len(counted := held.counted.get(period, met[:0])):
            new = ~np.isin(met, counted)
            met = np.append(counted, met[new])
        recent, since = held.counted | {period: met}, max([period, *held.counted]) - _REVISED
        held.counted = {p: pairs for p, pairs in recent.items() if p > since}
        if self._only_new:
            pairs = undirected(*ends)
            if len(held.pairs):
                at = np.searchsorted(held.pairs, pairs) % len(held.pairs)
                new &= (held.pairs[at] != pairs) | (held.last_met[at] < period - self._memory)
            self._meet(pairs, period, period - self._memory)
        own, places = compacted(nodes)
        return own, np.bincount(places, new, len(own))

    def record(self) -> PeersRecord:
        """Return the node pairs that have had edges, as a record for a checkpoint. The arrays need
        no copy, since they are never changed in place."""
        return PeersRecord(self._held.pairs, self._held.last_met, dict(self._held.counted))

    def restore(self, record: PeersRecord) -> None:
        """Load from a checkpoint's record the node pairs that have had edges, and those counted in
        recent periods."""
        self._held = record

    def _meet(self, pairs: Array, period: float, since: float) -> None:
        held = self._held
        met = np.sort(pairs)
        held.pairs, held.last_met = _merged(held.pairs, held.last_met, met, float(period), since)


@kernel
def _merged(
    pairs: Array, last_met: Array, met: Array, period: float, since: float
) -> tuple[Array, Array]:
    """Merge the sorted `pairs` that were last met `since` a period with the sorted ones `met` in
    `period`. Return each pair once, and the last period in which it was met."""
    both = np.empty(len(pairs) + len(met), np.int64)
    periods, size, i, j = np.empty(len(both)), 0, 0, 0
    while i < len(pairs) or j < len(met):
        if j == len(met) or (i < len(pairs) and pairs[i] <= met[j]):
            pair, last, i = pairs[i], last_met[i], i + 1
            if last < since:
                continue
        else:
            pair, last, j = met[j], period, j + 1
        if size and both[size - 1] == pair:
            periods[size - 1] = max(periods[size - 1], last)
        else:
            both[size], periods[size], size = pair, last, size + 1
    return both[:size], periods[:size]


def directed(nodes: Array, peers: Array) -> Array:
    """Combine the hashes of `nodes` and of their neighbours, `peers`, into one hash for each
    ordered pair."""
    return np.asarray(nodes * _ODD + peers)


def undirected(nodes: Array, peers: Array) -> Array:
    """Combine the hashes of two arrays of node ids into one hash for each pair, which is the same
    in either order."""
    return directed(np.minimum(nodes, peers), np.maximum(nodes, peers))


def _ends(ids: list[str], nodes: Array, peers: Array) -> tuple[Array, Array]:
    numbers, places = compacted(np.concatenate([nodes, peers]))
    both = digests(list(map(ids.__getitem__, numbers.tolist())))[places]
    return both[: len(nodes)], both[len(nodes) :]
