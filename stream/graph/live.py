"""The live graph. Node ids become numbers here, and everything else is arrays by number."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import count, repeat
from unicodedata import normalize

import numpy as np

from graphvigil.runtime.arrays import Array, Indices, Mask, NodeNumbers, Times
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.arrays import distinct, extended
from graphvigil.scoring.attributes import LABEL, raw_value, text_code
from graphvigil.stream.errors import EventError, UnknownError
from graphvigil.stream.events import batch as ops
from graphvigil.stream.events.batch import ABSENT, Batch
from graphvigil.stream.events.columns import composed
from graphvigil.stream.events.digests import digests
from graphvigil.stream.graph.attributes import AttributeColumn, ColumnRecord, RawValues
from graphvigil.stream.graph.edges import (
    ADD,
    REMOVE,
    REMOVE_NODE,
    STARTING,
    EdgeJournal,
    EdgesRecord,
    EdgeTable,
)
from graphvigil.stream.records import Record

_NEVER = -math.inf
_NO_KEYS = np.empty(0, np.int64)


class GraphRecord(Record):
    """The live graph's nodes, attributes and edges, as a checkpoint stores them. An unused node
    number has an empty id."""

    ids: list[str]
    attributes: dict[str, ColumnRecord]
    declared: ColumnRecord
    names: ColumnRecord
    counted_at: Times
    named_at: Times
    counts_since: float
    changed_at: float
    edges: EdgesRecord


class LiveGraph:
    """Nodes, their attributes and the undirected edges. `number` a batch, then `apply` it."""

    def __init__(self, edge_ttl: float | None = None) -> None:
        self.edges = EdgeTable(edge_ttl)
        self.numbers: dict[str, int] = {}
        self.ids: list[str] = []
        self.attributes: dict[str, AttributeColumn] = {}
        self.names = AttributeColumn()
        self.changed_at = _NEVER
        """The latest time of any event about a node or an edge."""
        self.deriving = False
        """Whether the derived attributes still await their first values."""
        self.edge_listeners: list[Callable[[EdgeJournal], None]] = []
        self.node_listeners: list[Callable[[Array], None]] = []
        """Functions that are told which nodes are new, or may have a new label or attribute."""
        self._declared = AttributeColumn().dense(0)
        self._counted_at: Times = np.empty(0)
        self._named_at: Times = np.empty(0)
        """By node, the time of the last event that named it, or NaN until one has been applied."""
        self._spare: list[int] = []
        self._counts_since = _NEVER
        self._kept: list[Array] = []

    @property
    def capacity(self) -> int:
        """The length of every array that is indexed by node number."""
        return len(self._named_at)

    @property
    def columns(self) -> RawValues:
        """The raw values of each attribute, and of the labels, by node."""
        return RawValues(self.attributes, self.capacity)

    def given(self, attribute: str, node: int) -> float | str | None:
        """A node's value as its event had it."""
        return self.attributes[attribute].given(node) if attribute in self.attributes else None

    def spellings(self, attribute: str) -> tuple[Array, list[str]]:
        """An attribute's texts as they were sent: by node a code or `ABSENT`, and the texts."""
        column = self.attributes.get(attribute, AttributeColumn()).dense(self.capacity)
        absent = column.codes is None
        return np.full(self.capacity, ABSENT, np.int32) if absent else column.codes, column.texts  # type: ignore[return-value]

    def id_of(self, name: str) -> str:
        """Return the id of the node that a user has named. Raises `UnknownError` if none has it."""
        if (number := self.numbers.get(name, self.numbers.get(normalize("NFC", name)))) is None:
            raise UnknownError(f"there is no node `{name}`")
        return self.ids[number]

    def present(self) -> Mask:
        """Return a mask, by node number, of the nodes that were declared, or have an edge or a
        remembered count."""
        counted_at = self._counted_at
        counted = (counted_at > self._counts_since) & (counted_at >= self.edges.removed_at)
        return np.asarray(
            (self._declared.values == 1) | (self.edges.adjacency.degrees > 0) | counted
        )

    def number(self, batch: Batch) -> Batch:
        """Fill in the numbers of a batch's nodes, looking up each id once. Returns the batch."""
        real = batch["op"] < ops.NOTHING
        ends = [np.where(real, batch[name], ABSENT) for name in ("node", "target")]
        used = batch.used(*ends)
        ids = batch.texts_of(used)
        found = np.fromiter(map(self.numbers.get, ids, repeat(ABSENT)), np.int32, len(ids))
        numbers = np.full(len(batch.texts) + 1, ABSENT, np.int32)
        numbers[used] = found
        if len(new := used[found == ABSENT]):
            numbers[new] = self._allot(batch.texts_of(new))
            if len(self.ids) > self.capacity:
                self._grow(max(256, len(self.ids), self.capacity * 9 // 8))
        batch["node_number"][:], batch["target_number"][:] = numbers[ends[0]], numbers[ends[1]]
        return batch

    def apply(self, batch: Batch, now: float = math.inf) -> None:
        """Apply a batch of events, whose node numbers are filled in, to the graph. A time past
        `now` counts as `now`, so that it does not override later updates."""
        if not len(batch):
            return
        times = self._named_at, self._counted_at
        links, rows, touched, latest, sets_nodes, keyed = _note(batch.rows, *times, now)
        self.changed_at = max(self.changed_at, latest)
        if sets_nodes:
            self._set_nodes(batch, np.minimum(batch["time"], now))
        if len(touched):
            self._tell_of_nodes(touched)
        if len(links):
            self._tell_of_edges(self.edges.apply(links, _keys(batch, rows) if keyed else _NO_KEYS))

    def expire(self, watermark: float) -> None:
        """Cut the edges whose time to live has passed by `watermark`."""
        if watermark - self.edges.ttl > _NEVER:
            self._tell_of_edges(self.edges.expire(watermark))

    def derive(self, name: str, values: Array) -> None:
        """Set a derived attribute of every node, which no event can then overwrite."""
        column = self.attributes.setdefault(name, AttributeColumn()).dense(self.capacity)
        changed = (column.values != values) & ~(np.isnan(values) & np.isnan(column.values))
        column.values[:], column.times[:], column.codes = values, math.inf, None
        if changed.any():
            self._tell_of_nodes(np.flatnonzero(changed).astype(np.int32))

    def drop(self, attributes: Collection[str]) -> None:
        """Take some attributes from every node."""
        self.attributes = {n: c for n, c in self.attributes.items() if n not in attributes}

    def keep(self, nodes: Iterable[Array]) -> None:
        """Mark some nodes' internal numbers as still in use, so that the next clean-up (`forget`)
        does not free them for reuse, even if the nodes have left the graph."""
        self._kept += nodes

    def forget(self, counted: float, removed: float, unnamed_since: float) -> None:
        """Free old bookkeeping. Counts up to the time `counted` no longer keep a node in the graph,
        and the records of removals up to `removed` are dropped. Nodes that are then absent, and
        that no event has named since `unnamed_since`, give up their numbers for reuse."""
        self.edges.forget_removals(max(removed, self.edges.expired))
        self._counts_since = counted
        self.names.forget(removed)
        self.drop([name for name, column in self.attributes.items() if column.forget(removed)])
        needed = self.present() | (self._named_at > unnamed_since)
        needed |= self.edges.removed_at > removed
        needed[self.edges.remembered()] = True
        needed[self._spare] = True
        while self._kept:
            needed[self._kept.pop()] = True
        gone = np.flatnonzero(~needed[: len(self.ids)])
        self._named_at[gone] = np.nan
        self._counted_at[gone] = self.edges.removed_at[gone] = _NEVER
        for column in (self._declared, self.names, *self.attributes.values()):
            column.blank(gone)
        self._free(gone)

    def record(self) -> GraphRecord:
        """The graph, as it is stored."""
        return GraphRecord(
            list(self.ids),
            {name: column.record() for name, column in self.attributes.items()},
            self._declared.record(),
            self.names.record(),
            self._counted_at.copy(),
            self._named_at.copy(),
            self._counts_since,
            self.changed_at,
            self.edges.record(),
        )

    def restore(self, record: GraphRecord) -> None:
        """Fill an empty graph from a record. Nodes keep their numbers."""
        self.ids, self._spare = record.ids, [n for n, node in enumerate(record.ids) if not node]
        self.numbers = {node: number for number, node in enumerate(record.ids) if node}
        if (forms := composed(self.ids)) is not self.ids:  # Format 1 kept ids as they were sent.
            self.numbers = {node: n for n, node in enumerate(forms) if node} | self.numbers
        self.attributes = {
            name: AttributeColumn.restored(c) for name, c in record.attributes.items()
        }
        self._declared, self.names = (
            AttributeColumn.restored(record.declared),
            AttributeColumn.restored(record.names),
        )
        self._counted_at, self._named_at = record.counted_at, record.named_at
        self._counts_since, self.changed_at = record.counts_since, record.changed_at
        self.edges.restore(record.edges)

    def _set_nodes(self, batch: Batch, times: Times) -> None:
        """Apply the node events of a batch to the attributes. A removal is a value of NaN in every
        column, so one rule settles all conflicts."""
        nodes, removals = batch["node_number"], np.flatnonzero(batch["op"] == ops.REMOVE_NODE)
        setting = (batch["op"] == ops.NODE) & (times >= self.edges.removed_at[nodes])
        given = {column: cells for column, *cells in self._cells(batch, setting)}
        nothing = [removals[:0], times[:0], nodes[:0]]
        every = (self._declared, self.names, *self.attributes.values())
        for column in every if len(removals) else given:
            rows, values, codes = given.get(column, nothing)
            if len(removals):
                gone = removals[column.holds(nodes[removals]) | (column in given)]
                order = np.argsort(rows := np.concatenate([rows, gone]), kind="stable")
                rows, values = rows[order], np.append(values, np.full(len(gone), np.nan))[order]
                codes = np.append(codes, np.full(len(gone), ABSENT, np.int32))[order]
            column.set(nodes[rows], values, codes, times[rows], self.capacity)

    def _cells(
        self, batch: Batch, setting: Array
    ) -> Iterator[tuple[AttributeColumn, Array, Array, Array]]:
        """For each column that the chosen events set: their rows, raw values and text codes."""
        rows = np.flatnonzero(setting)
        yield self._declared, rows, np.ones(len(rows)), np.full(len(rows), ABSENT, np.int32)
        if len(named := rows[batch["name"][rows] != ABSENT]):
            codes = batch.mapped(batch["name"][named], self.names.code, np.int32(ABSENT))
            yield self.names, named, np.zeros(len(named)), codes
        if len(labelled := rows[batch["label"][rows] != ABSENT]):
            column, texts = self._column(LABEL), batch.labels(labelled)
            codes = batch.mapped(texts, column.code, np.int32(ABSENT))
            yield column, labelled, batch.mapped(texts, text_code, np.nan), codes
        attrs, names = batch.attrs[setting[batch.attrs["row"]]], dict[str, int]()
        kinds = batch.mapped(attrs["name"], lambda name: names.setdefault(name, len(names)), 0)
        order = np.argsort(kinds, kind="stable")
        for name, own in zip(names, np.split(order, np.bincount(kinds).cumsum()), strict=False):
            column, values, codes = self._column(name), attrs["number"][own], attrs["text"][own]
            if (codes != ABSENT).any():
                values = np.where(np.isnan(values), batch.mapped(codes, raw_value, np.nan), values)
                codes = batch.mapped(codes, column.code, np.int32(ABSENT))
                codes[np.isnan(values)] = ABSENT
            yield column, attrs["row"][own], values + 0.0, codes

    def _column(self, name: str) -> AttributeColumn:
        return self.attributes.get(name) or self.attributes.setdefault(name, AttributeColumn())

    def _tell_of_nodes(self, nodes: NodeNumbers) -> None:
        nodes = distinct(nodes)
        for listener in self.node_listeners:
            listener(nodes)

    def _tell_of_edges(self, journal: EdgeJournal) -> None:
        if len(journal.flips):
            _note_flips(journal.flips, self._named_at)
        if len(journal.flips) or len(journal.retired):
            for listener in self.edge_listeners:
                listener(journal)

    def _allot(self, ids: list[str]) -> list[int]:
        """Give numbers to some new ids, which may repeat. Free numbers are used first."""
        fresh = list(dict.fromkeys(ids))
        while fresh and self._spare:
            node = self.numbers[fresh[-1]] = self._spare.pop()
            self.ids[node] = fresh.pop()
        self.numbers.update(zip(fresh, count(len(self.ids)), strict=False))
        self.ids += fresh
        return list(map(self.numbers.__getitem__, ids))

    def _free(self, nodes: NodeNumbers) -> None:
        for node in nodes.tolist():
            for form in {self.ids[node], *composed([self.ids[node]])}:
                if self.numbers.get(form) == node:
                    del self.numbers[form]
            self.ids[node] = ""
            self._spare.append(node)

    def _grow(self, nodes: int) -> None:
        for column in (self._declared, self.names, *self.attributes.values()):
            column.reserve(nodes)
        self._counted_at = extended(self._counted_at, nodes, _NEVER)
        self._named_at = extended(self._named_at, nodes, np.nan)
        self.edges.reserve(nodes)


def as_starting(batch: Batch) -> Batch:
    """Prepare a batch as part of the initial graph: events without a time get -inf, so that any
    event overrides them and they never expire.

    Raises `EventError` if any of its events is refused.
    """
    for reason in batch.faults().values():
        raise EventError(reason)
    batch["time"][np.isnan(batch["time"])] = STARTING
    return batch


def _keys(batch: Batch, rows: Indices) -> Array:
    """Return a 64-bit hash of the edge `key` of each event at the indices `rows`, or 0 if it has
    none."""
    codes, keys = batch["key"][rows], np.zeros(len(rows), np.int64)
    keys[codes != ABSENT] = digests(batch.texts_of(codes[codes != ABSENT]))
    return keys


@kernel
def _note(
    events: Array, named_at: Times, counted_at: Times, now: float
) -> tuple[Array, Array, Array, float, bool, bool]:
    """Go through a batch of events, and set in `named_at` and `counted_at` the latest time at which
    each node was mentioned by any event, and by a count.

    Returns the changes for the edge table and their indices in `events`, the nodes that are new or
    updated, the latest time of a change, whether any event sets or removes a node, and whether any
    edge event has a key.
    """
    links, rows = np.empty((len(events), 4)), np.empty(len(events), np.int64)
    touched, changes, noted = np.empty(2 * len(events), np.int32), 0, 0
    latest, sets_nodes, keyed = _NEVER, False, False
    for row, event in enumerate(events):
        op, u, v = event["op"], event["node_number"], event["target_number"]
        if op >= ops.HEARTBEAT:
            continue
        time = event["time"] if op == ops.COUNT else min(event["time"], now)
        of_node = op in (ops.NODE, ops.REMOVE_NODE)
        for node in (u, v):
            if node != ABSENT:
                if np.isnan(named_at[node]) or of_node:
                    touched[noted], noted = node, noted + 1
                if not named_at[node] >= time:
                    named_at[node] = time
        if op == ops.COUNT:
            counted_at[u] = max(counted_at[u], time)
            continue
        latest, sets_nodes = max(latest, time), sets_nodes or of_node
        if op == ops.REMOVE_NODE:
            counted_at[u] = counted_at[u] if counted_at[u] > time else _NEVER
            links[changes, 0], links[changes, 1], links[changes, 2] = u, u, REMOVE_NODE
        elif op != ops.NODE and (u != v or event["key"] != ABSENT):
            links[changes, 0], links[changes, 1] = min(u, v), max(u, v)
            links[changes, 2] = ADD if op == ops.EDGE and u != v else REMOVE
            keyed = keyed or event["key"] != ABSENT
        else:
            continue
        links[changes, 3], rows[changes], changes = time, row, changes + 1
    return links[:changes], rows[:changes], touched[:noted], latest, sets_nodes, keyed


@kernel
def _note_flips(flips: Array, named_at: Times) -> None:
    for flip in flips:
        for node in (int(flip[0]), int(flip[1])):
            named_at[node] = max(named_at[node], flip[3])
