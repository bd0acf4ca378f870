"""The node attributes that a scan reads, as they stood at the end of each period."""

import math
from collections.abc import Collection

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.attributes import LABEL
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import frozen

Snapshot = tuple[float, dict[str, Array]]
"""The time at which some raw columns were copied, and the copies by name."""


class ColumnHistory:
    """Copies of some node attributes, taken as each period ends. The graph itself has moved on by
    the time that the period closes."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = {name: LABEL if name == "label" else name for name in names}
        self.snapshots: list[Snapshot] = []

    def note(self, graph: LiveGraph, time: float) -> None:
        """Copy the attributes at `time`, when a period has ended, unless none has changed."""
        columns, last = graph.columns, self.snapshots[-1][1] if self.snapshots else {}
        now = {name: columns[own] for name, own in self._names.items() if own in columns}
        if not all(np.array_equal(now[n], last.get(n, ()), equal_nan=True) for n in now):
            self.snapshots.append((time, {name: frozen(now[name].copy()) for name in now}))

    def at(self, graph: LiveGraph, end: float) -> dict[str, Array]:
        """Return the attributes by name and node, as they were at a period's `end`. A node that had
        no value then has its present one."""
        self.forget(end)
        former = self.snapshots[0][1] if self.snapshots else {}
        columns = {}
        for name, own in self._names.items():
            if own in graph.attributes:
                column = graph.attributes[own].dense(graph.capacity)
                columns[name] = values = column.values.copy()
                old = former.get(name, values[:0])
                times = column.times[: len(old)]
                newer = np.flatnonzero((times >= end) & (times < math.inf) & ~np.isnan(old))
                values[newer] = old[newer]
        return columns

    def forget(self, before: float) -> None:
        """Drop the old snapshots of node attributes that only scan periods ending before the time
        `before` could need."""
        while len(self.snapshots) > 1 and self.snapshots[1][0] <= before:
            del self.snapshots[0]
