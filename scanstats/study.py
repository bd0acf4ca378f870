"""A scan over time: the best clusters in space and time, and p-values that cover both searches."""

import math
from collections.abc import Iterator

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.clusters import Cluster, Scan
from graphvigil.scanstats.exact import prove
from graphvigil.scanstats.exact.budget import TimeLimit
from graphvigil.scanstats.intervals import Interval, Intervals, accumulated
from graphvigil.scanstats.scores import Guide, Score
from graphvigil.scanstats.search import Search
from graphvigil.scanstats.search.screening import best_interval, screen
from graphvigil.scanstats.search.sweep import BestSet
from graphvigil.scanstats.search.task import Task
from graphvigil.scanstats.space import BANNED, Marks
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.during import During

_SCREENS = (1, 16), (6, 3)
"""The seeds that each screening grows in an interval, and the intervals that pass it."""
_THOROUGH, _OVERHEAD = 3_000_000, 300
"""Real data is searched in every interval if intervals × (nodes + overhead) is at most this."""
_BOUNDED = 1000
"""Once the time for proofs is up, at most so many more intervals are looked at for the gap."""


class Study(Scan):
    """A space-time scan, whose statistic goes by period and then by node. A cluster is a set of
    nodes in one of the time `intervals`, and no two clusters hold the same node in the same
    period."""

    def __init__(
        self,
        statistic: Statistic,
        search: Search,
        marks: Marks,
        weight: float,
        offset: float,
        intervals: Intervals,
    ) -> None:
        super().__init__(statistic, search, marks, weight, offset)
        self.intervals, self._sparse = intervals, intervals.sparse()
        self._thorough = intervals.total * (len(marks) + _OVERHEAD) <= _THOROUGH

    @property
    def method(self) -> str:
        intervals = f"{self.intervals.total:,} intervals"
        if self.search.sweeps(self.statistic):
            return f"{self.search}, in each of {intervals}"
        if self._thorough:
            return f"{self.search}, in each of {intervals}; for p-values, in the most promising"
        return f"{self.search}, in the most promising of {intervals}"

    def clusters(self, exact_seconds: float | None = None) -> Iterator[Cluster]:
        limit = None if exact_seconds is None else TimeLimit(exact_seconds)
        taken = np.zeros((self.intervals.periods, len(self.marks)), bool)
        swept, first = bool(self.search.sweeps(self.statistic)), math.inf
        known = dict[Interval, BestSet]()
        while True:
            floor = -math.inf if self.search.demanding and first == math.inf else 0.0
            if swept:
                found = self.search.swept([self.statistic], self.marks, self.intervals, taken)[0]
            else:
                found = self._screened(self.statistic, taken)
            tested = min(first, max(floor, found.value))
            first = tested if first == math.inf else first
            if self._thorough and not swept:
                found = self._in_every_interval(taken, known)
            elif self.search.wide and len(found.nodes):
                found = self._searched(self.statistic, found.interval, taken)
            found = found if found.value > floor + 1e-12 else BestSet(floor)
            bound = None
            if swept or (self._thorough and self.search.shapes):
                bound = found.value
            elif limit:
                found, bound = self._proven(found, taken, limit)
            if not len(found.nodes):
                return
            taken[slice(*found.interval), found.nodes] = True
            yield self._cluster(found, tested, bound)

    def replicate(self, random: np.random.Generator) -> float:
        statistic = self.statistic.drawn(random)
        return self._floored(statistic, self._screened(statistic, None).value)

    def quick_best(self, statistic: Statistic, taken: Array) -> BestSet:
        return self._screened(statistic, taken)

    def _during(
        self, statistic: Statistic, interval: Interval, taken: Array | None
    ) -> tuple[Statistic, Array]:
        """Return the statistic restricted to one time interval, and per-node flags for its search.
        They ban the nodes that an earlier cluster holds during the interval, as `taken` says by
        period and node."""
        marks = self.marks.copy()
        if taken is not None:
            marks[taken[slice(*interval)].any(axis=0)] = BANNED
        return During(statistic, len(marks), interval), marks

    def _searched(self, statistic: Statistic, interval: Interval, taken: Array | None) -> BestSet:
        return BestSet(*self.search.best(*self._during(statistic, interval, taken)), interval)

    def _in_every_interval(self, taken: Array, known: dict[Interval, BestSet]) -> BestSet:
        """Search every time interval, and return the best set of all. `known` caches each
        interval's result, until a reported cluster has `taken` some of it."""
        best = BestSet()
        for interval in self.intervals.every():
            if interval not in known or taken[slice(*interval), known[interval].nodes].any():
                known[interval] = self._searched(self.statistic, interval, taken)
            best = known[interval] if known[interval].beats(best) else best
        return best

    def _screened(self, statistic: Statistic, taken: Array | None) -> BestSet:
        """Find a good set and interval without searching every interval.

        It starts from the most promising of a sparse choice of intervals, and alternates between
        the best set for an interval and the best of all intervals for that set.
        """
        periods, longest, prospective = self.intervals
        barred = np.empty((0, 0)) if taken is None else accumulated(taken)
        best, seen = BestSet(), set[Interval]()
        for guide in statistic.summable():
            a, b = (accumulated(cells.reshape(periods, -1)) for cells in (guide.a, guide.b))
            for interval in self._promising(guide, a, b, barred):
                while interval.end and interval not in seen:
                    seen.add(interval)
                    during = self._during(statistic, interval, taken)
                    found = BestSet(*self.search.for_tests.best(*during), interval)
                    best = found if found.beats(best) else best
                    own_a, own_b = a[:, found.nodes].sum(axis=1), b[:, found.nodes].sum(axis=1)
                    held = np.zeros(len(a)) if taken is None else barred[:, found.nodes].sum(axis=1)
                    fitted = best_interval(guide.curve, own_a, own_b, held, longest, prospective)
                    interval = Interval(*fitted[1:])
        return best

    def _promising(self, guide: Guide, a: Array, b: Array, barred: Array) -> list[Interval]:
        space, (own_a, own_b) = self.search.space, np.empty((2, len(self.marks)))
        score, own = (
            Score(guide.curve.kind, own_a, own_b, own_b),
            Guide(guide.curve, own_a, own_b, True),
        )
        task = Task(score, own, space, self.search.terms)
        chosen, work = self._sparse, self.search.work(score, self.marks)
        for seeds, kept in _SCREENS:
            if len(chosen) > kept:
                values = screen(task, work, a, b, barred, chosen, seeds)
                chosen = chosen[np.argsort(-values, kind="stable")[:kept]]
        return [Interval(*row) for row in chosen.tolist()]

    def _proven(self, best: BestSet, taken: Array, limit: TimeLimit) -> tuple[BestSet, float]:
        """Prove or improve the `best` cluster so far, by exact search in every time interval within
        a time `limit`. Returns the best cluster, and an upper bound on the score of any other.
        `taken` marks, by period and node, what earlier clusters hold."""
        bound, late = best.value, 0
        for interval in self.intervals.every():
            late += limit.spent
            if late > _BOUNDED or (late and self.search.shapes):
                return best, math.inf
            if self.search.shapes:
                found = self._searched(self.statistic, interval, taken)
            else:
                during = self._during(self.statistic, interval, taken)
                proof = prove(self.search, *during, best.value, best.nodes, limit)
                found, bound = BestSet(proof.value, proof.nodes, interval), max(bound, proof.bound)
            best = found if found.value > best.value else best
        return best, max(bound, best.value)
