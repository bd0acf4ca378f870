"""What share of each node's counts has usually come, so many periods after their own has closed."""

from dataclasses import dataclass, field

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken

LAGS = 7
_KEPT = 0.95
_CREDIT = 5.0
"""The cases that the whole graph's habit is worth to one node."""


@dataclass
class Lateness:
    """Without it, the newest period would always look low, and the ones before it high."""

    sums: Array = field(default_factory=lambda: np.zeros((1, 0)))
    """Decayed counts by delay and node. There is one row until a count has come late."""
    batches: float = 0.0
    """The recent periods, likewise decayed, in which any did."""

    def reindex(self, sources: Array) -> None:
        self.sums = taken(self.sums, sources)

    def add_late(self, lags: Array, nodes: Array, amounts: Array) -> None:
        if (amounts > 0).any():
            self.sums = np.pad(self.sums, ((0, LAGS + 1 - len(self.sums)), (0, 0)))
            np.add.at(self.sums, (lags, nodes), np.maximum(amounts, 0))
            self.batches += 1

    def add_timely(self, counts: Array) -> None:
        self.sums, self.batches = _KEPT * self.sums, _KEPT * self.batches
        self.sums[0] += counts

    def arrived(self) -> Array:
        """By age and node; no row if lateness is no habit. A lone late batch is none."""
        if self.batches < 1.5:
            return np.empty((0, self.sums.shape[1]))
        common = self.sums.sum(axis=1, keepdims=True) / self.sums.sum()
        shares = (self.sums + _CREDIT * common) / (self.sums.sum(axis=0) + _CREDIT)
        return np.asarray(np.maximum(shares.cumsum(axis=0), 1e-3))
