"""Remembers recent unusual counts, to tell a new spike or dip from one that comes at the same time
every day."""

from dataclasses import dataclass, field

import numpy as np

from graphvigil.runtime.arrays import Array, Counts
from graphvigil.scanstats.surveillance.reordering import taken


@dataclass
class Precedents:
    """Recent counts far above, or far below, their forecasts, kept to recognise recurring ones.

    Outliers teach little, so without this a nightly job would be an outbreak every night.
    """

    cells: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    """By period, the nodes whose counts were far from their forecasts, and those counts."""
    since: Array = field(default_factory=lambda: np.empty(0))
    """By node, the first period of its present run of far counts, or infinity if it is in none."""

    def reindex(self, sources: Array, targets: Array) -> None:
        self.since = taken(self.since, sources, np.inf)
        if len(targets) and targets[-1] == len(targets) - 1:  # None has gone, so none has moved.
            return
        for period, (nodes, counts) in self.cells.items():
            kept = (nodes := targets[nodes]) >= 0
            self.cells[period] = nodes[kept], counts[kept]

    def highest(self, period: int, lags: list[int]) -> Array:
        """Return each node's two highest unusual counts at this time of earlier days, `lags`
        periods ago, as two rows with -1 for none.

        Counts in a node's present unbroken run of unusual ones are left out.
        """
        best = np.full((2, len(self.since)), -1.0)
        for earlier in (period - lag for lag in lags if period - lag in self.cells):
            nodes, counts = self.cells[earlier]
            counts = np.where(earlier < self.since[nodes], counts, -1)
            best[1, nodes] = np.maximum(best[1, nodes], np.minimum(best[0, nodes], counts))
            best[0, nodes] = np.maximum(best[0, nodes], counts)
        return best

    def end_outbreaks(self, period: int, running: Array, lags: list[int]) -> None:
        """Forget the unusual counts of each node whose run of them now ends after lasting longer
        than the shortest of `lags`. Such a run was an outbreak, not a recurring peak, and must not
        excuse its own return."""
        if lags and (ended := ~running & (period - self.since > min(lags))).any():
            for earlier, (nodes, counts) in self.cells.items():
                self.cells[earlier] = nodes[~ended[nodes]], counts[~ended[nodes]]

    def note(
        self, period: int, far: Array, running: Array, counts: Counts, lags: list[int]
    ) -> None:
        """Record a period's counts at the nodes marked as `far` from their forecasts, and drop
        records older than the longest lag. A node's run of unusual counts goes on while it is `far`
        or `running`."""
        self.since = np.where(far | running, np.minimum(self.since, period), np.inf)
        if lags and far.any():
            self.cells[period] = np.flatnonzero(far), counts[far]
        while self.cells and (oldest := min(self.cells)) <= period - max(lags):
            del self.cells[oldest]
