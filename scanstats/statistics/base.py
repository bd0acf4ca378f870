"""The interface of a scan statistic, and the linear bounds on scores that the exact search uses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers, Scores
from graphvigil.scanstats.scores import Guide, Score

Summing = Callable[[Array], Array]
"""A function that adds up an array by observation into an array by group of observations."""


@dataclass(frozen=True)
class Plane:
    """A linear bound on a score: `constant` plus a set's `weights`, for sizes `least` to `most`."""

    weights: Array
    constant: float = 0.0
    least: int = 1
    most: int = 2**31


class Box:
    """A region of a statistic's parameters, for the exact search. Within it, the score of any set
    is at most the highest of a few linear functions, the `planes`."""

    def planes(self) -> Iterable[Plane]:
        raise NotImplementedError

    def split(self, nodes: NodeNumbers) -> list["Box"]:
        """Divide this region of parameters into smaller ones that bound the score of `nodes` more
        tightly. Returns an empty list if it cannot."""
        return []


@dataclass(frozen=True)
class Flat(Box):
    """A region of a statistic's parameters in which one linear function bounds the score. It cannot
    be split."""

    plane: Plane

    def planes(self) -> Iterable[Plane]:
        return [self.plane]


class Statistic(ABC):
    """A scan statistic bound to data: it scores sets, bounds their scores and simulates the
    null."""

    score: Score
    observed: Counts
    expected: Means
    """The observed and the expected amount of each node, as a cluster reports them."""
    rates = False
    """Whether observed over expected is a relative risk."""
    tail_scale = 1.0
    """The least scale of the tail of its best scores under the null: 1 for a log-likelihood
    ratio."""
    null = "drawn from the null's distribution"
    """A description of how replicates are simulated, for `--explain`."""

    @abstractmethod
    def guides(self) -> list[Guide]:
        """Return cheap approximations of this statistic's score, each a function of two sums over a
        node set. The heuristic search for clusters runs once for each."""

    @abstractmethod
    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        """Return regions that cover all the statistic's parameters, each with linear bounds on the
        scores of sets of up to `most` nodes, for the exact search. `best` is a good set, or
        empty."""

    @abstractmethod
    def drawn(self, random: np.random.Generator) -> Self:
        """Return the same statistic on simulated data that has no cluster."""

    def summable(self) -> list[Guide]:
        """Return quick stand-ins for the score whose arrays can be summed over time periods. If all
        are `exact`, the highest is the score."""
        return self.guides()

    def merged(self, summed: Summing) -> "Statistic":
        """Return the same scan statistic on aggregated data, in which the function `summed` has
        combined each group of observations, such as one node's periods, into one."""
        raise NotImplementedError

    def reported(self, value: float) -> float:
        """Convert the value that the search maximises to the score that users see, keeping the
        order."""
        return value

    def on_gumbel_scale(self, scores: Scores) -> Array:
        """Transform maximum scan scores so that a Gumbel distribution can be fitted for p-values:
        under the null, their tail must be no heavier than Gumbel's. By default they are
        unchanged."""
        return scores
