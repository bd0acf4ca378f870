"""Holds many cases in columns, since an object for each would cost more than all else in a scan."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from graphvigil.runtime.arrays import Array, Indices
from graphvigil.scoring.arrays import extended
from graphvigil.stream.records import Record


class CaseTable(Record):
    """Cases by row: the key of each, the id of its node, and some numbers."""

    keys: list[str]
    nodes: list[str]
    numbers: Array
    """It may have spare rows at the end."""

    @classmethod
    def empty(cls, width: int) -> Self:
        """Build a table with no cases, which will have so many numbers for each."""
        return cls([], [], np.empty((0, width)))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Indices) -> Self:
        """Return a copy of the table with some of its rows."""
        if len(rows) == len(self) and (rows[1:] > rows[:-1]).all():
            return self.copy()
        keys, nodes = (list(map(own.__getitem__, rows.tolist())) for own in (self.keys, self.nodes))
        return type(self)(keys, nodes, self.numbers.take(rows, axis=0))

    def __setitem__(self, rows: Indices, other: Self) -> None:
        """Give the cases in some distinct rows the nodes and numbers in another table."""
        self.numbers[rows] = other.numbers[: len(other)]
        for row, node in zip(rows.tolist(), other.nodes, strict=True):
            self.nodes[row] = node

    def column(self, number: int) -> Array:
        """Return one of the numbers of every case."""
        return self.numbers[: len(self), number]

    def rows(self) -> Iterator[tuple[str, str, list[float]]]:
        """Yield the key, the node and the numbers of each case."""
        return zip(self.keys, self.nodes, self.numbers[: len(self)].tolist(), strict=True)

    def copy(self) -> Self:
        """Return a table that shares nothing with this one, and has no spare rows."""
        return type(self)(list(self.keys), list(self.nodes), self.numbers[: len(self)].copy())

    def extend(self, other: Self) -> None:
        """Append the cases of another table."""
        first, last = len(self), len(self) + len(other)
        if last > len(self.numbers):
            self.numbers = extended(self.numbers, max(last, 2 * first))
        self.numbers[first:last] = other.numbers[: len(other)]
        self.keys += other.keys
        self.nodes += other.nodes
