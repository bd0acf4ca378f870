"""Takes each match of a rule with a window to its group, and tests the group against `having`.

A condition that more matches can only make true is tested at the time of each match. One that more
matches can make false, such as `count < 3`, has to *settle*: it holds only once the group is a
whole window old, and is also tested as each match leaves the window. A match that is late or
withdrawn has its group's window summed again.
"""

import numpy as np

from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.patterns.programs import truth
from graphvigil.scoring.rules.grouping import streaks, windows
from graphvigil.scoring.rules.grouping.layout import ANSWERED, ENDED, Groups
from graphvigil.scoring.rules.occurrences import EdgeIndex, pop, push
from graphvigil.scoring.rules.plan import ROUNDING, Plan
from graphvigil.scoring.rules.recording import BORN, DIED, REFUTED, MatchTable
from graphvigil.scoring.rules.tables import claim, has_room


@tight
def gather(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    book: Groups,
    first: int,
    until: float,
    closing: bool,
) -> tuple[int, int]:
    """Update a rule's `group_by` groups, `book`, with the matches found or withdrawn in the log
    `found.news[first:]`, test them against `having`, and advance their clock to `until`. With
    `closing`, pending tests and reports are made at once.

    Returns how far it read the log, and 0 if it is done or else how many matches it needs room for.
    """
    state, every, end = book.state[0], plan.rule.every, found.progress[0].news
    while True:
        now = found.news[first].time if first < end else max(until, state.now)
        timed = state.heaped > 0 and book.timers[0].time < now
        now = max(book.timers[0].time, state.now) if timed else now
        last = first == end and closing and not timed
        checking = state.unchecked > 0 and (last or now > state.now)
        number = book.waiting[state.unchecked - 1, 0] if checking else -1
        number = book.timers[0].occurrence + 0 if timed and not checking else number
        needed = 4 * streaks.EXAMPLES + (book.groups[number].held if number >= 0 else 0)
        if not (
            state.notices + needed <= len(book.notices)
            and state.groups + 2 <= len(book.groups)
            and state.heaped < len(book.timers)
            and has_room(book.places, 1)
            and has_room(book.members, needed * plan.rule.entries)
            and has_room(book.counters, needed * plan.rule.entries)
        ):
            return first, needed
        if checking:
            state.unchecked -= 1
            book.groups[number].unchecked = False
            _check(plan, store, found, book, number, state.now + 0.0)
        elif state.news and (last or np.floor(now / every) > np.floor(state.now / every)):
            state.news -= 1
            book.groups[book.waiting[state.news, 1]].waiting = False
            streaks.tell(plan, found, book, book.waiting[state.news, 1])
        elif timed:
            group, state.now = book.groups[number], now
            current = book.timers[0].time == group.leaving + plan.rule.within
            pop(book.timers, state)
            if current:
                _check(plan, store, found, book, number, np.nan)
        elif first == end:
            return first, 0
        else:
            state.now, item, first = now, found.news[first], first + 1
            if item.kind == BORN or item.kind == DIED or item.kind == REFUTED:
                _take(plan, store, found, book, item.about + 0, item.kind + 0)


@inlined
def _take(
    plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, row: int, kind: int
) -> None:
    state, match, rule = book.state[0], found.matches[row], plan.rule
    place = book.places[claim(book.places, match.key)]
    if not place.group:
        place.group = state.groups = state.groups + 1
        blank = book.groups[place.group - 1]
        blank.key, blank.last, blank.stale, blank.leaving = match.key, state.now, np.inf, np.inf
        blank.newest, blank.unshown, blank.broken = -1, -1, True
    number = place.group - 1
    group = book.groups[number]
    if group.streak and streaks.ending(plan, group) < state.now:
        streaks.end(plan, found, book, number, ENDED, streaks.ending(plan, group))
    if kind == REFUTED:
        group.answered += 1
        if group.streak and group.answered >= group.count:
            streaks.end(plan, found, book, number, ANSWERED, state.now + 0.0)
        return
    if kind == DIED:
        match.withdrawn, group.broken = True, group.broken or match.summed
        if not rule.settles or match.dropped or match.time < group.leaving:
            return
    elif not len(plan.terms):
        group.last = state.now
        streaks.count(plan, store, found, book, number, row)
        return
    else:
        _enter(plan, store, found, book, number, row)
    if not group.unchecked:
        group.unchecked, book.waiting[state.unchecked, 0] = True, number
        state.unchecked += 1
    group.stale = min(group.stale, match.time)


