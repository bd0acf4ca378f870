"""An outlier detector's own copy of the nodes' attributes, scaled to [0, 1] for scoring."""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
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
    outgrown,
    raw_column,
    raw_value,
)
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph
from graphvigil.scoring.patterns.conditions import ID, Feature
from graphvigil.stream.detectors.outliers.records import AttributeRecord, FitRecord, ValuesRecord
from graphvigil.stream.events.batch import ABSENT, NODE, Batch
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.reading import node_reader
from graphvigil.stream.settings.ignoring import NOBODY, Ignored

log = logging.getLogger(__name__)

SETTLED_AT = 100
"""Scales that were fitted to fewer streamed nodes than this are fitted again when their number has
doubled."""
_CHECKED = 20
"""Settled scales are checked each time that this many nodes, and a twentieth of all, have been
set."""
_NONE = np.empty(0, np.int32)
_CELLS = 200_000
"""The number of values that are scaled at a time, which bounds the temporary arrays."""


class Refresh(NamedTuple):
    """The changes that `ScaledValues.refresh` has made to the scaled attributes."""

    revalued: NodeNumbers = _NONE
    """The nodes whose scaled values have changed, by an event or by new scales."""
    moved: NodeNumbers = _NONE
    """The nodes whose values an event has changed."""
    moves: Array = np.empty((0, 0))
    """For each of `moved`, what was added to its scaled values, or NaN if it had none."""
    refitted: str | None = None
    """The reason why settled scales were fitted again, if they were."""


