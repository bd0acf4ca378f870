"""The nodes' attributes: for each name a column of values, of which the later always wins."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from graphvigil.runtime.arrays import Array, Codes, Mask, NodeNumbers, Times
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.arrays import extended
from graphvigil.stream.events.batch import ABSENT
from graphvigil.stream.records import Record

_NEVER = -math.inf
_SPARSE = 16
"""A column that no detector reads stores only the values that it has, until one node in so many has
a value."""


class ColumnRecord(Record):
    """A stored attribute. Its arrays have an entry for each of `nodes`, or without those for each
    node number."""

    nodes: NodeNumbers | None
    values: Array
    times: Times
    codes: Codes | None
    texts: list[str]


class AttributeColumn:
    """One attribute: by node its raw value, when that was set, and any text that it came as."""

    def __init__(self) -> None:
        self.values: Array = np.empty(0)
        self.times: Times = np.empty(0)
        self.codes: Codes | None = None
        """By node, the index of its text in `texts`. None until the attribute has had a text."""
        self.texts: list[str] = []
        self._places: dict[str, int] = {}
        self._slots: dict[int, int] | None = {}
        """While the column is sparse, the index of each node in its arrays."""

    def given(self, node: int) -> float | str | None:
        """A node's value as its event had it."""
        slot = node if self._slots is None else self._slots.get(node, len(self.values))
        if slot >= len(self.values):
            return None
        if self.codes is not None and self.codes[slot] != ABSENT:
            return self.texts[int(self.codes[slot])]
        return None if math.isnan(value := float(self.values[slot])) else value

    def dense(self, capacity: int) -> "AttributeColumn":
        """Index the column's arrays by node number from now on, and return the column."""
        if self._slots is not None:
            held, self._slots = np.fromiter(self._slots, np.int64), None
            values, times, codes = self.values, self.times, self.codes
            self.values, self.times = np.full(capacity, np.nan), np.full(capacity, _NEVER)
            self.values[held], self.times[held] = values[: len(held)], times[: len(held)]
            if codes is not None:
                self.codes = np.full(capacity, ABSENT, np.int32)
                self.codes[held] = codes[: len(held)]
        return self

    def reserve(self, capacity: int) -> None:
        """Make room for the nodes of a graph that has grown."""
        if self._slots is None:
            self._extend(capacity)

    def code(self, text: str) -> int:
        """Return the index of a text in `texts`."""
        if (code := self._places.setdefault(text, len(self.texts))) == len(self.texts):
            self.texts.append(text)
        return code

    def set(
        self, nodes: NodeNumbers, values: Array, codes: Codes, times: Times, capacity: int
    ) -> None:
        """Set the values of some nodes, in order. NaN with no text removes a value."""
        if self._slots is not None and (len(self._slots) + len(nodes)) * _SPARSE > capacity:
            self.dense(capacity)
        if (slots := self._slots) is not None:
            nodes = np.array([slots.setdefault(n, len(slots)) for n in nodes.tolist()], np.int32)
            self._extend(len(slots))
        if self.codes is None and self.texts:
            self.codes = np.full(len(self.values), ABSENT, np.int32)
        held = self.values, self.times, codes[:0] if self.codes is None else self.codes
        _set(*held, nodes, values, codes, times)

    def holds(self, nodes: NodeNumbers) -> Mask:
        """Return a mask of the nodes that may have a value in this column."""
        if self._slots is None:
            return np.ones(len(nodes), bool)
        return np.fromiter(map(self._slots.__contains__, nodes.tolist()), bool, len(nodes))

    def blank(self, nodes: NodeNumbers) -> None:
        """Reset the update times of some deleted nodes in this attribute column, since their
        numbers will be reused."""
        if self._slots is not None:
            nodes = np.array([self._slots[n] for n in self._slots.keys() & nodes.tolist()], int)
        self.times[nodes[self.times[nodes] < math.inf]] = _NEVER

    def forget(self, before: float) -> bool:
        """Drop the texts that no node has. Return whether the column is now empty and can be
        dropped."""
        if self.codes is not None:
            used = np.zeros(len(self.texts) + 1, bool)
            used[self.codes] = True
            kept = np.flatnonzero(used[:-1])
            if 2 * len(kept) < len(self.texts):
                renamed = np.full(len(used), ABSENT, np.int32)
                renamed[kept] = np.arange(len(kept))
                self.codes, self.texts = renamed[self.codes], [self.texts[i] for i in kept.tolist()]
                self._places = {text: i for i, text in enumerate(self.texts)}
        empty = not self.texts and np.isnan(self.values).all()
        return bool(empty and self.times.max(initial=_NEVER) <= before)

    def record(self) -> ColumnRecord:
        """Return a copy of the attribute's values, update times and texts, for a checkpoint."""
        nodes = None if self._slots is None else np.fromiter(self._slots, np.int64)
        codes = None if self.codes is None else self.codes.copy()
        return ColumnRecord(nodes, self.values.copy(), self.times.copy(), codes, list(self.texts))

    @classmethod
    def restored(cls, record: ColumnRecord) -> "AttributeColumn":
        """Make a column from its stored record."""
        column, nodes = cls(), record.nodes
        column.values, column.times, column.codes = record.values, record.times, record.codes
        column.texts, column._places = record.texts, {t: i for i, t in enumerate(record.texts)}
        column._slots = None if nodes is None else {n: i for i, n in enumerate(nodes.tolist())}
        return column

    def _extend(self, size: int) -> None:
        self.values = extended(self.values, size, np.nan)
        self.times = extended(self.times, size, _NEVER)
        if self.codes is not None:
            self.codes = extended(self.codes, size, ABSENT)


class RawValues(Mapping[str, Array]):
    """The raw values of some columns, each as an array by node number."""

    def __init__(self, columns: Mapping[str, AttributeColumn], capacity: int) -> None:
        self._columns, self._capacity = columns, capacity

    def __getitem__(self, name: str) -> Array:
        return self._columns[name].dense(self._capacity).values

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


@kernel
def _set(
    held: Array,
    since: Array,
    spelt: Array,
    nodes: NodeNumbers,
    values: Array,
    codes: Codes,
    times: Times,
) -> None:
    for i, node in enumerate(nodes):
        if times[i] >= since[node]:
            held[node], since[node] = values[i], times[i]
            if len(spelt):
                spelt[node] = codes[i]
