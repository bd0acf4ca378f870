"""Follows one rule through a stream of events, in the order of their times."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Digests, NodeNumbers
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.patterns.conditions import ID, ITSELF
from graphvigil.scoring.patterns.programs import STACK
from graphvigil.scoring.patterns.templates import MAX_EDGES
from graphvigil.scoring.rules import following, recording, search, snapshots
from graphvigil.scoring.rules.absence import Absences, MatchFacts
from graphvigil.scoring.rules.grouping.gathering import Gathering, Notices
from graphvigil.scoring.rules.grouping.layout import NOTICE
from graphvigil.scoring.rules.occurrences import BUCKETS, ENTRY, EdgeIndex, with_room_to_index
from graphvigil.scoring.rules.plan import MATCH_WORK, Limits
from graphvigil.scoring.rules.planning import plan_for
from graphvigil.scoring.rules.rows import grown, picked
from graphvigil.scoring.rules.rule import Absence, Rule
from graphvigil.scoring.rules.snapshots import MatcherSnapshot
from graphvigil.scoring.rules.tables import with_room
from graphvigil.scoring.rules.waiting import EventQueue

_CHUNK = 32_768
"""The most events in one step."""
CROWD = 32_768
"""So many events that are ready do not wait for the end of their round."""
_SMALL = 8192
"""Below so many rows in all, freeing memory is not worth its time."""


class Step(NamedTuple):
    """The results of one bounded piece of a rule's matching. The rows of matches and nodes in it
    are valid until the matcher's next step."""

    news: Array
    notices: Notices
    late: Array
    hubs: list[tuple[float, str]]
    """When a search gave up, and at which node."""
    work: int
    finished: bool


_NO_NOTICES = Notices(np.zeros(0, NOTICE), np.zeros((0, 0)))
NOTHING = Step(np.zeros(0, recording.NEWS), _NO_NOTICES, np.zeros(0, recording.LATE), [], 0, True)
"""What a step finds when no event waits and nothing is due."""


