"""One scan: the best connected clusters, which do not overlap, and their p-values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from scanstats.arrays import Array, Map
from scanstats.search import BANNED, best_connected
from scanstats.significance import simulate
from scanstats.statistics import STATISTICS, draw_null, expected_counts

MAX_SIZE = 15


@dataclass(frozen=True)
class Cluster:
    nodes: Array
    score: float
    observed: float
    expected: float


class Scan:
    """Counts and baselines on a map. A negative count is scanned as 0."""

    def __init__(
        self,
        graph: Map,
        counts: Array,
        baselines: Array,
        statistic: str = "poisson",
        max_size: int | None = MAX_SIZE,
    ) -> None:
        self._graph, self._statistic = graph, STATISTICS[statistic]
        self._limit = min(max_size or len(counts), len(counts))
        self.counts = np.maximum(counts, 0.0)
        self.expected = expected_counts(self._statistic, self.counts, baselines)

    def clusters(self) -> Iterator[Cluster]:
        """Each is the best set found among the nodes that the ones before it left."""
        marks = np.zeros(len(self.counts), np.int8)
        while True:
            score, nodes = self._best(self.counts, marks)
            if not len(nodes):
                return
            marks[nodes] = BANNED
            observed, expected = self.counts[nodes].sum(), self.expected[nodes].sum()
            yield Cluster(np.sort(nodes), score, float(observed), float(expected))

    def null_scores(
        self, observed: float, replicates: int, seed: int, progress: Callable[[int, int], None]
    ) -> Array:
        """Best scores of simulated data, found by the same search, as a valid test requires."""

        def replicate(random: np.random.Generator) -> float:
            counts = draw_null(self._statistic, self.expected, random)
            return self._best(counts, np.zeros(len(counts), np.int8))[0]

        return simulate(replicate, observed, replicates, seed, progress)

    def _best(self, counts: Array, marks: Array) -> tuple[float, Array]:
        starts, neighbours = self._graph
        total = float(counts.sum())
        expected = expected_counts(self._statistic, counts, self.expected)
        problem = starts, neighbours, counts, expected, self._statistic, total, self._limit
        return best_connected(problem, marks)
