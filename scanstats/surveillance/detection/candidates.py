"""The best cluster of each shape, by the Poisson likelihood ratio, in one pass.

There are far more large connected sets than small ones, so the best of them scores higher by chance
alone. Each size is therefore sought and calibrated apart. Discs are few, and so
find a large, faint cluster that growth would lose among irregular ones.
"""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers
from graphvigil.runtime.kernels import inlined, kernel, tight
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.laws import POISSON
from graphvigil.scanstats.scores import Curve, Guide, height
from graphvigil.scanstats.search.growth import grow_from
from graphvigil.scanstats.search.task import PlainTask, workspace
from graphvigil.scanstats.space import BANNED
from graphvigil.scanstats.surveillance.detection.layout import SMALLEST_DISC, Layout

_STEM, _STEMS = 4, 5
"""Every seed grows to the first number of nodes, and the second number of the best grow on."""


class Best(NamedTuple):
    """The highest-scoring cluster of each shape, with its score. The shapes are a connected set
    under each size limit, a disc (the nodes fewest hops from a centre), and the neighbours of one
    high-degree node."""

    values: Array
    sets: Array
    """The nodes of each shape's set, in a row that ends at the first -1. A hub's row has only the
    hub."""


@tight
def _score(count: float, mean: float, total: float) -> float:
    """Return a set's Poisson log-likelihood ratio, or a negative number for a deficit. If the
    `total` of all nodes is given, the set is compared with the nodes outside it."""
    return height(Curve(POISSON, 1.0, 0.0, total), count, mean)


