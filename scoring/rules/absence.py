"""Holds a rule's matches to `not_followed_by` and `not_preceded_by`.

The template that must be absent has a matcher of its own, whose matches are called *answers* here.
They are kept by a hash of whatever must equal the rule's match, and by time. So a match costs one
binary search, however many others wait.
"""

import heapq
import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.scoring.patterns.conditions import Read, evaluated
from graphvigil.scoring.rules.plan import ROUNDING
from graphvigil.scoring.rules.recording import BORN, KNOWN, NEWS, REFUTED
from graphvigil.scoring.rules.rows import joined, keyed_times, picked, ranges
from graphvigil.scoring.rules.rule import Absence, Rule

SETTLED, WAITING, UNANSWERED = range(3)
"""The `stage` of a rule's match. One that is `UNANSWERED` has been reported."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class MatchFacts(NamedTuple):
    """The times, edges and values by which matches are compared with the matches of an absent
    template. Each array has a row for a match."""

    first: Array
    last: Array
    """The times of its earliest and its latest edge."""
    serials: Array
    """Those of its edges, padded with -1."""
    values: Array
    """A column for each of its rule's `kept_values`."""


@dataclass
class _Run:
    """Answers in the order of their `places`: their keys, and then their first edges' times."""

    places: Array
    found: Array
    """The clock when each was found."""
    facts: MatchFacts


