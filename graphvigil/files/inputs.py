"""The event files and tables of `replay`, `backtest`, `load`, `send` and `history`."""

import hashlib
import logging
import math
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphvigil.files.formats.parts import parts_of
from graphvigil.files.formats.text import open_bytes, sheet_of
from graphvigil.files.logs import EventFile, holds_events
from graphvigil.files.starting import map_ids, starting_tables
from graphvigil.files.tables.batches import Events
from graphvigil.files.tables.boundaries import Boundaries, read_boundaries
from graphvigil.files.tables.events import blank_node
from graphvigil.files.tables.ids import warn_of_strangers, warn_of_twins
from graphvigil.files.tables.kinds import any_table, table_events
from graphvigil.files.tables.table import refuse_unknown_columns
from graphvigil.scoring.attributes import digest as digest_of
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, COUNT, EDGE, NOTHING, Batch
from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.schema import Event, Node
from graphvigil.stream.sources.batches import BatchSource, Finite
from graphvigil.stream.sources.partitions.positions import Applied, Rejected

log = logging.getLogger(__name__)

_LOGGED = 20


class Input:
    """One event file, table or data frame, as batches of events. A table is sorted by time."""

    def __init__(self, source: Any, settings: Settings, *, totals: bool = False) -> None:
        self._path = path = Path(source) if isinstance(source, str | os.PathLike) else None
        self._streams, self._is_wide = settings.streams, False
        self._counted = [COUNT, *[EDGE] * any(scan.count for scan in settings.scans)]
        self.selectable: list[str] = []
        """The columns that `where` and `strata` may name."""
        self.blank_node: Node | None = None
        """For a node table without times, an event that takes away all that its columns hold."""
        if path and path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: it is read more than once, so it must be a regular file")
        self.events: Events | EventFile
        if path and holds_events(path):
            self.events = EventFile(path, settings)
        else:
            table = any_table(source, settings, partial(_areas_of, settings))
            self.events = table_events(table, settings, partial(map_ids, settings), totals=totals)
            self.events.refuse_steps_within(_longest_span(settings, self.events.kind))
            self._is_wide = table.is_wide
            if self.events.kind == "counts" or (self.events.kind == "edges" and self.is_timed):
                self.selectable = table.header.names
            if self.events.kind == "nodes" and not self.is_timed:
                self.blank_node = blank_node(table)
        self.name = self.events.name

    def __len__(self) -> int:
        return len(self.events)

    @property
    def kind(self) -> str:
        """What the input holds: `nodes`, `edges` or `counts` for a table, and otherwise
        `events`."""
        return self.events.kind if isinstance(self.events, Events) else "events"

    @property
    def is_timed(self) -> bool:
        """Whether the input has times, which only a table can lack."""
        return not isinstance(self.events, Events) or self.events.is_timed

    def batches(self, *, named: bool = True) -> Iterator[Batch]:
        """Yield the input's events. A count without a stream gets the configuration's only one.

        If `named`, what a scan counts gets an `event_id` from its file's content and its line, so
        that a file that comes twice counts once.
        """
        digest = ""
        for batch in self.events.batches():
            if len(self._streams) == 1:
                bare = (batch["op"] == COUNT) & (batch["stream"] == ABSENT)
                batch["stream"][bare] = batch.code(self._streams[0])
            if named and self._path:
                rows = np.isin(batch["op"], self._counted) & (batch["event_id"] == ABSENT)
                if rows.any():
                    digest = digest or _digest(self._path)
                    self._name(batch, np.flatnonzero(rows), digest)
            yield batch

    def _name(self, batch: Batch, rows: Any, digest: str) -> None:
        lines = batch["offset"][rows]
        names = [f"{digest}:{line}" for line in lines.tolist()]
        if self._is_wide:  # A line has many counts.
            nodes = batch.mapped(batch["node"][rows], digest_of, np.uint64(0)).tolist()
            parts = zip(names, batch["time"][rows].tolist(), nodes, strict=True)
            names = [f"{name}:{time:.15g}:{node:x}" for name, time, node in parts]
        elif self.kind == "events":  # A map can make several events of a line.
            for row in np.flatnonzero(lines[1:] == lines[:-1]).tolist():
                names[row + 1] = f"{names[row]}+"
        batch["event_id"][rows] = len(batch.texts) + np.arange(len(rows))
        batch.texts += names


