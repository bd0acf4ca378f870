"""The exact search of a scan: proves that a set of nodes has the highest score, or finds a better
one.

The statistic's parameter space is covered by boxes, in each of which a few linear functions of the
set bound the score from above. A box is dropped if even its heaviest nodes, connected or not,
cannot beat the best set. It is split while its bounds overshoot by much. What remains is linear:
small sets are searched by branch and bound, and large ones by an integer programme.
"""

import heapq
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import count

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.exact.branching import explore
from graphvigil.scanstats.exact.budget import Budget
from graphvigil.scanstats.scores import value_of
from graphvigil.scanstats.search import Search
from graphvigil.scanstats.search.ascent import ascend, within
from graphvigil.scanstats.search.task import Task
from graphvigil.scanstats.space import BANNED, OUTSIDE, Marks
from graphvigil.scanstats.statistics.base import Box, Plane, Statistic

BRANCHING = 20
"""Sets of up to this many nodes are searched by branch and bound."""
_OVERSHOOT = 0.02
_ASCENT = 50_000_000
_CALL = 10_000
"""The steps that a budget is charged for a few calls from Python."""


@dataclass(frozen=True)
class Proof:
    """The outcome of an exact search: the best set found, its score, and a bound on all others."""

    value: float
    nodes: NodeNumbers
    bound: float
    """An upper bound on the score of any set. It equals `value` once the set is proven best."""


def _branches(search: Search) -> bool:
    """Whether the exact search for the best cluster should use branch and bound, and not an integer
    programme.

    Only branch and bound handles objectives with a ratio, or with terms over all pairs of nodes.
    Otherwise it serves for small sets, unless they may be disconnected and must reach a minimum
    total, which its bound cannot use.
    """
    space, terms = search.space, search.terms
    if terms.laplacian or len(terms.pairs) or len(terms.hops):
        return True
    return space.most <= BRANCHING and (space.connected or not (space.lows > 0).any())


def method_for(search: Search) -> str:
    if _branches(search):
        return "linear bounds on the score, then branch and bound"
    return "linear bounds on the score, dual ascent, then an integer programme in OR-Tools"


def prove(
    search: Search,
    statistic: Statistic,
    marks: Marks,
    value: float,
    nodes: NodeNumbers,
    budget: Budget,
) -> Proof:
    """Search exhaustively for a set that beats `nodes`, which scores `value`, within a budget."""
    prover = _Prover(search, statistic, marks, value, nodes, budget)
    with ThreadPoolExecutor(1) as pool:  # a kernel hears neither a clock nor Ctrl-C
        future = pool.submit(prover.run)
        try:
            wait([future], budget.seconds)
        finally:
            if not future.done():
                budget.stop()
    return future.result()


