"""Works through a batch of LPs on every core, proving what it can and solving the rest."""

import copy
import os
import threading
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.adjacency import ListPool, ListRows
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.outliers.lp.bounds import TERMS, bound, descend
from graphvigil.scoring.outliers.lp.certificate import MAX_ATTRIBUTES, is_optimal
from graphvigil.scoring.outliers.lp.levels import MarginLevels, Pairs, Weights, budget
from graphvigil.scoring.outliers.lp.neighbourhoods import (
    Graph,
    Lists,
    NodeScratch,
    ScaledValues,
    members,
)
from graphvigil.scoring.outliers.lp.pairs import (
    Classes,
    Shortlist,
    classes_of,
    completed,
    linked_pairs,
    shortlist,
)
from graphvigil.scoring.outliers.lp.subproblems import cut_out

EXACTLY = -np.inf
"""The bar to give for a match whose exact score is wanted, since no bound is below it."""
_SMALL = 1000
_STEPS = 12
_WORTH_SENDING = 200
_PARCELS = 64
"""The most chunks of LPs that are out on a cluster at once."""


class Solutions(NamedTuple):
    """The solutions of some margin LPs, or bounds on their scores, a row for each LP."""

    weights: Weights
    levels: MarginLevels
    """The two levels of each LP's margin, H and -L."""
    sizes: Array
    """The numbers of linked and of unlinked pairs in each LP."""
    terms: Array
    """The terms from which each LP's bound is computed; see `bounds`."""
    ceilings: Array
    """The upper bound on each LP's score, or NaN if the LP is solved."""


def unsolved(guesses: Weights) -> Solutions:
    """Allocate the results of some LPs, with `guesses` as their starting weights."""
    total = len(guesses)
    levels, terms = np.zeros((total, 2)), np.zeros((total, TERMS))
    return Solutions(guesses, levels, np.zeros((total, 2), np.int64), terms, np.full(total, np.nan))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class _Batch:
    graph: Graph
    lists: Lists
    solutions: Solutions
    bars: Array
    c: float
    abandoned: bool = False