@inlined
def _enter(
    plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, number: int, row: int
) -> None:
    """Insert the match at index `row` into the linked list of matches of the `group_by` group
    `number`, which is in order of time."""
    group, match, rule, now = book.groups[number], found.matches[row], plan.rule, book.state[0].now
    if group.last + rule.within + rule.lateness < now:
        windows.empty(plan, store, found, book, number)
        while group.newest >= 0:
            old = found.matches[group.newest]
            old.dropped, group.newest, group.held = True, old.earlier, 0
    if group.newest < 0 or found.matches[group.newest].time + rule.within < match.time:
        group.born = match.time if rule.within < np.inf else np.inf
    earlier, later = group.newest + 0, -1
    while earlier >= 0 and found.matches[earlier].time > match.time:
        earlier, later = found.matches[earlier].earlier, earlier
    match.earlier, match.later, match.dropped = earlier, later, False
    if earlier >= 0:
        found.matches[earlier].later = row
    if later >= 0:
        found.matches[later].earlier, group.broken = row, True
    else:
        group.newest = row
    if match.time < group.born <= match.time + rule.within < np.inf:
        group.born = match.time
    group.last, group.held = now, group.held + 1


@tight
def _check(
    plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, number: int, now: float
) -> None:
    """Slide the time window of the `group_by` group `number` over its new matches, and test the
    rule's `having` condition at each match's time. A condition that more matches could make false,
    such as `count < 3`, is tested at `now` instead. A `now` of NaN means that the oldest match is
    leaving the window."""
    group, rule, matches = book.groups[number], plan.rule, found.matches
    stale = max(group.stale, matches[group.newest].time - rule.lateness)
    since = (now if rule.settles else stale) - rule.within
    since = group.leaving if np.isnan(now) else since
    if group.broken:
        windows.empty(plan, store, found, book, number)
        row = group.newest + 0
        while matches[row].earlier >= 0 and matches[matches[row].earlier].time >= since:
            row = matches[row].earlier
    else:
        row = matches[group.tail].later + 0
    group.broken, group.stale, fresh = False, np.inf, False
    while row >= 0:
        match = matches[row]
        windows.push(plan, store, found, book, number, row)
        windows.evict(plan, store, found, book, number, match.time - rule.within)
        fresh, row = fresh or (match.summed and match.time >= stale), match.later
        if fresh and not rule.settles and (row < 0 or matches[row].time > match.time):
            fresh = False
            _test(plan, store, found, book, number)
    if not rule.settles:
        return
    windows.evict(plan, store, found, book, number, since)
    if np.isnan(now):
        if since <= group.born:  # it has just come of age
            _test(plan, store, found, book, number)
        windows.evict(plan, store, found, book, number, np.nextafter(since, np.inf))
    _test(plan, store, found, book, number)
    leaving = matches[group.head].time if group.size else np.inf
    if leaving != group.leaving and leaving + rule.within < np.inf:
        push(book.timers, book.state[0], leaving + rule.within, number)
    group.leaving = leaving


@tight
def _test(plan: Plan, store: EdgeIndex, found: MatchTable, book: Groups, number: int) -> None:
    """Test the rule's `having` condition on the matches in the time window of the `group_by` group
    `number`. If it holds, add those not yet counted to the group's incident, opening one if need
    be."""
    group, rule, now, spare = (
        book.groups[number],
        plan.rule,
        book.state[0].now,
        len(book.results) - 1,
    )
    windows.aggregate(plan, book, number, spare)
    book.rows[0], book.rows[1] = spare, 0
    book.aged[0, 0] = group.born == -np.inf or now >= group.born + rule.within - 2 * ROUNDING
    span = plan.code, rule.having_start, rule.having_end
    if truth(*span, book.results, book.rows, book.aged, book.rows, book.stack) != 1:
        return
    if group.streak and streaks.ending(plan, group) < now:
        streaks.end(plan, found, book, number, ENDED, streaks.ending(plan, group))
    met = rule.settles
    for t in range(len(plan.terms) if met else 0):
        book.results[number, t] = book.results[spare, t]
    while group.uncounted >= 0:
        row = group.uncounted + 0
        one = found.matches[row]
        if one.summed and not one.counted:
            for t in range(0 if met else len(plan.terms)):
                book.results[number, t] = book.results[spare, t]
            one.counted = met = True
            if not one.repeat:
                streaks.count(plan, store, found, book, number, row)
        group.uncounted = -1 if row == group.tail else one.later
    if rule.settles and group.streak:
        group.met = now
    elif rule.settles:
        # Its window is empty, so its last match has to show which group it is.
        streaks.count(plan, store, found, book, number, group.newest + 0)
