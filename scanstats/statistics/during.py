"""Narrows a space-time statistic to one time interval, so that any search of nodes can work on
it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scanstats.intervals import Interval
from graphvigil.scanstats.scores import Guide
from graphvigil.scanstats.statistics.base import Box, Plane, Statistic


class During(Statistic):
    """Restricts a space-time scan statistic to one interval of periods, so that a search over nodes
    alone can maximise it.

    `cells` is the statistic with one value for each period and node, in that order. Each node's
    values within the interval are summed. If the score compares a set with all other data, the sums
    of the other periods are appended as extra values, which a search never chooses.
    """

    def __init__(self, cells: Statistic, nodes: int, interval: Interval) -> None:
        self._cells, self._nodes, self._interval = cells, nodes, interval
        self._merged = cells.merged(self._summed)
        self.score = self._merged.score

    def inside(self, cells: Array) -> Array:
        """Return each node's sum over the time interval being scanned, from `cells`, which has a
        value for each period and node."""
        return np.asarray(cells.reshape(-1, self._nodes)[slice(*self._interval)].sum(axis=0))

    def _summed(self, cells: Array) -> Array:
        if not self._cells.score.total:
            return self.inside(cells)
        grid, (first, end) = cells.reshape(-1, self._nodes), self._interval
        rest = grid[:first].sum(axis=0) + grid[end:].sum(axis=0)
        return np.append(self.inside(cells), rest.sum() if self._cells.score.pooled else rest)

    def guides(self) -> list[Guide]:
        count = self._nodes
        return [g._replace(a=g.a[:count], b=g.b[:count]) for g in self._merged.guides()]

    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        return (_OverNodes(box, self._nodes) for box in self._merged.boxes(most, best))

    def drawn(self, random: np.random.Generator) -> Self:
        return type(self)(self._cells.drawn(random), self._nodes, self._interval)


@dataclass(frozen=True)
class _OverNodes(Box):
    """Adapts a `Box`, a region of parameters with linear upper bounds on the score, to the exact
    search of one time interval. It keeps the bounds' weights for real nodes, and drops those of the
    extra observations that stand for the other periods."""

    box: Box
    nodes: int

    def planes(self) -> Iterable[Plane]:
        return [replace(plane, weights=plane.weights[: self.nodes]) for plane in self.box.planes()]

    def split(self, nodes: NodeNumbers) -> list[Box]:
        return [_OverNodes(part, self.nodes) for part in self.box.split(nodes)]