class Solver:
    """Solves batches of margin LPs in threads, or a large batch on the `cluster` if there is one.

    Threads suffice, since the kernels and GLOP both release the GIL. A cluster gets the same
    chunks, and so gives the same results.
    """

    def __init__(self, workers: int | None = None, cluster: Executor | None = None) -> None:
        self._cluster = cluster
        self._pool = ThreadPoolExecutor(workers or cores(), "solver")
        self._senders = ThreadPoolExecutor(_PARCELS, "sender")
        self._local = threading.local()

    def scratch(self, graph: Graph) -> Array:
        """Return this thread's scratch array, which has -1 for each node of the graph."""
        place = getattr(self._local, "place", np.empty(0, np.int32))
        self._local.place = place = extended(place, len(graph.ranks), -1)
        return place

    def solve(
        self,
        graph: Graph,
        lists: Lists,
        guesses: Weights,
        bars: Array,
        c: float,
        progress: Progress = quietly,
    ) -> tuple[Solutions, int]:
        """Solve the linear program of each match in `lists`, unless a bound shows that its score is
        at most its threshold in `bars`. Returns the solutions, and how many needed the GLOP solver.

        `guesses` has a row of starting weights for each, and is overwritten. A row of zeros stands
        for the weights of the match before, so similar matches should adjoin.
        """
        total, solutions = len(guesses), unsolved(guesses)
        chunk = min(256, max(8 if guesses.shape[1] <= MAX_ATTRIBUTES else 1, total // 16))
        batch = _Batch(graph, lists, solutions, bars, c)
        if total <= chunk:
            return solutions, self._work(batch, 0, total)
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
        own = Solutions(*(part[start:stop].copy() for part in batch.solutions))
        parcel = _Batch(graph, lists, own, batch.bars[start:stop], batch.c)
        solutions, solved = self._cluster.submit(_solve_parcel, parcel).result()
        for part, found in zip(batch.solutions, solutions, strict=True):
            part[start:stop] = found
        return int(solved)

    def _work(self, batch: _Batch, start: int, stop: int) -> int:
        if not hasattr(self._local, "glop"):
            from graphvigil.scoring.outliers.lp.margin import (
                Glop,  # slow to load, where nothing is scored
            )

            self._local.glop = Glop()
        graph, solutions = batch.graph, batch.solutions
        arrays = graph.adjacency.rows, graph.adjacency.pool, graph.values, self.scratch(graph)
        problems = *arrays, batch.lists, solutions, batch.bars, batch.c
        row, solved = start, 0
        while not batch.abandoned and (unproven := _next_unproven(*problems, start, row, stop)):
            row, classes, short, k = unproven
            self._local.glop.solve(classes, short, k, solutions.weights[row], solutions.levels[row])
            row, solved = row + 1, solved + 1
        return solved


@cache
def _own_solver() -> Solver:
    return Solver(1)


def _solve_parcel(parcel: _Batch) -> tuple[Solutions, int]:
    """Solve a chunk of LPs on a cluster's worker. It is copied first: arrays can arrive read-only,
    for which every kernel would compile again."""
    parcel = copy.deepcopy(parcel)
    solved = _own_solver()._work(parcel, 0, len(parcel.solutions[0]))
    return parcel.solutions, solved


@kernel
def _single_is_optimal(pairs: Pairs, k: float, weights: Weights, levels: MarginLevels) -> bool:
    """Try all weight on each single attribute, and keep it if that is proven optimal."""
    for attribute in range(len(weights)):
        single = np.zeros(len(weights))
        single[attribute] = 1.0
        if is_optimal(pairs, k, single, levels):
            for d in range(len(weights)):
                weights[d] = single[d]
            return True
    return False


@kernel
def _bound_by_links(
    linked: Pairs, k: float, weights: Weights, bar: float, levels: MarginLevels, terms: Array
) -> float:
    """Try to show from the linked pairs alone that a match's score is under `bar`. Returns an upper
    bound on the score and updates `weights`, or returns infinity on failure."""
    trial = weights.copy()
    if bar <= 0 or descend(linked, k, trial, _STEPS, 0.9 * bar) >= bar:
        return np.inf
    for d in range(len(weights)):
        weights[d] = trial[d]
    return bound(linked, k, weights, bar, levels, terms)


@kernel
def _next_unproven(
    rows: ListRows,
    pool: ListPool,
    values: ScaledValues,
    place: NodeScratch,
    lists: Lists,
    solutions: Solutions,
    bars: Array,
    c: float,
    start: int,
    first: int,
    stop: int,
) -> tuple[int, Classes, Shortlist, float] | None:
    """Work through the matches from row `first` on, settling each by a bound on its score or a
    proof that its weights are optimal. Returns the first linear program that needs the GLOP solver,
    or None."""
    size = values.shape[1]
    for row in range(first, stop):
        weights, levels, terms = solutions.weights[row], solutions.levels[row], solutions.terms[row]
        if weights.sum() == 0:
            for d in range(size):
                weights[d] = solutions.weights[row - 1, d] if row > start else 1 / size
        classes = classes_of(rows, pool, values, members(lists, row, place)[0], place)
        solutions.sizes[row, 0], solutions.sizes[row, 1] = classes.linked, classes.unlinked
        k = budget(classes.linked, classes.unlinked, c)
        if k == 0:
            continue
        pairs, bar = linked_pairs(classes), bars[row]
        found = _bound_by_links(pairs, k, weights, bar, levels, terms)
        if found <= bar:
            solutions.ceilings[row] = found
            continue
        short = shortlist(classes, pairs, weights, k)
        small = short.pairs.x.size <= _SMALL and short.radius == np.inf
        for attempt in range(2):
            short = completed(classes, short, weights, k)
            found = bound(short.pairs, k, weights, bar, levels, terms) if bar > EXACTLY else np.inf
            if found <= bar:
                solutions.ceilings[row] = found
                break
            if is_optimal(short.pairs, k, weights, levels) or (
                small and attempt == 0 and _single_is_optimal(short.pairs, k, weights, levels)
            ):
                break
            if attempt == 1 or size > MAX_ATTRIBUTES:
                return row, classes, short, k
            descend(short.pairs, k, weights, _STEPS, EXACTLY)
    return None
