"""Counts a group's matches into its streak, the run of matches that makes one incident, and writes
the records that become its alerts."""

from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.rules.grouping.layout import ENDED, EXAMPLE, MEMBER, TOLD, Groups
from graphvigil.scoring.rules.occurrences import EdgeIndex
from graphvigil.scoring.rules.plan import Plan
from graphvigil.scoring.rules.recording import MatchTable
from graphvigil.scoring.rules.tables import claim, hashed, hashed_value

EXAMPLES = 20
"""A streak shows so many of its latest matches."""
GROWTH, NAMED = 1.5, 500
"""A streak is told of again when its matches or a total have grown by this factor, or when it
gains one of its first so many nodes."""


@tight
def count(
    plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, number: int, row: int
) -> None:
    """Add the match at index `row` to the open incident of `group_by` group `number`, opening one
    if need be. Update the incident's totals, and flag the group for an alert if the incident has
    grown enough."""
    group, state, match = book.groups[number], book.state[0], found.matches[row]
    totals, gained = len(plan.totals), False
    first = book.results.shape[1] - 2 * totals
    if not group.streak:
        group.streak = hashed(group.key + hashed_value(state.now))
        group.count = group.members = group.told = group.answered = 0
        for column in range(first, first + 2 * totals):
            book.results[number, column] = 0.0
    news = group.met + plan.rule.within < state.now
    group.count, group.met = group.count + 1, state.now
    match.ordinal, match.before, group.unshown = group.count, group.unshown, row
    for node in found.nodes[row]:
        if node >= 0 and _is_new(book.members, store.nodes[node].hash, group.streak, np.inf):
            group.members, gained = group.members + 1, True
    for t in range(totals):
        for s in range(plan.variants[match.variant].edges):
            edge, value = store.occurrences[found.edges[row, s]], 0.0
            if plan.steps[match.variant, s].link == plan.totals[t].part:
                value = store.edge_values[found.edges[row, s], plan.totals[t].column]
            name, until = (
                hashed(edge.serial << 5 | t),
                state.now + plan.rule.reach + plan.rule.retention,
            )
            alone = found.edges.shape[1] == 1
            if abs(value) > 0 and (alone or _is_new(book.members, name, group.streak, until)):
                book.results[number, first + t] += value
        total, told = book.results[number, first + t], book.results[number, first + totals + t]
        news = news or abs(total) > GROWTH * abs(told)
    if gained or group.count <= EXAMPLES:
        _notice(book, number, MEMBER, state.now, row)
    news = news or (gained and group.members <= NAMED) or group.count > GROWTH * group.told
    group.news = group.news or news
    if news and not group.waiting:
        group.waiting, book.waiting[state.news, 1] = True, number
        state.news += 1


@inlined
def _is_new(members: Array, name: int, streak: int, until: float) -> bool:
    member = members[claim(members, hashed(name + streak))]
    new, member.streak, member.until = not member.streak, streak, until
    return new


@inlined
def ending(plan: Plan, group: Any) -> Any:
    """Return when a group's open incident ends, unless a match comes first. Where more matches can
    make `having` false, only meeting `having` keeps it open."""
    return (group.met if plan.rule.settles else group.last) + plan.rule.lasting


@tight
def tell(plan: Plan, found: MatchTable, book: Groups, number: int) -> None:
    """Write the record for an alert on a group's open incident, if that has just begun or has grown
    enough."""
    group, totals = book.groups[number], len(plan.totals)
    if group.streak and group.news:
        group.told, last = group.count, book.results.shape[1] - totals
        for t in range(totals):
            book.results[number, last + t] = book.results[number, last - totals + t]
        show(found, book, number, TOLD, group.met + 0.0)
    group.news = False


@tight
def end(plan: Plan, found: MatchTable, book: Groups, number: int, kind: int, time: float) -> None:
    """End a group's open incident, and write a closing record of the given `kind`, after that of
    any pending alert."""
    tell(plan, found, book, number)
    show(found, book, number, kind, time)
    book.groups[number].streak = 0


@tight
def conclude(plan: Plan, found: MatchTable, book: Groups, numbers: Array, kind: int) -> None:
    """End the open incidents of a rule's `group_by` groups at the indices `numbers`, if `kind` is
    `ENDED`. For any other `kind`, only log their present state, in records from which alerts are
    made."""
    for number in numbers:
        if kind == ENDED:
            end(plan, found, book, number, ENDED, ending(plan, book.groups[number]))
        else:
            show(found, book, number, kind, book.groups[number].met + 0.0)


@tight
def show(found: MatchTable, book: Groups, number: int, kind: int, time: float) -> None:
    """Queue a record of the given `kind` about the incident of the group of matches `number`, from
    which an alert is made. Before it, queue as examples the group's latest few matches that have
    not been reported yet."""
    group, shown, oldest = book.groups[number], 0, -1
    while group.unshown >= 0:
        row = group.unshown + 0
        match = found.matches[row]
        group.unshown, match.ordinal = match.before, 0
        if shown < EXAMPLES:  # turn the chain round
            match.before, oldest, shown = oldest, row, shown + 1
    while oldest >= 0:
        _notice(book, number, EXAMPLE, time, oldest)
        oldest = found.matches[oldest].before
    _notice(book, number, kind, time, -1)


@inlined
def _notice(book: Groups, number: int, kind: int, time: float, row: int) -> None:
    state, group = book.state[0], book.groups[number]
    notice = book.notices[state.notices]
    notice.time, notice.key, notice.count = time, group.key, group.count
    notice.kind, notice.match = kind, row
    for t in range(book.noticed.shape[1]):
        book.noticed[state.notices, t] = book.results[number, t]
    state.notices += 1
