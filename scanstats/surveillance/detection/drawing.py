"""Draws the counts of a live scan's replicates, in a time that goes by the counts drawn."""

import numpy as np

from graphvigil.runtime.arrays import Counts, Means

_RARE = 0.5
"""A cell that expects fewer counts than this is rare."""
_MANY = 500
"""Up to so many rare cells are quicker to draw one by one."""


class PoissonCells:
    """Independent Poisson counts with given means, to be drawn many times.

    In a network most nodes expect almost nothing. Their counts are drawn as one Poisson
    total, which is then spread over them in proportion to their means. That gives the same law.
    """

    def __init__(self, means: Means) -> None:
        self._shape, means = means.shape, means.flatten()
        rare = means < _RARE
        self._busy = np.flatnonzero(~rare) if rare.sum() > _MANY else np.arange(len(means))
        self._means, means[self._busy] = means[self._busy], 0
        self._ends = means.cumsum()
        """The rare cells lie end to end on a line, each as long as its mean."""

    def draw(self, random: np.random.Generator) -> Counts:
        """Return one count for each mean."""
        counts, total = np.zeros(len(self._ends)), self._ends[-1]
        if total:
            points = np.sort(random.random(random.poisson(total))) * total
            np.add.at(counts, self._ends[:-1].searchsorted(points, "right"), 1.0)
        counts[self._busy] = random.poisson(self._means)
        return counts.reshape(self._shape)
