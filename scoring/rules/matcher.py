"""Follows one rule through a stream of events, in the order of their times."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.patterns.conditions import ID, ITSELF
from graphvigil.scoring.patterns.programs import STACK
from graphvigil.scoring.patterns.templates import MAX_EDGES
from graphvigil.scoring.rules import following, groups, recording, search, snapshots
from graphvigil.scoring.rules.occurrences import ENTRY, Store, repacked
from graphvigil.scoring.rules.plan import MATCH_WORK, Limits
from graphvigil.scoring.rules.planning import plan_for
from graphvigil.scoring.rules.rows import grown, joined, picked
from graphvigil.scoring.rules.rule import Rule
from graphvigil.scoring.rules.snapshots import Snapshot
from graphvigil.scoring.rules.tables import with_room

_CHUNK = 32_768
"""The most events in one step."""
CROWD = 32_768
"""So many events that are ready do not wait for the end of their round."""
_SMALL = 8192
"""Below so many rows in all, freeing memory is not worth its time."""


class Step(NamedTuple):
    """What one step found. The matches and nodes that it names hold until the next call."""

    news: Array
    notices: Array
    aggregates: Array
    """By notice."""
    late: Array
    finished: bool


NOTHING = Step(
    np.zeros(0, recording.NEWS),
    np.zeros(0, groups.NOTICE),
    np.zeros((0, 0)),
    np.zeros(0, recording.LATE),
    True,
)
"""What a step finds when no event waits and nothing is due."""


class RuleMatcher:
    """Holds events until their time has come, and then finds the matches that they make and end.

    A rule with a window also gives notices of its groups, unless `grouping` is off.
    """

    _store: Store
    _found: recording.Found
    _queue: list[tuple[Array, Array]]
    _soonest: float
    _tidy_at: float

    def __init__(
        self, rule: Rule, limits: Limits, saved: Snapshot | None = None, *, grouping: bool = True
    ) -> None:
        self.rule, self.limits, self._plan = rule, limits, plan_for(rule, limits)
        self.forgotten = -math.inf
        """Removals up to this time need outrank no older event."""
        self.known: Callable[[Array], Array] | None = None
        """Given the news of some births, says which of those matches are to be passed over."""
        self._grouping = grouping and rule.within is not None
        self._room = limits.max_work // MATCH_WORK + following.SPARE
        self._blanks = np.array([feature.blank for feature in rule.node_features])
        sightings = 2 * self._room * (1 + len(rule.terms)) * (rule.within is not None)
        self._scratch = recording.Scratch(
            np.zeros(MAX_EDGES + 2, np.int64),
            np.zeros(MAX_EDGES + 1, np.int64),
            np.zeros(MAX_EDGES + 1, search.LEVEL),
            np.empty(limits.max_work + 2 * search.GLANCE * MAX_EDGES, ENTRY),
            np.zeros(1 << sightings.bit_length(), recording.SIGHTING),
            np.zeros(STACK),
        )
        self._adopt(saved or snapshots.blank(rule, self._plan))

    @property
    def now(self) -> float:
        """The time up to which events have been applied."""
        return float(self._store.tally["now"][0])

    @property
    def due(self) -> float:
        """The earliest time at which there is something to do."""
        heaped = self._store.tally["heaped"][0]
        expiry = self._store.heap["time"][0] if heaped else math.inf
        waiting = self._book.state["unchecked"][0] or self._book.state["news"][0]
        return float(min(self._soonest, expiry, self.now if waiting else self._ending))

    @property
    def soonest(self) -> float:
        """When the first of the events that wait takes effect."""
        return self._soonest

    @property
    def reach(self) -> float:
        """How long after its time an edge can make a difference to what is reported."""
        return self._plan.rule.reach

    @property
    def queued(self) -> Array:
        """The events that wait, in the order in which they take effect."""
        return self._waiting()[0]

    @property
    def waiting(self) -> int:
        """The number of events that wait."""
        return sum(len(events) for events, _ in self._queue)

    @property
    def standing(self) -> int:
        """The number of matches that there are now, of a rule without a window."""
        return int(self._found.progress["standing"][0])

    @property
    def held(self) -> int:
        """The rows that it holds: of nodes, occurrences, removals, matches and groups."""
        store, found, book = self._store, self._found, self._book
        counts = store.tally["occurrences"], found.progress["matches"], book.state["groups"]
        tables = store.removals, book.members
        return len(self.ids) + sum(int(n[-1]) for n in (*counts, *(t["key"] for t in tables)))

    def serials(self) -> Array:
        """Of the occurrences that it holds, and of the events that wait."""
        held = self._store.occurrences["serial"][: self._store.tally["occurrences"][0]]
        return np.concatenate([held, *(events["serial"] for events, _ in self._queue)])

    def numbers(self, ids: Sequence[str], hashes: Callable[[list[str]], Array]) -> Array:
        """The numbers by which `add` knows some nodes. They hold until the next step.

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

    def add(self, events: Array, values: Array) -> None:
        """Queue `following.EVENT` rows, with the features of each one's node or edge. Those of one
        time take effect in the order of their serials."""
        if len(events):
            self._queue.append((events, values))
            self._soonest, self._sorted = min(self._soonest, float(events["at"].min())), False

    def ready(self, until: float) -> int:
        """How many events wait whose time has come by `until`."""
        return bisect_right(self.queued["at"], until) if self._soonest <= until else 0

    def hasten(self, after: float, at: float) -> None:
        """Have the events that wait for a time `after` one take effect `at` an earlier one."""
        start = self.ready(after)
        if len(early := self.queued[start:]):
            removing = (early["op"] != following.EDGE) | (early["key"] != 0)
            removing |= early["fits"] & self._plan.rule.forbidden != 0
            tally = self._store.tally
            tally["disturbed"] = early["at"].max(initial=tally["disturbed"][0], where=removing)
            early["at"] = max(at, self.queued["at"][start - 1]) if start else at
            self._soonest, self._sorted = float(self.queued["at"][0]), False

    def step(self, until: float, ceiling: float | None = None) -> Step:
        """Do a bounded part of the work for the events before `until`.

        With a `ceiling`, it takes the events up to that time too, and closes the round without
        waiting for its end. If `until` is then infinite, the input is over, and every episode ends.
        """
        if self.held > self._tidy_at + self.waiting:
            self._tidy()
        (events, values), closing = self._waiting(), ceiling is not None
        due = self.ready(until if ceiling is None else ceiling)
        if not closing and due <= CROWD:
            due = bisect_left(events["at"], until, hi=due)
        if due > _CHUNK:  # stop at the start of a round, if one is in reach
            start = self._round_start(float(events["at"][_CHUNK]))
            some = bisect_left(events["at"], start, hi=_CHUNK)
            count, reach = (some, start) if some else (_CHUNK, -math.inf)
        else:
            count, reach = due, until
        reach = reach if reach < math.inf else -math.inf
        done, finished = self._follow(events[:count], values[:count], reach)
        self._queue = [(events[done:], values[done:])]
        self._soonest = float(events["at"][done]) if done < len(events) else math.inf
        finished = finished and count == due
        news = self._found.news[: self._found.progress["news"][0]]
        if self.known and len(born := np.flatnonzero(news["kind"] == recording.BORN)):
            news["kind"][born[self.known(picked(news, born))]] = recording.KNOWN
        gathered = self._gather(closing and finished, finished and until == math.inf)
        return Step(news, *gathered, self._found.late[: self._found.progress["late"][0]], finished)

    def cast(self, matches: Array) -> Array:
        """The numbers of the nodes of some matches, a row each, padded with -1."""
        return np.asarray(self._found.nodes[matches])

    def keys(self, matches: Array) -> Array:
        """For each of some standing matches, a key that stays the same while it lasts."""
        return np.asarray(self._found.matches["key"][matches])

    def times(self, matches: Array) -> Array:
        """For each of some matches, the time of its latest edge."""
        return np.asarray(self._found.matches["time"][matches])

    def digests(self, matches: Array) -> Array:
        """For each of some matches of a rule with a window, a hash that any matcher gives it."""
        digests, rows = np.empty(len(matches), np.int64), np.ascontiguousarray(matches, np.int32)
        recording.digest(self._store.occurrences, self._found, rows, digests)
        return digests

    def last_serials(self, matches: Array) -> Array:
        """For each of some matches, the highest serial of its edges."""
        used = self._found.edges[matches]
        serials = self._store.occurrences["serial"][used]
        return np.asarray(serials.max(axis=1, initial=-1, where=used >= 0))

    def edges(self, matches: Array) -> tuple[Array, Array]:
        """The distinct occurrences in some matches, and for each match their places among those,
        in the order written and padded with -1."""
        used = self._found.edges[matches]
        rows = distinct(used[used >= 0])
        places = np.where(used >= 0, np.searchsorted(rows, used), -1)
        return picked(self._store.occurrences, rows), places

    def alive(self) -> Array:
        """The standing matches."""
        return np.flatnonzero(self._found.matches["alive"][: self._found.progress["matches"][0]])

    def snapshot(self) -> Snapshot:
        """All that a new matcher needs to go on from here."""
        state, forgotten = (self._store, self._found, self._book), min(self.forgotten, self.now)
        return snapshots.taken(
            self._plan, self.ids, state, self._waiting(), self._blanks, forgotten
        )

    def remnant(self, serial: int, time: float) -> Snapshot:
        """What it still has of its first events; see `snapshots.remnant`."""
        return snapshots.remnant(self.snapshot(), self._blanks, serial, time)

    def rewind(self) -> None:
        """Forget the standing matches, to find them all anew in the next steps."""
        self._adopt(snapshots.rewound(self.snapshot()))

    def _tidy(self) -> None:
        """Free the memory of all that has ended, unless that is little."""
        held = self._store.occurrences["fits"][: self._store.tally["occurrences"][0]]
        live = int(np.count_nonzero(held))
        if 2 * (live + min(len(self.ids), 2 * live)) > self.held + len(self.ids) // 2:
            self._tidy_at = self.held * 5 // 4 + _SMALL
        else:
            self._adopt(self.snapshot())

    def _adopt(self, saved: Snapshot) -> None:
        self.ids = saved.ids
        """By number."""
        self._numbers = {node: number for number, node in enumerate(saved.ids)}
        self._store, self._found, self._book = snapshots.rebuilt(self._plan, saved)
        self._scratch.sightings["event"] = 0
        following.recast(self._plan, self._store, self._scratch, 0, len(self.ids))
        self._queue, self._sorted = [(saved.events, saved.event_values)], False
        self._soonest = float(saved.events["at"].min(initial=math.inf))
        self._ending = self._endings().min(initial=math.inf)
        self._tidy_at = 2 * self.held + _SMALL

    def _waiting(self) -> tuple[Array, Array]:
        if not self._sorted:
            parts = [part for part in self._queue if len(part[0])]
            parts = parts or self._queue[:1]
            events, values = map(joined, zip(*parts, strict=True)) if parts[1:] else parts[0]
            at, serials = events["at"], events["serial"]
            if np.where(at[1:] == at[:-1], serials[1:] < serials[:-1], at[1:] < at[:-1]).any():
                order = np.lexsort((serials, at))
                events, values = picked(events, order), values[order]
            self._queue, self._sorted = [(events, values)], True
        return self._queue[0]

    def _round_start(self, time: float) -> float:
        every = self.limits.every
        return time // every * every if math.isfinite(time + every) else -math.inf

    def _follow(self, events: Array, values: Array, until: float) -> tuple[int, bool]:
        """Returns how many of the events were applied, and whether time has come to `until`."""
        store, progress, scalars = self._store, self._found.progress, self._plan.rule
        progress["news"] = progress["late"] = progress["spent"] = progress["work"] = 0
        progress["matches"] *= scalars.recorded
        rows = int(store.tally["occurrences"][0]) + len(events)
        store = grown(
            store, rows, "occurrences", "edge_values", *["heap"] * (scalars.ttl < math.inf)
        )
        keyed, others = (events["key"] != 0).sum(), (events["op"] != following.EDGE).sum()
        self._store = store._replace(
            between=with_room(store.between, len(events)),
            keyed=with_room(store.keyed, int(keyed)),
            removals=with_room(store.removals, int(keyed + others)),
        )
        self._found, done = grown(self._found, len(events), "late"), 0
        while True:
            self._make_room(len(events) - done)
            state = self._plan, self._store, self._found, self._scratch
            more, status = following.follow(*state, events[done:], values[done:], until)
            done += more
            if status != following.CRAMPED:
                return done, status == following.FINISHED

    def _make_room(self, events: int) -> None:
        store, found = self._store, self._found
        tally, count = store.tally[0], int(found.progress["matches"][0])
        if tally["pooled"] + 3 * (2 * tally["longest"] + 1) > len(store.pool):
            pool = repacked(store.pool, store.tally, store.around, store.between)
            self._store = store._replace(pool=pool)
        if count + self._room > len(found.matches):
            columns = "matches", "nodes", "edges", "chains", "values", "doubts"
            found = grown(found, count * 3 // 2 + events + 2 * self._room, *columns)
            found = grown(found, 2 * len(found.matches) + following.MUCH_NEWS, "news")
            if self.rule.within is None:
                found = found._replace(
                    standing=with_room(found.standing, len(found.matches) - count)
                )
            self._found, self._book = found, grown(self._book, len(found.matches), "older")

    def _gather(self, closing: bool, final: bool) -> tuple[Array, Array]:
        """The notices for the news, and for the episodes that have ended, with their aggregates."""
        book, done, now = self._book, 0, self.now
        book.state["notices"] = 0
        while self._grouping:
            state = self._plan, self._store.nodes, self._found, book
            done, needed = groups.gather(*state, done, now, closing)
            if not needed:
                break
            counts, needed = book.state[0], needed + 256
            book = grown(book, 2 * counts["notices"] + needed, "notices", "noticed")
            if counts["groups"] + 2 > len(book.groups):
                columns = "groups", "newer", "results", "waiting"
                book = grown(book, counts["groups"] * 3 // 2 + 256, *columns)
            self._book = book = book._replace(
                places=with_room(book.places, 256),
                members=with_room(book.members, needed * self._found.nodes.shape[1]),
                counters=with_room(book.counters, needed * len(self.rule.terms)),
            )
        notices, aggregates = (a[: book.state["notices"][0]] for a in (book.notices, book.noticed))
        if not (len(notices) or self._ending < now or final):
            return notices, aggregates
        endings = self._endings()
        over = endings < (now if closing else self._round_start(now))
        ended = np.flatnonzero(book.groups["episode"] if final else over)
        last = np.zeros(len(ended), groups.NOTICE)
        last["time"], last["kind"] = endings[ended], groups.ENDED
        last["key"], last["count"] = book.groups["key"][ended], book.groups["count"][ended]
        book.groups["episode"][ended], endings[ended] = 0, math.inf
        self._ending = endings.min(initial=math.inf)
        return np.concatenate([notices, last]), np.concatenate([aggregates, book.results[ended]])

    def _endings(self) -> Array:
        """By group, when its episode ends unless a match comes first."""
        held = self._book.groups[: self._book.state["groups"][0]]
        if self._plan.rule.within == math.inf:
            return np.full(len(held), math.inf)
        return np.where(held["episode"] != 0, held["last"] + self._plan.rule.within, math.inf)
