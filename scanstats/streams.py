"""One scan over several streams of counts at the same nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.clusters import Cluster, Scan
from graphvigil.scanstats.scores import value_of
from graphvigil.scanstats.search.sweep import BestSet
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.likelihood import CountRatio


class StreamsScan(Scan):
    """A scan of several streams of counts at once. A set scores the sum of the log-likelihood
    ratios of the streams in which it is high (Kulldorff and others, 2007).

    The set is chosen among the best sets of each stream and of their total, in the real data and in
    replicates alike. `statistic` is that of the total.
    """

    def __init__(self, scans: Mapping[str, Scan]) -> None:
        """Combine one scan for each stream, by name. All must use the same `CountRatio` test, over
        the same nodes and periods."""
        self._first = first = next(iter(scans.values()))
        self._streams = {name: scan.statistic for name, scan in scans.items()}
        super().__init__(_total(list(self._streams.values())), first.search, first.marks)
        self.intervals = first.intervals

    def clusters(self, exact_seconds: float | None = None) -> Iterator[Cluster]:
        """Yield clusters that do not overlap. None is proven the best."""
        taken, tested = np.zeros((self.intervals.periods, len(self.marks)), bool), np.inf
        while (found := self._best(list(self._streams.values()), taken)).value > 1e-12:
            taken[slice(*found.interval), found.nodes] = True
            yield self._cluster(found, tested := min(tested, found.value), None)

    def replicate(self, random: np.random.Generator) -> float:
        drawn = [statistic.drawn(random) for statistic in self._streams.values()]
        return self._best(drawn, np.zeros((self.intervals.periods, len(self.marks)), bool)).value

    def _swept(self, randoms: Iterable[np.random.Generator]) -> list[float]:
        return list(map(self.replicate, randoms))

    def by_stream(self, cluster: Cluster) -> dict[str, dict[str, float]]:
        """Return each stream's observed and expected counts in a cluster, and its score."""
        cells = self._cells(BestSet(0.0, cluster.nodes, cluster.interval))
        return {
            name: {
                "observed": float(statistic.observed[cells].sum()),
                "expected": float(statistic.expected[cells].sum()),
                "score": max(0.0, value_of(statistic.score, cells)),
            }
            for name, statistic in self._streams.items()
        }

    def _best(self, streams: Sequence[Statistic], taken: Array) -> BestSet:
        best = BestSet(0.0)
        for statistic in (*streams, _total(streams)):
            if len((found := self._first.quick_best(statistic, taken)).nodes):
                cells = self._cells(found)
                value = sum(max(0.0, value_of(stream.score, cells)) for stream in streams)
                best = BestSet(value, found.nodes, found.interval) if value > best.value else best
        return best

    def _cells(self, found: BestSet) -> Array:
        return np.add.outer(np.arange(*found.interval) * len(self.marks), found.nodes).ravel()


def _total(streams: Sequence[Statistic]) -> Statistic:
    first = streams[0]
    assert isinstance(first, CountRatio)
    counts, means = np.sum([(stream.observed, stream.expected) for stream in streams], axis=0)
    return CountRatio(first.test, counts, means)
