"""Reads a state's archive from outside the service, which may be running and changing it."""

import logging
import math
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import numpy as np

from graphvigil.scoring.attributes import LABEL
from graphvigil.stream.archive.archive import SEGMENT
from graphvigil.stream.archive.segments import unpacked
from graphvigil.stream.events.batch import EDGE, NODE, REMOVE_EDGE, REMOVE_NODE, Batch
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Node
from graphvigil.stream.graph.attributes import AttributeColumn, ColumnRecord
from graphvigil.stream.records import converted
from graphvigil.stream.state.checkpoint import Checkpoints
from graphvigil.stream.state.shelves import PinnedShelf
from graphvigil.stream.state.store import FORMAT, StateError, Store

log = logging.getLogger(__name__)

_OF_NODES = 1 << NODE | 1 << REMOVE_NODE
_OF_THE_GRAPH = _OF_NODES | 1 << EDGE | 1 << REMOVE_EDGE


class ArchiveReader:
    """The events about nodes and edges that a state held at one commit.

    A node's label and attributes outlast the events that set them, so those of the `attributes`
    whose events have left the archive are taken from the stored graph.
    """

    def __init__(self, store: Store, attributes: Collection[str], newest: float = math.inf) -> None:
        """Open a state's event archive for reading, as of its last commit. Only the segments with
        the `newest` so many events are read in full; of older ones, only the node events."""
        if store.format < FORMAT:
            raise StateError(
                f"the state in {store.name} is from an earlier graphvigil, and has no archive; "
                "`graphvigil run` starts one"
            )
        self._reads_nodes = bool(attributes)
        with store.snapshot(), store.decoding():
            self._shelf, engine = PinnedShelf(store), Checkpoints(store).outline()
            self._segments = [each for each in self._shelf.segments() if each.ops & _OF_THE_GRAPH]
            self._start = self._segments[-1].stop - newest if self._segments else 0
            self.lost_until: float = engine["archive"]["lost_until"] if engine else -math.inf
            """No event that is dated later had left the archive."""
            graph = engine["graph"] if self.lost_until > -math.inf else {"attributes": {}}
            self._ids: list[str] = graph.get("ids", [])
            self._columns = {
                name: _column(column)
                for name, column in graph["attributes"].items()
                if name in attributes
            }

    @property
    def has_edges(self) -> bool:
        """Whether the archive holds any edge event."""
        return any(segment.ops & 1 << EDGE for segment in self._segments)

    @property
    def complete(self) -> bool:
        """Whether this reader yields every edge event that the service has accepted, with none
        dropped or skipped."""
        skipped = any(s.stop <= self._start and s.ops & 1 << EDGE for s in self._segments)
        return self.lost_until == -math.inf and not skipped

    def batches(self) -> Iterator[Batch]:
        """Yield the archived events in the order of their arrival. As in a file, a node event that
        came without a time has none."""
        for name, column in self._columns.items():
            nodes = self._lasting(name, column)
            while some := list(islice(nodes, SEGMENT)):
                yield batch_of(some)
        dropped = 0
        for segment in self._segments:
            older = segment.stop <= self._start
            if older and not (self._reads_nodes and segment.ops & _OF_NODES):
                continue
            try:
                events = unpacked(self._shelf.get(segment))
            except KeyError:
                dropped += segment.stop - segment.start
                continue
            events["time"][events["undated"] & (events["op"] == NODE)] = math.nan
            yield events[np.isin(events["op"], (NODE, REMOVE_NODE))] if older else events
        if dropped:
            log.warning("%s events left the archive before they could be read.", f"{dropped:,}")

    def _lasting(self, name: str, record: ColumnRecord) -> Iterator[Node]:
        """Yield an untimed node event for each stored value whose own event has left the
        archive."""
        column = AttributeColumn.restored(record)
        slots = np.flatnonzero(~np.isnan(record.values) & (record.times <= self.lost_until))
        for number in (slots if record.nodes is None else record.nodes[slots]).tolist():
            node, value = self._ids[number], column.given(number)
            yield Node(node, str(value)) if name == LABEL else Node(node, attrs={name: value})


def _column(outline: dict[str, Any]) -> ColumnRecord:
    fields = {name: value() if callable(value) else value for name, value in outline.items()}
    return converted(fields, ColumnRecord)
