"""The scaled attributes of the live graph, which all subgraph detectors share."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.arrays import distinct, extended
from graphvigil.scoring.attributes import (
    LABEL,
    Attribute,
    Category,
    Number,
    Scaling,
    digest,
    fit,
    hardly_varies,
)
from graphvigil.scoring.neighbourhoods import Graph
from graphvigil.stream.graph.live import LiveGraph

log = logging.getLogger(__name__)

SETTLED_AT = 100
"""A fit to fewer streamed nodes than this is made again when their number has doubled."""
_CELLS = 200_000
"""Values scaled at a time, which bounds the temporary arrays."""


@dataclass
class SavedFit:
    numbers: list[Number]
    categories: list[Category]
    order: list[str]
    left_out: dict[str, str]
    settled: bool
    fitted_to: int
    unfitted: int


class ScaledValues:
    """Call `refresh` before reading `graph`."""

    def __init__(
        self,
        live: LiveGraph,
        declared: Sequence[Attribute] | None,
        also_read: Collection[str],
    ) -> None:
        self.scaling = Scaling()
        self.graph = Graph(
            live.edges.adjacency, np.empty((0, 0)), np.empty(0, bool), np.empty(0, np.int64)
        )
        self.clipped = 0
        self.listeners: list[Callable[[Array], None]] = []
        """Told which nodes' scaled values have changed."""
        self._live, self._also_read, self._declared = live, also_read, declared is not None
        self._touched: list[Array] = []
        self._settled, self._fitted_to = False, 0
        self._unfitted = self._unchecked = 0
        self._blindness: str | None = None
        live.node_listeners.append(self._touched.append)
        if declared is not None:
            live.numeric = {a.name for a in declared if isinstance(a, Number)}
            self._adopt(Scaling(declared), settled=True)

    def save(self) -> SavedFit:
        attributes = self.scaling.attributes
        return SavedFit(
            [attribute for attribute in attributes if isinstance(attribute, Number)],
            [attribute for attribute in attributes if isinstance(attribute, Category)],
            self.scaling.names,
            dict(self.scaling.left_out),
            self._settled,
            self._fitted_to,
            self._unfitted + sum(map(len, self._touched)),
        )

    def restore(self, saved: SavedFit | None) -> bool:
        """After the graph is restored. Returns whether the values are scaled as they were."""
        if saved is None:
            self.refresh()
            return False
        attributes: list[Attribute] = [*saved.numbers, *saved.categories]
        by_name = {attribute.name: attribute for attribute in attributes}
        self._adopt(Scaling([by_name[name] for name in saved.order], saved.left_out), True)
        self.refresh()
        self._settled, self._fitted_to, self._unfitted = (
            saved.settled,
            saved.fitted_to,
            saved.unfitted,
        )
        self.clipped = 0
        return True

    @property
    def touched(self) -> list[Array]:
        """The nodes that the next `refresh` will look at."""
        return self._touched

    def fit(self, *, final: bool) -> None:
        """Fit the attributes to the nodes as they are, unless they are settled."""
        if self._settled:
            return
        columns = {name: c for name, c in self._live.columns.items() if name != LABEL}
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
        live, graph = self._live, self.graph
        self._unfitted += sum(map(len, self._touched))
        if self._unfitted and not self._settled and live.edges.adjacency.degrees.any():
            self.fit(final=False)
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
        graph.ranks[nodes] = np.fromiter((digest(live.ids[n]) >> 2 for n in nodes), np.int64)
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
        if settled:
            read = {column for attribute in scaling.attributes for column in attribute.columns}
            self._live.keep_only(read | set(self._also_read))
        if list(scaling.attributes) != list(self.scaling.attributes):
            self.graph.values = np.full((len(self.graph.values), len(scaling.names)), np.nan)
            self._touched.append(np.arange(len(self._live.ids), dtype=np.int32))
        self.scaling = scaling
