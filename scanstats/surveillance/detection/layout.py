"""Prepares a window's graph for a live scan's search: sets hubs apart, and lists discs."""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, NodePairs
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.surveillance.control import Control

SMALLEST_DISC = 5
"""A smaller set of nodes is left to the search by growth."""
_LAST = 2**63 - 1


class Layout(NamedTuple):
    """A graph prepared for a live scan's search."""

    links: Map
    """The graph without the edges of its hubs."""
    whole: Map
    hubs: Array
    discs: Array
    """A row for each node that is the centre of a disc: the nodes that are fewest hops from it,
    nearest first, and then -1."""


def edge_keys(pairs: NodePairs) -> Array:
    """Return undirected edges as sorted, distinct keys u << 32 | v, where u < v. A pair with a
    negative end is left out."""
    low, high = np.minimum(*pairs.T).astype(np.int64), np.maximum(*pairs.T)
    keys = np.sort((low << 32 | high)[(low >= 0) & (low < high)])
    return keys.compress(np.append(True, keys[1:] != keys[:-1])[: len(keys)])


@kernel
def union(one: Array, other: Array) -> Array:
    """Merge two arrays of `edge_keys`."""
    both, i, j, size = np.empty(len(one) + len(other), np.int64), 0, 0, 0
    while i < len(one) or j < len(other):
        a, b = one[i] if i < len(one) else _LAST, other[j] if j < len(other) else _LAST
        both[size], size, i, j = min(a, b), size + 1, i + (a <= b), j + (b <= a)
    return both[:size]


def layout_of(
    control: Control, keys: Array, nodes: int, hubs: int | str | None, limit: int | None
) -> Layout:
    """Prepare a graph, given by its `edge_keys`, for a scan's search for clusters of up to `limit`
    nodes. A node with more neighbours than `hubs` is a hub, which does not freely join others into
    a cluster. With "auto", the model's parameters, `control`, give that number."""
    least, times = control.hub_degree if isinstance(hubs, str) else (hubs or math.inf, 0)
    size = min(limit or control.sizes[-1], control.sizes[-1])
    return _laid_out(keys, nodes, float(least), float(times), size)


@kernel
def _laid_out(keys: Array, nodes: int, least: float, times: float, size: int) -> Layout:
    """Build a layout in which a hub has more neighbours than `least`, and than so many `times` the
    median of the linked nodes."""
    is_hub = np.zeros(nodes, np.bool_)
    whole = _graph(keys, is_hub)
    most, hubs, count = max(least, times * _median_degree(whole)), np.empty(nodes, np.int32), 0
    for node in range(nodes):
        if whole.starts[node + 1] - whole.starts[node] > most:
            is_hub[node], hubs[count], count = True, node, count + 1
    links = _graph(keys, is_hub) if count else whole
    return Layout(links, whole, hubs[:count], _discs(links, size))


@kernel
def _graph(keys: Array, apart: Mask) -> Map:
    """Build the graph of the edges that have no end `apart`, by a counting sort. As the keys are
    sorted, so are each node's neighbours."""
    starts = np.zeros(len(apart) + 2, np.int64)
    for key in keys:
        u, v = key >> 32, key & 0xFFFFFFFF
        if not (apart[u] or apart[v]):
            starts[u + 2] += 1
            starts[v + 2] += 1
    for node in range(2, len(starts)):
        starts[node] += starts[node - 1]
    neighbours = np.empty(starts[-1], np.int32)
    for key in keys:
        u, v = key >> 32, key & 0xFFFFFFFF
        if not (apart[u] or apart[v]):
            neighbours[starts[u + 1]], neighbours[starts[v + 1]] = v, u
            starts[u + 1] += 1
            starts[v + 1] += 1
    return Map(starts[:-1], neighbours)


@kernel
def _median_degree(graph: Map) -> float:
    """Return the median number of neighbours among the nodes that have any, or 0."""
    nodes = len(graph.starts) - 1
    by_degree = np.zeros(nodes + 1, np.int32)
    for node in range(nodes):
        by_degree[graph.starts[node + 1] - graph.starts[node]] += 1
    linked, passed, lower = nodes - by_degree[0], 0, 0
    for degree in range(1, nodes):
        passed += by_degree[degree]
        if not lower and 2 * passed >= linked:
            lower = degree
        if 2 * passed > linked:
            return (lower + degree) / 2
    return 0.0


@kernel
def _discs(graph: Map, size: int) -> Array:
    """List, for each centre, the `size` nodes that are fewest hops from it, nearest first. A centre
    that reaches too few for a disc is left out."""
    starts, neighbours = graph
    nodes, rows = len(starts) - 1, 0
    discs = np.empty((min(nodes, len(neighbours)), size), np.int32)
    seen = np.full(nodes, -1, np.int32)
    for centre in range(nodes):
        if starts[centre] == starts[centre + 1]:
            continue
        discs[rows, 0], seen[centre], count, done = centre, centre, 1, 0
        while done < count < size:
            node, done = discs[rows, done], done + 1
            for at in range(starts[node], min(starts[node + 1], starts[node] + size)):
                other = neighbours[at]
                if seen[other] != centre and count < size:
                    seen[other], discs[rows, count], count = centre, other, count + 1
        for rest in range(count, size):
            discs[rows, rest] = -1
        rows += count >= SMALLEST_DISC
    return discs[:rows]