class RuleMatcher:
    """Matches one rule against a stream: it holds events until their time has come, and then finds
    the matches that they make and end.

    For a rule with a window it also gathers the matches into groups and reports on them, unless
    `grouping` is off.
    """

    queue: EventQueue
    _store: EdgeIndex
    _found: recording.MatchTable
    _tidy_at: float

    def __init__(
        self,
        rule: Rule,
        limits: Limits,
        saved: MatcherSnapshot | None = None,
        *,
        grouping: bool = True,
    ) -> None:
        self._grouping = grouping and rule.within is not None
        self.rule, self.limits = rule, limits
        self._plan = plan_for(rule, limits, grouping=self._grouping)
        self.forgotten = self.searching = -math.inf
        """Removals up to the first time need outrank no older event. Edges from before the second
        are kept, but not searched from."""
        self.known: Callable[[Array], Array] | None = None
        """Given the news of some births, says which of those matches are to be passed over."""
        self._room = limits.max_work // MATCH_WORK + following.SPARE
        self._blanks = np.array([feature.blank for feature in rule.node_features])
        sightings = 2 * self._room * (2 + len(rule.terms)) * (rule.within is not None)
        self._scratch = recording.Scratch(
            np.zeros(MAX_EDGES + 2, np.int64),
            np.zeros(MAX_EDGES + 1, np.int64),
            np.zeros(MAX_EDGES + 1, search.LEVEL),
            np.empty(0, ENTRY),
            np.zeros(2 * (BUCKETS + MAX_EDGES + 3), search.SPAN),
            np.zeros(1 << sightings.bit_length(), recording.SIGHTING),
            np.zeros(2 * STACK),
        )
        blank = snapshots.blank(rule, self._plan)
        saved = snapshots.widened(saved, blank) if saved else blank
        self.origin = saved.origin
        """The time of its earliest event, and up to which it may lack some. See `since`."""
        self._absences = Absences(rule, saved.matches) if rule.absences else None
        self.absent = [
            RuleMatcher(each.rule, self._limits_for(each), own, grouping=False)
            for each, own in zip(rule.absences, saved.absent or repeat(None), strict=False)
        ]
        """The matchers of the templates that must be absent, which need the same events."""
        for answers, kept in zip(
            self._absences.answers if self._absences else (), saved.answers, strict=False
        ):
            if kept:
                answers.add(MatchFacts(*kept[:-1]), kept[-1], -math.inf)
                answers.take_fresh()
        self._adopt(saved)

    @property
    def since(self) -> float:
        """The event time from which the matcher has been given every event."""
        earliest, lost = self.origin
        return lost if lost > -math.inf else earliest

    @property
    def now(self) -> float:
        """The time up to which events have been applied."""
        return float(self._store.tally["now"][0])

    @property
    def due(self) -> float:
        """The earliest event time at which the matcher has something to do."""
        heaped = self._store.tally["heaped"][0]
        expiry = self._store.heap["time"][0] if heaped else math.inf
        waits = self._absences.due if self._absences else math.inf
        own = min(self.queue.soonest, expiry, waits, self._groups.due(self.now))
        return float(min([own, *(matcher.due for matcher in self.absent)]))

    @property
    def reach(self) -> float:
        """How long after its time an edge can make a difference to what is reported."""
        return self._plan.rule.reach

    @property
    def waiting(self) -> int:
        """The number of queued events, those of absent templates included."""
        return len(self.queue) + sum(matcher.waiting for matcher in self.absent)

    @property
    def standing(self) -> int:
        """The number of matches that there are now, of a rule without a window."""
        return int(self._found.progress["standing"][0])

    @property
    def held(self) -> int:
        """The number of records that the matcher holds in memory: nodes, edges, removals, matches
        and groups, with those for the templates that must be absent."""
        answers = self._absences.answers if self._absences else []
        return self._own_rows + sum(map(len, answers)) + sum(each.held for each in self.absent)

    @property
    def _own_rows(self) -> int:
        store, found, book = self._store, self._found, self._groups.book
        counts = store.tally["occurrences"], found.progress["matches"], book.state["groups"]
        tables = store.removals, book.members
        return len(self.ids) + sum(int(n[-1]) for n in (*counts, *(t["key"] for t in tables)))

    def serials(self) -> Array:
        """Return the sequence numbers of all input events that the matcher still holds, either as
        stored edges or in its queue."""
        held = self._store.occurrences["serial"][: self._store.tally["occurrences"][0]]
        return np.concatenate([held, self.queue.events["serial"]])

    def values(self) -> Array:
        """Return every value that the matcher holds for a node, an edge, a match or a queued
        event."""
        store, found = self._store, self._found
        tables = (
            store.node_values[: len(self.ids)],
            store.edge_values[: store.tally["occurrences"][0]],
            found.values[: found.progress["matches"][0], len(self.rule.terms) :],
            self.queue.in_order()[1],
        )
        return np.concatenate([table.ravel() for table in tables])

    def numbers(self, ids: Sequence[str], hashes: Callable[[list[str]], Array]) -> Array:
        """Return the matcher's own integer index for each node id, adding the ids that are new. The
        indices are valid only until the matcher next advances.

        `hashes` must give an id the same 64 bits in every process, since they are stored.
        """
        known, first = self._numbers, len(self.ids)
        numbers = np.fromiter(map(known.get, ids, repeat(-1)), np.int32, len(ids))
        if unknown := [ids[place] for place in np.flatnonzero(numbers < 0).tolist()]:
            new = list(dict.fromkeys(unknown))
            self.ids += new
            last = len(self.ids)
            known.update(zip(new, range(first, last), strict=True))
            store = grown(self._store, last, "nodes", "node_values", "node_times")
            self._store = store = grown(store, 2 * last, "around")
            nodes = store.nodes[first:last]
            nodes["hash"] = hashes(new)
            nodes["removed"] = nodes["busy_until"] = store.node_times[first:last] = -np.inf
            nodes["flooded_until"] = nodes["spent_until"] = -np.inf
            store.node_values[first:last] = self._blanks
            for column, feature in enumerate(self.rule.node_features):
                if feature.attribute == ID:
                    itself = feature.reading == ITSELF
                    values = nodes["hash"] >> 11 if itself else feature.of_texts(new)
                    store.node_values[first:last, column] = values
                    store.node_times[first:last, column] = np.inf
            following.recast(self._plan, store, self._scratch, first, last)
            numbers[numbers < 0] = list(map(known.__getitem__, unknown))
        return numbers

    def hasten(self, after: float, at: float) -> None:
        """Bring forward the queued events that are due later than the time `after`, so that they
        take effect at the earlier time `at`."""
        start = self.queue.ready(after)
        if len(early := self.queue.events[start:]):
            removing = (early["op"] != following.EDGE) | (early["key"] != 0)
            removing |= early["fits"] & self._plan.rule.forbidden != 0
            tally = self._store.tally
            tally["disturbed"] = early["at"].max(initial=tally["disturbed"][0], where=removing)
            self.queue.bring_forward(start, at)

    def step(self, until: float, ceiling: float | None = None, *, final: bool = False) -> Step:
        """Apply a bounded number of the queued events before `until`, and return what they changed.

        With a `ceiling`, it takes the events up to that time too, and reports on groups without
        waiting for the end of the reporting interval. If it is `final`, the input is over, and
        every open incident ends.
        """
        hubs: list[tuple[float, str]] = []
        if not self._find_answers(until, ceiling, hubs):
            return NOTHING._replace(hubs=hubs, finished=False)
        if self._own_rows > self._tidy_at + len(self.queue):
            self._tidy()
        (events, values), closing = self.queue.in_order(), ceiling is not None
        due = self.queue.ready(until if ceiling is None else ceiling)
        if not closing and due <= CROWD:
            due = bisect_left(events["at"], until, hi=due)
        if due > _CHUNK:  # stop at the start of a round, if one is in reach
            start = self._round_start(float(events["at"][_CHUNK]))
            some = bisect_left(events["at"], start, hi=_CHUNK)
            count, reach = (some, start) if some else (_CHUNK, -math.inf)
        else:
            count, reach = due, until
        done, finished = self._follow(events[:count], values[:count], reach)
        self.queue.drop(done)
        finished = finished and count == due
        closed, progress = closing and finished, self._found.progress[0]
        news, notices = self._news(closed), _NO_NOTICES
        if self._grouping:
            over = (
                math.inf
                if final and finished
                else self.now
                if closed
                else self._round_start(self.now)
            )
            notices = self._groups.gather(self._store, self._found, self.now, closed, over)
        named = news[news["kind"] == recording.HUB].tolist()
        hubs += [(time, self.ids[node]) for time, _, node in named]
        late = self._found.late[: progress["late"]]
        return Step(news, notices, late, hubs, int(progress["spent"]), finished)

    def show(self) -> Notices:
        """Return status records for the open incidents that have gained matches, but too few for
        another alert."""
        return self._groups.show(self._found)

    def sift(self, news: Array) -> None:
        """Keep matches from being reported twice: in `news`, the matcher's list of matches that
        began or ended, flag each new match that the `known` callback says was already reported."""
        if self.known and len(born := np.flatnonzero(news["kind"] == recording.BORN)):
            news["kind"][born[self.known(picked(news, born))]] = recording.KNOWN

    def facts(self, matches: Array) -> MatchFacts:
        """Return each match's first and last times, the serial numbers of its edges, and the
        attribute values that are kept with it."""
        used = self._found.edges[matches]
        times = self._store.occurrences["time"][used]
        return MatchFacts(
            times.min(axis=1, initial=math.inf, where=used >= 0),
            times.max(axis=1, initial=-math.inf, where=used >= 0),
            np.where(used >= 0, self._store.occurrences["serial"][used], -1),
            self._found.values[matches, len(self.rule.terms) :],
        )

    def cast(self, matches: Array) -> NodeNumbers:
        """The numbers of the nodes of some matches, a row each, padded with -1."""
        return np.asarray(self._found.nodes[matches])

    def keys(self, matches: Array) -> Array:
        """Return a key for each of some matches of a rule without a window. It stays the same while
        the match lasts."""
        return np.asarray(self._found.matches["key"][matches])

    def times(self, matches: Array) -> Array:
        """Return each match's time: that of its latest edge, or its `not_followed_by` deadline if
        the rule has one."""
        return np.asarray(self._found.matches["time"][matches])

    def digests(self, matches: Array) -> Digests:
        """Return a hash of each match's group and edges, for a rule with a window. Any matcher of
        the rule gives a match the same hash."""
        digests, rows = np.empty(len(matches), np.int64), np.ascontiguousarray(matches, np.int32)
        recording.digest(self._store.occurrences, self._found, rows, digests)
        return digests

    def edges(self, matches: Array) -> tuple[Array, Array]:
        """Return the distinct edges that some matches use, and for each match a row of indices into
        them, in the template's order and padded with -1."""
        used = self._found.edges[matches]
        rows = distinct(used[used >= 0])
        places = np.where(used >= 0, np.searchsorted(rows, used), -1)
        return picked(self._store.occurrences, rows), places

    def alive(self) -> Array:
        """Return the rows of the matches that stand now, for a rule without a window."""
        return np.flatnonzero(self._found.matches["alive"][: self._found.progress["matches"][0]])

    def snapshot(self) -> MatcherSnapshot:
        """Return all the state that a new matcher needs to go on from here."""
        answers = self._absences.answers if self._absences else []
        wholes = (each.whole(self._answers_since) for each in answers)
        return replace(
            self._own_snapshot(),
            absent=[matcher.snapshot() for matcher in self.absent],
            answers=[[*whole[0], whole[1]] if whole else [] for whole in wholes],
        )

    def remnant(self, serial: int, time: float) -> MatcherSnapshot:
        """Return a starting state for replaying the event archive, with only what the archive has
        lost: the edges from before event number `serial`, and the node values up to `time`."""
        own = snapshots.remnant(self._own_snapshot(), self._blanks, serial, time)
        return replace(own, absent=[matcher.remnant(serial, time) for matcher in self.absent])

    def rewind(self) -> None:
        """Forget the current matches and queue the stored edges again, so that the next steps find
        every match anew."""
        self._adopt(snapshots.rewound(self._own_snapshot()))

    @property
    def _answers_since(self) -> float:
        """The earliest time at which a match of a template that must be absent can begin, and still
        cancel a match of the rule."""
        rule = self._plan.rule
        return self.now - rule.reach - rule.retention - rule.lasting

    def _limits_for(self, absence: Absence) -> Limits:
        """Return the limits on time and work for the matcher of a `not_followed_by` or
        `not_preceded_by` template. It accepts late events for as long as the rule's match may wait
        or its incident last."""
        disorder = self._plan.rule.retention + self._plan.rule.lasting + absence.within
        ttl = self.limits.ttl if absence.rule.within else math.inf
        return self.limits._replace(ttl=ttl, disorder=disorder, defers=False)

    def _find_answers(
        self, until: float, ceiling: float | None, hubs: list[tuple[float, str]]
    ) -> bool:
        """Advance the matcher of each template that must be absent by one step, and index its new
        matches. Returns whether all have reached the time `until`."""
        finished = True
        for matcher, answers in zip(
            self.absent, self._absences.answers if self._absences else (), strict=True
        ):
            matcher.forgotten = self.forgotten
            step = matcher.step(until, ceiling)
            if len(born := step.news[step.news["kind"] == recording.BORN]):
                answers.add(matcher.facts(born["about"]), born["time"].copy(), self._answers_since)
            hubs += step.hubs
            finished = finished and step.finished
        return finished

    def _news(self, closed: bool) -> Array:
        """Return the last step's records of new and ended matches, after applying `not_followed_by`
        and `not_preceded_by`, and marking the matches that are known already."""
        found = self._found
        news = found.news[: found.progress["news"][0]]
        if not self._absences:
            self.sift(news)
            return news
        now = self.now if closed else math.nextafter(self.now, -math.inf)
        news = self._absences.judged(found.matches, news, now, self.since, self)
        self._found = found = grown(found, len(news), "news")
        found.news[: len(news)], found.progress["news"] = news, len(news)
        return news

    def _own_snapshot(self) -> MatcherSnapshot:
        state, queued = (self._store, self._found, self._groups.book), self.queue.in_order()
        forgotten = min(self.forgotten, self.now)
        saved = snapshots.taken(self._plan, self.ids, state, queued, self._blanks, forgotten)
        return replace(saved, origin=self.origin)

    def _tidy(self) -> None:
        """Free the memory of ended edges, matches and groups, unless there are few."""
        held = self._store.occurrences["fits"][: self._store.tally["occurrences"][0]]
        live = int(np.count_nonzero(held))
        if 2 * (live + min(len(self.ids), 2 * live)) > self._own_rows + len(self.ids) // 2:
            self._tidy_at = self._own_rows * 5 // 4 + _SMALL
        else:
            self._adopt(self._own_snapshot())

    def _adopt(self, saved: MatcherSnapshot) -> None:
        self.ids = saved.ids
        """By number."""
        self._numbers = {node: number for number, node in enumerate(saved.ids)}
        self._store, self._found, book = snapshots.rebuilt(self._plan, saved)
        self._groups = Gathering(self._plan, book)
        self._scratch.sightings["event"] = 0
        following.recast(self._plan, self._store, self._scratch, 0, len(self.ids))
        self.queue = EventQueue(saved.events, saved.event_values)
        if self._absences:
            self._absences.renumbered(saved.matches)
        self._tidy_at = 2 * self._own_rows + _SMALL

    def _round_start(self, time: float) -> float:
        every = self.limits.every
        return time // every * every if math.isfinite(time + every) else -math.inf

    def _follow(self, events: Array, values: Array, until: float) -> tuple[int, bool]:
        """Run the compiled matching code over some events, enlarging its arrays as needed. Returns
        how many events were applied, and whether the matcher's clock has reached the time
        `until`."""
        store, progress, scalars = self._store, self._found.progress, self._plan.rule
        progress["news"] = progress["late"] = progress["spent"] = progress["work"] = 0
        progress["listed"], store.tally["searching"] = 0, self.searching
        progress["matches"] *= scalars.recorded
        rows = int(store.tally["occurrences"][0]) + len(events)
        store = grown(
            store, rows, "occurrences", "edge_values", *["heap"] * (scalars.ttl < math.inf)
        )
        keyed, others = (events["key"] != 0).sum(), (events["op"] != following.EDGE).sum()
        self._store = store._replace(
            keyed=with_room(store.keyed, int(keyed)),
            removals=with_room(store.removals, int(keyed + others)),
        )
        candidates = min(2 * rows * self.rule.template.longest, scalars.max_work * scalars.patience)
        if candidates > len(self._scratch.candidates):
            self._scratch = self._scratch._replace(candidates=np.empty(2 * candidates, ENTRY))
        self._found, done = grown(self._found, len(events), "late"), 0
        while True:
            self._make_room(len(events) - done)
            state = self._plan, self._store, self._found, self._scratch
            more, status = following.follow(*state, events[done:], values[done:], until)
            done += more
            if status != following.CRAMPED:
                return done, status == following.FINISHED

    def _make_room(self, events: int) -> None:
        self._store, found = with_room_to_index(self._store, events), self._found
        count = int(found.progress["matches"][0])
        if count + self._room > len(found.matches):
            columns = "matches", "nodes", "edges", "chains", "values", "doubts"
            found = grown(found, count * 3 // 2 + events + 2 * self._room, *columns)
            found = grown(found, 2 * len(found.matches) + following.MUCH_NEWS, "news")
            if self.rule.within is None:
                found = found._replace(
                    standing=with_room(found.standing, len(found.matches) - count)
                )
            self._found = found