@kernel
def _highest(values: Array, most: int) -> Array:
    """Return the indices of the `most` highest values, highest first, and the earlier of equal
    ones. They are taken from a binary heap, so the rest are never sorted."""
    size = len(values)
    heap, places = np.arange(size), np.empty(min(most, size), np.int64)
    for at in range(size // 2 - 1, -1, -1):
        _sift(heap, at, size, values)
    for i in range(len(places)):
        size -= 1
        places[i], heap[0] = heap[0], heap[size]
        _sift(heap, 0, size, values)
    return places


@inlined
def _precedes(values: Array, one: int, other: int) -> bool:
    return bool((values[one] > values[other]) | ((values[one] == values[other]) & (one < other)))


@inlined
def _sift(heap: Array, at: int, size: int, values: Array) -> None:
    """Move the index at a place of `heap[:size]` down, until it precedes both of its children."""
    sinking, child = heap[at], 2 * at + 1
    while child < size:
        child += child + 1 < size and _precedes(values, heap[child + 1], heap[child])
        if _precedes(values, sinking, heap[child]):
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = sinking


@tight
def _note(best: Best, shape: int, value: float, nodes: NodeNumbers, size: int) -> None:
    if value > best.values[shape] * (1 + 1e-11):
        best.values[shape] = value
        for i in range(best.sets.shape[1]):
            best.sets[shape, i] = nodes[i] if i < size else -1


@kernel
def _grow_sets(
    graph: Map, guide: Guide, banned: Array, seeds: NodeNumbers, sizes: Array, best: Best
) -> None:
    """Note in `best` the best connected set that grows from `seeds` under each size limit."""
    work, prior = workspace(banned * np.int8(BANNED), 0, 0), np.zeros(len(banned))
    stems, lengths = np.empty((len(seeds), _STEM), np.int32), np.empty(len(seeds), np.int64)
    values = np.empty(len(seeds))
    for shape, most in enumerate(sizes):
        task = PlainTask(graph, guide, prior, min(most, _STEM))
        for i in range(len(seeds) if most > 1 else 1):
            work.chosen[0] = seeds[i]
            values[i], lengths[i] = grow_from(task, work, 1, most, False, None, 0.0, False)
            _note(best, shape, values[i], work.chosen, lengths[i])
            for at in range(lengths[i]):
                stems[i, at] = work.chosen[at]
        task, grown, last = PlainTask(graph, guide, prior, most), 0, -1.0
        for i in _highest(values, len(seeds) if most > _STEM else 0):
            if grown < _STEMS and abs(values[i] - last) > 1e-9 * last:
                grown, last = grown + 1, values[i]
                for at in range(lengths[i]):
                    work.chosen[at] = stems[i, at]
                value, size = grow_from(task, work, lengths[i], most, False, None, 0.0, False)
                _note(best, shape, value, work.chosen, size)


@kernel
def group_of(
    graph: Map, hub: int, counts: Counts, means: Means, banned: Array
) -> tuple[float, Array]:
    """Return the score and the nodes of the best group of a hub's neighbours that are high
    together.

    No one of them counts for more than three deviations, and a choice of k among d pays the log of
    the number of such choices. So a hub joins many nodes, but not any two that happen to be hot.
    """
    near = graph.neighbours[graph.starts[hub] : graph.starts[hub + 1]]
    high, size, free, count, mean = np.empty(len(near), np.int32), 0, 0, 0.0, 0.0
    for node in near:
        if means[node] > 0 and not banned[node]:
            free, mean = free + 1, mean + means[node]
            if counts[node] > means[node]:
                high[size], size = node, size + 1
            else:
                count += counts[node]
    capped, deviations = np.empty(size), np.empty(size)
    for i in range(size):
        level = means[high[i]]
        capped[i] = min(counts[high[i]], level + 3 * math.sqrt(level) + 1.5)
        count, deviations[i] = count + capped[i], (capped[i] - level) / math.sqrt(level)
    best, order = max(0.0, _score(count, mean, 0.0)), _highest(deviations, size)
    group, count, mean, choices = np.empty(size, np.int32), 0.0, 0.0, 0.0
    for k, i in enumerate(order):
        group[k], count, mean = high[i], count + capped[i], mean + means[high[i]]
        choices += math.log((free - k) / (k + 1))
        value = _score(count, mean, 0.0) - choices
        if k >= 2 and value > best:
            best, size = value, k + 1
    return (best if size > 2 else 0.0), group[:size]


@tight
def _group_bound(
    graph: Map, hub: int, counts: Counts, means: Means, banned: Array, alone: Array
) -> float:
    """Return a score that no group of a hub's neighbours exceeds, given each high node's `alone`.

    A set scores no more than the sum of its members. The price of choosing k of the neighbours is
    concave in k, and so at least on the straight line between the fewest and all the high ones.
    """
    first, last = graph.starts[hub], graph.starts[hub + 1]
    free, high, count, mean = 0, 0, 0.0, 0.0
    for at in range(first, last):
        node = np.uint32(graph.neighbours[at])
        counted = (means[node] > 0) & (not banned[node])
        free, high = free + counted, high + (counted & (counts[node] > means[node]))
        count, mean = count + counted * counts[node], mean + counted * means[node]
    if high < 3:
        return 0.0
    least = math.log(free * (free - 1.0) * (free - 2.0) / 6)
    most = math.lgamma(free + 1.0) - math.lgamma(high + 1.0) - math.lgamma(free - high + 1.0)
    each = (most - least) / max(1, high - 3)
    gains = 3 * each - least - high * min(each, 0.0)
    for at in range(first, last):
        gains += max(0.0, alone[np.uint32(graph.neighbours[at])] - max(each, 0.0))
    return max(gains, _score(count, mean, 0.0)) + 1e-9


@kernel
def best_sets(
    layout: Layout,
    counts: Counts,
    means: Means,
    total: float,
    banned: Array,
    sizes: Array,
    seeds: int,
) -> Best:
    """Search for the highest-scoring cluster of each shape: a connected set within each of the
    ascending size limits `sizes`, a disc around a node, and a group of a hub's neighbours. `banned`
    nodes are left out.

    With a `total` above 0 the score is Kulldorff's, and both counts and means must sum to it.
    """
    most, shapes = sizes[-1], len(sizes)
    best = Best(np.zeros(shapes + 2), np.full((shapes + 2, most), -1, np.int32))
    high, alone, size = np.empty(len(counts), np.int32), np.zeros(len(counts)), 0
    for node in range(len(counts)):
        if counts[node] > means[node] and not banned[node]:
            high[size], alone[node], size = node, _score(counts[node], means[node], total), size + 1
    if not size:
        return best
    scores = np.empty(size)
    for i in range(size):
        scores[i] = alone[high[i]]
    chosen = _highest(scores, seeds)
    for i in range(len(chosen)):
        chosen[i] = high[chosen[i]]
    guide = Guide(Curve(POISSON, 1.0, 0.0, total), counts, means, True)
    _grow_sets(layout.links, guide, banned, chosen, sizes, best)
    for disc in layout.discs:
        count, mean = 0.0, 0.0
        for i in range(len(disc)):
            if disc[i] < 0 or banned[disc[i]]:
                break
            count, mean = count + counts[disc[i]], mean + means[disc[i]]
            # Pearson's statistic is above the score, and spares most of the logarithms.
            promising = count > mean and (count - mean) ** 2 > mean * best.values[shapes]
            if promising and i + 1 >= SMALLEST_DISC:
                _note(best, shapes, _score(count, mean, total), disc, i + 1)
    for i, hub in enumerate(layout.hubs):
        if _group_bound(layout.whole, hub, counts, means, banned, alone) > best.values[shapes + 1]:
            value = group_of(layout.whole, hub, counts, means, banned)[0]
            _note(best, shapes + 1, value, layout.hubs[i:], 1)
    return best
