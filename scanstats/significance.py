"""Monte Carlo p-values: ranks a best score among those of data simulated with no cluster."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np

from graphvigil.runtime.arrays import Array, Scores
from graphvigil.runtime.progress import Progress

_ROUND = 20
_ENOUGH = 50
"""Simulation stops once this many replicates reach the score (Besag and Clifford, 1991)."""
_T = TypeVar("_T")


@dataclass(frozen=True)
class Batched:
    """A function that simulates and scores replicates, far more cheaply when `size` go together."""

    scores: Callable[[Iterable[np.random.Generator]], list[float]]
    size: int

    def __call__(self, random: np.random.Generator) -> float:
        return self.scores([random])[0]


def replicated(
    replicate: Callable[[np.random.Generator], _T],
    numbers: range,
    seed: int,
    pool: Executor | None = None,
) -> list[_T]:
    """Run the Monte Carlo replicates with these `numbers`, and return their results. A few run in
    this thread, and more on `pool` or else in new threads. Each has its own seed, so it does not
    matter where it runs."""
    if len(numbers) < _ROUND:
        return _some(replicate, numbers, seed)
    step = max(_ROUND // 2, len(numbers) // 32)
    step = replicate.size if isinstance(replicate, Batched) else step
    with ThreadPoolExecutor(os.cpu_count()) as cores:
        parts = (numbers[at : at + step] for at in range(0, len(numbers), step))
        futures = [(pool or cores).submit(_some, replicate, part, seed) for part in parts]
        return [score for future in futures for score in future.result()]


def _some(replicate: Callable[[np.random.Generator], _T], numbers: range, seed: int) -> list[_T]:
    randoms = (np.random.default_rng([seed, number]) for number in numbers)
    if isinstance(replicate, Batched):
        return cast(list[_T], replicate.scores(randoms))
    return list(map(replicate, randoms))


def simulate(
    replicate: Callable[[np.random.Generator], float],
    observed: float,
    replicates: int,
    seed: int,
    progress: Progress,
    pool: Executor | None = None,
) -> Array:
    """Return the best scores of up to so many replicates, stopping early if many reach `observed`.
    A `pool` gets larger rounds, which stop at the same replicate."""
    scores: list[float] = []
    least = replicate.size * (os.cpu_count() or 1) if isinstance(replicate, Batched) else _ROUND
    while len(scores) < replicates:
        more = max(3 * _ROUND, least, 4 * len(scores)) if pool else max(_ROUND, least)
        scores += replicated(
            replicate, range(len(scores), min(replicates, len(scores) + more)), seed, pool
        )
        progress(len(scores), replicates)
        if len(reaching := np.flatnonzero(np.array(scores) >= _tied(observed))) >= _ENOUGH:
            return np.array(scores[: reaching[_ENOUGH - 1] + 1])
    return np.array(scores)


def p_value(observed: float, null: Scores, least_scale: float = 0.0) -> float:
    """Return a score's p-value: its rank among the `null` scores, or past them all a Gumbel tail.

    Where most replicates score 0, a fit to all of them is far too steep. So the tail is no lower
    than the one that starts at the highest replicate, and falls with at least `least_scale`.
    """
    reached = int((null >= _tied(observed)).sum())
    rank = (reached + 1) / (len(null) + 1)
    if reached or len(null) < _ROUND or not null.std():
        return rank
    scale = null.std(ddof=1) * math.sqrt(6) / math.pi
    tail = -math.expm1(-math.exp((null.mean() - observed) / scale - np.euler_gamma))
    tail = max(tail, rank * math.exp((null.max() - observed) / max(scale, least_scale)) / 2)
    return max(1e-300, min(rank, tail))


def _tied(score: float) -> float:
    return score - 1e-9 * abs(score)
