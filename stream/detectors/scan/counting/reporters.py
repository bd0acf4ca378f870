"""How long a period waits for the nodes that report it one after another.

A node's first count in a period is its report. A report straggles if it comes after the period's
end, and longer after its own date than the stream's newest count did. Where over a tenth straggle,
a period waits a quarter longer than nine in ten of those take, or until every recent reporter has
gone on to a later period. So a stream that comes in order never waits.

Only a regular reporter is waited for much longer than half a period. The stray cases of rare
reporters may take weeks, and the model allows for those without waiting.
"""

import math
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined
from graphvigil.stream.records import Record

REGULAR = 4
"""A node is a regular once it has reported so many periods in a row, or all that there were."""
RECENT = 8
"""A node is expected to report for so many periods after it last did."""
MARGIN = 1.25
"""Counts are waited for this many times as long as they usually take."""
BRIEF = 0.75
"""The share of a period for which a node that is no regular is waited for."""
_FEW = 0.1
"""No period waits for so small a share of its reports."""
_FADING = 0.9
"""What is left of a delay's weight, a period later."""
_SHORTEST, _PER_DOUBLING, _BINS = 1 / 64, 4, 46
"""Delays are counted in bins from this share of a period up to 32 periods. Bin 0 is for none."""

REPORTER = np.dtype([("end", "f8"), ("streak", "i8")])
"""The end of a node's latest period, and how many periods in a row it has reported."""
NEW: Any = np.array((-math.inf, 0), REPORTER)
WAIT, _SLOWEST, _TIES = range(3)
"""The cells of the `habit`, which is worked out from the reporters and the delays: the seconds to
wait, the earliest `end` of a recent reporter, and how many have it (0 if that is not known)."""


class ReportersRecord(Record):
    """The saved reporting habits of a stream: each node's latest period and how many periods in a
    row it has reported, and a histogram of the reports' delays."""

    ends: Array
    streaks: Array
    delays: Array


def no_delays() -> Array:
    """Return an empty histogram of reporting delays."""
    return np.zeros(_BINS)


@inlined
def report(
    reporters: Array, habit: Array, node: int, end: float, age: float, length: float
) -> bool:
    """Record a node's first count in the period that ends at `end`, which is `age` periods after
    the stream's first. Return whether the node reports regularly: in the last `REGULAR` periods, or
    in all so far."""
    reporter = reporters[node]
    if reporter.end == habit[_SLOWEST]:
        habit[_TIES] = max(0, habit[_TIES] - 1)
    elif end <= habit[_SLOWEST]:
        habit[_TIES] = 0
    streak = reporter.streak if end - reporter.end < 1.5 * length else 0
    reporter.end, reporter.streak = end, streak + 1
    return bool(streak >= min(REGULAR, age - 0.5))


@inlined
def learn(delays: Array, habit: Array, delay: float, length: float) -> None:
    """Add one report to the histogram of reporting `delays`, and update how long periods wait for
    reports. `delay` is the seconds past its period's end at which it came, or 0 if it was on
    time."""
    at = 0
    if delay > 0:
        at = 1 + max(0, math.ceil(_PER_DOUBLING * math.log2(delay / length / _SHORTEST)))
    delays[at if at < _BINS else 0] += 1
    if at or habit[WAIT]:
        set_wait(delays, habit, length)


@inlined
def fade(delays: Array, habit: Array, length: float) -> None:
    """Give the past reporting delays less weight, as the stream begins a new period."""
    for at in range(_BINS):
        delays[at] *= _FADING
    habit[_TIES] = 0
    set_wait(delays, habit, length)


@inlined
def set_wait(delays: Array, habit: Array, length: float) -> None:
    """Set how long a period waits for its reports, from the histogram of their delays. One late
    report alone causes no wait."""
    straggled = 0.0
    for at in range(1, _BINS):
        straggled += delays[at]
    spared, at = _FEW * straggled, (_BINS - 1) * (straggled > 1 + _FEW * (straggled + delays[0]))
    while at and delays[at] <= spared:
        spared, at = spared - delays[at], at - 1
    wait = MARGIN * length * _SHORTEST * 2.0 ** ((at - 1) / _PER_DOUBLING) if at else 0.0
    if wait != habit[WAIT]:
        habit[WAIT], habit[_TIES] = wait, 0


@inlined
def awaited(reporters: Array, habit: Array, newest: float, place: float, length: float) -> float:
    """Return the time up to which a scan may close its periods while it waits for nodes that report
    their counts late, or infinity if the stream needs no wait. `reporters` has each node's last
    reported period, and `habit` the learnt wait. `place` is the event time that the input has
    reached, and `newest` the end of the stream's newest period."""
    if not habit[WAIT]:
        return math.inf
    if not habit[_TIES]:
        since, habit[_SLOWEST] = newest - habit[WAIT] - RECENT * length, math.inf
        for reporter in reporters:
            if since < reporter.end < habit[_SLOWEST]:
                habit[_SLOWEST], habit[_TIES] = reporter.end, 0
            habit[_TIES] += reporter.end == habit[_SLOWEST]
    return float(max(place - habit[WAIT], habit[_SLOWEST] - length / 2))
