"""Works through a batch of LPs on every core, proving what it can and solving the rest."""

import copy
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphvigil.kernels import Array, kernel
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.certificate import MAX_ATTRIBUTES, is_optimal
from graphvigil.scoring.margin import Glop
from graphvigil.scoring.neighbourhoods import Graph, Lists, members
from graphvigil.scoring.pairs import budget, merged_pairs
from graphvigil.scoring.parcels import cut_out

Progress = Callable[[int, int], None]
"""Told the work done and the work in all, or 0 of 0. It may raise to abandon the work."""

Solutions = tuple[Array, Array, Array]
"""By LP: weights, H and -L, and |S_L| and |S_NL|."""
_SMALL = 1000
_WORTH_SENDING = 200
_PARCELS = 64
"""The most that are under way at once."""


def quietly(done: int, total: int) -> None:
    """The `Progress` that tells nobody."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class _Batch:
    graph: Graph
    lists: Lists
    solutions: Solutions
    c: float
    abandoned: bool = False


class Solver:
    """Threads suffice, since the kernels and GLOP both release the GIL. A large batch goes to the
    `cluster` if there is one, in the same chunks, and so with the same results."""

    def __init__(self, workers: int | None = None, cluster: Executor | None = None) -> None:
        self._cluster = cluster
        self._pool = ThreadPoolExecutor(workers or cores(), "solver")
        self._senders = ThreadPoolExecutor(_PARCELS, "sender")
        self._local = threading.local()

    def scratch(self, graph: Graph) -> Array:
        """This thread's array of -1 by node."""
        place = getattr(self._local, "place", np.empty(0, np.int32))
        self._local.place = place = extended(place, len(graph.ranks), -1)
        return place

    def solve(
        self, graph: Graph, lists: Lists, guesses: Array, c: float, progress: Progress = quietly
    ) -> tuple[Solutions, int]:
        """Solve the LP of each match in `lists`. Also returns how many needed GLOP.

        `guesses` has a row of weights for each. A row of zeros stands for the weights of the LP
        before, so similar matches should adjoin.
        """
        total = len(guesses)
        solutions = guesses.copy(), np.zeros((total, 2)), np.zeros((total, 2), np.int64)
        chunk = min(256, max(8, total // 32))
        batch = _Batch(graph, lists, solutions, c)
        pool, work = self._pool, self._work
        if self._cluster and total >= _WORTH_SENDING:
            pool, work = self._senders, self._send
        futures = [
            pool.submit(work, batch, at, min(total, at + chunk)) for at in range(0, total, chunk)
        ]
        try:
            while waiting := wait(futures, timeout=0.2).not_done:
                progress(min(total, (len(futures) - len(waiting)) * chunk), total)
        finally:
            batch.abandoned = True
        return solutions, sum(future.result() for future in futures)

    def _send(self, batch: _Batch, start: int, stop: int) -> int:
        if batch.abandoned or not self._cluster:
            return 0
        graph, lists = cut_out(batch.graph, batch.lists, start, stop)
        weights, levels, sizes = (part[start:stop] for part in batch.solutions)
        parcel = _Batch(graph, lists, (weights.copy(), levels.copy(), sizes.copy()), batch.c)
        (weights[:], levels[:], sizes[:]), solved = self._cluster.submit(
            _solve_parcel, parcel
        ).result()
        return int(solved)

    def _work(self, batch: _Batch, start: int, stop: int) -> int:
        if not hasattr(self._local, "glop"):
            self._local.glop = Glop()
        graph, (weights, levels, _) = batch.graph, batch.solutions
        arrays = graph.adjacency.rows, graph.adjacency.pool, graph.values, self.scratch(graph)
        problems = *arrays, batch.lists, batch.solutions, batch.c
        row, solved = start, 0
        while not batch.abandoned:
            row, pairs, split, k = _next_unproven(*problems, start, row, stop)
            if row == stop:
                break
            self._local.glop.solve(graph.values, pairs, split, k, weights[row], levels[row])
            row, solved = row + 1, solved + 1
        return solved


@cache
def _own_solver() -> Solver:
    return Solver(1)


def _solve_parcel(parcel: _Batch) -> tuple[Solutions, int]:
    """Arrays can come off the wire read-only, for which every kernel would be compiled again."""
    parcel = copy.deepcopy(parcel)
    solved = _own_solver()._work(parcel, 0, len(parcel.solutions[0]))
    return parcel.solutions, solved


@kernel
def _prove(
    values: Array, pairs: Array, split: int, k: float, weights: Array, levels: Array
) -> bool:
    """Try the guess; then, where that is cheap, all weight on each single attribute."""
    if is_optimal(values, pairs, split, k, weights, levels):
        return True
    if len(pairs) * len(weights) <= _SMALL and len(weights) <= MAX_ATTRIBUTES:
        for attribute in range(len(weights)):
            single = np.zeros(len(weights))
            single[attribute] = 1.0
            if is_optimal(values, pairs, split, k, single, levels):
                for d in range(len(weights)):
                    weights[d] = single[d]
                return True
    return False


@kernel
def _next_unproven(
    rows: Array,
    pool: Array,
    values: Array,
    place: Array,
    lists: Lists,
    solutions: Solutions,
    c: float,
    start: int,
    first: int,
    stop: int,
) -> tuple[int, Array, int, float]:
    """Settle LPs from `first` on, up to one that needs GLOP: its row, pairs, split and k."""
    weights, levels, sizes = solutions
    for row in range(first, stop):
        if weights[row].sum() == 0:
            for d in range(values.shape[1]):
                weights[row, d] = weights[row - 1, d] if row > start else 1 / values.shape[1]
        found, _ = members(lists, row, place)
        pairs, split, sizes[row, 0], sizes[row, 1] = merged_pairs(rows, pool, values, found, place)
        k = budget(sizes[row, 0], sizes[row, 1], c)
        if k > 0 and not _prove(values, pairs, split, k, weights[row], levels[row]):
            return row, pairs, split, k
    return stop, np.empty((0, 3), np.int32), 0, 0.0
