"""The runs of periods that a cluster in space and time may span."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphvigil.kernels import Array

_STRETCH = 1.5
_SHIFTS = 2


class Interval(NamedTuple):
    """The periods from `first` up to, but without, `end`."""

    first: int
    end: int


ONLY = Interval(0, 1)
"""That of a scan without time."""


class Intervals(NamedTuple):
    """All runs of up to `longest` of a study's periods; if `prospective`, those that end it."""

    periods: int = 1
    longest: int = 1
    prospective: bool = False

    @property
    def total(self) -> int:
        """How many there are."""
        if self.prospective:
            return self.longest
        return self.longest * (2 * self.periods - self.longest + 1) // 2

    def every(self) -> Iterator[Interval]:
        """Each of them, the shortest first."""
        for length in range(1, self.longest + 1):
            yield from self._of_length(length, 1)

    def sparse(self) -> Array:
        """Rows of (first, end): about 5 for each period, such that every interval has most of its
        periods in common with one. Lengths grow by half, and starts are half a length apart."""
        lengths = [1]
        while lengths[-1] < self.longest:
            lengths.append(min(self.longest, max(lengths[-1] + 1, int(lengths[-1] * _STRETCH))))
        return np.array([i for n in lengths for i in self._of_length(n, max(1, n // _SHIFTS))])

    def _of_length(self, length: int, step: int) -> Iterator[Interval]:
        last = self.periods - length
        for first in [*range(0, 0 if self.prospective else last, step), last]:
            yield Interval(first, first + length)


def accumulated(cells: Array) -> Array:
    """Row t is the sum of the rows before t, so an interval's sum is a difference of two rows."""
    sums = np.zeros((len(cells) + 1, *cells.shape[1:]))
    np.cumsum(cells, axis=0, out=sums[1:])
    return sums
