"""P-values of a best score: against simulated data, and against a detector's own past."""

import math
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special

from scanstats.arrays import Array

_ROUND = 20
_ENOUGH = 50
"""Simulation stops once this many replicates reach the score (Besag and Clifford, 1991)."""
_EXTREME = 2.6
_LASTING = 20


def simulate(
    replicate: Callable[[np.random.Generator], float],
    observed: float,
    replicates: int,
    seed: int,
    progress: Callable[[int, int], None],
) -> Array:
    """Best scores under the null. Each has its own seed, so the number of cores does not matter."""
    scores: list[float] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while len(scores) < replicates and sum(s >= observed for s in scores) < _ENOUGH:
            numbers = range(len(scores), min(replicates, len(scores) + _ROUND))
            scores += pool.map(lambda i: replicate(np.random.default_rng([seed, i])), numbers)
            progress(len(scores), replicates)
    return np.array(scores)


def p_value(observed: float, null: Array) -> float:
    """The rank among `null`; past all of them, the tail of a Gumbel fit, which is never 0."""
    reached = int((null >= observed * (1 - 1e-9)).sum())
    rank = (reached + 1) / (len(null) + 1)
    if reached or len(null) < _ROUND or not null.std():
        return rank
    scale = null.std(ddof=1) * math.sqrt(6) / math.pi
    tail = -math.expm1(-math.exp((null.mean() - observed) / scale - np.euler_gamma))
    return max(1e-300, min(rank, tail))


class ScoreHistory:
    """Judges a period's best score by those of earlier periods.

    Real counts vary more than Poisson counts do, so simulation alone alerts far too often. Here
    scores are taken to be gamma-distributed, which makes their cube roots close to normal
    (Wilson and Hilferty, 1931), and the p-value comes from that normal's prediction interval.
    """

    NEEDED = 5
    """With fewer scores than this, there is no judgement."""

    def __init__(self) -> None:
        self._run = 0
        self._scores: deque[float] = deque(maxlen=200)

    def __len__(self) -> int:
        return len(self._scores)

    def p_value(self, score: float) -> float:
        if len(self) < self.NEEDED:
            return 0.0
        mean, spread = self._fit()
        return float(special.stdtr(len(self) - 1, (mean - math.cbrt(score)) / spread))

    def learn(self, score: float) -> None:
        """An outbreak must not raise the bar. So an extreme score counts as just extreme, and a
        run of them counts once, until it has lasted long enough to be the new normal."""
        value = math.cbrt(score)
        if len(self) >= self.NEEDED:
            mean, spread = self._fit()
            extreme = mean + _EXTREME * spread
            self._run = self._run + 1 if value > extreme else 0
            if 1 < self._run <= _LASTING:
                return
            value = min(value, extreme)
        self._scores.append(value)

    def _fit(self) -> tuple[float, float]:
        scores = np.array(self._scores)
        return float(scores.mean()), max(0.05, scores.std(ddof=1) * math.sqrt(1 + 1 / len(self)))
