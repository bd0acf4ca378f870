"""Statistics of per-node p-values, which assume no law for the counts."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers, Scores
from graphvigil.scanstats.laws import CURVED
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.scores import (
    BERK_JONES,
    CRITICISM,
    MEAN,
    SUM,
    TIPPETT,
    TRUNCATED,
    Curve,
    Guide,
    Score,
    tippett,
)
from graphvigil.scanstats.statistics.base import Box, Flat, Plane, Summing
from graphvigil.scanstats.statistics.likelihood import ratio_boxes
from graphvigil.scanstats.statistics.values import MeanBox, OfReadings, Readings, from_counts

MAX_LEVEL = 0.15
TINY = 1e-300
"""The smallest p-value used. Any smaller one is raised to it, so that every score is finite."""
_GUIDES = 5


def poisson_tail(counts: Counts, means: Means) -> Array:
    """Return the chance that a Poisson count with each mean is at least the given count."""
    tail = scipy.special.gammainc(np.where(counts > 0, counts, 1), means)
    return np.where(counts > 0, np.maximum(tail, TINY), 1.0)


def p_values_of(nodes: Nodes) -> Readings:
    """Return the nodes' p-values: the given ones, or else the Poisson tail of their counts."""
    if nodes.p is None:
        return from_counts(nodes, poisson_tail, "p")
    p = np.maximum(nodes.p.ravel(), TINY)
    # A node with no p-value has 1, and keeps it under the null.
    draw = lambda random: np.where(p < 1, 1 - random.random(len(p)), 1.0)  # noqa: E731
    low, expected = 1.0 * (p <= MAX_LEVEL), np.full(len(p), MAX_LEVEL)
    return Readings(p, low, expected, draw, "uniform p-values", _fishers)


def _fishers(p: Array, summed: Summing) -> Array:
    """Combine each node's p-values from several periods into one, by Fisher's method."""
    given = np.maximum(summed(1.0 * (p < 1)), 1)
    return np.asarray(np.maximum(scipy.special.gammaincc(given, summed(-np.log(p))), TINY))


class _AtLevels(OfReadings):
    """The base of statistics that score a set's share of p-values up to α, at the best α ≤
    `level`."""

    @property
    def _levels(self) -> Array:
        return np.unique(self.score.y[self.score.y <= self.score.level])

    def guides(self) -> list[Guide]:
        levels = self._levels
        ranks = np.geomspace(1, max(1, len(levels)), _GUIDES + 1)[1:].round().astype(int) - 1
        chosen = levels[np.unique(ranks)] if len(levels) else [self.score.level]
        return [self._guide(float(level)) for level in chosen]

    def _guide(self, level: float) -> Guide:
        raise NotImplementedError


class BerkJones(_AtLevels):
    """The Berk-Jones statistic: the binomial likelihood ratio of a set's share of small
    p-values."""

    kind = BERK_JONES

    def _guide(self, level: float) -> Guide:
        hits = 1.0 * (self.score.y <= level)
        return Guide(Curve(CURVED, 1.0, -1 / level), hits, level * self.score.m, False)

    def boxes(self, most: int, best: Array) -> Iterator[Box]:
        yield Flat(Plane(np.zeros(len(self.score.y))))
        trials = -self.score.m
        for level in self._levels:
            _, hits, means, _ = self._guide(float(level))
            yield from ratio_boxes(Score(CURVED, hits, means, trials))


class HigherCriticism(_AtLevels):
    """Higher criticism: the excess of small p-values in a set, in standard deviations."""

    kind, tail_scale = CRITICISM, 0.5

    def _values(self, level: float) -> Array:
        return np.asarray(((self.score.y <= level) - level) / math.sqrt(level * (1 - level)))

    def _guide(self, level: float) -> Guide:
        return Guide(Curve(MEAN), self._values(level), self.score.m, False)

    def boxes(self, most: int, best: Array) -> Iterator[Box]:
        yield Flat(Plane(np.zeros(len(self.score.y))))
        for level in self._levels:
            yield MeanBox(partial(self._values, level), 1, most)

    def on_gumbel_scale(self, scores: Scores) -> Array:
        return np.asarray(np.arcsinh(scores))  # the tail falls as 1 / score²


class Tippett(OfReadings):
    """Tippett's statistic: minus the log of the chance that a set's least p-value is so small."""

    kind = TIPPETT

    def guides(self) -> list[Guide]:
        return [Guide(Curve(MEAN), -np.log(self.score.y) - 0.5, self.score.m, False)]

    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        return [_SmallestBox(self.score.y, node, 1, most) for node in range(len(self.score.y))]


@dataclass(frozen=True)
class _SmallestBox(Box):
    """An upper bound on Tippett's statistic, for the sets of `least` to `most` nodes whose smallest
    p-value is that of `node`."""

    p: Array
    node: int
    least: int
    most: int

    def planes(self) -> Iterable[Plane]:
        weights = np.zeros(len(self.p))
        weights[self.node] = tippett(self.p[self.node], self.least)
        return [Plane(weights, 0.0, self.least, self.most)]

    def split(self, nodes: NodeNumbers) -> list[Box]:
        return [replace(self, most=self.least), replace(self, least=self.least + 1)] * (
            self.least < self.most
        )


class RankTruncated(OfReadings):
    """The rank-truncated product: minus the log of the product of a set's `level` least
    p-values."""

    kind = TRUNCATED

    def guides(self) -> list[Guide]:
        logs = -np.log(self.score.y)
        ranked, count = np.sort(logs)[::-1], int(self.score.level)
        cuts = {ranked[min(rank, len(logs) - 1)] for rank in (count, 3 * count, 10 * count)}
        gains = [np.maximum(logs - cut, 0) + 1e-3 * (logs - cut) for cut in sorted({0.0, *cuts})]
        return [Guide(Curve(SUM), gain, self.score.m, False) for gain in gains]

    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        """Return one upper bound on a set's score that is linear in its nodes, for the exact
        search. The score sums the k largest values of -log p, which is at most k t plus all values'
        excess over t, for any t. Here t is the k-th largest value in the `best` set so far."""
        logs, count = -np.log(self.score.y), int(self.score.level)
        cut = np.sort(logs[best])[-count] if len(best) >= count else 0.0
        return [Flat(Plane(np.maximum(logs - cut, 0), count * cut))]
