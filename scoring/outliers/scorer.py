"""Keeps the matches of one template, and what is known of their scores, while the graph changes."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, NodeNumbers, Scores
from graphvigil.runtime.kernels import kernel
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.adjacency import SIZE, EdgeChanges, ListRows
from graphvigil.scoring.arrays import extended, mix
from graphvigil.scoring.outliers.lp.bounds import TERMS
from graphvigil.scoring.outliers.lp.certificate import MAX_ATTRIBUTES
from graphvigil.scoring.outliers.lp.levels import Weights
from graphvigil.scoring.outliers.lp.neighbourhoods import (
    MAX_NEIGHBOURHOOD,
    UNSAMPLED,
    Graph,
    Ranks,
    gather,
    identify,
)
from graphvigil.scoring.outliers.lp.solving import EXACTLY, Solutions, Solver
from graphvigil.scoring.outliers.matches import BOUNDED, DIRTY, NEW, SCORED, Slots, SlotTable
from graphvigil.scoring.outliers.matching import MAX_MATCHES, Matcher
from graphvigil.scoring.outliers.staleness import Known, Scene, Visits, mark_relinked, mark_revalued
from graphvigil.scoring.patterns.templates import Template

DECIMALS = 10
"""The decimals that scores are rounded to, so that rounding error neither ranks nor lifts a 0."""
PIECE = 5e8
"""The scoring work that is done in one go, in nanoseconds of CPU as estimated from the graph."""


class Scored(NamedTuple):
    """A match with its exact score, and the attribute weights and margin behind that."""

    nodes: NodeNumbers
    score: float
    weights: Weights
    """The weight of each attribute. Empty if there is no linked or no unlinked pair, and so no
    LP."""
    high: float
    low: float
    """The margin's levels: H, that linked pairs should lie within, and L, that unlinked ones
    exceed."""
    sampled: bool


@dataclass(frozen=True)
class Work:
    """Counters of the effort spent on outlier scores: how many distinct linear programs were
    re-examined (`dirtied`), and how many of them needed the LP solver (`solved`)."""

    dirtied: int = 0
    solved: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.dirtied + other.dirtied, self.solved + other.solved)


class Scorer:
    """Holds one template's matches and their outlier scores, and keeps both current as the graph
    changes.

    The arrays of `known` go by a match's index, and are valid where it has an exact score
    (`SCORED`) or an upper bound (`BOUNDED`).

    `shared` marks the hubs that are linked to much of the graph. They are left out of every score's
    linear program, and a match that holds one has no such program.
    """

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
        self.matcher = Matcher(template, max_matches)
        self.matches = self.matcher.matches
        self.known = unknown(0, 0)
        self.shared: Mask = np.empty(0, bool)
        self._clique = 2 * len(template.edges) == template.size * (template.size - 1)
        self._seen: Array = np.empty((0, 2), np.int64)
        self._reach: Array = np.empty((0, 2), np.int64)
        self._found, self._stamp = np.empty(max_neighbourhood + 8, np.int32), 1
        self._reserve()

    @property
    def scores(self) -> Scores:
        return self.known.scores

    def scored(self, slot: int) -> Scored:
        """Return the score, attribute weights and margin of the match at index `slot`. Its exact
        score must be known."""
        known = self.known
        weights = known.weights[slot, : None if known.sizes[slot].all() else 0]
        high, low = known.levels[slot].tolist()
        sampled = bool(0 <= known.cutoffs[slot] < UNSAMPLED)
        score = float(known.scores[slot])
        return Scored(self.matches.nodes[slot], score, weights, high, -low, sampled)

    def twin(self, slots: Slots, *, whole: bool = False) -> Self:
        """Return a copy of the scorer that holds only the matches at the indices `slots`,
        renumbered from 0, so that they can be scored without changing the original. With `whole`,
        the copy also uses the very high-degree nodes that scoring normally ignores."""
        twin, twin.matches = copy.copy(self), copy.copy(self.matches)
        twin.matches.table = self.matches.table[slots]
        twin.matches.status = self.matches.status[slots]
        twin.known = Known(*(column[slots] for column in self.known))
        if whole and self.shared.any():
            twin.shared, twin.matches.status[:] = np.zeros_like(self.shared), DIRTY
        return twin

    def view(self, graph: Graph) -> Graph:
        """Return `graph` as scoring sees it, with the hub nodes in `shared` left out. Also grows
        the scorer's arrays to fit the graph."""
        nodes, size = len(graph.adjacency.rows), graph.values.shape[1]
        if len(self.shared) < nodes:
            self.shared, self._reach = extended(self.shared, nodes), extended(self._reach, nodes)
            self.matches.reserve(nodes)
        if self.known.weights.shape[1] != size:
            self.known = self.known._replace(weights=np.zeros((len(self.scores), size)))
            np.minimum(self.matches.status, DIRTY, out=self.matches.status)
        if not self.shared.any():
            return graph
        return replace(graph, complete=graph.complete[:nodes] & ~self.shared[:nodes])

    def revalue(self, graph: Graph, nodes: NodeNumbers, work: float = np.inf) -> int:
        """Mark as stale the scores that depend on `nodes`, whose attribute values have changed, for
        about `work` nanoseconds. Returns how many nodes are done. All must be done before any other
        call."""
        scene = self._scene(graph)
        return mark_revalued(scene, self.known.cutoffs, self._scratch(graph, 1), nodes, work)

    def relink(self, graph: Graph, edges: EdgeChanges, work: float = np.inf) -> int:
        """Adjust, or mark as stale, the outlier scores of the matches near added or removed
        `edges`, stopping after about `work` nanoseconds.

        Edges are rows of (u, v, 1 if added or 0 if removed), each pair at most once. Returns how
        many of them are done. The caller must then have `matcher` apply those to the graph.
        """
        self._reserve()
        while True:
            scene, scratch = self._scene(graph), self._scratch(graph, len(edges))
            done = mark_relinked(scene, self.known, scratch, edges, self._clique, work)
            if done or not len(edges):
                return done
            graph.adjacency.repack()

    def admit(self) -> Slots:
        """Mark the matches found since the last call as needing a score, and return their indices
        in the table of matches."""
        self._reserve()
        new = np.flatnonzero(self.matches.status == NEW)
        self.known.weights[new], self.matches.status[new] = 0, DIRTY
        return new

    def score(self, graph: Graph, progress: Progress = quietly) -> Work:
        """Solve the LP of every match whose exact score is not known."""
        status = self.matches.status
        slots = np.flatnonzero((status == DIRTY) | (status == BOUNDED))
        return self.settle(graph, self.in_order(graph, slots), EXACTLY, progress)

    def in_order(self, graph: Graph, slots: Slots, urgency: Array | None = None) -> Array:
        """Sort the indices of matches, `slots`, for scoring: by `urgency` (0 to 63, lowest first),
        and then so that similar matches adjoin. The order does not depend on how matches or nodes
        are numbered."""
        keys = _sort_keys(graph.adjacency.rows, graph.ranks, self.matches.table, slots)
        if urgency is not None:
            keys |= urgency.astype(np.int64) << 57
        return np.asarray(slots[np.argsort(keys)])

    def piece(self, graph: Graph, slots: Slots, work: float = PIECE) -> int:
        """Estimate how many of the matches at the indices `slots`, taken in order, can be scored
        within `work` nanoseconds."""
        size, nodes = graph.values.shape[1], self.matches.nodes[slots[: int(work // 3e4) + 1]]
        read = graph.adjacency.degrees[nodes].sum(axis=1)
        members = np.minimum(read, self.max_neighbourhood).astype(float)
        costs = 3e4 + 2 * read + members * (500 + members * (2 + size / 2))
        if size > MAX_ATTRIBUTES:
            costs += 3e3 * size * np.minimum(members, 100)
        return min(len(slots), int(np.searchsorted(costs.cumsum(), work)) + 1)

    def settle(
        self, graph: Graph, slots: Slots, bars: Array | float, progress: Progress = quietly
    ) -> Work:
        """Score the matches in `slots`, or just bound a score where that shows it to be at most its
        threshold in `bars`. Matches with equal neighbourhoods share one linear program."""
        view, known, bars = self.view(graph), self.known, np.full(len(slots), bars)
        if view is not graph:
            idle = self.shared[self.matches.nodes[slots]].any(axis=1)
            for column in known:
                column[slots[idle]] = -1 if column is known.cutoffs else 0
            self.matches.status[slots[idle]], slots, bars = SCORED, slots[~idle], bars[~idle]
        if not len(slots):
            return Work()
        lists = gather(view, self.matches.nodes[slots], self.max_neighbourhood)
        leaders, _, known.cutoffs[slots] = identify(lists, self.solver.scratch(view))
        first, lp_of, guesses, lowest = _by_lp(leaders, known.weights[slots], bars)
        solutions, solved = self.solver.solve(
            view, (lists[0][first], *lists[1:]), guesses, lowest, self.c, progress
        )
        self.record(slots, Solutions(*(part[lp_of] for part in solutions)))
        return Work(len(first), solved)

    def record(self, slots: Slots, found: Solutions) -> None:
        """Store the LP results `found`, each an exact score or an upper bound, for the matches at
        the indices `slots`."""
        known, solved = self.known, np.isnan(found.ceilings)
        known.weights[slots], known.levels[slots] = found.weights, found.levels
        known.sizes[slots], known.terms[slots] = found.sizes, found.terms
        scores = found.levels.sum(axis=1).round(DECIMALS) + 0.0
        known.scores[slots] = np.where(solved, scores, found.ceilings)
        self.matches.status[slots] = np.where(solved, SCORED, BOUNDED)

    def _scene(self, graph: Graph) -> Scene:
        view, matches = self.view(graph), self.matches
        return Scene(
            *(view.adjacency.rows, view.adjacency.pool, view.values, view.complete, view.ranks),
            *(self.shared, matches.table, matches.status, matches.heads),
            *(self.c, self.max_neighbourhood),
        )

    def _scratch(self, graph: Graph, stamps: int) -> Visits:
        stamp, self._stamp = self._stamp, self._stamp + stamps + 1
        return Visits(self.solver.scratch(graph), self._found, self._seen, self._reach, stamp)

    def _reserve(self) -> None:
        if len(self._seen) < (slots := len(self.matches.status)):
            self.known = Known(*(extended(column, slots) for column in self.known))
            self._seen = extended(self._seen, slots)


def unknown(matches: int, attributes: int) -> Known:
    """Allocate zeroed arrays for the scores, attribute weights and other LP results of so many
    matches."""
    return Known(
        np.zeros(matches),
        np.zeros((matches, attributes)),
        np.zeros((matches, 2)),
        np.zeros((matches, 2), np.int64),
        np.zeros((matches, TERMS)),
        np.zeros(matches, np.int64),
    )


@kernel
def _sort_keys(rows: ListRows, ranks: Ranks, table: SlotTable, slots: Slots) -> Array:
    """Return a 57-bit sort key for each match at the indices `slots`, which puts matches with
    similar neighbourhoods together. It joins hashes of the match's two nodes of highest degree,
    which bring most of the neighbourhood, and of all its nodes."""
    keys = np.empty(len(slots), np.int64)
    for i, slot in enumerate(slots):
        first, second, every = 0, 0, np.uint64(0)
        for node in table[slot, : table.shape[1] // 3]:
            size = np.int64(rows[node, SIZE]) << 32 | ranks[node] & 0xFFFFFFFF
            first, second, every = (
                max(first, size),
                max(second, min(first, size)),
                every + mix(ranks[node]),
            )
        keys[i] = np.int64(mix(first) >> np.uint64(46)) << 39
        keys[i] |= np.int64(mix(second) >> np.uint64(52)) << 27 | np.int64(every >> np.uint64(37))
    return keys


@kernel
def _by_lp(leaders: Array, weights: Weights, bars: Array) -> tuple[Array, Array, Array, Array]:
    """Group the matches that have the same linear program (LP), so that each is solved once.
    `leaders` has the first match with each match's LP, and `bars` the score up to which an upper
    bound will do. Returns each LP's first match, each match's LP, and each LP's starting attribute
    weights and lowest such score."""
    first, lp_of, count = np.empty_like(leaders), np.empty_like(leaders), 0
    guesses, lowest = np.zeros_like(weights), np.full(len(leaders), np.inf)
    for row, leader in enumerate(leaders):
        if leader == row:
            first[count], lp_of[row], count = row, count, count + 1
        lp = lp_of[row] = lp_of[leader]
        lowest[lp] = min(lowest[lp], bars[row])
        for d in range(weights.shape[1] if weights[row].sum() else 0):
            guesses[lp, d] = weights[row, d]
    return first[:count], lp_of, guesses[:count], lowest[:count]


def outlier_threshold(scores: Scores, deviations: float) -> float:
    return threshold_from(scores.mean(), scores.std(), deviations) if len(scores) else 0.0


def threshold_from(mean: float, deviation: float, deviations: float) -> float:
    """Return the score above which a match is an outlier: μ + δσ, and never below 0."""
    return max(0.0, round(float(mean + deviations * deviation), DECIMALS))
