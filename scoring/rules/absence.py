"""Enforces a rule's `not_followed_by` and `not_preceded_by`: a match counts only if another
template has no match just after it, or just before.

The template that must be absent has a matcher of its own, whose matches are called *answers* here.
They are kept by a hash of whatever must equal the rule's match, and by time. So a match costs one
binary search, however many others wait.
"""

import heapq
import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from graphvigil.runtime.arrays import Array, Digests, Mask, Times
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
class _SortedAnswers:
    """A batch of matches of a `not_followed_by` or `not_preceded_by` template. For binary search,
    they are sorted by a hash of what they must share with the rule's match, and then by the time of
    their first edge."""

    places: Array
    found: Array
    """The clock when each was found."""
    facts: MatchFacts


class Answers:
    """The recent matches of one template that a rule wants absent, indexed by key and time."""

    def __init__(self, rule: Rule, absence: Absence) -> None:
        self.absence, self._runs = absence, list[_SortedAnswers]()
        self._outer, self._inner = rule.kept_values, absence.rule.kept_values
        self._equal = [(self._outer.index(o), self._inner.index(i)) for o, i in absence.equal]
        self._fresh: list[Array] = []
        self._refuting = absence.follows and not rule.having

    def __len__(self) -> int:
        return sum(len(run.places) for run in self._runs)

    def add(self, facts: MatchFacts, found: Array, since: float) -> None:
        """Index new matches of a rule's `not_followed_by` or `not_preceded_by` pattern, so that
        they can cancel the rule's own matches. `found` has the time at which each was found. Any
        that begin before the time `since` may be dropped."""
        keys = _hashed(facts.values[:, [inner for _, inner in self._equal]])
        self._fresh += [keys] * self._refuting
        run = _SortedAnswers(keyed_times(keys, facts.first), found, facts)
        merged = [run]
        while self._runs and len(self._runs[-1].places) <= 2 * sum(len(r.places) for r in merged):
            merged.append(self._runs.pop())
        self._runs.append(_sorted(merged, since))

    def whole(self, since: float) -> tuple[MatchFacts, Array] | None:
        """Return the indexed matches of the absent template that begin at `since` or later, and
        when each was found. Returns None if nothing is indexed."""
        run = _sorted(self._runs, since) if self._runs else None
        return (run.facts, run.found) if run else None

    def keys_of(self, matches: MatchFacts) -> Array:
        """For each of the rule's matches, return the hash key that a match of the absent template
        must have in order to cancel it."""
        return _hashed(matches.values[:, [outer for outer, _ in self._equal]])

    def take_fresh(self) -> Array:
        """For a template that a rule requires to be absent (`not_followed_by` or
        `not_preceded_by`), return the hash keys of its matches that were added since the last
        call."""
        fresh, self._fresh = self._fresh, []
        return np.concatenate([np.zeros(0, np.int64), *fresh])

    def first_to(self, matches: MatchFacts, lows: Array, highs: Array) -> Array:
        """For each of a rule's `matches`, look for a match of its `not_followed_by` or
        `not_preceded_by` template that cancels it, between its times in `lows` and `highs`. Returns
        for each the time at which the cancelling match was found, or infinity if there is none.
        Candidates are tried one, then two, then four at a time."""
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

    def _fit(self, matches: MatchFacts, owners: Array, answers: MatchFacts, rows: Array) -> Mask:
        """Test pairs of a rule's match (`matches` at `owners`) and a match of its `not_followed_by`
        or `not_preceded_by` template (`answers` at `rows`). Return a mask of the pairs in which the
        second cancels the first: they meet the conditions between them, and share no edge."""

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
    """Tracks a rule's matches that wait for their `not_followed_by` deadline, and the reported ones
    that a late event may still withdraw. The `stage` and `due` of each match say the same, and are
    what is stored."""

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
        """Make the new matches in the change records `news` wait `wait` seconds for their deadline,
        and mark their records so that they are not reported yet."""
        born = np.flatnonzero(news["kind"] == BORN)
        rows, news["kind"][born] = news["about"][born], KNOWN
        matches["time"][rows] += wait
        matches["stage"][rows] = WAITING
        matches["due"][rows] = np.maximum(matches["time"][rows], news["time"][born])
        self._push(matches, rows)

    def release(self, matches: Array, now: float) -> Array:
        """Return the indices of the matches whose wait for a `not_followed_by` template has ended
        by the time `now`, and stop holding them back."""
        ended = [np.zeros(0, np.int64)]
        while self._heap and self._heap[0][0] <= now:
            rows = heapq.heappop(self._heap)[2]
            over = matches["due"][rows] <= now
            ended.append(rows[over])
            self._push(matches, rows[~over])
        matches["stage"][rows := np.sort(np.concatenate(ended))] = SETTLED
        return rows

    def refutations(self, matches: Array, now: float, lasting: float) -> Array:
        """Return records that withdraw the matches which a `not_followed_by` rule has reported, and
        whose follow-up has come after all, by the time `now`. Those matches, and any older than
        `lasting` seconds, are watched no more."""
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
        """Add the matches at `rows` to the heap of those that wait for their `not_followed_by`
        deadline. They go in sorted chunks, so that a check for due matches looks at few that are
        not."""
        rows = rows[np.argsort(matches["due"][rows], kind="stable")]
        for start in range(0, len(rows), 4096):
            self._pushed += 1
            piece = rows[start : start + 4096].astype(np.int64)
            heapq.heappush(self._heap, (float(matches["due"][piece[0]]), self._pushed, piece))


