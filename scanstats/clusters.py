"""One scan: the best clusters, which do not overlap, and their p-values."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers, Scores
from graphvigil.runtime.progress import Progress
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.errors import InfeasibleError
from graphvigil.scanstats.exact import prove
from graphvigil.scanstats.exact.budget import Budget, TimeLimit
from graphvigil.scanstats.intervals import ONLY, Interval, Intervals
from graphvigil.scanstats.search import Search
from graphvigil.scanstats.search.sweep import BestSet
from graphvigil.scanstats.significance import Batched, p_value, simulate
from graphvigil.scanstats.space import BANNED, Marks, no_terms
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.values import Readings, Sum

MAX_SIZE = 15
_BATCH, _BATCH_CELLS = 128, 2_000_000
"""The most replicates that are swept together, and the most cells in all of them."""
_FEASIBILITY_STEPS = 1e10
"""The most work spent on finding any set that meets the constraints: 15 to 30 seconds of one
core."""


@dataclass(frozen=True)
class Cluster:
    """A set of nodes that a scan found, in an interval if the scan was over time."""

    nodes: NodeNumbers
    score: float
    observed: float
    expected: float
    tested: float
    """The score behind the cluster's p-value: at most what the search used for replicates found."""
    bound: float | None = None
    """An upper bound on the score of any set that the cluster competed with, if one is known."""
    interval: Interval = ONLY


