"""One detector's own copy of the nodes' attributes, scaled for the LP."""

import logging
from collections.abc import Callable, Collection, Sequence

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.arrays import distinct, extended
from graphvigil.scoring.attributes import (
    LABEL,
    TEXT,
    Attribute,
    Category,
    Number,
    Scaling,
    digest,
    fit,
    hardly_varies,
    raw_value,
)
from graphvigil.scoring.neighbourhoods import Graph
from graphvigil.stream.events.batch import ABSENT, NODE, Batch
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record

log = logging.getLogger(__name__)

SETTLED_AT = 100
"""A fit to fewer streamed nodes than this is made again when their number has doubled."""
_NONE = np.empty(0, np.int32)
_CELLS = 200_000
"""Values scaled at a time, which bounds the temporary arrays."""


class AttributeRecord(Record):
    """An attribute in use: a number with its knots and heights, or a category with its columns."""

    name: str
    knots: tuple[float, ...]
    heights: tuple[float, ...]
    columns: tuple[str, ...]


class FitRecord(Record):
    """How the attributes are scaled, and how settled that is."""

    attributes: list[AttributeRecord]
    left_out: dict[str, str]
    settled: bool
    fitted_to: int
    unfitted: int


class ScaledValues:
    """The graph that the LP reads. Its values follow the live graph only at a `refresh`."""

    def __init__(
        self,
        live: LiveGraph,
        declared: Sequence[Attribute] | None,
    ) -> None:
        self.scaling = Scaling()
        self.graph = Graph(Adjacency(), np.empty((0, 0)), np.empty(0, bool), np.empty(0, np.int64))
        self.clipped = 0
        self.listeners: list[Callable[[Array], None]] = []
        """Told which nodes' scaled values have changed."""
        self._live, self._declared = live, declared is not None
        self._touched: list[Array] = [np.flatnonzero(live.present()).astype(np.int32)]
        self._settled, self._fitted_to = False, 0
        self._unfitted = self._unchecked = 0
        self._blindness: str | None = None
        live.node_listeners.append(self._touched.append)
        if declared is not None:
            self._adopt(Scaling(declared), settled=True)

    def close(self) -> None:
        """Stop listening to the graph."""
        self._live.node_listeners.remove(self._touched.append)

    def record(self) -> FitRecord:
        """The fit, as it is stored."""
        attributes = [
            AttributeRecord(a.name, a.knots, a.heights, ())
            if isinstance(a, Number)
            else AttributeRecord(a.name, (), (), a.columns)
            for a in self.scaling.attributes
        ]
        unfitted = self._unfitted + len(distinct(_NONE, *self._touched))
        left_out = dict(self.scaling.left_out)
        return FitRecord(attributes, left_out, self._settled, self._fitted_to, unfitted)

    def restore(self, record: FitRecord) -> None:
        """Scale the values as a stored fit did."""
        attributes = [
            Number(a.name, a.knots, a.heights) if a.knots else Category(a.name, a.columns)
            for a in record.attributes
        ]
        self._adopt(Scaling(attributes, record.left_out), settled=True)
        self.refresh()
        self._settled, self._fitted_to = record.settled, record.fitted_to
        self._unfitted, self.clipped = record.unfitted, 0

    @property
    def touched(self) -> list[Array]:
        """The nodes that the next `refresh` will look at."""
        return self._touched

    def fit(self, *, final: bool) -> None:
        """Fit the attributes to the nodes as they are, unless they are settled."""
        if self._settled:
            return
        columns = {name: self._live.columns[name] for name in self._live.columns if name != LABEL}
        known = np.zeros(self._live.capacity, bool)
        for column in columns.values():
            known |= ~np.isnan(column)
        nodes = np.flatnonzero(known)
        retry = not self.scaling.attributes and 10 * self._unfitted >= len(nodes)
        if len(nodes) and (final or retry or len(nodes) >= 2 * self._fitted_to):
            scaling = fit(columns, nodes)
            if scaling != self.scaling:
                log.info("Attributes: %s.", scaling)
            self._fitted_to, self._unfitted = len(nodes), 0
            self._adopt(scaling, bool(scaling.attributes) and (final or len(nodes) >= SETTLED_AT))

    def refresh(self) -> None:
        """Scale the values that have changed, after fitting them if that is due."""
        live, graph = self._live, self.graph
        self._unfitted += 0 if self._settled else len(distinct(_NONE, *self._touched))
        if self._unfitted and not self._settled and live.edges.adjacency.degrees.any():
            self.fit(final=False)
        graph.adjacency.reserve(live.capacity)
        graph.values = extended(graph.values, live.capacity, np.nan)
        graph.complete = extended(graph.complete, live.capacity)
        graph.ranks = extended(graph.ranks, live.capacity)
        if not self._touched:
            return
        nodes = distinct(*self._touched)
        self._touched.clear()
        step = _CELLS // max(1, len(self.scaling.attributes))
        for start in range(0, len(nodes), step):
            self._rescale(nodes[start : start + step])

    def _rescale(self, nodes: Array) -> None:
        live, graph = self._live, self.graph
        graph.ranks[nodes] = [digest(live.ids[node]) >> 2 for node in nodes.tolist()]
        values, clipped = self.scaling.apply(live.columns, nodes)
        complete = ~np.isnan(values).any(axis=1) & bool(values.shape[1])
        differs = complete & (values != graph.values[nodes]).any(axis=1)
        changed = nodes[differs | (complete != graph.complete[nodes])]
        graph.values[nodes], graph.complete[nodes] = values, complete
        self.clipped += clipped
        self._unchecked += len(changed)
        for listener in self.listeners:
            listener(changed)

    def blindness(self) -> str | None:
        """Why no match can get a positive score, if that is so."""
        complete = self.graph.complete
        if not self.scaling.attributes:
            return f"no attribute can be used ({self.scaling})"
        if 100 * self._unchecked >= (count := np.count_nonzero(complete)):
            self._unchecked, self._blindness = 0, None
            if not count:
                self._blindness = f"no node has a value for each of {', '.join(self.scaling.names)}"
            elif self._declared and count > 10:
                for name, values in zip(self.scaling.names, self.graph.values.T, strict=True):
                    if hardly_varies(values[complete]):
                        self._blindness = (
                            f"the declared attribute `{name}` has one value on over 90% of the "
                            "nodes, and would draw all the weight; leave it out of graph.attributes"
                        )
        return self._blindness

    def _adopt(self, scaling: Scaling, settled: bool) -> None:
        self._settled = settled
        if list(scaling.attributes) != list(self.scaling.attributes):
            self.graph.values = np.full((len(self.graph.values), len(scaling.names)), np.nan)
            self._touched.append(np.arange(len(self._live.ids), dtype=np.int32))
        self.scaling = scaling


def refuse_text(events: Batch, numeric: Collection[str]) -> None:
    """Mark the node events that have text in an attribute that is declared as a number."""
    attrs = events.attrs
    if numeric and len(attrs := attrs[attrs["text"] != ABSENT]):
        attrs = attrs[events.among(attrs["name"], numeric)]
        attrs = attrs[events.mapped(attrs["text"], raw_value, np.nan) >= TEXT]
        for attribute in attrs[events["op"][attrs["row"]] == NODE]:
            name = events.texts[attribute["name"]]
            reason = f"the attribute `{name}` is declared as a number, but is text"
            events.refuse([attribute["row"]], reason)
