"""The live graph. Node ids become numbers here, and everything else is arrays by number."""

import math
from array import array
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.arrays import distinct, extended
from graphvigil.scoring.attributes import LABEL, TEXT, raw_value, text_code
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import MAX_ATTRS, Edge, Event, Node, RemoveEdge, RemoveNode
from graphvigil.stream.graph.edges import (
    ADD,
    REMOVE,
    REMOVE_NODE,
    EdgeJournal,
    EdgeTable,
    SavedEdges,
)

UNREAD = 32
"""The attributes that a lasting graph keeps although no detector reads them."""
_TEXTS, _TEXT_LENGTH = 1000, 100
_BATCH = 4 * 50_000
_NEVER = -math.inf


class Column:
    """One value by node, with the time at which it was set."""

    def __init__(self, nodes: int) -> None:
        self.values: Array = np.full(nodes, np.nan)
        self.times: Array = np.full(nodes, _NEVER)
        self.texts: dict[float, str] = {}
        """What the codes stand for, as far as there is room. Only pictures need it."""

    def reserve(self, nodes: int) -> None:
        self.values = extended(self.values, nodes, np.nan)
        self.times = extended(self.times, nodes, _NEVER)

    def set(self, node: int, value: float, time: float) -> None:
        if time >= self.times[node]:
            self.values[node], self.times[node] = value, time


@dataclass
class SavedGraph:
    ids: list[str]
    spare: list[int]
    names: dict[int, str]
    attributes: dict[str, tuple[Array, Array, dict[float, str]]]
    declared: tuple[Array, Array]
    counted_at: Array
    removed_at: Array
    named_at: Array
    counts_since: float
    edges: SavedEdges