def spans_for(absence: Absence, matches: MatchFacts) -> tuple[Array, Array]:
    """For each of a rule's matches, return the earliest and the latest time, both included, in
    which the absent template must have no match."""
    if absence.follows:
        return matches.last, matches.last + absence.within + ROUNDING
    return matches.first - absence.within - ROUNDING, np.nextafter(matches.first, -math.inf)


def news_of(rows: Array, times: Times, kind: int) -> Array:
    """Build change records of one `kind`, such as `BORN` for a new match, for the matches in `rows`
    at their `times`."""
    news = np.zeros(len(rows), NEWS)
    news["about"], news["time"], news["kind"] = rows, times, kind
    return news


def in_order(*parts: Array) -> Array:
    """Merge several arrays of change records about matches into one, sorted by time."""
    news = joined(parts)
    return picked(news, np.argsort(news["time"], kind="stable"))


def _hashed(values: Array) -> Array:
    keys = np.zeros(len(values), np.uint64)
    for column in values.T:
        keys = (keys + (column + 0.0).view(np.uint64)) * _MIXER
        keys = (keys ^ keys >> np.uint64(29)) * _MIXER
    return keys.view(np.int64)


def _sorted(runs: list[_SortedAnswers], since: float) -> _SortedAnswers:
    places = np.concatenate([run.places for run in runs])
    order = np.flatnonzero(places.imag >= since)
    order = order[np.argsort(places[order], kind="stable")]
    facts = (np.concatenate(column)[order] for column in zip(*(r.facts for r in runs), strict=True))
    return _SortedAnswers(
        places[order], np.concatenate([run.found for run in runs])[order], MatchFacts(*facts)
    )


class Absences:
    """Holds a rule's matches back until it is known that its `not_followed_by` and
    `not_preceded_by` templates have no match that cancels them."""

    def __init__(self, rule: Rule, matches: Array) -> None:
        self._rule, self._waits = rule, Waits(matches)
        self.answers = [Answers(rule, absence) for absence in rule.absences]

    @property
    def due(self) -> float:
        """The next event time at which a match stops waiting for the event that must be absent, or
        is withdrawn because that event came late."""
        return self._waits.due

    def renumbered(self, matches: Array) -> None:
        """Rebuild the queue of a rule's matches that are waiting to see whether an event cancels
        them (`not_followed_by`), after the matcher's table of `matches` has been renumbered."""
        self._waits = Waits(matches)

    def judged(
        self, matches: Array, news: Array, now: float, origin: float, source: "MatchSource"
    ) -> Array:
        """Apply `not_followed_by` and `not_preceded_by` to the change records `news`, and return
        the records to act on. New matches are held back, and held ones are announced at their
        deadline if nothing has cancelled them. Events from before the time `origin` are unknown."""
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
        """Start to watch the newly reported matches, `born`, and return change records that
        withdraw any reported match whose missing event has come while its incident lasts."""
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
    """The interface through which `Absences` asks a rule's matcher about its matches, which are
    named by their row numbers."""

    def facts(self, matches: Array) -> MatchFacts:
        """Return each match's first and last times, the serial numbers of its edges, and the
        attribute values that are kept with it."""

    def digests(self, matches: Array) -> Digests:
        """Return a hash of each match's group and edges."""

    def sift(self, news: Array) -> None:
        """Go through `news`, the records of matches that have just begun or ended, and mark the new
        matches that were already reported, so that they are not reported twice."""
