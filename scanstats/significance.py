"""P-values of a best score, against simulated data."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from scanstats.arrays import Array

_ROUND = 20
_ENOUGH = 50
"""Simulation stops once this many replicates reach the score (Besag and Clifford, 1991)."""
_T = TypeVar("_T")


def replicated(
    replicate: Callable[[np.random.Generator], _T], numbers: range, seed: int
) -> list[_T]:
    """Each replicate has its own seed, so the number of cores does not matter."""
    seeded = (np.random.default_rng([seed, number]) for number in numbers)
    if len(numbers) < _ROUND:
        return list(map(replicate, seeded))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(replicate, seeded))


def simulate(
    replicate: Callable[[np.random.Generator], float],
    observed: float,
    replicates: int,
    seed: int,
    progress: Callable[[int, int], None],
) -> Array:
    """Best scores under the null."""
    scores: list[float] = []
    while len(scores) < replicates and sum(s >= observed for s in scores) < _ENOUGH:
        numbers = range(len(scores), min(replicates, len(scores) + _ROUND))
        scores += replicated(replicate, numbers, seed)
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
