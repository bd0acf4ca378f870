"""The heuristic search for the set of nodes with the best score, which scans use by default.

Sets grow from the most promising nodes (`growth`), and the best few are regrown without each of
their nodes in turn. At a fixed relative risk the score is a sum of node weights, so with a size
limit above 20 the heaviest connected set is also sought (`spanning`), and again at that set's own
risk. Circles and rectangles are all tried (`shapes`).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scanstats.intervals import Intervals
from graphvigil.scanstats.scores import Score
from graphvigil.scanstats.search.seeded import TOLLS, promises, search
from graphvigil.scanstats.search.shapes import Circles, Rectangles
from graphvigil.scanstats.search.sweep import BestSet, best_circles
from graphvigil.scanstats.search.task import Task, Workspace, better, workspace
from graphvigil.scanstats.search.wide import wide_sets
from graphvigil.scanstats.space import Marks, Space, Terms, has_compactness, objective
from graphvigil.scanstats.statistics.base import Statistic

NARROW = 20
"""The size limit above which the search also seeks large sets by spanning trees."""
_SEEDS = 200
_SEED_CAP = 12


@dataclass(frozen=True)
class Search:
    """The heuristic search for the best set, among those in `space` or among given `shapes`."""

    space: Space
    terms: Terms
    shapes: Circles | Rectangles | None = None
    known: NodeNumbers = field(default_factory=lambda: np.empty(0, np.int32))
    """A set that meets the constraints, to start from if they are hard to meet."""
    polished: bool = True
    """Whether a large set gets the many rounds that add the last few percent to its score."""

    @property
    def wide(self) -> bool:
        """Whether the search also seeks large sets, by spanning trees or sorted weights."""
        return not self.shapes and self.space.most > NARROW and not len(self.space.windows)

    @property
    def for_tests(self) -> "Search":
        """The search that p-values are based on, for real and simulated data alike. It is this
        search, without the final refinement of large sets where that would take most of the
        time."""
        return replace(self, polished=False) if self.wide and self.polished else self

    @cached_property
    def demanding(self) -> bool:
        """Whether the constraints may rule out a single node, by required nodes or lower limits."""
        space = self.space
        return space.needed > 0 or space.least > 1 or bool((space.lows > 0).any())

    def __str__(self) -> str:
        if self.shapes:
            return f"every {self.shapes.name} is tried"
        grown = "growth from the most promising nodes, with the best sets regrown"
        if not self.wide:
            return grown
        wide = "heaviest subtrees" if self.space.connected else "sorted weights"
        return f"{grown}; for large sets, {wide} at a series of relative risks"

    def value(self, statistic: Statistic, nodes: NodeNumbers) -> float:
        """Compute the objective of one set: its score, with the prior and the compactness costs."""
        marks = np.zeros(len(self.terms.prior), np.int8)
        spare = np.empty(len(statistic.score.y), np.int32)
        members = np.ascontiguousarray(nodes, np.int32)
        return objective(statistic.score, self.space, self.terms, members, len(nodes), marks, spare)

    def best(self, statistic: Statistic, marks: Marks) -> tuple[float, Array]:
        """Search heuristically for the highest-scoring set of nodes, avoiding the nodes that
        `marks` bans. Return its score and its nodes, which are empty if no set is found."""
        if self.sweeps(statistic):
            return self.swept([statistic], marks, Intervals())[0][:2]
        best, best_nodes = -math.inf, np.empty(0, np.int32)
        for guide in statistic.guides():
            task = Task(statistic.score, guide, self.space, self.terms)
            value, nodes = self._guided(task, marks)
            if len(nodes) and not guide.exact:
                value = self.value(statistic, nodes)
            if better(value, len(nodes), best, len(best_nodes)):
                best, best_nodes = value, nodes
        return best, best_nodes

    def sweeps(self, statistic: Statistic) -> bool:
        """Whether the fast search of all circles, `swept`, can be used: the sets are circles, and
        their value is a function of two sums."""
        return (
            isinstance(self.shapes, Circles)
            and not (has_compactness(self.terms) or self.terms.prior.any())
            and all(guide.exact for guide in statistic.summable())
        )

    def swept(
        self,
        statistics: Iterable[Statistic],
        marks: Marks,
        intervals: Intervals,
        taken: Array | None = None,
    ) -> list[BestSet]:
        """For each statistic, try every circular cluster in every time interval, and return the
        best. No cluster may include a node that `marks` bans, or a node in a period where it is
        already `taken`."""
        assert isinstance(self.shapes, Circles)
        data = [statistic.summable() for statistic in statistics]
        return best_circles(self.shapes, self.space, marks, data, intervals, taken)

    def work(self, score: Score, marks: Marks) -> Workspace:
        """Allocate the kernels' scratch arrays, for a score that may have more observations than
        nodes."""
        return workspace(marks, len(self.space.lows), len(score.y))

    def _guided(self, task: Task, marks: Marks) -> tuple[float, Array]:
        space, work = self.space, self.work(task.score, marks)
        if self.shapes:
            return self.shapes.best(task, work)
        seeds = self._seeds(task, marks)
        starts, ends = seeds, np.arange(1, len(seeds) + 1)
        if len(self.known) and not marks[self.known].any():
            starts, ends = (
                np.append(seeds, self.known),
                np.append(ends, len(seeds) + len(self.known)),
            )
        tolls = np.array(TOLLS[: 3 if (space.lows > 0).any() else 2 if space.needed else 1])
        wide = self.wide
        value, nodes = search(task, work, starts, ends, _SEED_CAP if wide else space.most, tolls)
        if wide and (sets := wide_sets(task, marks, nodes, polished=self.polished)):
            ends = np.cumsum([len(found) for found in sets])
            large, larger = search(task, work, np.concatenate(sets), ends, 0, tolls)
            if better(large, len(larger), value, len(nodes)):
                return large, larger
        return value, nodes

    def _seeds(self, task: Task, marks: Marks) -> Array:
        """Choose the most promising nodes from which to grow candidate clusters. A larger graph
        gets more of them, provided that the time to grow each cluster does not depend on the
        graph's size."""
        space, worth = self.space, promises(task, marks)
        local = space.connected and not self.demanding
        count = max(_SEEDS, len(marks) // 50) if local else _SEEDS
        if not (space.connected or len(space.windows) or has_compactness(self.terms)):
            count = 10
        plain = task.guide.exact and not self.demanding
        seeds = np.flatnonzero(worth > (0 if plain else -np.inf))
        count = count if self.demanding else min(count, max(10, int((worth > 0).sum())))
        seeds = seeds[np.argsort(-worth[seeds], kind="stable")[:count]]
        required = np.flatnonzero((space.required > 0) & (marks == 0))[:10]
        return np.append(required, seeds).astype(np.int32)
