"""Gathers the matches of a rule with a window into groups, and says when a group is worth a notice.

A group *meets* the rule at every match, or with `having` whenever its matches of the last `within`
satisfy it. That opens an *episode*, which lasts until `within` passes without a match.

Sums, minima and maxima slide by the two-stack method: the older part of a window holds, for each
match, the aggregate from it to that part's end, and the newer part one running aggregate. So each
match is combined twice, and nothing is ever subtracted. Distinct values are counted in a table. A
match that is late or withdrawn has its group's window summed again.
"""

from typing import Any, NamedTuple

import numpy as np

from graphvigil.runtime.kernels import Array, inlined, tight
from graphvigil.scoring.patterns.programs import truth
from graphvigil.scoring.rules.plan import COUNT, DISTINCT, SUM, Plan
from graphvigil.scoring.rules.recording import BORN, DIED, Found, combined
from graphvigil.scoring.rules.tables import claim, has_room, hashed

EXAMPLE, MEMBER, TOLD, ENDED = range(4)
"""The kinds of notice: a match to show; one that only brings a new node; the end of a round in
which the episode began or grew; and the episode's end."""
EXAMPLES = 20
"""The most of them that an episode gives between two notices."""
GROWTH, NAMED = 1.5, 500
"""An episode is told of again when its matches have grown by this factor, or when it gains one of
its first so many nodes."""

LASTING = (
    ("key", "i8"),
    ("last", "f8"),  # the clock at its last match
    ("met", "f8"),  # and when it last met the rule
    ("stale", "f8"),  # the windows that end from here on have yet to be checked
    ("episode", "i8"),  # a key, or 0 if none is open
    ("count", "i8"),  # of the episode's matches, its nodes, and the matches at its last notice
    ("members", "i8"),
    ("told", "i8"),
    ("examples", "i4"),
    ("news", "?"),  # it is to be told of when the round ends
)
GROUP = np.dtype(
    [
        *LASTING,
        ("unchecked", "?"),
        ("waiting", "?"),  # it is on the stack of those with news
        ("broken", "?"),  # its window must be summed again
        *((name, "i4") for name in ("newest", "head", "tail", "uncounted")),  # matches, or -1
        *((name, "i4") for name in ("held", "size", "older")),
    ],
    align=True,
)
PLACE = np.dtype([("key", "i8"), ("group", "i8")])
COUNTER = np.dtype([("key", "i8"), ("count", "i8")])
MEMBERSHIP = np.dtype([("key", "i8"), ("episode", "i8")])
NOTICE = np.dtype([("time", "f8"), ("key", "i8"), ("count", "i8"), ("kind", "i4"), ("match", "i4")])
STATE = np.dtype([("now", "f8"), *((n, "i8") for n in ("groups", "unchecked", "news", "notices"))])


class Groups(NamedTuple):
    """The groups, a row each, and the notices that have not been read."""

    state: Array
    groups: Array
    places: Array
    newer: Array
    """By group and term: the running aggregate, or the number of distinct values."""
    results: Array
    """By group and term: the aggregates when it last met the rule. The last row is scratch."""
    older: Array
    """By match and term."""
    counters: Array
    members: Array
    waiting: Array
    """Two columns, each a stack: the groups that are `unchecked`, and those that have `news`."""
    notices: Array
    noticed: Array
    """By notice: the group's `results`."""
    stack: Array
    row: Array


@tight
def gather(
    plan: Plan, nodes: Array, found: Found, book: Groups, first: int, until: float, closing: bool
) -> tuple[int, int]:
    """Read the news from `first` on, and let time pass `until`; `closing` also ends that round.

    Returns how far it read, and 0 if it is done or else how many matches it needs room for.
    """
    state, every, end = book.state[0], plan.rule.every, found.progress[0].news
    while True:
        now = found.news[first].time if first < end else max(until, state.now)
        last = first == end and closing
        checking = state.unchecked > 0 and (last or now > state.now)
        number = book.waiting[state.unchecked - 1, 0] if checking else -1
        needed = 4 + (book.groups[number].held if checking else 0)
        if not (
            state.notices + needed <= len(book.notices)
            and state.groups + 2 <= len(book.groups)
            and has_room(book.places, 1)
            and has_room(book.members, needed * found.nodes.shape[1])
            and has_room(book.counters, needed * len(plan.terms))
        ):
            return first, needed
        if checking:
            state.unchecked -= 1
            _check(plan, nodes, found, book, number)
        elif state.news and (last or np.floor(now / every) > np.floor(state.now / every)):
            state.news -= 1
            book.groups[book.waiting[state.news, 1]].waiting = False
            _tell(book, book.waiting[state.news, 1])
        elif first == end:
            return first, 0
        else:
            state.now, item, first = now, found.news[first], first + 1
            if item.kind == BORN or item.kind == DIED:
                _take(plan, nodes, found, book, item.about + 0, item.kind == BORN)