class Inputs:
    """All the input files of a command. Tables are checked whole before any event is given."""

    def __init__(self, sources: Sequence[Any], settings: Settings, *, totals: bool = False) -> None:
        self.each = [Input(source, settings, totals=totals) for source in sources]
        chosen = {one.name: one.selectable for one in self.each if one.selectable}
        if chosen and (any(one.kind == "counts" for one in self.each) or not settings.streams):
            refuse_unknown_columns(chosen, settings)
        self.total, self.set_aside, self._settings = sum(map(len, self.each)), 0, settings
        self.until = math.inf
        """The events that are dated at this time or later are left out."""
        warn_of_twins({one.name: one.events.ids for one in self.each})

    @property
    def untimed_edges(self) -> bool:
        """Whether an edge table is among the inputs, and none of the inputs has times."""
        untimed = not any(one.is_timed for one in self.each)
        return untimed and any(one.kind == "edges" and len(one) for one in self.each)

    def source(self, now: float, *, named: bool = True) -> BatchSource:
        """Return one event source that merges all the input files by time. If `named`, each event
        that a scan counts gets an id from its file's content and its line, so a file given twice
        counts once."""
        inputs = [
            Finite(one.name, map(self._earlier, one.batches(named=named)), one.is_timed)
            for one in self.each
        ]
        return BatchSource(inputs, self._settings, now)

    def _earlier(self, batch: Batch) -> Batch:
        later = batch["time"] >= self.until
        return batch[np.flatnonzero(~later)] if later.any() else batch

    def events(self, now: float, *, named: bool = True) -> Iterator[tuple[str, float, Event]]:
        """Yield (input name, ordering time, event) for the valid events of all inputs, merged by
        time, and log the invalid ones. An event without a time stays so."""
        source = self.source(now, named=named)
        for release in source.merged():
            batch = release.batch
            release.report(len(batch), now, applied := Applied())
            self.reject_all(applied.rejected)
            untimed = batch["time"] == now
            batch["time"][untimed], batch["place"][untimed] = np.nan, -np.inf
            sound = (batch["fault"] == ABSENT) & (batch["op"] < NOTHING)
            names = (release.partitions[at].name for at in batch["partition"][sound].tolist())
            yield from zip(names, batch["place"][sound].tolist(), events_of(batch), strict=True)
        self.sum_up()

    def reject(self, name: object, line: object, reason: str) -> None:
        """Count an input line that is set aside, and log it if it is among the first few."""
        self.set_aside += 1
        if self.set_aside <= _LOGGED:
            log.warning("Set aside %s, line %s: %s.", name, line, reason)

    def reject_all(self, records: list[Rejected]) -> None:
        """Count and log the records that were set aside while the inputs were merged."""
        for record in records:
            self.reject(record.place["file"], record.place["line"], record.reason)

    def sum_up(self) -> None:
        """Log how many of the inputs' events were set aside, if any."""
        if self.set_aside:
            log.warning("Set aside %d of %d events.", self.set_aside, self.total)

    def compare_with_graph(self, known: Collection[str] | None = None) -> None:
        """Warn of node ids in the inputs that the configuration's starting graph lacks. Its ids are
        `known`, or else read from its files.

        Edges and events may bring new nodes, but a count off the graph is in no cluster.
        """
        settings, graph = self._settings, self._settings.graph
        if not ((start := graph.nodes or graph.boundaries or graph.edges) and self.each):
            return
        only_counts = all(one.kind == "counts" for one in self.each)
        whole = only_counts and not (settings.history or settings.sources)
        with suppress(InputError):  # `send` can do without these files
            if known is None:
                known = {node for table in starting_tables(settings) for node in table.ids}
            for one in self.each:
                warn_of_strangers(one.events.ids, one.name, known, str(start), all_of_them=whole)


def _areas_of(settings: Settings) -> Boundaries | None:
    path = settings.graph.boundaries
    return read_boundaries(path, settings) if path else None


def _longest_span(settings: Settings, kind: str) -> float:
    """Return the longest period or window among the detectors that read a kind of table."""
    periods = [s.period for s in settings.scans if kind == ("edges" if s.count else "counts")]
    rules = [d.options for d in settings.detectors if d.method == "rule" and kind == "edges"]
    return max([0.0, *periods, *(rule.within or 0 for rule in rules)])


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in parts_of(path) or [path]:
        with open_bytes(part) as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16] + sheet_of(path)[1]
