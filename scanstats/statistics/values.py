"""The statistics `sum` and `elevated-mean`, which score one value for each node."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.laws import POISSON
from graphvigil.scanstats.nodes import Nodes, Redraw
from graphvigil.scanstats.scores import MEAN, SUM, Curve, Guide, Score
from graphvigil.scanstats.statistics.base import Box, Flat, Plane, Statistic, Summing
from graphvigil.scanstats.statistics.likelihood import positive_means


def _added(data: Array, summed: Summing) -> Array:
    return summed(data)


def _standardised(data: Array, summed: Summing) -> Array:
    return np.asarray(summed(data) / np.sqrt(summed(np.ones(len(data)))))


@dataclass(frozen=True)
class Readings:
    """The values or p-values that a statistic scores, with the observed and expected amounts to
    report for each node, and a way to simulate data with no cluster."""

    data: Array
    observed: Array
    expected: Array
    draw: Callable[[np.random.Generator], Array]
    null: str
    merge: Callable[[Array, Summing], Array] = _added
    """The function that combines a node's data from several periods into one datum."""
    convert: Callable[[Array, Array], Array] | None = None
    """If the data are counts, the function that turns them and their means into numbers to scan."""

    @property
    def numbers(self) -> Array:
        """The values or p-values that the scan scores."""
        return self.convert(self.data, self.expected) if self.convert else self.data

    def drawn(self, random: np.random.Generator) -> "Readings":
        """Return a copy in which the nodes' values or p-values are simulated under the null
        hypothesis of no cluster."""
        return replace(self, data=self.draw(random).ravel().astype(np.float64))

    def merged(self, summed: Summing) -> "Readings":
        """Return a copy in which the scan's values and expected amounts are aggregated over groups,
        such as each node's periods. `summed` adds up an array by those groups."""
        return replace(self, data=self.merge(self.data, summed), expected=summed(self.expected))


def from_counts(nodes: Nodes, convert: Callable[[Array, Array], Array], other: str) -> Readings:
    """Derive values or p-values from the nodes' counts and Poisson means, by `convert`."""
    if nodes.counts is None or nodes.baselines is None:
        raise ScanError(f"this statistic needs a column `{other}` or `count`")
    counts = np.maximum(nodes.counts.ravel(), 0.0)
    means = positive_means(counts, nodes.baselines.ravel())
    redraw = nodes.redraw or Redraw(lambda random: random.poisson(means), "Poisson counts")
    return Readings(counts, counts, means, redraw.draw, redraw.description, convert=convert)


def values_of(nodes: Nodes, standardised: bool) -> Readings:
    """Return the nodes' values: the given ones, or else the standardised residuals of their counts.

    Given values have no known law, so under the null they are shuffled among the nodes. Those that
    are meant to be `standardised`, and look it, are drawn as standard Normal instead.
    """
    if nodes.values is None:
        return from_counts(nodes, lambda c, b: (c - b) / np.sqrt(np.where(b > 0, b, 1)), "value")
    values, merge = nodes.values.ravel(), _standardised if standardised else _added
    count = len(values)
    if standardised and _look_standard(values):
        zeros, normal = np.zeros(count), "standard Normal values"
        return Readings(values, values, zeros, lambda r: r.normal(size=count), normal, merge)
    mean, shuffled = np.full(count, values.mean()), "the values, shuffled among the nodes"
    shuffled += " and periods" * bool(nodes.periods)
    return Readings(values, values, mean, lambda r: r.permutation(values), shuffled, merge)


def _look_standard(values: Array) -> bool:
    """Whether values look standard Normal: by a Kolmogorov-Smirnov test, and by their lower half.
    The test is at 5%. No cluster touches the lower half."""
    count, ordered = len(values), np.sort(values)
    distance = (
        abs(scipy.special.ndtr(ordered) - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    )
    lower = float(np.mean(ordered[: max(1, count // 2)] ** 2))
    return count >= 20 and distance < 1.36 / count**0.5 and abs(lower - 1) < 4 / count**0.5


class OfReadings(Statistic):
    """The base of the statistics that score one value or p-value for each node."""

    kind: int

    def __init__(self, readings: Readings, level: float = 0.0) -> None:
        self._readings, self.rates = readings, readings.convert is not None
        self.observed, self.expected = readings.observed, readings.expected
        self.null = readings.null
        ones = np.ones(len(readings.data))
        self.score = Score(self.kind, readings.numbers, ones, ones, level=float(level))

    def drawn(self, random: np.random.Generator) -> Self:
        return type(self)(self._readings.drawn(random), self.score.level)

    def summable(self) -> list[Guide]:
        data, expected = self._readings.data, self._readings.expected
        if self.rates:
            return [Guide(Curve(POISSON), data, expected, False)]
        if self.kind in (SUM, MEAN):
            return self.guides()
        return [Guide(Curve(MEAN), -np.log(data) - 1, self.score.m, False)]  # of p-values

    def merged(self, summed: Summing) -> Statistic:
        return type(self)(self._readings.merged(summed), self.score.level)


class Sum(OfReadings):
    """The statistic `sum`: the total of a set's values."""

    kind, tail_scale = SUM, 0.0

    def guides(self) -> list[Guide]:
        return [Guide(Curve(SUM), self.score.y, self.score.m, True)]

    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        return [Flat(Plane(self.score.y))]


class ElevatedMean(OfReadings):
    """The statistic `elevated-mean`: the total of a set's values over the square root of its
    size."""

    kind, tail_scale = MEAN, 0.0

    def guides(self) -> list[Guide]:
        return [Guide(Curve(MEAN), self.score.y, self.score.m, True)]

    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        return [MeanBox(lambda: self.score.y, 1, most)]


@dataclass(frozen=True)
class MeanBox(Box):
    """A range of cluster sizes, within which the exact search bounds the elevated-mean score (the
    sum of a set's values over the square root of its size) by linear functions.

    For one size the score is linear. Over several, a positive sum scores best at the least size and
    a negative one at the greatest.
    """

    values: Callable[[], Array]
    least: int
    most: int

    def planes(self) -> Iterable[Plane]:
        values, sizes = self.values(), sorted({self.least, self.most})
        return [Plane(values / math.sqrt(size), 0.0, self.least, self.most) for size in sizes]

    def split(self, nodes: NodeNumbers) -> list[Box]:
        middle = math.isqrt(self.least * self.most)
        return [replace(self, most=middle), replace(self, least=middle + 1)] * (middle < self.most)
