"""A copy of the graph as it was at an earlier time, which catches up with the live graph by
replaying archived events."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from msgspec.structs import replace

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.graph.attributes import AttributeColumn, ColumnRecord
from graphvigil.stream.graph.edges import EdgesRecord
from graphvigil.stream.graph.live import GraphRecord, LiveGraph


class Replica(LiveGraph):
    """The graph as it was at an earlier event, with the live graph's node numbers.

    The live graph gives out those numbers, and must be told to `keep` the replica's `nodes`.
    """

    def __init__(self, live: LiveGraph, record: GraphRecord) -> None:
        super().__init__(live.edges.ttl)
        self.restore(replace(record, ids=[]))
        self._live, self.ids, self.numbers = live, live.ids, live.numbers

    @classmethod
    def before_archive(cls, live: LiveGraph, lost_until: float) -> Self:
        """Rebuild the graph as it was at the start of the event archive, which lacks the events up
        to `lost_until`, as far as the live graph still shows it."""
        edges = (whole := live.record()).edges

        def early(*columns: Array) -> tuple[Array, ...]:
            return tuple(column[columns[-1] <= lost_until] for column in columns)

        def rewound(column: ColumnRecord) -> ColumnRecord:
            """Copy a column as of the archive's start. A value that was set later stands in for the
            lost one, and yields to any event."""
            if lost_until == -math.inf:
                return AttributeColumn().record()
            return replace(column, times=np.where(column.times > lost_until, -np.inf, column.times))

        removed_at = np.where(edges.removed_at > lost_until, -np.inf, edges.removed_at)
        pairs = early(*edges.added), early(*edges.removed)
        record = replace(
            whole,
            attributes={name: rewound(column) for name, column in whole.attributes.items()},
            edges=EdgesRecord(*pairs, removed_at, early(*edges.keyed)),  # type: ignore[arg-type]
        )
        return cls(live, record)

    @property
    def nodes(self) -> NodeNumbers:
        """Return the internal numbers of the nodes that this earlier copy of the graph holds any
        fact about."""
        return np.flatnonzero(~np.isnan(self._named_at))

    def number(self, batch: Batch) -> Batch:
        """Fill in the node numbers of a batch's events, and return the batch. The live graph
        assigns them, so that this lagging copy of the graph uses the same ones."""
        self._live.number(batch)
        self.keep_up()
        return batch

    def keep_up(self, derived: Iterable[str] = ()) -> None:
        """Make room for every node of the live graph, and copy some of its `derived` attributes,
        which no event sets."""
        if self._live.capacity > self.capacity:
            self._grow(self._live.capacity)
        for name in self._live.attributes.keys() & derived:
            self.derive(name, self._live.columns[name])

    def record(self) -> GraphRecord:
        """Return this earlier copy of the graph as a record for a checkpoint. It omits the node
        ids, which the live graph stores."""
        return replace(super().record(), ids=[])

    def _free(self, nodes: NodeNumbers) -> None:
        """Do nothing. This copy of the graph shares the live graph's integer node ids, and only the
        live graph may release them for reuse."""
