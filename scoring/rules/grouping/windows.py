"""The aggregates of `having` over a window that slides along a group's matches.

Counts, minima and maxima slide by the two-stack method: the older part of a window holds, for each
match, the aggregate from it to that part's end, and the newer part one running aggregate. Sums and
deviations count each edge or node once, so a table says how many matches use it, and its value is
added with the first and taken away with the last. The sums are compensated (Neumaier, 1974), so a
huge value leaves no trace. A gap belongs to the earlier of its two matches, and leaves with it.
"""

from typing import Any

import numpy as np

from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.rules.grouping.layout import Groups
from graphvigil.scoring.rules.occurrences import EdgeIndex
from graphvigil.scoring.rules.plan import (
    COUNT,
    DISTINCT,
    LATEST,
    MATCHES,
    MAX,
    SIZE,
    STDDEV,
    SUM,
    Plan,
)
from graphvigil.scoring.rules.recording import MatchTable, combined
from graphvigil.scoring.rules.tables import claim, hashed, hashed_value


@tight
def push(
    plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, number: int, row: int
) -> None:
    """Add the match in `row` to the sliding time window of the group of matches `number`, and
    update the group's running aggregates for the rule's `having` condition."""
    group, match, terms = book.groups[number], found.matches[row], plan.terms
    group.head = group.head if group.size else row
    group.uncounted = row if group.uncounted < 0 else group.uncounted
    group.tail, group.size, match.summed = row, group.size + 1, not match.withdrawn
    for t in range(len(terms)):
        if match.repeat and terms[t].function == MATCHES:
            found.values[row, t] = np.nan
        value = found.values[row, t]
        if terms[t].of_gaps:
            value = found.values[row, t] = np.nan
            if match.summed and not match.repeat and group.previous >= 0:
                value = match.time - found.matches[group.previous].time
                found.values[group.previous, t] = value
                _tally(book.moments[number, t], terms[t].function, value, 1)
        elif match.summed and terms[t].function > MAX:
            _share(plan, store, found, book, number, row, t, 1)
        if match.summed and terms[t].function <= MAX:
            book.newer[number, t] = combined(terms[t].function, book.newer[number, t], value)
        elif terms[t].function == LATEST and not np.isnan(value):
            book.newer[number, t] = value
    group.previous = row if match.summed and not match.repeat else group.previous


@tight
def evict(
    plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, number: int, before: float
) -> None:
    """Take the matches before some time out of a group's window."""
    group, terms = book.groups[number], plan.terms
    while group.size and found.matches[group.head].time < before:
        row = group.head + 0
        match, gaps = found.matches[row], False
        for t in range(len(terms) if match.summed else 0):
            if terms[t].of_gaps:
                gaps = True
                _tally(book.moments[number, t], terms[t].function, found.values[row, t], -1)
            elif terms[t].function > MAX:
                _share(plan, store, found, book, number, row, t, -1)
        group.uncounted = match.later if group.uncounted == row else group.uncounted
        group.previous = -1 if group.previous == row else group.previous
        group.head, group.size, match.summed = match.later, group.size - 1, False
        # The newer part may hold the gap of the last match that counts in the older one.
        last = gaps and group.size and found.matches[match.later].repeat
        last = last or (gaps and group.size and not found.matches[match.later].summed)
        group.older -= 1
        if group.older <= 0 or last:
            _flip(plan, found, book, number)


@inlined
def _flip(plan: Plan, found: MatchTable, book: Groups, number: int) -> None:
    """Do the flip of the two-stack sliding window method: store with each match of a group's window
    the aggregate from it to the end, and clear the running aggregate."""
    group, terms = book.groups[number], plan.terms
    group.older = group.size
    for t in range(len(terms)):
        if terms[t].function <= MAX:
            row, total, book.newer[number, t] = group.tail + 0, np.nan, np.nan
            for _ in range(group.size):
                if found.matches[row].summed:
                    total = combined(terms[t].function, found.values[row, t], total)
                book.older[row, t], row = total, found.matches[row].earlier


