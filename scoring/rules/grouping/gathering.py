"""Drives the compiled code that groups a rule's matches, and grows its arrays when it runs out of
room."""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.rules.grouping import groups, streaks
from graphvigil.scoring.rules.grouping.layout import ENDED, SEEN, Groups
from graphvigil.scoring.rules.occurrences import EdgeIndex
from graphvigil.scoring.rules.plan import Plan
from graphvigil.scoring.rules.recording import MatchTable
from graphvigil.scoring.rules.rows import grown
from graphvigil.scoring.rules.tables import with_room


class Notices(NamedTuple):
    """A log of changes in a rule's groups of matches, such as a new member or the end of an
    incident, from which alerts are made. `rows` has the changes, as `layout.NOTICE`, and `values`
    has for each its group's `having` aggregates and then the totals that alerts show."""

    rows: Array
    values: Array


class Gathering:
    """Sorts one rule's matches into groups, and reports when a group's incident opens, grows or
    ends. It owns the arrays that the compiled code works on."""

    def __init__(self, plan: Plan, book: Groups) -> None:
        self._plan, self.book = plan, book
        self._ending = float(self._endings().min(initial=math.inf))
        """No streak ends before this."""

    def due(self, now: float) -> float:
        """Return the earliest event time at which a group of matches must be tested or reported, or
        its incident ended."""
        state = self.book.state[0]
        leaving = self.book.timers["time"][0] if state["heaped"] else math.inf
        waiting = state["unchecked"] or state["news"]
        return now if waiting else min(self._ending, math.nextafter(leaving, math.inf))

    def gather(
        self, store: EdgeIndex, found: MatchTable, now: float, closing: bool, over: float
    ) -> Notices:
        """Apply the latest new and withdrawn matches to their groups, end the incidents that expire
        before the time `over`, and return the records from which alerts are made."""
        book, done, entries = (
            grown(self.book, len(found.matches), "older"),
            0,
            self._plan.rule.entries,
        )
        book.state["notices"] = 0
        # A window of all time is whole only when the input is over.
        ageing = self._plan.rule.settles and self._plan.rule.within == over == math.inf
        while True:
            done, needed = groups.gather(self._plan, store, found, book, done, now, closing)
            if not (needed or ageing):
                break
            if not needed:
                ageing, count = False, book.state["groups"][0]
                book.groups["born"][:count], book.groups["unchecked"][:count] = -math.inf, True
                book.waiting[:count, 0], book.state["unchecked"] = np.arange(count), count
            counts, needed = book.state[0], needed + 256
            book = grown(book, 2 * counts["notices"] + needed, "notices", "noticed")
            book = grown(book, 2 * counts["heaped"] + 256, "timers")
            if counts["groups"] + 2 > len(book.groups):
                columns = "groups", "newer", "moments", "results", "waiting"
                book = grown(book, counts["groups"] * 3 // 2 + 256, *columns)
            book = book._replace(
                places=with_room(book.places, 256),
                members=with_room(book.members, needed * entries),
                counters=with_room(book.counters, needed * entries),
            )
        self.book = book
        if book.state["notices"][0] or self._ending < over or over == math.inf:
            endings, held = self._endings(), book.groups[: book.state["groups"][0]]
            ended = np.flatnonzero(held["streak"] if over == math.inf else endings < over)
            self._conclude(found, ended, ENDED)
            endings[ended] = math.inf
            self._ending = float(endings.min(initial=math.inf))
        return self._notices()

    def show(self, found: MatchTable) -> Notices:
        """Return status records for the groups whose open incidents have gained matches since their
        last record."""
        held = self.book.groups[: self.book.state["groups"][0]]
        self.book.state["notices"] = 0
        self._conclude(found, np.flatnonzero((held["unshown"] >= 0) & ~held["news"]), SEEN)
        return self._notices()

    def _conclude(self, found: MatchTable, numbers: Array, kind: int) -> None:
        if len(numbers):
            shown = np.minimum(self.book.groups["count"][numbers], streaks.EXAMPLES) + 2
            room = int(self.book.state["notices"][0] + shown.sum())
            self.book = grown(self.book, room, "notices", "noticed")
            streaks.conclude(self._plan, found, self.book, numbers, kind)

    def _notices(self) -> Notices:
        count = self.book.state["notices"][0]
        return Notices(self.book.notices[:count], self.book.noticed[:count])

    def _endings(self) -> Array:
        """Return, by group, when its open incident ends unless a match comes first; infinity if
        none is open."""
        held, rule = self.book.groups[: self.book.state["groups"][0]], self._plan.rule
        if rule.lasting == math.inf:
            return np.full(len(held), math.inf)
        since = held["met" if rule.settles else "last"]
        return np.where(held["streak"] != 0, since + rule.lasting, math.inf)