@inlined
def _take(plan: Plan, nodes: Array, found: Found, book: Groups, row: int, born: bool) -> None:
    state, match, rule = book.state[0], found.matches[row], plan.rule
    place = book.places[claim(book.places, match.key)]
    if not place.group:
        place.group = state.groups = state.groups + 1  # numbered from 1 here, as 0 is none
        blank = book.groups[place.group - 1]
        blank.key, blank.last, blank.stale = match.key, state.now, np.inf
        blank.newest, blank.broken = -1, True
    number = place.group - 1
    group = book.groups[number]
    if not born:
        match.withdrawn, group.broken = True, group.broken or match.summed
        return
    if group.episode and group.last + rule.within < state.now:
        _tell(book, number)
        _notice(book, number, ENDED, group.last + rule.within, -1)
        group.episode = 0
    if not len(plan.terms):
        group.last = state.now
        _count(nodes, found.nodes, book, number, row, rule.within)
        return
    if group.last + rule.within + rule.lateness < state.now:
        _empty(plan, found, book, number)
        while group.newest >= 0:
            old = found.matches[group.newest]
            old.dropped, group.newest, group.held = True, old.earlier, 0
    earlier, later = group.newest + 0, -1
    while earlier >= 0 and found.matches[earlier].time > match.time:
        earlier, later = found.matches[earlier].earlier, earlier
    match.earlier, match.later = earlier, later
    if earlier >= 0:
        found.matches[earlier].later = row
    if later >= 0:
        found.matches[later].earlier, group.broken = row, True
    else:
        group.newest = row
    group.last, group.held, group.stale = state.now, group.held + 1, min(group.stale, match.time)
    if not group.unchecked:
        group.unchecked, book.waiting[state.unchecked, 0] = True, number
        state.unchecked += 1


@tight
def _check(plan: Plan, nodes: Array, found: Found, book: Groups, number: int) -> None:
    """Slide a group's window over its new matches, and test `having` at each of their times."""
    group, rule, matches, terms = book.groups[number], plan.rule, found.matches, plan.terms
    stale = max(group.stale, matches[group.newest].time - rule.lateness)
    if group.broken:
        _empty(plan, found, book, number)
        row = group.newest + 0
        while (
            matches[row].earlier >= 0 and matches[matches[row].earlier].time >= stale - rule.within
        ):
            row = matches[row].earlier
    else:
        row = matches[group.tail].later + 0
    group.unchecked, group.broken, group.stale = False, False, np.inf
    fresh, spare = False, len(book.results) - 1
    while row >= 0:
        match = matches[row]
        group.head = group.head if group.size else row
        group.uncounted = row if group.uncounted < 0 else group.uncounted
        group.tail, group.size, match.summed = row, group.size + 1, not match.withdrawn
        fresh = fresh or (match.summed and match.time >= stale)
        for t in range(len(terms) if match.summed else 0):
            if terms[t].function == DISTINCT:
                _tally_distinct(book, number, t, found.values[row, t], 1)
            else:
                value = found.values[row, t]
                book.newer[number, t] = combined(terms[t].function, book.newer[number, t], value)
        while matches[group.head].time < match.time - rule.within:
            _evict(plan, found, book, number)
        row = match.later
        if not fresh or (row >= 0 and matches[row].time == match.time):
            continue
        fresh, book.row[0] = False, spare
        for t in range(len(terms)):
            value, function = book.newer[number, t], terms[t].function
            if group.older and function != DISTINCT:
                value = combined(function, book.older[group.head, t], value)
            value = 0.0 if function <= COUNT and np.isnan(value) else value
            book.results[spare, t] = _rounded(value) if function == SUM else value
        span = plan.code, rule.having_start, rule.having_end
        if truth(*span, book.results, book.row, book.results, book.row, book.stack) == 1:
            while group.uncounted >= 0:
                one = matches[group.uncounted]
                if one.summed and not one.counted:
                    one.counted = True
                    for t in range(len(terms)):
                        book.results[number, t] = book.results[spare, t]
                    if not one.repeat:
                        _count(nodes, found.nodes, book, number, group.uncounted + 0, rule.within)
                group.uncounted = -1 if group.uncounted == group.tail else one.later


