"""Attributes that are worked out from the edges, for a graph whose nodes have none."""

import math
from dataclasses import dataclass, field

import numpy as np

from graphvigil.scoring.attributes import Attribute, Number
from graphvigil.stream.events.schema import Edge
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.settings.subgraphs import DerivedSettings

_STEPS = 100
"""Values are rounded to one of so many, so that a small change solves no LP again."""
_TOPS = {"degree": 1e4, "volume": 1e6}


@dataclass
class Traffic:
    """Edge events by node since the last refresh."""

    sent: dict[str, int] = field(default_factory=dict)
    received: dict[str, int] = field(default_factory=dict)
    due: float = math.inf
    refreshed: bool = False


class Derived:
    """They change only at a refresh, since each change dirties every match near its node."""

    def __init__(self, graph: LiveGraph, settings: DerivedSettings) -> None:
        self._graph, self._names, self._periods = (
            graph,
            settings.attributes,
            Periods(settings.every),
        )
        self.traffic = Traffic()

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return tuple(Number(name, (0.0, 1.0)) for name in self._names)

    def note(self, edge: Edge) -> None:
        sent, received = self.traffic.sent, self.traffic.received
        sent[edge.source] = sent.get(edge.source, 0) + 1
        received[edge.target] = received.get(edge.target, 0) + 1
        if self.traffic.due == math.inf and math.isfinite(edge.time):
            self.traffic.due = self._periods.start(self._periods.holding(edge.time) + 1)

    def refresh(self, watermark: float) -> None:
        graph = self._graph
        graph.flush(watermark)
        sent, received = np.zeros((2, graph.capacity))
        for column, events in ((sent, self.traffic.sent), (received, self.traffic.received)):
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
        self.traffic = Traffic(refreshed=True)
        if math.isfinite(watermark):
            self.traffic.due = self._periods.start(self._periods.holding(watermark) + 1)
