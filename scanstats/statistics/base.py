"""What every statistic offers to the searches and to the test."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.scores import Guide, Score

Summing = Callable[[Array], Array]
"""Adds up a number for each observation into one for each group of them."""


@dataclass(frozen=True)
class Plane:
    """`constant` plus the sum of `weights`, over sets whose size is in a range."""

    weights: Array
    constant: float = 0.0
    least: int = 1
    most: int = 2**31


class Box:
    """A part of a statistic's parameters. At each, one of `planes` is at least the score."""

    def planes(self) -> Iterable[Plane]:
        raise NotImplementedError

    def split(self, nodes: Array) -> list["Box"]:
        """Smaller boxes whose planes lie closer to the score of `nodes`; none if it has none."""
        return []


@dataclass(frozen=True)
class Flat(Box):
    """One plane, which is as close as it gets."""

    plane: Plane

    def planes(self) -> Iterable[Plane]:
        return [self.plane]


class Statistic(ABC):
    """A score together with the data that it is taken of."""

    score: Score
    observed: Array
    expected: Array
    """Both by node, as a cluster reports them."""
    rates = False
    """Whether their ratio is a relative risk."""
    tail_scale = 1.0
    """The least scale of its null's tail: 1 for a log-likelihood ratio, and the like."""
    null = "drawn from the null's distribution"
    """How replicates are made."""

    @abstractmethod
    def guides(self) -> list[Guide]:
        """The default search runs once for each."""

    @abstractmethod
    def boxes(self, most: int, best: Array) -> Iterable[Box]:
        """Cover all parameters, for sets up to a size. `best` is a good set, or empty."""

    @abstractmethod
    def drawn(self, random: np.random.Generator) -> Self:
        """The same statistic of data with no cluster."""

    def summable(self) -> list[Guide]:
        """Guides whose arrays add up over periods. If all are `exact`, the highest is the score."""
        return self.guides()

    def merged(self, summed: Summing) -> "Statistic":
        """The same statistic, with each group of observations as one."""
        raise NotImplementedError

    def reported(self, value: float) -> float:
        """The score that users see, which rises with the one that is searched."""
        return value

    def on_gumbel_scale(self, scores: Array) -> Array:
        """Best scores, rescaled so that their tail under the null is no heavier than Gumbel's."""
        return scores
