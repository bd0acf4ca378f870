"""Keeps every match of one template scored while the graph changes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.matches import DIRTY, NEW, SCORED
from graphvigil.scoring.matching import MAX_MATCHES, Matcher, TooManyMatches
from graphvigil.scoring.neighbourhoods import (
    MAX_NEIGHBOURHOOD,
    UNSAMPLED,
    Graph,
    Lists,
    gather,
    identify,
)
from graphvigil.scoring.solving import Progress, Solutions, Solver, quietly
from graphvigil.scoring.staleness import mark_relinked, mark_revalued
from graphvigil.scoring.templates import Template

DECIMALS = 10
"""Scores are rounded to this, so that rounding error neither ranks matches nor lifts a 0."""


@dataclass(frozen=True)
class Changes:
    """How the graph differs from the last time it was scored."""

    edges: Array
    """Rows of (u, v, 1 if added or 0 if removed), each pair at most once, removals first."""
    revalued: Array
    """Nodes whose scaled values changed."""
    recast: Array
    """Nodes whose roles may have changed."""
    roles: Array


@dataclass(frozen=True)
class Work:
    """Distinct LPs that changed, and how many of them GLOP had to solve."""

    dirtied: int = 0
    solved: int = 0


class Scorer:
    """Results are arrays by slot, valid at `matches.slots`."""

    def __init__(
        self,
        template: Template,
        c: float = 100.0,
        max_neighbourhood: int = MAX_NEIGHBOURHOOD,
        max_matches: int = MAX_MATCHES,
        solver: Solver | None = None,
    ) -> None:
        self.c, self.max_neighbourhood = float(c), max_neighbourhood
        self.solver = solver or Solver()
        self._matcher = Matcher(template, max_matches)
        self.matches = self._matcher.matches
        self.scores: Array = np.empty(0)
        self.weights: Array = np.empty((0, 0))
        self.levels: Array = np.empty((0, 2))
        self._sizes: Array = np.empty((0, 2), np.int64)
        self._cutoffs: Array = np.empty(0, np.int64)
        self._keys: Array = np.empty(0, np.uint64)
        self._seen: Array = np.empty(0, np.int64)
        self._standing: Array = np.empty(0, np.int64)
        self._reserve()

    def sampled(self, slot: int) -> bool:
        return bool(self._cutoffs[slot] != UNSAMPLED)

    def has_pairs(self, slot: int) -> bool:
        """Without a linked and an unlinked pair there is no LP, and the weights mean nothing."""
        return bool(self._sizes[slot].all())

    def match(self, graph: Graph, changes: Changes, progress: Progress = quietly) -> Array:
        """Follow changes that `graph` already holds, and return the slots of the new matches.

        The changes are taken back and made again one by one, so that each is searched in the
        graph that it met. `graph` ends as it began.
        """
        adjacency, matches = graph.adjacency, self.matches
        edges = changes.edges
        adjacency.apply(edges, undo=True)
        matches.reserve(len(adjacency.rows))
        if self.weights.shape[1] != graph.values.shape[1]:
            self.weights = np.zeros((len(self.scores), graph.values.shape[1]))
            matches.status[matches.status == SCORED] = DIRTY
        before = adjacency.rows, adjacency.pool, (matches.table, matches.status, matches.heads)
        mark_revalued(*before, self._cutoffs, graph.ranks, changes.revalued)
        nodes = graph.values, graph.complete, graph.ranks
        optima = self.weights, self.levels, self._sizes, self._cutoffs
        self._standing = mark_relinked(*before, nodes, optima, self.c, edges, self._seen)
        pause = partial(progress, 0, 0)
        try:
            self._matcher.recast(adjacency, changes.recast, changes.roles, pause)
        except TooManyMatches:
            adjacency.apply(edges)
            raise
        self._matcher.follow(adjacency, edges, pause)
        self._reserve()
        new = np.flatnonzero(matches.status == NEW)
        self.weights[new] = 0
        matches.status[new] = DIRTY
        return new

    def score(self, graph: Graph, progress: Progress = quietly) -> Work:
        """Score the matches that `match` left dirty, sharing an LP among equal neighbourhoods."""
        status = self.matches.status
        standing = self._keys[self._standing[status[self._standing] == SCORED]]
        slots = self._similar_adjoining(graph, np.flatnonzero(status == DIRTY))
        if not len(slots):
            return Work(len(np.unique(standing)))
        lists = gather(graph, self.matches.nodes[slots], self.max_neighbourhood)
        keys = self.identify(graph, slots, lists)
        _, first, lp_of = np.unique(keys, return_index=True, return_inverse=True)
        leaders, order = np.unique(first, return_inverse=True)
        lp_of = order[lp_of]
        guesses = np.zeros((len(leaders), graph.values.shape[1]))
        known = self.weights[slots].any(axis=1)
        guesses[lp_of[known]] = self.weights[slots[known]]
        (weights, levels, sizes), solved = self.solver.solve(
            graph, (lists[0][leaders], *lists[1:]), guesses, self.c, progress
        )
        self.record(slots, (weights[lp_of], levels[lp_of], sizes[lp_of]))
        return Work(len(np.union1d(standing, keys)), solved)

    def identify(self, graph: Graph, slots: Array, lists: Lists) -> Array:
        """Note which neighbourhood each of `slots` has, and return their keys."""
        self._keys[slots], self._cutoffs[slots] = identify(lists, self.solver.scratch(graph))
        return np.asarray(self._keys[slots])

    def record(self, slots: Array, solutions: Solutions) -> None:
        self.weights[slots], self.levels[slots], self._sizes[slots] = solutions
        self.scores[slots] = self.levels[slots].sum(axis=1).round(DECIMALS) + 0.0
        self.matches.status[slots] = SCORED

    def results(self, slots: Array) -> list[Array]:
        """All that `adopt` needs to spare those LPs."""
        return [
            a[slots] for a in (self.weights, self.levels, self._sizes, self._keys, self._cutoffs)
        ]

    def adopt(self, slots: Array, results: list[Array]) -> None:
        weights, levels, sizes, self._keys[slots], self._cutoffs[slots] = results
        self.record(slots, (weights, levels, sizes))

    def _similar_adjoining(self, graph: Graph, slots: Array) -> Array:
        """Sort matches by their best-connected nodes, which bring most of a neighbourhood."""
        nodes = self.matches.nodes[slots]
        keys = np.sort(graph.adjacency.degrees[nodes].astype(np.int64) << 32 | nodes, axis=1)
        return slots[np.lexsort(keys.T)[::-1]]

    def _reserve(self) -> None:
        slots = len(self.matches.status)
        self.scores, self.weights = extended(self.scores, slots), extended(self.weights, slots)
        self.levels, self._sizes = extended(self.levels, slots), extended(self._sizes, slots)
        self._cutoffs, self._keys = extended(self._cutoffs, slots), extended(self._keys, slots)
        self._seen = extended(self._seen, slots, -1)


def outlier_threshold(scores: Array, deviations: float) -> float:
    return threshold_from(scores.mean(), scores.std(), deviations) if len(scores) else 0.0


def threshold_from(mean: float, deviation: float, deviations: float) -> float:
    """A score is an outlier above this: μ + δσ, and never below 0."""
    return max(0.0, round(float(mean + deviations * deviation), DECIMALS))
