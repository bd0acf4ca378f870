"""When a detector that has met too many matches tries again.

It tries once edges have gone: at once if the sum of the squared degrees has fallen by a tenth, and
otherwise after a wait that starts at the detector's `every` and doubles.
"""

import numpy as np

from graphvigil.stream.detectors.outliers.records import HaltRecord
from graphvigil.stream.graph.live import LiveGraph

_LIGHTER = 0.9


class Halt:
    """A try costs as much as `max_matches` matches, so it needs a reason.

    Matches grow with the *load*, the sum of the squared degrees. It tries at once when that is a
    tenth below the least at which it failed, or half of its peak since. After any smaller fall, or
    any change if the template has conditions, it waits: twice as long each time.
    """

    def __init__(self, graph: LiveGraph, record: HaltRecord) -> None:
        self._graph, self._seen = graph, (-1, 0.0)
        self._time, self._wait, self._eased = record.time, record.wait, record.eased
        self._load, self._peak = record.load, record.peak

    @classmethod
    def at(cls, graph: LiveGraph, time: float, every: float, former: "Halt | None") -> "Halt":
        """After a try at that time, which may follow a `former` halt."""
        load = _load(graph)
        wait, least = (2 * former._wait, min(load, former._load)) if former else (every, load)
        return cls(graph, HaltRecord(time, wait, least, load, False))

    def is_over(self, time: float, *, selective: bool) -> bool:
        """Whether to try again now."""
        graph, lighter = self._graph, False
        if self._seen != (now := (len(graph.edges), graph.changed_at)):
            load, self._seen = _load(graph), now
            self._eased |= load < self._peak or (selective and graph.changed_at > self._time)
            self._peak = max(self._peak, load)
            lighter = load < max(_LIGHTER * self._load, self._peak / 2)
        return lighter or (self._eased and time >= self._time + self._wait)

    def record(self) -> HaltRecord:
        """The halt, as it is stored."""
        return HaltRecord(self._time, self._wait, self._load, self._peak, self._eased)


def _load(graph: LiveGraph) -> float:
    return float(np.square(graph.edges.adjacency.degrees, dtype=float).sum())
