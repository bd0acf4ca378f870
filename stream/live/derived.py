"""Attributes that are worked out from the edges, for a graph whose nodes have none."""

import math
from collections import Counter

import numpy as np

from scoring.attributes import Attribute, Number
from stream.events import Edge
from stream.live.graph import LiveGraph
from stream.settings.subgraphs import DerivedSettings
from stream.times import Periods

_STEPS = 100
"""Values are rounded to one of so many, so that a small change solves no LP again."""
_TOPS = {"degree": 1e4, "volume": 1e6}


class Derived:
    """They change only at a refresh, since each change dirties every match near its node."""

    def __init__(self, graph: LiveGraph, settings: DerivedSettings) -> None:
        self._graph, self._names, self._periods = (
            graph,
            settings.attributes,
            Periods(settings.every),
        )
        self.due = math.inf
        self.refreshed = False
        self.sent, self.received = Counter[str](), Counter[str]()
        """Edge events since the last refresh."""

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return tuple(Number(name, (0.0, 1.0)) for name in self._names)

    def note(self, edge: Edge) -> None:
        self.sent[edge.source] += 1
        self.received[edge.target] += 1
        if self.due == math.inf and math.isfinite(edge.time):
            self.due = self._periods.start(self._periods.holding(edge.time) + 1)

    def refresh(self, watermark: float) -> None:
        graph = self._graph
        graph.flush(watermark)
        sent, received = np.zeros((2, graph.capacity))
        for column, events in ((sent, self.sent), (received, self.received)):
            known = {graph.numbers[n]: count for n, count in events.items() if n in graph.numbers}
            column[list(known)] = list(known.values())
        raw = {"degree": graph.edges.adjacency.degrees[: graph.capacity], "volume": sent + received}
        values = {
            name: np.minimum(1, np.log1p(raw[name]) / math.log1p(_TOPS[name])) for name in raw
        }
        values["outgoing"] = (sent + 0.5) / (sent + received + 1)
        for name in self._names:
            rounded = (values[name] * _STEPS).round() / _STEPS
            graph.derive(name, np.where(raw["degree"] > 0, rounded, np.nan))
        self.sent, self.received, self.refreshed = Counter(), Counter(), True
        if math.isfinite(watermark):
            self.due = self._periods.start(self._periods.holding(watermark) + 1)
