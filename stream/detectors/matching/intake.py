"""Indexes a batch of events by edge type and attribute, once for all the rules that read it."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

import numpy as np

from graphvigil.runtime.arrays import Array, Codes
from graphvigil.scoring.attributes import LABEL, raw_value, text_code
from graphvigil.scoring.patterns.conditions import TIME, TYPE, Reader, Values
from graphvigil.scoring.rules import following
from graphvigil.scoring.rules.rows import ranges
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.archive.view import View
from graphvigil.stream.events.batch import (
    ABSENT,
    EDGE,
    HEARTBEAT,
    NODE,
    REMOVE_EDGE,
    REMOVE_NODE,
    Batch,
)
from graphvigil.stream.events.digests import digests

FIRST_SERIAL = 1 << 40
"""A *serial* names an event within a rule. That of an event from the archive is its position plus
this. Any other has a lower one."""


class IndexedBatch:
    """A batch of events with indexes by edge type and attribute, which all rules that read it
    share.

    `keys` stands in for keys of which only the hashes are known. Edges that are not `directed` say
    no more than that their ends are linked. Events from the archive have their `serials`.
    """

    def __init__(
        self,
        batch: Batch,
        keys: Array | None = None,
        *,
        directed: bool = True,
        serials: Array | None = None,
    ) -> None:
        self.serials = serials
        self.batch, self.directed, ops = batch, directed, batch["op"]
        self.keys = _hashed_keys(batch) if keys is None else keys
        """By row, the hash of its key, or 0."""
        self.edges, self.nodes = np.flatnonzero(ops == EDGE), np.flatnonzero(ops == NODE)
        self.removals = np.flatnonzero((ops == REMOVE_EDGE) | (ops == REMOVE_NODE))
        self.keyed = self.edges[self.keys[self.edges] != 0]
        self.times = np.where(np.isnan(batch["time"]), -np.inf, batch["time"])
        """An event without a time is from before all time."""
        self.fronts = np.maximum.accumulate(batch["place"])
        """By row, how far the input had come."""

    @cached_property
    def events(self) -> Array:
        """The batch as rows for a rule matcher's queue (`following.EVENT`), with only the fields
        that are the same for every rule filled in. Nodes are still codes into the batch's texts."""
        batch, events = self.batch, np.zeros(len(self.batch), following.EVENT)
        events["at"] = events["time"] = self.times
        events["key"] = self.keys
        events["source"], events["target"] = batch["node"], batch["target"]
        of_nodes, keyed = batch["op"][self.removals] == REMOVE_NODE, self.keys[self.removals] != 0
        of_edges = np.where(keyed, following.REMOVE_KEY, following.REMOVE_PAIR)
        events["op"][self.removals] = np.where(of_nodes, following.REMOVE_NODE, of_edges)
        events["op"][self.nodes] = following.NODE
        # A node event without a time has that of its arrival, and must not wait for it.
        undated = self.nodes[batch["undated"][self.nodes]]
        events["at"][undated] = np.minimum(self.times[undated], batch["place"][undated])
        return events

    @cached_property
    def moments(self) -> Array:
        """For each event, the stream's time when it arrived; or its own time, if the stream had
        none yet."""
        timed = (self.fronts == -np.inf) & ~self.batch["undated"]
        return np.where(timed, self.times, self.fronts)

    @cached_property
    def earliest(self) -> float:
        """The time of the batch's earliest dated event. Node events are left out, since they may be
        dated long before the stream began."""
        dated = (self.times > -np.inf) & ~self.batch["undated"] & (self.batch["op"] <= HEARTBEAT)
        dated &= self.batch["op"] != NODE
        return float(self.times.min(initial=np.inf, where=dated))

    @cached_property
    def detailed(self) -> bool:
        """Whether any event has a type, a key or an attribute."""
        return bool(len(self.batch.attrs) or len(self.keyed) or self.by_type)

    @cached_property
    def by_type(self) -> dict[str, Array]:
        """A mapping from each edge type to the indices of the batch's edge events of that type."""
        typed = self.edges[self.batch["type"][self.edges] != ABSENT]
        return self._grouped(self.batch["type"][typed], typed)

    @cached_property
    def by_name(self) -> dict[str, Array]:
        """For each attribute name, the indices of its values in the batch's table of attributes,
        `batch.attrs`."""
        return self._grouped(self.batch.attrs["name"], np.arange(len(self.batch.attrs)))

    def edges_of(self, types: Collection[str] | None) -> Array:
        """The rows of the edges that have one of some types, or of all edges."""
        if types is None:
            return self.edges
        rows = [self.by_type[name] for name in types if name in self.by_type]
        return np.sort(np.concatenate([self.edges[:0], *rows]))

    def attributes(self, rows: Array) -> tuple[Array, Array]:
        """Return the attributes of the events in some rows, and for each attribute, the index of
        its row among those."""
        places, owners = ranges(self._starts[rows], self._starts[rows + 1] - self._starts[rows])
        return self.batch.attrs.take(places), owners

    def named(self, rows: Array, attribute: str) -> Array:
        """For each of some node events, say whether it sets or clears an attribute."""
        if attribute == LABEL:
            return np.asarray(self.batch["label"][rows] != ABSENT)
        return np.asarray(self._places(rows, attribute) >= 0)

    def reader(self, rows: Array, *, of_edges: bool) -> Reader:
        """Return a function that gives a field's or an attribute's values for the events in some
        rows."""
        batch = self.batch

        def read(attribute: str) -> Values:
            if of_edges and attribute == TIME:
                return Values.of_numbers(batch["time"][rows])
            raw, own = np.full(len(rows), np.nan), attribute == (TYPE if of_edges else LABEL)
            if own:
                codes = batch["type"][rows] if of_edges else batch.labels(rows)
            else:
                places, codes = self._places(rows, attribute), np.full(len(rows), ABSENT)
                given = batch.attrs[places[places >= 0]]
                raw[places >= 0], codes[places >= 0] = given["number"], given["text"]
            if (unread := (codes != ABSENT) & np.isnan(raw)).any():
                distinct, which = np.unique(codes[unread], return_inverse=True)
                found = map(text_code if own else raw_value, batch.texts_of(distinct))
                raw[unread] = np.fromiter(found, float)[which]
            return Values(raw, codes, batch.texts)

        return read

    @cached_property
    def _starts(self) -> Array:
        counts = np.bincount(self.batch.attrs["row"], minlength=len(self.batch))
        return np.asarray(np.r_[0, counts.cumsum()])

    @cached_property
    def _by_row(self) -> dict[str, Array]:
        return {}

    def _places(self, rows: Array, attribute: str) -> Array:
        if attribute not in self._by_row:
            places, own = np.full(len(self.batch), -1), self.by_name.get(attribute, self.edges[:0])
            places[self.batch.attrs["row"][own]] = own
            self._by_row[attribute] = places
        return np.asarray(self._by_row[attribute][rows])

    def _grouped(self, codes: Codes, items: Array) -> dict[str, Array]:
        order = np.argsort(codes, kind="stable")
        starts = np.flatnonzero(np.diff(codes[order], prepend=ABSENT))
        parts = defaultdict(list)
        texts = self.batch.texts_of(codes[order[starts]])
        for text, part in zip(texts, np.split(items[order], starts[1:]), strict=False):
            parts[text].append(part)
        return {text: np.concatenate(some) for text, some in parts.items()}


def _hashed_keys(batch: Batch) -> Array:
    keys, given = np.zeros(len(batch), np.int64), batch["key"] != ABSENT
    if given.any():
        keys[given] = digests(batch.texts_of(batch["key"][given]))
    return keys


_last: list[tuple[Shelf, int, int, IndexedBatch]] = []


def intake_at(archive: View, start: int, stop: int) -> IndexedBatch:
    """Return the archived events numbered `start` up to `stop`, indexed for rule matching. The last
    result is cached, so rules that ask for the same events in turn share it."""
    for shelf, *positions, intake in _last[:]:
        if shelf is archive.shelf and positions == [start, stop]:
            return intake
    intake = IndexedBatch(archive.read(start, stop), serials=FIRST_SERIAL + np.arange(start, stop))
    _last[:] = [(archive.shelf, start, stop, intake)]
    return intake