class ScaledValues:
    """The nodes' attributes as the scorer reads them, scaled to [0, 1], and the scales themselves.
    They follow the live graph only at a `refresh`.

    An ignored node has no values here, and so takes part in no score.
    """

    def __init__(
        self, live: LiveGraph, declared: Sequence[Attribute] | None, ignore: Ignored = NOBODY
    ) -> None:
        self._ignore = ignore
        self.scaling = Scaling()
        self.graph = Graph(Adjacency(), np.empty((0, 0)), np.empty(0, bool), np.empty(0, np.int64))
        self.clipped = 0
        self._live, self._declared = live, declared is not None
        self._touched: list[Array] = [np.flatnonzero(live.present()).astype(np.int32)]
        self._settled, self._fitted_to = self._declared, 0
        self._unfitted = self._unchecked = 0
        self._blindness: str | None = None
        self._overrun: str | None = None
        live.node_listeners.append(self._touched.append)
        if declared is not None:
            self._adopt(Scaling(declared))

    def close(self) -> None:
        """Unsubscribe this copy of the nodes' attributes from the live graph's changes."""
        self._live.node_listeners.remove(self._touched.append)

    @property
    def pending(self) -> bool:
        """Whether any node's attributes have been written since `refresh` last scaled them for
        scoring."""
        return any(map(len, self._touched))

    def fit_record(self) -> FitRecord:
        """Return the attributes' scales in their stored form."""
        attributes = [
            AttributeRecord(a.name, a.knots, a.heights, ())
            if isinstance(a, Number)
            else AttributeRecord(a.name, (), (), a.columns)
            for a in self.scaling.attributes
        ]
        left_out = dict(self.scaling.left_out)
        return FitRecord(attributes, left_out, self._settled, self._fitted_to, self._unfitted)

    def record(self) -> ValuesRecord:
        """Return the nodes' scaled values in their stored form."""
        graph, touched = self.graph, distinct(_NONE, *self._touched)
        arrays = graph.values.copy(), graph.complete.copy(), graph.ranks.copy(), touched
        return ValuesRecord(*arrays, self._unchecked, self._blindness, self._overrun)

    def restore_fit(self, record: FitRecord) -> None:
        """Load from a checkpoint's record the fitted scales that map each node attribute to [0,
        1]."""
        attributes = [
            Number(a.name, a.knots, a.heights) if a.knots else Category(a.name, a.columns)
            for a in record.attributes
        ]
        self._adopt(Scaling(attributes, record.left_out))
        self._settled, self._fitted_to = record.settled, record.fitted_to
        self._unfitted = record.unfitted

    def restore(self, record: ValuesRecord) -> None:
        """Load the nodes' scaled attributes from a checkpoint's record. Call `restore_fit` first,
        to load the scales."""
        graph = self.graph
        graph.values, graph.complete, graph.ranks = record.values, record.complete, record.ranks
        graph.adjacency.reserve(len(graph.ranks))
        self._touched[:], self._unchecked = [record.touched], record.unchecked
        self._blindness, self._overrun = record.blindness, record.overrun
        self._reserve()

    def fit(self, *, final: bool) -> None:
        """Fit the scales that map attributes to [0, 1] to the present nodes, if a fit is due.
        Declared scales, and those already fixed, are left alone. A `final` fit fixes the scales."""
        if self._settled:
            return
        columns, nodes = self._known()
        retry = not self.scaling.attributes and 10 * self._unfitted >= len(nodes)
        if len(nodes) and (final or retry or len(nodes) >= 2 * self._fitted_to):
            scaling = fit(columns, nodes)
            if scaling != self.scaling:
                log.info("Attributes: %s.", scaling)
            self._fitted_to, self._unfitted = len(nodes), 0
            self._settled = bool(scaling.attributes) and (final or len(nodes) >= SETTLED_AT)
            self._adopt(scaling)

    def refresh(self) -> Refresh:
        """Scale the attributes of the nodes that have changed, and fit the scales again if that is
        due."""
        nodes, settled = distinct(_NONE, *self._touched), self._settled
        self._unfitted += len(nodes)
        if self._unfitted and not settled and len(self._live.edges):
            self.fit(final=False)
        self._reserve()
        if not self.pending:
            return Refresh()
        moved, moves = self._rescale()
        due = settled and self._unfitted >= max(_CHECKED, self._fitted_to / _CHECKED)
        names, why = self.scaling.names, self._check() if due else None
        if not why:
            return Refresh(moved, moved, moves)
        kept = np.zeros((len(moved), len(self.scaling.names))) * moves[:, :1]
        for d, name in enumerate(self.scaling.names):
            kept[:, d] += moves[:, names.index(name)] if name in names else 0
        return Refresh(distinct(moved, self._rescale()[0]), moved, kept, why)

    def blindness(self) -> str | None:
        """Return the reason why these attributes let no match score above 0, or None."""
        complete = self.graph.complete
        if not self.scaling.attributes:
            return f"no attribute can be used ({self.scaling})"
        if self._unchecked and 100 * self._unchecked >= (count := np.count_nonzero(complete)):
            self._unchecked, self._blindness = 0, None
            if self._declared and count > 10:
                for name, values in zip(self.scaling.names, self.graph.values.T, strict=True):
                    if hardly_varies(values[complete]):
                        self._blindness = (
                            f"the attribute `{name}` has one value on over 90% of the nodes, and "
                            "would draw all the weight; leave it out of graph.attributes or "
                            "graph.derived"
                        )
        if not complete.any():
            return f"no node has a value for each of {', '.join(self.scaling.names)}"
        return self._overrun or self._blindness

    def _known(self) -> tuple[dict[str, Array], Array]:
        """Return the live graph's attribute columns, and the nodes that have some value and are not
        ignored."""
        columns = {name: self._live.columns[name] for name in self._live.columns if name != LABEL}
        known = np.zeros(self._live.capacity, bool)
        for column in columns.values():
            known |= ~np.isnan(column)
        nodes = np.flatnonzero(known)
        return columns, nodes[~self._ignore.covers(node_reader(self._live, nodes), len(nodes))]

    def _check(self) -> str | None:
        """Check that the scaling of node attributes to [0, 1] still suits the nodes' present
        values, and fit it again if not. Return the reason for a new fit, or None. Scales that the
        user declared are never fitted again."""
        self._unfitted = 0
        if self._declared:
            nodes, self._overrun = np.flatnonzero(self.graph.complete), None
            self._fitted_to = len(nodes)
            for a in self.scaling.attributes if len(nodes) >= _CHECKED else ():
                if 2 * a.clipped(raw_column(self._live.columns, a.name, nodes)) > len(nodes):
                    self._overrun = f"most values of `{a.name}` are past its declared {a}"
            return None
        columns, nodes = self._known()
        self._fitted_to = len(nodes)
        scaling = fit(columns, nodes) if len(nodes) >= _CHECKED else Scaling()
        if scaling.attributes and (why := outgrown(self.scaling, scaling, columns, nodes)):
            log.warning("The attributes are fitted again, because %s. Now: %s.", why, scaling)
            self._adopt(scaling)
            return why
        return None

    def _reserve(self) -> None:
        graph = self.graph
        graph.adjacency.reserve(self._live.capacity)
        nodes = len(graph.adjacency.rows)
        graph.values = extended(graph.values, nodes, np.nan)
        graph.complete, graph.ranks = extended(graph.complete, nodes), extended(graph.ranks, nodes)

    def _rescale(self) -> tuple[Array, Array]:
        """Recompute the scaled attribute values of the nodes that were updated since the last call.
        Return the nodes whose values changed, and by how much."""
        live, graph, touched = self._live, self.graph, distinct(_NONE, *self._touched)
        self._touched.clear()
        step, changed, moves = _CELLS // max(1, len(self.scaling.attributes)), [], []
        for nodes in np.split(touched, range(step, len(touched), step)):
            graph.ranks[nodes] = [digest(live.ids[node]) >> 2 for node in nodes.tolist()]
            values, clipped = self.scaling.apply(self._raw(nodes), np.arange(len(nodes)))
            complete = ~np.isnan(values).any(axis=1) & bool(values.shape[1])
            apart = values - graph.values[nodes]
            apart[~complete] = 0
            differs = (complete & apart.any(axis=1)) | (complete != graph.complete[nodes])
            changed.append(nodes[differs])
            moves.append(apart[differs])
            graph.values[nodes], graph.complete[nodes] = values, complete
            self.clipped += clipped
        self._unchecked += sum(map(len, changed))
        return np.concatenate(changed), np.concatenate(moves)

    def _raw(self, nodes: NodeNumbers) -> dict[str, Array]:
        """Return some nodes' unscaled values, by column. A category's numbers go by their spelling,
        so "1.10" is not "1.1"."""
        read, columns = node_reader(self._live, nodes), {}
        seen = ~self._ignore.covers(read, len(nodes))
        for attribute in self.scaling.attributes:
            for name in attribute.columns:
                raw = raw_column(self._live.columns, name, nodes)
                if attribute == Category(name, (name,)) and name != ID and (raw < TEXT).any():
                    raw = np.where(raw < TEXT, Feature(name, "identity").of(read(name)), raw)
                columns[name] = np.where(seen, raw, np.nan) if self._ignore else raw
        return columns

    def _adopt(self, scaling: Scaling) -> None:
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