@tight
def _rounded(total: float) -> float:
    """To 13 digits, so that 0.1 + 0.2 is 0.3, in whatever order a sum was made."""
    if total == np.floor(total) or not abs(total) > 1e-9:
        return total
    scale = 10.0 ** max(0.0, 12 - np.floor(np.log10(abs(total))))
    return float(np.rint(total * scale) / scale)


@inlined
def _evict(plan: Plan, found: Found, book: Groups, number: int) -> None:
    """Take the oldest match out of a window."""
    group, terms = book.groups[number], plan.terms
    for t in range(len(terms)):
        if terms[t].function == DISTINCT:
            if found.matches[group.head].summed:
                _tally_distinct(book, number, t, found.values[group.head, t], -1)
        elif not group.older:
            row, total, book.newer[number, t] = group.tail + 0, np.nan, np.nan
            for _ in range(group.size):
                if found.matches[row].summed:
                    total = combined(terms[t].function, found.values[row, t], total)
                book.older[row, t], row = total, found.matches[row].earlier
    match = found.matches[group.head]
    group.older, group.size = (group.older or group.size) - 1, group.size - 1
    group.uncounted = match.later if group.uncounted == group.head else group.uncounted
    group.head, match.summed = match.later, False


@tight
def _empty(plan: Plan, found: Found, book: Groups, number: int) -> None:
    """Take every match out of a window, which late ones may have entered unsummed."""
    group = book.groups[number]
    row = group.head + 0
    while group.size and row >= 0:
        for t in range(len(plan.terms) if found.matches[row].summed else 0):
            if plan.terms[t].function == DISTINCT:
                _tally_distinct(book, number, t, found.values[row, t], -1)
        found.matches[row].summed, row = False, found.matches[row].later
    group.size, group.older, group.uncounted, group.broken = 0, 0, -1, True
    for t in range(len(plan.terms)):
        book.newer[number, t] = 0.0 if plan.terms[t].function == DISTINCT else np.nan


@inlined
def _tally_distinct(book: Groups, number: int, term: int, value: Any, change: int) -> None:
    if not np.isnan(value):
        key = hashed(hashed(np.float64(value + 0.0).view(np.int64)) + (number << 5 | term) * 2)
        counter = book.counters[claim(book.counters, key)]
        book.newer[number, term] += (counter.count + change > 0) - (counter.count > 0)
        counter.count += change


@tight
def _count(nodes: Array, cast: Array, book: Groups, number: int, row: int, within: float) -> None:
    """Count a match in its group's episode, opening one if need be."""
    group, state = book.groups[number], book.state[0]
    if not group.episode:
        group.episode = hashed(group.key + hashed(np.float64(state.now).view(np.int64)))
        group.count = group.members = group.told = group.examples = 0
    news, gained = group.met + within < state.now, False
    group.count, group.met = group.count + 1, state.now
    for i in range(cast.shape[1]):
        if cast[row, i] >= 0:
            member = book.members[
                claim(book.members, hashed(nodes[cast[row, i]].hash + group.episode))
            ]
            if not member.episode:
                member.episode, group.members, gained = group.episode, group.members + 1, True
    news = news or (gained and group.members <= NAMED) or group.count > GROWTH * group.told
    if group.examples < EXAMPLES and (news or group.count <= EXAMPLES):
        group.examples += 1
        _notice(book, number, EXAMPLE, state.now, row)
    elif gained:
        _notice(book, number, MEMBER, state.now, row)
    group.news = group.news or news
    if news and not group.waiting:
        group.waiting, book.waiting[state.news, 1] = True, number
        state.news += 1


@tight
def _tell(book: Groups, number: int) -> None:
    group = book.groups[number]
    if group.episode and group.news:
        group.told, group.examples = group.count, 0
        _notice(book, number, TOLD, group.met, -1)
    group.news = False


@inlined
def _notice(book: Groups, number: int, kind: int, time: float, row: int) -> None:
    state, group = book.state[0], book.groups[number]
    notice = book.notices[state.notices]
    notice.time, notice.key, notice.count = time, group.key, group.count
    notice.kind, notice.match = kind, row
    for t in range(book.noticed.shape[1]):
        book.noticed[state.notices, t] = book.results[number, t]
    state.notices += 1