class LiveGraph:
    """Edge events are applied in batches, so call `flush` before reading the edges."""

    def __init__(
        self, edge_ttl: float | None = None, *, lasting: bool = False, named: bool = False
    ) -> None:
        self._spare_columns = UNREAD if lasting else 0
        self.edges = EdgeTable(edge_ttl)
        self.numbers: dict[str, int] = {}
        self.ids: list[str] = []
        self.names: dict[int, str] = {}
        """Kept only where the graph may be drawn. The last to arrive wins."""
        self._named = named or lasting
        self.edge_listeners: list[Callable[[EdgeJournal], None]] = []
        self.node_listeners: list[Callable[[Array], None]] = []
        """Told which nodes are new, or may have a new label or attribute."""
        self.numeric: Collection[str] = ()
        """Attributes for which text is refused."""
        self._kept: Collection[str] | None = None
        self._attributes: dict[str, Column] = {}
        self._declared = Column(0)
        self._counted_at: Array = np.empty(0)
        self._removed_at: Array = np.empty(0)
        self._named_at: Array = np.empty(0)
        self._spare: list[int] = []
        self._pending, self._touched = array("d"), array("i")
        self._counts_since = _NEVER

    @property
    def capacity(self) -> int:
        """The length of every array by node."""
        return len(self._named_at)

    @property
    def columns(self) -> dict[str, Array]:
        return {name: column.values for name, column in self._attributes.items()}

    def given(self, attribute: str, node: int) -> float | str | None:
        """A value as its event had it. Text that is not remembered is `…`."""
        column = self._attributes.get(attribute)
        if column is None or math.isnan(value := float(column.values[node])):
            return None
        return value if value < TEXT else column.texts.get(value, "…")

    def keep_only(self, attributes: Collection[str]) -> None:
        """Stop storing the attributes that nothing reads, but for a few that may be later."""
        self._kept = attributes
        self.drop(
            [name for name in self._attributes if name not in attributes and name != LABEL][
                self._spare_columns :
            ]
        )
        if not self._spare_columns and LABEL not in attributes:
            self.drop([LABEL])

    def drop(self, attributes: Collection[str]) -> None:
        self._attributes = {n: c for n, c in self._attributes.items() if n not in attributes}

    def save(self) -> SavedGraph:
        self.flush()
        attributes = {name: (c.values, c.times, c.texts) for name, c in self._attributes.items()}
        declared = self._declared.values, self._declared.times
        times = self._counted_at, self._removed_at, self._named_at, self._counts_since
        return SavedGraph(
            self.ids, self._spare, self.names, attributes, declared, *times, self.edges.save()
        )

    def restore(self, saved: SavedGraph) -> None:
        """Into an empty graph. Nodes keep their numbers, and listeners hear of everything."""
        self.ids, self._spare, self.names = saved.ids, saved.spare, saved.names
        self.numbers = {node: number for number, node in enumerate(saved.ids) if node}
        self._attributes = {name: Column(0) for name in saved.attributes}
        for name, column in self._attributes.items():
            column.values, column.times, column.texts = saved.attributes[name]
        self._declared.values, self._declared.times = saved.declared
        self._counted_at, self._removed_at = saved.counted_at, saved.removed_at
        self._named_at, self._counts_since = saved.named_at, saved.counts_since
        self.edges.adjacency.reserve(self.capacity)
        for journal in self.edges.restore(saved.edges):
            self._tell(journal)
        self._touched.extend(range(len(self.ids)))
        self.flush()

    def present(self) -> Array:
        """By number: whether a node was declared, or has an edge or a remembered count."""
        counted = (self._counted_at > self._counts_since) & (self._counted_at >= self._removed_at)
        return np.asarray(
            (self._declared.values == 1) | (self.edges.adjacency.degrees > 0) | counted
        )

    def apply(self, event: Event) -> None:
        """Apply a node or edge event, or raise `EventError` having changed nothing."""
        if type(event) is Edge or type(event) is RemoveEdge:
            self._set_edge(event)
        elif type(event) is Node:
            self._set_node(event)
        elif type(event) is RemoveNode:
            self._remove_node(event)

    def _set_node(self, event: Node) -> None:
        values = {name: raw_value(value) for name, value in event.attrs.items()}
        if event.label is not None:
            values[LABEL] = text_code(event.label)
        if self._kept is not None and not values.keys() <= self._attributes.keys():
            values = self._worth_keeping(values, self._kept)
        self._admit(values)
        time, node = event.time, self._number(event.id)
        if time < self._removed_at[node]:
            return
        self._declared.set(node, 1, time)
        if self._named and event.name is not None:
            self.names[node] = event.name
        for name, value in values.items():
            column = self._attributes[name]
            column.set(node, value, time)
            if value >= TEXT and value not in column.texts and len(column.texts) < _TEXTS:
                text = event.label if name == LABEL else event.attrs[name]
                column.texts[value] = str(text)[:_TEXT_LENGTH]
        self._touch(node)

    def _worth_keeping(self, values: dict[str, float], read: Collection[str]) -> dict[str, float]:
        """Each attribute costs 16 bytes for every node, so only so many unread ones are kept."""
        held = self._attributes
        room = self._spare_columns - sum(name not in read and name != LABEL for name in held)
        new = [name for name in values if name not in held and name not in read]
        dropped = set(
            [name for name in new if name != LABEL][max(0, room) :] if self._spare_columns else new
        )
        return {name: value for name, value in values.items() if name not in dropped}

    def _remove_node(self, event: RemoveNode) -> None:
        time, node = event.time, self._number(event.id)
        self._removed_at[node] = max(self._removed_at[node], time)
        if self._counted_at[node] <= time:
            self._counted_at[node] = _NEVER
        for column in (self._declared, *self._attributes.values()):
            column.set(node, np.nan, time)
        if self._declared.values[node] != 1:
            self.names.pop(node, None)
        self._touch(node)
        self._queue(node, node, REMOVE_NODE, time)

    def _set_edge(self, event: Edge | RemoveEdge) -> None:
        if event.source != event.target:
            u, v = self._number(event.source), self._number(event.target)
            self._queue(min(u, v), max(u, v), ADD if type(event) is Edge else REMOVE, event.time)

    def derive(self, name: str, values: Array) -> None:
        """Set an attribute of every node, over anything that an event could say."""
        column = self._attributes.setdefault(name, Column(self.capacity))
        changed = (column.values != values) & ~(np.isnan(values) & np.isnan(column.values))
        column.values[:], column.times[:] = values, math.inf
        self._touched.extend(np.flatnonzero(changed).tolist())

    def note_count(self, node_id: str, time: float) -> None:
        node = self._number(node_id)
        if time > self._counted_at[node]:
            self._counted_at[node] = time

    def flush(self, watermark: float = _NEVER) -> None:
        """Apply the waiting edge events, expire edges up to `watermark`, and tell the listeners."""
        if self._touched:
            touched, self._touched = distinct(self._touched), array("i")
            for node_listener in self.node_listeners:
                node_listener(touched)
        if self._pending:
            events, self._pending = np.frombuffer(self._pending).reshape(-1, 4), array("d")
            self._note_named(events)
            self._tell(self.edges.apply(events))
        if watermark - self.edges.ttl > _NEVER:
            self._tell(self.edges.expire(watermark))

    def forget(self, before: float) -> None:
        """Drop the removals and counts up to `before`, and reuse the numbers of absent nodes."""
        self.flush()
        self.edges.forget_removals(before)
        self._counts_since = before
        unread = (
            item
            for item in self._attributes.items()
            if item[0] not in (self._kept or self._attributes)
        )
        self.drop([n for n, c in unread if c.times.max() <= before and np.isnan(c.values).all()])
        for column in self._attributes.values():
            if len(column.texts) == _TEXTS:
                codes = np.array(list(column.texts))
                used = codes[np.isin(codes, column.values)].tolist()
                column.texts = {code: column.texts[code] for code in used}
        gone = (~self.present() & (self._named_at <= before))[: len(self.ids)]
        gone[self._spare] = False
        for node in np.flatnonzero(gone).tolist():
            del self.numbers[self.ids[node]]
            self.ids[node] = ""
            self._spare.append(node)

    def _note_named(self, events: Array) -> None:
        for end in (0, 1):
            np.maximum.at(self._named_at, events[:, end].astype(np.intp), events[:, 3])

    def _tell(self, journal: EdgeJournal) -> None:
        if len(journal.flips):
            self._note_named(journal.flips)
        for listener in self.edge_listeners:
            listener(journal)

    def _queue(self, u: int, v: int, operation: int, time: float) -> None:
        self._pending.extend((u, v, operation, time))
        if len(self._pending) >= _BATCH:
            self.flush()

    def _touch(self, node: int) -> None:
        self._touched.append(node)
        if len(self._touched) >= _BATCH:
            self.flush()

    def _admit(self, values: dict[str, float]) -> None:
        """Refuse the values as a whole, or make sure that each has its column."""
        new = [name for name in values if name not in self._attributes]
        if len(new) + len(self._attributes) > MAX_ATTRS:
            raise EventError(f"the graph would have more than {MAX_ATTRS} attributes")
        for name, value in values.items():
            if value >= TEXT and name in self.numeric:
                raise EventError(f"the attribute `{name}` is declared as a number, but is text")
        for name in new:
            self._attributes[name] = Column(self.capacity)

    def _number(self, node_id: str) -> int:
        """A reused number keeps its old times, which lie behind the horizon and so never win."""
        node = self.numbers.get(node_id)
        if node is None:
            if self._spare:
                node = self._spare.pop()
                self.ids[node] = node_id
            else:
                node = len(self.ids)
                self.ids.append(node_id)
                if node == self.capacity:
                    self._grow(max(256, node * 9 // 8))
            self.numbers[node_id] = node
            self._touched.append(node)
        return node

    def _grow(self, nodes: int) -> None:
        for column in (self._declared, *self._attributes.values()):
            column.reserve(nodes)
        self._counted_at = extended(self._counted_at, nodes, _NEVER)
        self._removed_at = extended(self._removed_at, nodes, _NEVER)
        self._named_at = extended(self._named_at, nodes, _NEVER)
        self.edges.removed_at = extended(self.edges.removed_at, nodes, _NEVER)
        self.edges.adjacency.reserve(nodes)
