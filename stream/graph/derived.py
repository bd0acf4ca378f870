"""Attributes that are worked out from the edges, for a graph whose nodes have none."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.arrays import extended
from graphvigil.stream.events.batch import EDGE, Batch
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record
from graphvigil.stream.settings.graph import DerivedSettings

_STEPS = 100
"""Derived values are rounded to so many steps, so that a small change makes no LP be solved
again."""
_TOPS = {"degree": 1e4, "volume": 1e6}


class DerivedRecord(Record):
    """The saved state behind the node attributes that are computed from edges: each node's edge
    events sent and received, when the next refresh is due, and whether there has been one."""

    traffic: Array
    due: float
    refreshed: bool


class Derived:
    """Computes node attributes, such as degree and volume, from the edges. They change only at a
    periodic refresh, since each change makes every match near its node be scored again."""

    def __init__(self, graph: LiveGraph, settings: DerivedSettings) -> None:
        self._graph, self.settings, self._periods = graph, settings, Periods(settings.every)
        self._traffic: Array = np.zeros((0, 2))
        """By node, the edge events that it has sent and received since the last refresh."""
        self.due = -math.inf
        """The watermark at which `advance` must next be called."""
        graph.deriving = True

    def note(self, batch: Batch) -> None:
        """Add a batch's edge events to each node's counts of edges sent and received. The batch's
        node numbers must be filled in."""
        edges = batch["op"] == EDGE
        self._traffic = extended(self._traffic, self._graph.capacity)
        for end, name in enumerate(("node_number", "target_number")):
            np.add.at(self._traffic[:, end], batch[name][edges], 1)

    def advance(self, watermark: float, reached: float) -> None:
        """Refresh the derived attributes if a period with edges has ended. The first period is the
        one in which time starts."""
        if self.due == -math.inf:
            self.due = self._periods.start(self._periods.holding(reached) + 1)
        elif self._traffic.any() or not self._graph.deriving:
            self.refresh(watermark)
        else:
            self.due = self._periods.start(self._periods.holding(watermark) + 1)

    def refresh(self, watermark: float) -> None:
        """Recompute the node attributes that are derived from edges, such as degree and traffic
        volume, from the present graph and the traffic since the last refresh, and schedule the
        next."""
        graph = self._graph
        sent, received = extended(self._traffic, graph.capacity)[: graph.capacity].T
        raw = {"degree": graph.edges.adjacency.degrees[: graph.capacity], "volume": sent + received}
        values = {
            name: np.minimum(1, np.log1p(raw[name]) / math.log1p(_TOPS[name])) for name in raw
        }
        values["outgoing"] = (sent + 0.5) / (sent + received + 1)
        for name in self.settings.attributes:
            rounded = (values[name] * _STEPS).round() / _STEPS
            graph.derive(name, np.where(raw["degree"] > 0, rounded, np.nan))
        self._traffic, graph.deriving = np.zeros((0, 2)), False
        if math.isfinite(watermark):
            self.due = self._periods.start(self._periods.holding(watermark) + 1)

    def record(self) -> DerivedRecord:
        """Return the state to store: each node's edge events sent and received since the last
        refresh, when the next refresh is due, and whether there has been one."""
        return DerivedRecord(self._traffic.copy(), float(self.due), not self._graph.deriving)

    def restore(self, record: DerivedRecord) -> None:
        """Restore from a checkpoint each node's counts of edge events sent and received, and when
        the derived attributes are next refreshed."""
        self._traffic, self.due = record.traffic, record.due
        self._graph.deriving = not record.refreshed
