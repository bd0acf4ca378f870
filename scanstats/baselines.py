"""Expected counts, learnt per node from earlier periods."""

import math
from collections.abc import Iterable

import numpy as np

from scanstats.arrays import Array

WARM_UP = 4
"""Periods to see before anything is expected."""
MEMORY = 64
"""Periods after which a count's weight is negligible."""
_DECAY = 7 / 8
_PRIOR = 0.5
"""Cases credited to every node, so that one without history never expects 0."""


class Baselines:
    """A mean of past periods, each weighing 7/8 of the next.

    Nodes are named by the caller. One that it has not named before is taken to have counted 0,
    and one whose counts have faded is forgotten.
    """

    def __init__(self) -> None:
        self.periods = 0
        self.sums: dict[str, float] = {}
        self._weight = 0.0
        self._learnt: dict[int, int] = {}
        """For each recent period, how many had been learnt once it was."""

    @property
    def warm(self) -> bool:
        return self.periods >= WARM_UP

    @property
    def usual_total(self) -> float:
        return math.fsum(self.sums.values()) / self._weight if self.warm else 0.0

    def expected(self, nodes: list[str]) -> Array:
        sums = np.maximum([self.sums.get(node, 0.0) for node in nodes], 0.0)
        # Where most nodes never count, the credit must not outweigh the real cases.
        credit = min(_PRIOR, (sums.sum() + 1) / len(nodes))
        return np.asarray((sums + credit) / self._weight)

    def learn(self, period: int, counts: dict[str, float], outbreak: Iterable[str] = ()) -> None:
        """Take in the period that just closed. The nodes of an `outbreak` only nudge their
        baselines, so that it does not become normal unless it lasts."""
        if self.periods:
            usual = {node: max(0.0, self.sums.get(node, 0.0)) / self._weight for node in outbreak}
            counts = counts | {n: min(counts.get(n, 0.0), 1.3 * u + 0.25) for n, u in usual.items()}
        self.sums = {node: s * _DECAY for node, s in self.sums.items() if abs(s) > 1e-3}
        self._weight = self._weight * _DECAY + 1
        self.periods += 1
        self._learnt = {p: nth for p, nth in self._learnt.items() if p > period - MEMORY}
        self._learnt[period] = self.periods
        for node, count in counts.items():
            self.revise(period, node, count)

    def revise(self, period: int, node: str, change: float) -> None:
        """Correct a node's count in a past period, unless that one was never learnt."""
        if change and period in self._learnt:
            age = self.periods - self._learnt[period]
            self.sums[node] = self.sums.get(node, 0.0) + change * _DECAY**age