@tight
def empty(plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, number: int) -> None:
    """Empty the sliding time window of the group of matches `number`, and reset its aggregates,
    such as counts and sums. Late matches may be in the window without having been added to
    those."""
    group, terms = book.groups[number], plan.terms
    row = group.head + 0
    while group.size and row >= 0:
        for t in range(len(terms) if found.matches[row].summed else 0):
            if terms[t].function > MAX and not terms[t].of_gaps:
                _share(plan, store, found, book, number, row, t, -1)
        found.matches[row].summed, row = False, found.matches[row].later
    group.size, group.older, group.uncounted, group.previous, group.broken = 0, 0, -1, -1, True
    for t in range(len(terms)):
        book.newer[number, t] = 0.0 if terms[t].function == DISTINCT else np.nan
    for t in range(book.moments.shape[1]):
        book.moments[number, t].size = 0.0


@tight
def aggregate(plan: Plan, book: Groups, number: int, into: int) -> None:
    """Compute the aggregates that a rule's `having` tests, such as counts and sums, over the time
    window of the group of matches `number`. Write them to row `into` of `book.results`, with NaN
    for unknown."""
    group = book.groups[number]
    for t in range(len(plan.terms)):
        value, function = book.newer[number, t], plan.terms[t].function
        if function <= MAX:
            value = combined(function, book.older[group.head, t], value) if group.older else value
            value = 0.0 if function <= COUNT and np.isnan(value) else value
        elif function != DISTINCT:
            held = book.moments[number, t]
            total, squares = held.sum + held.sum_error, held.squares + held.squares_error
            if function == SIZE:
                value = held.size
            elif held.size < 1 + (function == STDDEV):
                value = np.nan
            elif function == SUM:
                value = rounded(total)
            elif function == STDDEV:
                spread = squares - total * total / held.size
                value = (
                    rounded(np.sqrt(spread / (held.size - 1))) if spread > 1e-14 * squares else 0
                )
        book.results[into, t] = value


@tight
def rounded(total: float) -> float:
    """Round to 13 digits, so that 0.1 + 0.2 is 0.3, in whatever order a sum was made."""
    if total == np.floor(total) or not abs(total) > 1e-9:
        return total
    scale = 10.0 ** max(0.0, 12 - np.floor(np.log10(abs(total))))
    return float(np.rint(total * scale) / scale)


@tight
def _share(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    book: Groups,
    number: int,
    row: int,
    t: int,
    change: int,
) -> None:
    """Add the match at index `row` to the `having` aggregate `t` of the group `number` (`change`
    1), or take it out (-1). It is for aggregates, such as sums, in which an edge, node or value
    counts once, however many matches use it."""
    term, match = plan.terms[t], found.matches[row]
    by_edge = term.is_edge and term.function != DISTINCT
    for s in range(plan.variants[match.variant].edges if by_edge else 1):
        value, name = found.values[row, t], 0
        if by_edge:
            mine = plan.steps[match.variant, s].link == term.part
            value = store.edge_values[found.edges[row, s], term.column] if mine else np.nan
            name = store.occurrences[found.edges[row, s]].serial
        elif term.function != DISTINCT:
            name = store.nodes[found.nodes[row, term.part]].hash
        if np.isnan(value):
            continue
        if by_edge and found.edges.shape[1] == 1:  # then no other match of the group has the edge
            net = 0 if match.repeat else change
        else:
            key = hashed(hashed_value(value) + hashed(name) * 3 + (number << 5 | t) * 2)
            counter = book.counters[claim(book.counters, key)]
            net = (counter.count + change > 0) - (counter.count > 0)
            counter.count += change
        if term.function == DISTINCT:
            book.newer[number, t] += net
        elif net:
            _tally(book.moments[number, t], term.function, value, net)


@tight
def _tally(held: Any, function: int, value: float, change: int) -> None:
    """Add a value to a running count, sum and sum of squares (`change` 1), or take it away (-1).
    For a standard deviation they are taken about the first value, since they would lose their
    digits if that were far from 0."""
    if np.isnan(value):
        return
    if not held.size:
        held.sum = held.sum_error = held.squares = held.squares_error = 0.0
        held.shift = value if function == STDDEV else 0.0
    held.size, value = held.size + change, value - held.shift
    held.sum, held.sum_error = _added(held.sum, held.sum_error, change * value)
    held.squares, held.squares_error = _added(held.squares, held.squares_error, change * value**2)


@tight
def _added(total: float, error: float, value: float) -> tuple[float, float]:
    new = total + value
    return new, error + (
        (total - new) + value if abs(total) >= abs(value) else (value - new) + total
    )