class Scan:
    """One scan of a data set: it finds the highest-scoring clusters of nodes, and tests their
    significance. Scores are reported as `weight` times the search's objective, plus `offset`.
    `marks` flags the nodes that no cluster may include."""

    intervals = Intervals()

    def __init__(
        self,
        statistic: Statistic,
        search: Search,
        marks: Marks | None = None,
        weight: float = 1.0,
        offset: float = 0.0,
    ) -> None:
        self.statistic, self.search = statistic, search
        self.marks = np.zeros(len(statistic.observed), np.int8) if marks is None else marks
        self._weight, self._offset = weight, offset
        if search.demanding:
            self.search = replace(search, known=self._feasible_set())

    @property
    def method(self) -> str:
        """A description of the search, for `--explain`."""
        return str(self.search)

    def amounts(self, interval: Interval) -> tuple[Array, Array]:
        """Return each node's observed and expected amounts, summed over an interval of periods."""
        shape, periods = (self.intervals.periods, -1), slice(*interval)
        observed, expected = self.statistic.observed, self.statistic.expected
        return observed.reshape(shape)[periods].sum(0), expected.reshape(shape)[periods].sum(0)

    def clusters(self, exact_seconds: float | None = None) -> Iterator[Cluster]:
        """Yield clusters that do not overlap, each the best set among the nodes that are left.

        A set must score above 0, except the first if the constraints ask for more than a node.
        All proofs together take at most `exact_seconds`.
        """
        statistic, marks, first = self.statistic, self.marks.copy(), math.inf
        limit = None if exact_seconds is None else TimeLimit(exact_seconds)
        while len(marks):
            floor = -math.inf if self.search.demanding and first == math.inf else 0.0
            value, nodes = self.search.best(statistic, marks)
            if value <= floor + 1e-12:
                value, nodes = floor, nodes[:0]
            tested, bound = min(first, value), None
            if (quick := self.search.for_tests) is not self.search:
                tested = min(tested, max(floor, quick.best(statistic, marks)[0]))
            first = tested if first == math.inf else first
            if self.search.shapes:
                bound = value
            elif limit:
                proof = prove(self.search, statistic, marks, value, nodes, limit)
                value, nodes, bound = proof.value, proof.nodes, proof.bound
            if not len(nodes):
                return
            marks[nodes] = BANNED
            yield self._cluster(BestSet(value, nodes), tested, bound)

    def replicate(self, random: np.random.Generator) -> float:
        """Simulate data with no cluster, and return its best score by the same search as the real
        data."""
        statistic = self.statistic.drawn(random)
        return self._floored(statistic, self.search.for_tests.best(statistic, self.marks)[0])

    def quick_best(self, statistic: Statistic, taken: Array) -> BestSet:
        """Find a statistic's best set of nodes by the quicker search that simulated data gets. The
        set avoids `taken`, a mask by period and node."""
        marks = np.where(taken[0], BANNED, self.marks).astype(np.int8)
        return BestSet(*self.search.for_tests.best(statistic, marks))

    def _cluster(self, found: BestSet, tested: float, bound: float | None) -> Cluster:
        statistic, nodes = self.statistic, np.sort(found.nodes)
        observed, expected = self.amounts(found.interval)
        return Cluster(
            nodes,
            self.reported(statistic, found.value),
            float(observed[nodes].sum()),
            float(expected[nodes].sum()),
            self.reported(statistic, tested),
            None if bound is None else self.reported(statistic, bound),
            found.interval,
        )

    def _swept(self, randoms: Iterable[np.random.Generator]) -> list[float]:
        statistics = [self.statistic.drawn(random) for random in randoms]
        found = self.search.swept(statistics, self.marks, self.intervals)
        return [self._floored(s, best.value) for s, best in zip(statistics, found, strict=True)]

    def _floored(self, statistic: Statistic, value: float) -> float:
        return self.reported(statistic, value if self.search.demanding else max(0.0, value))

    def null_scores(
        self,
        observed: float,
        replicates: int,
        seed: int,
        progress: Progress,
        pool: Executor | None = None,
    ) -> Scores:
        """Return the best scores of simulated data sets, stopping once the rank of `observed` is
        clear."""
        replicate: Callable[[np.random.Generator], float] = self.replicate
        if self.search.sweeps(self.statistic):
            fitting = _BATCH_CELLS // len(self.statistic.observed)
            replicate = Batched(self._swept, max(1, min(_BATCH, fitting)))
        return simulate(replicate, observed, replicates, seed, progress, pool)

    def at_size_limit(self, cluster: Cluster) -> bool:
        return len(cluster.nodes) == self.search.space.most < len(self.marks)

    def p_value(self, cluster: Cluster, null: Scores) -> float:
        scale = self.statistic.on_gumbel_scale
        return p_value(
            float(scale(np.array(cluster.tested))),
            scale(null),
            self.statistic.tail_scale * self._weight,
        )

    def reported(self, statistic: Statistic, value: float) -> float:
        """Convert a value of the search to the score that users see, as a plain float."""
        return float(self._weight * statistic.reported(value) + self._offset)

    def _feasible_set(self) -> Array:
        """Find any set that meets the constraints. It ignores the data, so replicates can use it
        too."""
        search, zeros = self.search, np.zeros(len(self.marks))
        plain = replace(search, terms=no_terms(len(zeros)))
        statistic = Sum(Readings(zeros, zeros, zeros, lambda _: zeros, ""))
        if len(nodes := plain.best(statistic, self.marks)[1]):
            return nodes
        if not search.shapes:
            budget = Budget(_FEASIBILITY_STEPS)
            proof = prove(plain, statistic, self.marks, -math.inf, nodes, budget)
            if len(proof.nodes):
                return _in_growing_order(search, proof.nodes)
            if proof.bound > -math.inf:
                raise InfeasibleError(
                    "a long search found no set that meets the constraints, "
                    "nor a proof that there is none"
                )
        raise InfeasibleError("the constraints cannot be met: no set of nodes obeys them all")


def _in_growing_order(search: Search, nodes: NodeNumbers) -> Array:
    """Order a set of nodes as the start of a greedy search (`grow`), each adjacent to an earlier
    one. If sets must lie near a centre, the first is a node that can be this set's centre."""
    space, members = search.space, set(nodes.tolist())
    windows = Map(space.window_starts, space.windows)
    first = next(v for v in nodes if not len(space.windows) or members <= {*windows.beside(v)})
    order = Map(space.starts, space.neighbours).walk(first, nodes)
    return np.array(order + sorted(members.difference(order)), np.int32)
