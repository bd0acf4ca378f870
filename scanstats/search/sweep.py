"""Scores every circular cluster of nodes in every time interval, for many data sets at once.

For each centre, the nodes' counts are added up in order of distance. Monte Carlo replicates share
their expected counts, so what depends on those is worked out once for all of them, and a logarithm
is taken only where a bound beats the best score.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import kernel, tight
from graphvigil.scanstats.intervals import ONLY, Interval, Intervals
from graphvigil.scanstats.laws import NORMAL
from graphvigil.scanstats.scores import MEAN, Curve, Guide, height
from graphvigil.scanstats.search.shapes import Circles, is_connected
from graphvigil.scanstats.search.task import Workspace, better, workspace
from graphvigil.scanstats.space import BANNED, Marks, Space, falls_short, fits, spend


class BestSet(NamedTuple):
    """The best set that a search found, with its value and interval. Empty if no set is allowed."""

    value: float = -math.inf
    nodes: NodeNumbers = np.empty(0, np.int32)
    interval: Interval = ONLY

    def beats(self, other: "BestSet") -> bool:
        """Whether this set scores higher than `other`, or the same with fewer nodes."""
        return bool(better(self.value, len(self.nodes), other.value, len(other.nodes)))


class Sums(NamedTuple):
    """The input of the search over all circular clusters and time intervals: each node's observed
    amounts `a` and baseline amounts `b`, as cumulative sums over the periods."""

    a: Array
    """The observed amounts, with a last axis of data sets."""
    b: Array
    taken: Array
    """The count of cells that no set may hold. It is empty if there are none."""


def best_circles(
    circles: Circles,
    space: Space,
    marks: Marks,
    data: Sequence[list[Guide]],
    intervals: Intervals,
    taken: Array | None = None,
) -> list[BestSet]:
    """Find the best-scoring circle of nodes and time interval for each of several data sets.

    A data set is a list of guides, which are scores of two sums, and its best by any of them
    counts. A guide's arrays and the mask `taken` go by period and then by node.
    """
    skipped = intervals.periods - intervals.longest if intervals.prospective else 0

    def by_node(cells: Sequence[Array]) -> Array:
        grids = np.array(cells, float).reshape(len(cells), intervals.periods, len(marks))
        return _by_node(grids, skipped)

    barred = np.empty((0, 0)) if taken is None else by_node([taken])[..., 0].copy()
    results, work = [BestSet()] * len(data), workspace(marks, len(space.lows), 0)
    for guides in zip(*data, strict=True):
        first = guides[0]
        alike = all(
            g.curve == first.curve and (g.b is first.b or (g.b == first.b).all()) for g in guides
        )
        for group in [range(len(data))] if alike else [[i] for i in range(len(data))]:
            curve, _, b, _ = guides[group[0]]
            sums = Sums(by_node([guides[i].a for i in group]), by_node([b])[..., 0].copy(), barred)
            chains, ends, longest = circles.chains, circles.ends, intervals.longest
            swept = _sweep(curve, sums, space, work, chains, ends, longest, intervals.prospective)
            for i, value, (centre, size, start, end) in zip(
                group, *(part.tolist() for part in swept), strict=True
            ):
                found = BestSet(
                    value, chains[centre, :size], Interval(start + skipped, end + skipped)
                )
                results[i] = found if found.beats(results[i]) else results[i]
    return results


@kernel
def _by_node(grids: Array, skipped: int) -> Array:
    """Turn amounts by data set, period and node into cumulative sums by node, period and data set.
    They start from 0 after the `skipped` periods."""
    count, periods, nodes = grids.shape
    sums = np.zeros((nodes, periods - skipped + 1, count))
    for t in range(periods - skipped):
        for node in range(nodes):
            for r in range(count):
                sums[node, t + 1, r] = sums[node, t, r] + grids[r, skipped + t, node]
    return sums


@tight
def spread(curve: Curve, b: float) -> tuple[float, float]:
    """Return a mean and a scale for a z-score test that cheaply skips sets which cannot beat a
    given score. `b` is the set's expected sum, and a its observed one.

    The set's score (`height`) exceeds a value only if `curve.sign` × (a - mean) exceeds the scale
    times `level` of that value, which for a likelihood ratio is its square root.

    A likelihood ratio is the integral of |a - μ| / variance(μ) from b to a. With d = a - b, that is
    at most d² / 2b for an excess of counts, d² / b for a deficit, and Pearson's χ² for a binomial.
    """
    kind, sign, bend, total = curve
    if kind > NORMAL:
        return 0.0, math.sqrt(b) + 1e-300 if kind == MEAN else 1.0
    inner, outer = (2.0, 1.0) if sign > 0 else (1.0, 2.0)
    if kind == NORMAL:
        inner = outer = 2.0
    elif bend < 0:
        inner = outer = 1 + 1 / bend
    variance = inner * b
    if total > 0:
        rest = outer * max(0.0, total - b)
        variance = variance * rest / (variance + rest)
    return 0.0 if kind == NORMAL else b, math.sqrt(variance) + 1e-300


@tight
def level(curve: Curve, value: float) -> float:
    """Convert the score to beat, `value`, to the threshold of a cheap test that skips node sets
    which cannot beat it (see `spread`). The threshold errs low, so ties are still scored."""
    root = value if curve.kind > NORMAL else math.sqrt(value)
    return root - 1e-7 * abs(root)


@kernel
def _sweep(
    curve: Curve,
    sums: Sums,
    space: Space,
    work: Workspace,
    chains: Array,
    ends: Array,
    longest: int,
    prospective: bool,
) -> tuple[Array, Array]:
    """Score every circle in every time interval. Returns, by data set, the best value and a row of
    its circle's centre and size and its interval's first period and end."""
    own_a, own_b, own_taken = sums
    _, rows, count = own_a.shape
    marks, used, sign = work.marks, work.used, curve.sign
    best, levels = np.full(count, -math.inf), np.full(count, -math.inf)
    places = np.zeros((count, 4), np.int64)
    a, b, taken = np.zeros((rows, count)), np.zeros(rows), np.zeros(rows)
    floor = -math.inf if curve.kind > NORMAL else 0.0
    for centre in range(len(chains)):
        chain, held = chains[centre], 0
        a[:], b[:], taken[:], used[:] = 0.0, 0.0, 0.0, 0.0
        for size in range(1, min(len(chain), space.most) + 1):
            node = chain[size - 1]
            if node < 0 or marks[node] == BANNED or not fits(space, used, node):
                break
            spend(space, used, node, 1.0)
            held += space.required[node]
            for t in range(1, rows):
                b[t] += own_b[node, t]
                taken[t] += own_taken[node, t] if len(own_taken) else 0.0
                for r in range(count):
                    a[t, r] += own_a[node, t, r]
            if not ends[centre, size - 1] or size < space.least or falls_short(space, used, held):
                continue
            checked, joined = not space.connected, True
            for length in range(1, longest + 1):
                for first in range(rows - 1 - length if prospective else 0, rows - length):
                    end = first + length
                    if taken[end] > taken[first] or not joined:
                        continue
                    mass, hopeful = b[end] - b[first], 0
                    mean, scale = spread(curve, mass)
                    for r in range(count):
                        hopeful += sign * (a[end, r] - a[first, r] - mean) > levels[r] * scale
                    for r in range(count if hopeful else 0):
                        if not sign * (a[end, r] - a[first, r] - mean) > levels[r] * scale:
                            continue
                        value = max(floor, height(curve, a[end, r] - a[first, r], mass))
                        if not better(value, size, best[r], places[r, 1]):
                            continue
                        if not checked:
                            checked = True
                            joined = is_connected(space, marks, chain, size, work.queue)
                        if joined:
                            best[r], levels[r] = value, level(curve, value)
                            places[r, 0], places[r, 1] = centre, size
                            places[r, 2], places[r, 3] = first, end
    return best, places
