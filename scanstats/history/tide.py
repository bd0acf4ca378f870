"""The part of a period's forecast error that all nodes share, as on a holiday."""

import math
from dataclasses import dataclass

import numpy as np

from graphvigil.kernels import Array

_MEMORY = 100
_ORDINARY = 2.5
"""A common rise of more deviations than this is not explained away."""


def common_ratio(counts: Array, means: Array, dispersion: Array) -> tuple[float, float]:
    """Counts over means, in a way that a few hot nodes hardly move, and its variance."""
    counts, weights = np.maximum(counts, 0), (means > 0) / dispersion
    information, ordinary, ratio = float(weights @ means), weights, 1.0
    if not information:
        return 1.0, math.inf
    if 2 * (silent := (counts == 0) & (means > 8 * dispersion)).sum() < (means > 0).sum():
        ordinary = weights = weights * ~silent
        information = float(weights @ means)
    for _ in range(4):  # first without the far outliers, then with every error capped
        ratio = float(ordinary @ counts) / float(ordinary @ means)
        deviations = np.sqrt(dispersion * means * ratio)
        ordinary = weights * (counts <= ratio * means + 3 * deviations + 2 * dispersion)
    for _ in range(3):
        room = 1.3 * np.sqrt(dispersion * means * ratio) + dispersion
        capped = np.clip(counts, ratio * means - room, ratio * means + room)
        ratio = float(weights @ capped) / information
    return max(ratio, 1e-100), 1 / information


@dataclass
class Tide:
    """Left in, it would make clusters of the size limit, and hide local ones behind them."""

    spread: float = 0.0
    weight: float = 0.0

    @property
    def reach(self) -> float:
        """The largest common rise that is ordinary."""
        return min(2.0, math.exp(_ORDINARY * math.sqrt(self._usual)))

    def factor(self, ratio: float, variance: float) -> float:
        shrunk = 1 + (ratio - 1) * self._usual / (self._usual + variance)
        return min(max(shrunk, self.reach**-2), self.reach)

    def learn(self, ratio: float, variance: float) -> None:
        if variance < 0.25:
            kept = 1 - max(1 / _MEMORY, 0.5 / (self.weight + 4))
            error = min(math.log(ratio) ** 2, 9 * (variance + max(0.01, self._usual)))
            self.spread, self.weight = kept * self.spread + error - variance, kept * self.weight + 1

    @property
    def _usual(self) -> float:
        return max(0.0, self.spread / self.weight) if self.weight else 0.0
