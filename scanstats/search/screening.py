"""Cheap estimates that tell a space-time scan which time intervals are worth a full search.

Sets grow from a few nodes in about 5 intervals for each period. The 3 best intervals get the
default search, and each set that it finds is tried in every interval.
"""

import math

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import kernel, tight
from graphvigil.scanstats.scores import Curve, height
from graphvigil.scanstats.search.growth import grow
from graphvigil.scanstats.search.seeded import TOLLS, promise, set_window
from graphvigil.scanstats.search.sweep import level, spread
from graphvigil.scanstats.search.task import Task, Workspace
from graphvigil.scanstats.space import BANNED, Marks

_CAP = 30


@kernel
def best_seeds(task: Task, marks: Marks, count: int) -> NodeNumbers:
    """Return up to `count` nodes with the highest `promise` as starting points for growth, the best
    first, and the lowest-numbered among equals.

    A promise is at most twice the node's own score, so a cheap test passes over most nodes.
    """
    (curve, own_a, own_b, _), prior = task.guide, task.terms.prior
    excess, known = np.empty(len(marks)), np.full(len(marks), np.nan)
    for node in range(len(marks)):
        mean, scale = spread(curve, own_b[node])
        excess[node] = curve.sign * (own_a[node] - mean) / scale
    seeds, worth = np.empty(count + 1, np.int32), np.full(count + 1, -math.inf)
    found, needed, likeliest = 0, -math.inf, int(excess.argmax())
    for i in range(len(marks)):
        node = likeliest if i == 0 else i - (i <= likeliest)
        if excess[node] < needed and prior[node] <= 0:
            continue
        value, at = promise(task, marks, node, known), found
        while at and (worth[at - 1], -seeds[at - 1]) < (value, -node):
            seeds[at], worth[at], at = seeds[at - 1], worth[at - 1], at - 1
        seeds[at], worth[at], found = node, value, min(count, found + (value > -math.inf))
        if worth[count - 1] > 0 and not len(task.space.windows):
            needed = level(curve, worth[count - 1] / 2)
    return seeds[:found]


@kernel
def screen(
    task: Task, work: Workspace, a: Array, b: Array, taken: Array, intervals: Array, seeds: int
) -> Array:
    """Estimate the best cluster score in each of the time `intervals`, by growing node sets from
    only a few `seeds` in it.

    `a` and `b`, such as observed and expected counts, are cumulative sums over periods, by node. So
    is `taken`, which counts the periods that earlier clusters hold, and may have no rows. The
    arrays of `task.guide` are overwritten.
    """
    space, guide, marks = task.space, task.guide, work.marks
    always, given = marks.copy(), marks.copy()
    values, windowed = np.full(len(intervals), -math.inf), len(space.windows) > 0
    for i in range(len(intervals)):
        first, end = intervals[i, 0], intervals[i, 1]
        for sums, into in ((a, guide.a), (b, guide.b)):
            earlier, later = sums[first], sums[end]
            for node in range(len(marks)):
                into[node] = later[node] - earlier[node]
        for node in range(len(marks) if len(taken) or i == 0 else 0):
            barred = len(taken) > 0 and taken[end, node] > taken[first, node]
            given[node] = BANNED if barred else always[node]
            marks[node] = BANNED if windowed else given[node]
        work.trodden[:], work.leaders[:] = 0, 0.0
        for seed in best_seeds(task, given, seeds):
            work.chosen[0] = seed
            set_window(space, marks, given, seed, True)
            values[i] = max(values[i], grow(task, work, 1, _CAP, TOLLS[0], False, not windowed)[0])
            set_window(space, marks, given, seed, False)
    marks[:] = always
    return values


@tight
def best_interval(
    curve: Curve, a: Array, b: Array, taken: Array, longest: int, prospective: bool
) -> tuple[float, int, int]:
    """Find the run of up to `longest` periods in which one fixed set of nodes scores highest, and
    return its score, first period and end. `a` and `b` are the set's cumulative observed and
    baseline sums by period, which `curve` scores. Periods in which the cumulative count `taken`
    rises are excluded. If `prospective`, the run must reach the last period."""
    best, needed, best_first, best_end = 0.0, 0.0, 0, 0
    for length in range(1, longest + 1):
        for first in range(len(a) - 1 - length if prospective else 0, len(a) - length):
            end = first + length
            mean, scale = spread(curve, b[end] - b[first])
            if curve.sign * (a[end] - a[first] - mean) > needed * scale and (
                taken[end] == taken[first]
            ):
                value = height(curve, a[end] - a[first], b[end] - b[first])
                if value > best:
                    best, needed, best_first, best_end = value, level(curve, value), first, end
    return best, best_first, best_end
