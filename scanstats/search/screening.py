"""Cheap estimates that tell a space-time scan which time intervals are worth a full search.

Sets grow from a few nodes in about 5 intervals for each period. The 3 best intervals get the
default search, and each set that it finds is tried in every interval.
"""

import math

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel, tight
from graphvigil.scanstats.scores import Curve, height
from graphvigil.scanstats.search.growth import Task, Workspace, grow
from graphvigil.scanstats.search.seeded import TOLLS, promise, set_window
from graphvigil.scanstats.search.sweep import level, spread
from graphvigil.scanstats.space import BANNED

_CAP = 30


@kernel
def screen(
    task: Task, work: Workspace, a: Array, b: Array, taken: Array, intervals: Array, seeds: int
) -> Array:
    """Estimate each interval's best score, by growing sets from only a few `seeds` in it.

    `a`, `b` and `taken` are `accumulated` by period and node; `taken` may have no rows. The
    arrays of the task's guide are overwritten.
    """
    space, guide, marks = task.space, task.guide, work.marks
    always, given = marks.copy(), marks.copy()
    values, windowed = np.full(len(intervals), -math.inf), len(space.windows) > 0
    for i in range(len(intervals)):
        first, end = intervals[i, 0], intervals[i, 1]
        for node in range(len(marks)):
            guide.a[node], guide.b[node] = (
                a[end, node] - a[first, node],
                b[end, node] - b[first, node],
            )
            barred = len(taken) > 0 and taken[end, node] > taken[first, node]
            given[node] = BANNED if barred else always[node]
            marks[node] = BANNED if windowed else given[node]
        work.trodden[:], work.leaders[:] = 0, 0.0
        worth = promise(task, given)
        for _ in range(seeds):
            seed = worth.argmax()
            if worth[seed] == -math.inf:
                break
            worth[seed], work.chosen[0] = -math.inf, seed
            set_window(space, marks, given, np.int32(seed), True)  # type: ignore[arg-type]
            values[i] = max(values[i], grow(task, work, 1, _CAP, TOLLS[0], False, not windowed)[0])
            set_window(space, marks, given, np.int32(seed), False)  # type: ignore[arg-type]
    return values


@tight
def best_interval(
    curve: Curve, a: Array, b: Array, taken: Array, longest: int, prospective: bool
) -> tuple[float, int, int]:
    """Find the interval in which one fixed set scores highest. Returns the value, first and end.
    `a`, `b` and `taken` are the set's cumulative sums over the periods."""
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
