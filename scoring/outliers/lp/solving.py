"""Works through a batch of LPs on every core, proving what it can and solving the rest."""

import copy
import math
import os
import threading
from collections.abc import Iterator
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
_MISSED = 30
"""A descent was misled if so many pairs that matter at its end were not on its shortlist."""
_DESCENTS = 4
"""The most times that a guess of weights is improved, and its shortlist completed, before GLOP."""
_CHUNK = 512
"""The most LPs that one thread works through in one go."""
_LANES = 16
"""The most LPs of a chunk that go to GLOP together."""
_WORTH_SENDING = 200
_PARCELS, _PARCEL_CHUNKS = 32, 16
"""A cluster gets a batch in about so many parcels, each of up to so many chunks. Sending one costs
this process some milliseconds, whatever its size."""
_UNDER_WAY = 64
"""The most parcels that are out on a cluster at once."""


class Solutions(NamedTuple):
    """The results of a batch of outlier-scoring linear programs, a row for each: its solution, or
    an upper bound on its score."""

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
    """Allocate blank result arrays for a batch of matches' LPs. Each row of `guesses` has the
    attribute weights that one LP starts from."""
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
    chunk: int
    """The number of LPs that are worked through together, and may share their weights."""
    abandoned: bool = False


class Solver:
    """Solves batches of margin LPs in threads, or a large batch on the `cluster` if there is one.

    Threads suffice, since the kernels and GLOP both release the GIL. A cluster gets the same
    chunks, and so gives the same results.
    """

    def __init__(self, workers: int | None = None, cluster: Executor | None = None) -> None:
        self._cluster = cluster
        self._pool = ThreadPoolExecutor(workers or cores(), "solver")
        self._senders = ThreadPoolExecutor(_UNDER_WAY, "sender")
        self._local = threading.local()

    def scratch(self, graph: Graph) -> Array:
        """Return this thread's reusable working array, with an element for each node of the graph.
        All are -1 between uses."""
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
        least = 2 * _LANES if guesses.shape[1] <= MAX_ATTRIBUTES else 1
        chunk = min(_CHUNK, max(least, total // 16))
        batch = _Batch(graph, lists, solutions, bars, c, chunk)
        if total <= chunk:
            return solutions, self._work(batch, 0, total)
        pool, work, step = self._pool, self._work, chunk
        if self._cluster and total >= _WORTH_SENDING:
            pool, work = self._senders, self._send
            step *= min(_PARCEL_CHUNKS, math.ceil(total / chunk / _PARCELS))
        futures = [
            pool.submit(work, batch, at, min(total, at + step)) for at in range(0, total, step)
        ]
        try:
            while waiting := wait(futures, timeout=0.2).not_done:
                progress(min(total, (len(futures) - len(waiting)) * step), total)
        finally:
            batch.abandoned = True
        return solutions, sum(future.result() for future in futures)

    def _send(self, batch: _Batch, start: int, stop: int) -> int:
        if batch.abandoned or not self._cluster:
            return 0
        graph, lists = cut_out(batch.graph, batch.lists, start, stop, self.scratch(batch.graph))
        parcel = graph, lists, batch.solutions.weights[start:stop], batch.bars[start:stop]
        future = self._cluster.submit(_solve_parcel, parcel, batch.c, batch.chunk)
        solutions, solved = future.result()
        for part, found in zip(batch.solutions, solutions, strict=True):
            part[start:stop] = found
        return int(solved)

    def _work(self, batch: _Batch, start: int, stop: int) -> int:
        """Settle one chunk of LPs, and return how many of them GLOP solved."""
        from graphvigil.scoring.outliers.lp import margin  # slow to load, where nothing is scored

        if not hasattr(self._local, "glop"):
            self._local.glop = margin.Glop()
        graph, solutions, solved = batch.graph, batch.solutions, 0
        arrays = graph.adjacency.rows, graph.adjacency.pool, graph.values, self.scratch(graph)
        problems = *arrays, batch.lists, tuple(solutions), batch.bars, batch.c
        lanes = _LANES if graph.values.shape[1] <= MAX_ATTRIBUTES else 1
        run, unclaimed = max(1, (stop - start) // (2 * lanes)), (-1, start)

        def lane() -> Iterator[margin.Request]:
            """Go through the unclaimed LPs up to one that needs GLOP, and claim a `run` from there,
            for which its optimum may serve too. Other lanes go on beyond, while this one waits."""
            nonlocal solved, unclaimed
            while unclaimed[1] < stop and not batch.abandoned:
                found = _next_unproven(*problems, *unclaimed, stop)
                unclaimed = _, end = (found[0], min(stop, found[0] + run)) if found else (-1, stop)
                while found and not batch.abandoned:
                    row, classes, short, k = found
                    weights, levels = solutions.weights[row], solutions.levels[row]
                    yield from margin.solving(classes, short, k, weights, levels)
                    found = _next_unproven(*problems, row, row + 1, end) if row + 1 < end else None
                    solved += 1

        self._local.glop.serve(lane() for _ in range(lanes))
        return solved


@cache
def _own_solver() -> Solver:
    return Solver(1)


def _solve_parcel(
    parcel: tuple[Graph, Lists, Weights, Array], c: float, chunk: int
) -> tuple[Solutions, int]:
    """Solve some chunks of LPs on a cluster's worker. They are copied first: arrays can arrive
    read-only, for which every kernel would compile again."""
    graph, lists, guesses, bars = copy.deepcopy(parcel)
    batch, total = _Batch(graph, lists, unsolved(guesses), bars, c, chunk), len(bars)
    counts = [
        _own_solver()._work(batch, at, min(total, at + chunk)) for at in range(0, total, chunk)
    ]
    return batch.solutions, sum(counts)


@kernel
def _single_is_optimal(pairs: Pairs, k: float, weights: Weights, levels: MarginLevels) -> bool:
    """Return whether a match's outlier LP is proven to have its optimum with all weight on one
    attribute, trying each in turn. If so, write that solution to `weights`."""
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
    """Try to prove cheaply, from only the node pairs that have an edge, that a match's outlier
    score is below the threshold `bar`. Returns an upper bound on the score and updates the
    attribute `weights`, or returns infinity on failure."""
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
    solutions: tuple[Array, ...],
    bars: Array,
    c: float,
    like: int,
    first: int,
    stop: int,
) -> tuple[int, Classes, Shortlist, float] | None:
    """Work through the matches from row `first` on, settling each by a bound on its score or a
    proof that its weights are optimal. Returns the first linear program that needs the GLOP solver,
    or None. `solutions` has the arrays of `Solutions`.

    A match with no guess takes the weights of the one before it, which for the first is row `like`,
    or none if that is -1.
    """
    size, (all_weights, all_levels, sizes, all_terms, ceilings) = values.shape[1], solutions
    for row in range(first, stop):
        weights, levels, terms = all_weights[row], all_levels[row], all_terms[row]
        if weights.sum() == 0:
            for d in range(size):
                weights[d] = all_weights[like, d] if like >= 0 else 1 / size
        like = row
        classes = classes_of(rows, pool, values, members(lists, row, place)[0], place)
        sizes[row, 0], sizes[row, 1] = classes.linked, classes.unlinked
        k = budget(classes.linked, classes.unlinked, c)
        if k == 0:
            continue
        pairs, bar = linked_pairs(classes), bars[row]
        found = _bound_by_links(pairs, k, weights, bar, levels, terms)
        if found <= bar:
            ceilings[row] = found
            continue
        short = shortlist(classes, pairs, weights, k)
        small = short.pairs.x.size <= _SMALL and short.radius == np.inf
        for attempt in range(_DESCENTS + 1):
            listed, short = len(short.pairs.mass), completed(classes, short, weights, k)
            found = bound(short.pairs, k, weights, bar, levels, terms) if bar > EXACTLY else np.inf
            if found <= bar:
                ceilings[row] = found
                break
            if is_optimal(short.pairs, k, weights, levels) or (
                small and attempt == 0 and _single_is_optimal(short.pairs, k, weights, levels)
            ):
                break
            settled = attempt > 0 and len(short.pairs.mass) < listed + _MISSED
            if settled or attempt == _DESCENTS or size > MAX_ATTRIBUTES:
                return row, classes, short, k
            descend(short.pairs, k, weights, _STEPS, EXACTLY)
    return None
