"""Tells a count that is far from its forecast for the first time from one that is so every day.

The first is kept from teaching the baseline. The second must teach it, or a nightly job would be
an outbreak every night.
"""

from dataclasses import dataclass, field

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken

_NEVER = np.inf


@dataclass
class Precedents:
    """For one side of the forecasts. `lags` are the periods back to earlier days and weeks."""

    cells: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    """By period, the nodes that were far out, and their counts."""
    since: Array = field(default_factory=lambda: np.empty(0))
    """By node, the first period of the run that it is in."""

    def reindex(self, sources: Array) -> None:
        targets = np.full(len(self.since), -1)
        targets[sources[sources >= 0]] = np.flatnonzero(sources >= 0)
        self.since = taken(self.since, sources, _NEVER)
        for period, (nodes, counts) in self.cells.items():
            self.cells[period] = targets[nodes][targets[nodes] >= 0], counts[targets[nodes] >= 0]

    def highest(self, period: int, lags: list[int]) -> Array:
        """Two rows by node: the highest and the next highest count that was far out at this time on
        earlier days; or -1. One unbroken run is no precedent for itself."""
        best = np.full((2, len(self.since)), -1.0)
        for earlier in (period - lag for lag in lags if period - lag in self.cells):
            nodes, counts = self.cells[earlier]
            counts = np.where(earlier < self.since[nodes], counts, -1)
            best[1, nodes] = np.maximum(best[1, nodes], np.minimum(best[0, nodes], counts))
            best[0, nodes] = np.maximum(best[0, nodes], counts)
        return best

    def note(self, period: int, far: Array, running: Array, counts: Array, lags: list[int]) -> None:
        """A node's run goes on while it is `running`."""
        self.since = np.where(far | running, np.minimum(self.since, period), _NEVER)
        if lags and far.any():
            self.cells[period] = np.flatnonzero(far), counts[far]
        while self.cells and (oldest := next(iter(self.cells))) <= period - max(lags):
            del self.cells[oldest]
