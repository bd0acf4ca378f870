"""Decides when an outlier detector that has stopped at `max_matches` tries again."""

import numpy as np

from graphvigil.stream.detectors.outliers.records import HaltRecord
from graphvigil.stream.graph.live import LiveGraph

_LIGHTER = 0.9


class Halt:
    """A detector's stop at too many matches. A new try is costly, so it waits until the graph has
    shrunk.

    Matches grow with the *load*, the sum of the squared degrees. The detector tries at once when
    the load is a tenth below the least at which it failed, or half of its peak since. After any
    smaller fall, or any change if the template has conditions, it waits: first for its `every`, and
    then twice as long each time.
    """

    def __init__(self, graph: LiveGraph, record: HaltRecord) -> None:
        self._graph, self._seen = graph, (-1, 0.0)
        self._time, self._wait, self._eased = record.time, record.wait, record.eased
        self._load, self._peak = record.load, record.peak

    @classmethod
    def at(cls, graph: LiveGraph, time: float, every: float, former: "Halt | None") -> "Halt":
        """Return the retry state of a detector that stopped at too many matches at `time`. The wait
        before a retry is `every` seconds, or twice that of the `former` stop if there was one."""
        load = _load(graph)
        wait, least = (2 * former._wait, min(load, former._load)) if former else (every, load)
        return cls(graph, HaltRecord(time, wait, least, load, False))

    def is_over(self, time: float, *, selective: bool) -> bool:
        """Return whether a detector that stopped at too many matches should try again: the graph
        has shrunk much, or a little and the wait is over. For a `selective` template, which has
        conditions, any change counts as shrinking a little."""
        graph, lighter = self._graph, False
        if self._seen != (now := (len(graph.edges), graph.changed_at)):
            load, self._seen = _load(graph), now
            self._eased |= load < self._peak or (selective and graph.changed_at > self._time)
            self._peak = max(self._peak, load)
            lighter = load < max(_LIGHTER * self._load, self._peak / 2)
        return lighter or (self._eased and time >= self._time + self._wait)

    def record(self) -> HaltRecord:
        """Return the state that decides when a detector stopped at too many matches tries again, as
        a record for a checkpoint."""
        return HaltRecord(self._time, self._wait, self._load, self._peak, self._eased)


def _load(graph: LiveGraph) -> float:
    return float(np.square(graph.edges.adjacency.degrees, dtype=float).sum())