class Answers:
    """The recent matches of one template that a rule wants absent, indexed by key and time."""

    def __init__(self, rule: Rule, absence: Absence) -> None:
        self.absence, self._runs = absence, list[_Run]()
        self._outer, self._inner = rule.kept_values, absence.rule.kept_values
        self._equal = [(self._outer.index(o), self._inner.index(i)) for o, i in absence.equal]
        self._fresh: list[Array] = []
        self._refuting = absence.follows and not rule.having

    def __len__(self) -> int:
        return sum(len(run.places) for run in self._runs)

    def add(self, facts: MatchFacts, found: Array, since: float) -> None:
        """Take in some answers. Those that begin before the time `since` are needed no more."""
        keys = _hashed(facts.values[:, [inner for _, inner in self._equal]])
        self._fresh += [keys] * self._refuting
        run = _Run(keyed_times(keys, facts.first), found, facts)
        merged = [run]
        while self._runs and len(self._runs[-1].places) <= 2 * sum(len(r.places) for r in merged):
            merged.append(self._runs.pop())
        self._runs.append(_sorted(merged, since))

    def whole(self, since: float) -> tuple[MatchFacts, Array] | None:
        """Return all answers from some time on, and when each was found; or None if there are
        none."""
        run = _sorted(self._runs, since) if self._runs else None
        return (run.facts, run.found) if run else None

    def keys_of(self, matches: MatchFacts) -> Array:
        """The hash that an answer to each of the rule's matches must have."""
        return _hashed(matches.values[:, [outer for outer, _ in self._equal]])

    def take_fresh(self) -> Array:
        """The hashes of the answers that have come since the last call."""
        fresh, self._fresh = self._fresh, []
        return np.concatenate([np.zeros(0, np.int64), *fresh])

    def first_to(self, matches: MatchFacts, lows: Array, highs: Array) -> Array:
        """For each of the rule's matches, return when an answer was found that lies between its low
        and high times, or infinity. Each is tried against one answer, then two more, then four."""
        keys, found = self.keys_of(matches), np.full(len(lows), math.inf)
        for run in self._runs:
            starts = np.searchsorted(run.places, keyed_times(keys, lows))
            stops, size = np.searchsorted(run.places, keyed_times(keys, highs), "right"), 1
            while len(rows := np.flatnonzero(starts < stops)):
                sizes = np.minimum(stops[rows] - starts[rows], size)
                answers, owners = ranges(starts[rows], sizes)
                owners = rows[owners]
                fits = self._fit(matches, owners, run.facts, answers)
                fits &= run.facts.last[answers] <= highs[owners]
                np.minimum.at(found, owners[fits], run.found[answers[fits]])
                starts[rows] += sizes
                starts[owners[fits]] = stops[owners[fits]]
                size = max(1, min(2 * size, 1_000_000 // len(rows)))
        return found

    def _fit(self, matches: MatchFacts, owners: Array, answers: MatchFacts, rows: Array) -> Array:
        """Whether each answer meets the conditions with its match, and has none of its edges."""

        def leaf(read: Read) -> Array:
            outer = self.absence.of_rule(read)
            if outer:
                return np.asarray(matches.values[owners, self._outer.index(outer)])
            return np.asarray(answers.values[rows, self._inner.index(read)])

        own, theirs = matches.serials[owners, :, None], answers.serials[rows, None, :]
        fits = ~((own == theirs) & (own >= 0)).any(axis=(1, 2))
        with np.errstate(all="ignore"):
            for condition in self.absence.conditions:
                fits &= evaluated(condition, leaf) == 1
        return np.asarray(fits)


class Waits:
    """The rule's matches that wait for their deadline, and those that were reported and may still
    be answered. Their rows say the same in `stage` and `due`, by which they are stored."""

    def __init__(self, matches: Array) -> None:
        self._heap: list[tuple[float, int, Array]] = []
        self._pushed = 0
        self._push(matches, np.flatnonzero(matches["stage"] == WAITING))
        self.unanswered = np.flatnonzero(matches["stage"] == UNANSWERED)
        self.keys: Array | None = None
        """Those that an answer to each of the `unanswered` must have, once they are known."""
        self._refuted = float(matches["due"][self.unanswered].min(initial=math.inf))

    @property
    def due(self) -> float:
        """The next event time at which a match stops waiting for the event that must be absent, or
        is withdrawn because that event came late."""
        return min(self._heap[0][0] if self._heap else math.inf, self._refuted)

    def hold(self, matches: Array, news: Array, wait: float) -> None:
        """Make the matches that were born in some news wait for their deadline, and cancel the news
        of their births."""
        born = np.flatnonzero(news["kind"] == BORN)
        rows, news["kind"][born] = news["about"][born], KNOWN
        matches["time"][rows] += wait
        matches["stage"][rows] = WAITING
        matches["due"][rows] = np.maximum(matches["time"][rows], news["time"][born])
        self._push(matches, rows)

    def release(self, matches: Array, now: float) -> Array:
        """Return the rows of the matches whose wait has ended by some time, and stop holding
        them."""
        ended = [np.zeros(0, np.int64)]
        while self._heap and self._heap[0][0] <= now:
            rows = heapq.heappop(self._heap)[2]
            over = matches["due"][rows] <= now
            ended.append(rows[over])
            self._push(matches, rows[~over])
        matches["stage"][rows := np.sort(np.concatenate(ended))] = SETTLED
        return rows

    def refutations(self, matches: Array, now: float, lasting: float) -> Array:
        """Return news of the reported matches that a late answer has reached by some time. Those,
        and the ones that are `lasting` old, are watched no more."""
        rows = self.unanswered
        due = matches["due"][rows]
        answered = due <= now
        kept = ~answered & (matches["time"][rows] + lasting >= now)
        matches["stage"][rows[~kept]] = SETTLED
        assert self.keys is not None
        self.unanswered, self.keys = rows[kept], self.keys[kept]
        self._refuted = float(due[kept].min(initial=math.inf))
        return news_of(rows[answered], due[answered], REFUTED)

    def _push(self, matches: Array, rows: Array) -> None:
        """Queue waiting matches in pieces by deadline, so that a step looks at few that are not yet
        due."""
        rows = rows[np.argsort(matches["due"][rows], kind="stable")]
        for start in range(0, len(rows), 4096):
            self._pushed += 1
            piece = rows[start : start + 4096].astype(np.int64)
            heapq.heappush(self._heap, (float(matches["due"][piece[0]]), self._pushed, piece))


def spans_for(absence: Absence, matches: MatchFacts) -> tuple[Array, Array]:
    """The times between which an answer to each match must lie, both included."""
    if absence.follows:
        return matches.last, matches.last + absence.within + ROUNDING
    return matches.first - absence.within - ROUNDING, np.nextafter(matches.first, -math.inf)


def news_of(rows: Array, times: Array, kind: int) -> Array:
    """Build news of one kind, such as a birth, about some rows of matches."""
    news = np.zeros(len(rows), NEWS)
    news["about"], news["time"], news["kind"] = rows, times, kind
    return news


def in_order(*parts: Array) -> Array:
    """Merge several lists of news about matches into one, in the order of their times."""
    news = joined(parts)
    return picked(news, np.argsort(news["time"], kind="stable"))


def _hashed(values: Array) -> Array:
    keys = np.zeros(len(values), np.uint64)
    for column in values.T:
        keys = (keys + (column + 0.0).view(np.uint64)) * _MIXER
        keys = (keys ^ keys >> np.uint64(29)) * _MIXER
    return keys.view(np.int64)


def _sorted(runs: list[_Run], since: float) -> _Run:
    places = np.concatenate([run.places for run in runs])
    order = np.flatnonzero(places.imag >= since)
    order = order[np.argsort(places[order], kind="stable")]
    facts = (np.concatenate(column)[order] for column in zip(*(r.facts for r in runs), strict=True))
    return _Run(
        places[order], np.concatenate([run.found for run in runs])[order], MatchFacts(*facts)
    )


class Absences:
    """Holds a rule's matches back until it is known that no match of an absent template answers
    them."""

    def __init__(self, rule: Rule, matches: Array) -> None:
        self._rule, self._waits = rule, Waits(matches)
        self.answers = [Answers(rule, absence) for absence in rule.absences]

    @property
    def due(self) -> float:
        """The next event time at which a match stops waiting for the event that must be absent, or
        is withdrawn because that event came late."""
        return self._waits.due

    def renumbered(self, matches: Array) -> None:
        """Rebuild the queue of waiting matches, after the matcher has moved them to other rows."""
        self._waits = Waits(matches)

    def judged(
        self, matches: Array, news: Array, now: float, origin: float, source: "MatchSource"
    ) -> Array:
        """Hold back the matches born in a step's news, and return that news with the births of the
        held matches that are unanswered at their deadline. No answer is known from before the time
        `origin`."""
        self._waits.hold(matches, news, self._rule.wait)
        rows = self._waits.release(matches, now)
        facts, absent = source.facts(rows), np.ones(len(rows), bool)
        for answers in self.answers:
            lows, highs = spans_for(answers.absence, facts)
            absent &= (answers.first_to(facts, lows, highs) == math.inf) & (
                answers.absence.follows | (lows + 2 * ROUNDING >= origin)
            )
        rows = rows[absent]
        # Several mappings of one match may have been judged, and it counts once.
        own = rows[~matches["repeat"][rows]]
        matches["repeat"][own] = True
        births = keyed_times(source.digests(own), matches["due"][own])
        matches["repeat"][own[np.unique(births, return_index=True)[1]]] = False
        rows = rows if self._rule.having else rows[~matches["repeat"][rows]]
        news = in_order(news, news_of(rows, matches["due"][rows], BORN))
        source.sift(news)
        born = news["about"][news["kind"] == BORN]
        if not self._rule.wait or self._rule.having:
            return news
        return in_order(news, self._refutations(matches, born, now, source))

    def _refutations(self, matches: Array, born: Array, now: float, source: "MatchSource") -> Array:
        """Return news of the reported matches that have been answered since, while their incidents
        last."""
        waits, (answers,) = self._waits, [a for a in self.answers if a.absence.follows]
        fresh, told = answers.take_fresh(), matches["due"][born]
        if waits.keys is None:
            waits.keys = answers.keys_of(source.facts(waits.unanswered))
        asked = np.r_[waits.unanswered[np.isin(waits.keys, fresh)], born]
        matches["stage"][born], matches["due"][born] = UNANSWERED, math.inf
        waits.unanswered = np.r_[waits.unanswered, born]
        facts = source.facts(asked)
        waits.keys = np.r_[waits.keys, answers.keys_of(facts)[len(asked) - len(born) :]]
        found = answers.first_to(facts, facts.last, matches["time"][asked] + self._rule.lasting)
        found[len(asked) - len(born) :] = np.maximum(found[len(asked) - len(born) :], told)
        matches["due"][asked] = np.minimum(matches["due"][asked], found)
        return waits.refutations(matches, now, self._rule.lasting)


class MatchSource(Protocol):
    """What `Absences` asks of the rule's matcher about some rows of its matches."""

    def facts(self, matches: Array) -> MatchFacts:
        """Return the times, edges and kept values of each match."""

    def digests(self, matches: Array) -> Array:
        """Return a hash of each match's group and edges."""

    def sift(self, news: Array) -> None:
        """Mark the births in some news that are known already."""