class _Prover:
    def __init__(
        self,
        search: Search,
        statistic: Statistic,
        marks: Marks,
        value: float,
        nodes: NodeNumbers,
        budget: Budget,
    ) -> None:
        self._search, self._statistic, self._marks = search, statistic, marks
        self._value, self._nodes, self._budget = value, nodes, budget
        self._open = np.flatnonzero(marks == OUTSIDE)
        self._most = min(search.space.most, len(self._open))
        self._queue: list[tuple[float, int, Box, float, Array]] = []
        self._numbers, self._branching = count(), _branches(search)
        self._guide, self._work = statistic.guides()[0], search.work(statistic.score, marks)

    @property
    def _floor(self) -> float:
        """The score that a set must exceed: the best so far, plus the solver's tolerance."""
        tolerance = 1e-9 if self._branching else 1e-6
        return (
            self._value + tolerance * (1 + abs(self._value))
            if self._value > -math.inf
            else self._value
        )

    def run(self) -> Proof:
        for box in self._statistic.boxes(self._most, self._nodes) if self._most else ():
            if self._budget.spent and next(self._numbers) > 1000:
                return Proof(self._value, self._nodes, math.inf)
            self._push(box, math.inf)
        left = -math.inf
        while self._queue and -self._queue[0][0] > self._floor and not self._budget.spent:
            negated, _, box, overshoot, nodes = heapq.heappop(self._queue)
            rough = overshoot > _OVERSHOOT * max(abs(negated), 0.1)
            if not (parts := box.split(nodes) if rough else []):
                bound, parts = self._solve(box)
                negated = max(negated, -bound)
                left = left if parts else max(left, -negated)
            for part in parts:
                self._push(part, -negated)
        left = max([left, *(-entry[0] for entry in self._queue)])
        return Proof(self._value, self._nodes, left if left > self._floor else self._value)

    def _push(self, box: Box, ceiling: float) -> None:
        relaxed = [(*self._relaxed(plane), plane) for plane in box.planes()]
        bound, nodes, plane = max(relaxed, key=lambda entry: entry[0])
        if bound > self._floor:
            overshoot = self._overshoot(plane, nodes)
            entry = -min(bound, ceiling), next(self._numbers), box, overshoot, nodes
            heapq.heappush(self._queue, entry)

    def _linear(self, plane: Plane) -> tuple[Array, float, tuple[int, int]]:
        """Turn `plane`, a linear upper bound on a node set's score, into a bound on the whole
        objective, by adding the nodes' priors and charging for the |S| - 1 edges that a tree
        joining the set S needs at least. Returns the bound's node weights, constant and range of
        set sizes."""
        self._budget.spend(_CALL + len(self._marks))
        space, terms = self._search.space, self._search.terms
        sizes = max(plane.least, space.least), min(plane.most, self._most)
        return plane.weights + terms.prior - terms.steiner, plane.constant + terms.steiner, sizes

    def _relaxed(self, plane: Plane, marks: Marks | None = None) -> tuple[float, Array]:
        """Return the highest value of `plane`, a linear upper bound on the score, over node sets of
        an allowed size, and the nodes of that set. Other constraints, such as connectivity, are
        ignored."""
        weights, constant, (least, most) = self._linear(plane)
        nodes = self._open if marks is None else np.flatnonzero(marks == OUTSIDE)
        if least > min(most, len(nodes)):
            return -math.inf, nodes[:0]
        size = min(most, max(least, int((weights[nodes] > 0).sum())))
        nodes = nodes[np.argpartition(-weights[nodes], size - 1)[:size]]
        return constant + weights[nodes].sum(), nodes

    def _solve(self, box: Box) -> tuple[float, list[Box]]:
        """Search exactly for a set of nodes that beats the best so far, within `box`: a range of
        the statistic's parameters, such as the relative risk. Returns an upper bound on the scores
        not yet ruled out there, and any smaller ranges that it was split into."""
        left, hard = -math.inf, []
        for plane in box.planes():
            for root, marks, later in self._roots(plane):
                if self._budget.spent:
                    left = max(left, later)
                    break
                if self._branching:
                    left = max(left, self._branch(plane, root, marks))
                elif (reduced := self._reduced(plane, root, marks))[0] > self._floor:
                    hard.append((*reduced, plane, root))
        for bound, among, plane, root in sorted(hard, key=lambda part: -part[0]):
            if bound > self._floor and not self._budget.spent:
                reached, parts = self._programme(box, plane, root, among)
                if parts:
                    return max(left, bound), parts
                bound = min(bound, reached)
            left = max(left, bound)
        return left, []

    def _roots(self, plane: Plane) -> Iterator[tuple[int | None, Array, float]]:
        """Split the exact search for the best cluster, under the linear upper bound `plane`, into
        subproblems. Each has a root node that its sets must include: their node of highest weight,
        a required one, or the centre of their allowed neighbourhood.

        Yields the root, marks that ban the nodes left out, and an upper bound on the score in this
        subproblem and all later ones.
        """
        space, marks, bound = self._search.space, self._marks.copy(), self._relaxed(plane)[0]
        weights, constant, (least, most) = self._linear(plane)
        if bound <= self._floor:
            return
        roots = self._open[np.argsort(-weights[self._open], kind="stable")]
        if len(space.windows):
            for root in roots.tolist():
                window = space.windows[space.window_starts[root] : space.window_starts[root + 1]]
                marks[:], marks[window] = BANNED, self._marks[window]
                yield root, marks, bound
        elif space.needed:
            for root in roots[space.required[roots] > 0][:1].tolist():
                yield root, marks, bound
        elif not (space.connected or self._branching):
            yield None, marks, bound
        else:
            sums, positive = np.append(0, weights[roots].cumsum()), int((weights[roots] > 0).sum())
            for i, root in enumerate(roots[: len(roots) - least + 1].tolist()):
                bound = constant + sums[i + min(most, max(least, positive - i))] - sums[i]
                if bound <= self._floor:
                    return
                yield root, marks, bound
                marks[root] = BANNED

    def _offer(self, nodes: NodeNumbers) -> None:
        space = self._search.space
        used = space.uses[nodes].sum(axis=0)
        if (used < space.lows).any() or (used > space.highs).any():  # within the solver's tolerance
            return
        if len(nodes) and (value := self._search.value(self._statistic, nodes)) > self._value:
            self._value, self._nodes = value, nodes

    def _branch(self, plane: Plane, root: int | None, marks: Marks) -> float:
        task = Task(self._statistic.score, self._guide, self._search.space, self._search.terms)
        work = self._work._replace(marks=marks.copy())
        meter = self._budget.meter
        self._offer(explore(task, work, *self._linear(plane), root or 0, self._floor, meter)[1])
        return self._relaxed(plane, marks)[0] if self._budget.spent else -math.inf

    def _reduced(self, plane: Plane, root: int | None, marks: Marks) -> tuple[float, Array]:
        """Prune one subproblem of the exact search for the best cluster. Return an upper bound on
        the linear function `plane` over the node sets that include `root`, and the nodes that could
        still be in a set that beats the best so far."""
        space, (weights, constant, _) = self._search.space, self._linear(plane)
        among, bound = marks == OUTSIDE, self._relaxed(plane, marks)[0]
        if space.connected and root is not None and bound > self._floor:
            graph = Map(space.starts, space.neighbours)
            passes = 5 + int((weights[among] > 0).sum())
            self._budget.spend(min(_ASCENT, passes * len(graph.neighbours)))
            reached, unpaid = ascend(graph, np.where(among, weights, -np.inf), root, _ASCENT)
            bound = min(bound, reached + constant)
            among = within(graph, unpaid, root, reached + constant - self._floor)
        return bound, np.flatnonzero(among)

    def _programme(
        self, box: Box, plane: Plane, root: int | None, among: Array
    ) -> tuple[float, list[Box]]:
        from graphvigil.scanstats.exact.programme import Programme  # OR-Tools is slow to load

        (weights, constant, sizes), bound = self._linear(plane), math.inf
        programme = Programme(
            self._search.space, among, root, weights, self._search.terms.lasso, sizes
        )
        while True:
            reached, nodes = programme.heaviest(self._floor - constant, self._budget)
            bound = min(bound, reached + constant)
            if nodes is None:
                return bound, []
            self._offer(nodes)
            if bound <= self._floor:
                return bound, []
            if self._overshoot(plane, nodes) > 1e-5 * abs(bound) and (parts := box.split(nodes)):
                return bound, parts

    def _overshoot(self, plane: Plane, nodes: NodeNumbers) -> float:
        score = value_of(self._statistic.score, nodes)
        return float(plane.constant + plane.weights[nodes].sum() - score)
