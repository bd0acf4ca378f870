"""The runs of periods that a cluster in space and time may span."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel

_STRETCH = 1.5
_SHIFTS = 2


class Interval(NamedTuple):
    """A run of consecutive periods, from `first` up to but not including `end`."""

    first: int
    end: int


ONLY = Interval(0, 1)
"""The one interval of a scan that has no time."""


class Intervals(NamedTuple):
    """The runs of consecutive periods that a cluster may span. Each is at most `longest` periods
    long, and if `prospective` it must end with the last period."""

    periods: int = 1
    longest: int = 1
    prospective: bool = False

    @property
    def total(self) -> int:
        """The number of intervals."""
        if self.prospective:
            return self.longest
        return self.longest * (2 * self.periods - self.longest + 1) // 2

    def every(self) -> Iterator[Interval]:
        """Yield every interval, the shortest first."""
        for length in range(1, self.longest + 1):
            yield from self._of_length(length, 1)

    def sparse(self) -> Array:
        """Choose about 5 intervals a period, as rows of (first, end), that nearly cover all the
        others.

        Every interval has most of its periods in common with a chosen one. Lengths grow by half,
        and starts are half a length apart.
        """
        lengths = [1]
        while lengths[-1] < self.longest:
            lengths.append(min(self.longest, max(lengths[-1] + 1, int(lengths[-1] * _STRETCH))))
        return np.array([i for n in lengths for i in self._of_length(n, max(1, n // _SHIFTS))])

    def _of_length(self, length: int, step: int) -> Iterator[Interval]:
        last = self.periods - length
        for first in [*range(0, 0 if self.prospective else last, step), last]:
            yield Interval(first, first + length)


def accumulated(cells: Array) -> Array:
    """Return cumulative sums of rows, from a row of zeros, so an interval's sum is a difference."""
    rows = np.ascontiguousarray(cells, float).reshape(len(cells), -1)
    return _accumulated(rows).reshape(len(cells) + 1, *cells.shape[1:])


@kernel
def _accumulated(rows: Array) -> Array:
    """Add up rows as `np.cumsum` does, which goes column by column and is ten times as slow."""
    sums = np.zeros((len(rows) + 1, rows.shape[1]))
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[row + 1, column] = sums[row, column] + rows[row, column]
    return sums
